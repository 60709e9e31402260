//! From ids to what the decoder takes: each sound's duration, the pitch and the energy, and the text by frame.

use anyhow::{Result, ensure};
use candle_core::Tensor;
use voxhall_nn::backend::reference::sigmoid;
use voxhall_nn::layers::{Activation, Conv};
use voxhall_nn::read_back;

use super::blocks::LEAKY;
use super::excitation::{Excitation, HOP, SPECTRUM_COST};
use super::plan::{MOST_FRAMES, Plan, Size, Work};
use super::source::Source;
use super::{FRAME, albert, curves};

/// Leaves the decoder's input in `x`, what it is told again in `hints`, and the `excitation`. Its stages are the CPU's,
/// but those that need no LSTM hand their work to any GPU and wait.
pub(super) fn plan(plan: &mut Plan, source: &Source) -> Result<()> {
    let on_host = &Source { backend: source.backend.host(), ..*source };
    albert::plan(plan, source)?;
    durations(plan, on_host)?;
    let shared = on_host.lstm("/encoder/shared")?;
    plan.map(Size::PerFrame(shared.row_cost()), move |work| {
        shared.forward(&work.spread(&with_manner(&work.x, work)?)?)
    });
    curves::plan(plan, source)?;
    text(plan, on_host)?;
    let excitation = Excitation::load(on_host)?;
    plan.add(Size::PerFrame(FRAME / HOP * SPECTRUM_COST), move |work| {
        excitation.spectrum(&excitation.samples(&work.pitch)).map(|spectrum| work.excitation = spectrum)
    });
    Ok(())
}

fn with_manner(x: &Tensor, work: &Work) -> Result<Tensor> {
    Ok(Tensor::cat(&[x, &work.manner.repeat((x.dim(0)?, 1))?], 1)?)
}

fn durations(plan: &mut Plan, source: &Source) -> Result<()> {
    for index in [0, 2, 4] {
        let lstm = source.lstm(&format!("/encoder/predictor/text_encoder/lstms.{index}"))?;
        let norm = source.styled_norm(
            &format!("encoder.predictor.text_encoder.lstms.{}", index + 1),
            Activation::Identity,
            None,
        )?;
        plan.map(Size::PerId(lstm.row_cost()), move |work| {
            norm.of_rows(&lstm.forward(&with_manner(&work.x, work)?)?, &work.manner)
        });
    }
    let lstm = source.lstm("/encoder/predictor/lstm")?;
    let project = source.linear(
        "encoder.predictor.duration_proj.linear_layer",
        "/encoder/predictor/duration_proj/linear_layer",
    )?;
    let project = Conv::plain(source.backend, project)?;
    plan.add(Size::PerId(lstm.row_cost()), move |work| {
        // Each output is the chance that the sound lasts one more frame.
        let states = lstm.forward(&with_manner(&work.x, work)?)?;
        let lengths: Vec<f32> = read_back(&sigmoid(&project.forward(&states, None)?)?.sum(1)?)?;
        work.durations = lengths.iter().map(|length| (length.round_ties_even() as usize).max(1)).collect();
        ensure!(
            work.durations.iter().sum::<usize>() <= MOST_FRAMES,
            "the voice would take over a minute for one sentence"
        );
        Ok(())
    });
    Ok(())
}

/// Takes the pitch in `x`, and the energy in `hints`.
fn text(plan: &mut Plan, source: &Source) -> Result<()> {
    let (backend, table) = (source.backend, source.onnx.tensor("encoder.text_encoder.embedding.weight")?);
    let layer = |index| {
        let name = format!("encoder.text_encoder.cnn.{index}");
        anyhow::Ok((
            Conv::plain(backend, source.weights(&format!("{name}.0"))?)?,
            source.norm(&format!("{name}.1"), ["gamma", "beta"], LEAKY)?,
        ))
    };
    let (layers, lstm) = ([layer(0)?, layer(1)?, layer(2)?], source.lstm("/encoder/text_encoder/lstm")?);
    let plain = |name| Conv::plain(backend, source.weights(&format!("decoder.decoder.{name}"))?);
    let (summarise, smooth) = (plain("asr_res.0")?, [plain("F0_conv")?, plain("N_conv")?]);
    plan.add(Size::PerId(lstm.row_cost() + 3 * layers[0].0.row_cost()), move |work| {
        let text = layers.iter().try_fold(work.look_up(&table)?, |x, (conv, norm)| {
            norm.forward(&conv.forward(&x, None)?, None)
        })?;
        let text = lstm.forward(&text)?;
        // These two convolutions have a stride of two.
        let by_frame =
            |conv: &Conv, curve| anyhow::Ok(conv.forward(curve, None)?.reshape(((), 2))?.narrow(1, 0, 1)?);
        let curves = Tensor::cat(&[by_frame(&smooth[0], &work.x)?, by_frame(&smooth[1], &work.hints)?], 1)?
            .contiguous()?;
        work.pitch = read_back(&work.x)?;
        work.hints = Tensor::cat(&[&work.spread(&summarise.forward(&text, None)?)?, &curves], 1)?;
        work.x = Tensor::cat(&[&work.spread(&text)?, &curves], 1)?;
        Ok(())
    });
    Ok(())
}
