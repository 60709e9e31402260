//! Every chunking against one pass.

use anyhow::Result;
use candle_core::{DType, Tensor};
use fastrand::Rng;
use voxhall_audio::agreement;

use super::*;
use crate::layers::tests::{assert_tuned_equals_reference, flat, layer, random};
use crate::layers::{Activation, Conv, Fused};
use crate::weights::ConvWeights;
use crate::{Backend, Noise, Precision};

/// Short lanes share tiles, and wide layers are divided in other ways than narrow ones.
#[test]
fn a_chain_over_short_frames_equals_portable_in_f32_and_bf16() {
    let rng = &mut Rng::with_seed(8);
    for case in 0..60 {
        let (width, precision) = ([20, 48, 320][case % 3], [Precision::F32, Precision::Bf16][case % 2]);
        let (taps, dilation, rows) = (rng.usize(1..8), rng.usize(1..4), rng.usize(1..40));
        let mut weights = layer(rng, width, width, taps, dilation);
        weights.weight = weights.weight.to_dtype(DType::BF16).unwrap().to_dtype(DType::F32).unwrap();
        let counts = [rng.usize(1..20), 0, rng.usize(1..5)];
        let frames: Vec<_> = (0..counts.iter().sum()).map(|_| random(rng, &[rows, width])).collect();
        assert_tuned_equals_reference(case, |backend| {
            let conv = Conv::with_precision(backend, precision, weights.clone(), Fused::default())?;
            let mut graph = ConvGraph::causal(backend, precision, rows);
            graph.push(conv, &[graph.last()]);
            let mut states = counts.map(|_| graph.start_open(Noise::new(0)).unwrap());
            let mut frames = frames.iter().cloned();
            for (state, count) in states.iter_mut().zip(counts) {
                frames.by_ref().take(count).for_each(|frame| state.feed([frame]));
            }
            Ok(Tensor::cat(&graph.run_frames(&mut states.each_mut())?.concat(), 0)?)
        });
    }
}

/// Runs streams together, each to its own random series of ends, feeding only what the graph asks for.
fn stream(
    graph: &ConvGraph,
    inputs: &[(Tensor, Tensor)],
    rng: &mut Rng,
    longest_chunk: usize,
) -> Vec<Vec<f32>> {
    let len = |input: &(Tensor, Tensor)| input.0.dim(0).unwrap();
    let mut states: Vec<_> =
        inputs.iter().map(|input| graph.start(len(input), Some(&input.1)).unwrap()).collect();
    let (mut ends, mut outputs) = (vec![0; inputs.len()], vec![Vec::new(); inputs.len()]);
    while inputs.iter().zip(&ends).any(|(input, &end)| end < len(input) * graph.rate()) {
        for ((state, end), input) in states.iter_mut().zip(&mut ends).zip(inputs) {
            *end += rng.usize(..=longest_chunk);
            let (fed, needed) = (state.fed(), graph.input_needed(state, *end));
            state.feed([input.0.narrow(0, fed, needed - fed).unwrap()]);
        }
        let chunks = graph.run(&mut states.iter_mut().zip(ends.clone()).collect::<Vec<_>>()).unwrap();
        outputs.iter_mut().zip(chunks).for_each(|(output, chunk)| output.extend(chunk.iter().flat_map(flat)));
    }
    outputs
}

#[test]
fn upsampling_equals_a_transposed_convolution() {
    let rng = &mut Rng::with_seed(4);
    for (stride, size, trim) in [(8, 16, 4), (2, 4, 1), (3, 7, 2), (5, 10, 0), (4, 4, 0), (2, 8, 3)] {
        let (x, weight, bias) = (random(rng, &[11, 20]), random(rng, &[20, 9, size]), random(rng, &[9]));
        let full = x
            .t()
            .unwrap()
            .unsqueeze(0)
            .unwrap()
            .contiguous()
            .unwrap()
            .conv_transpose1d(&weight, 0, 0, stride, 1, 1);
        let full = full.unwrap().squeeze(0).unwrap().t().unwrap().broadcast_add(&bias).unwrap();
        let wanted = flat(&full.narrow(0, trim, 11 * stride).unwrap());
        for backend in Backend::available() {
            let (mut graph, [_]) = ConvGraph::centred(backend, Precision::F32);
            let weights = ConvWeights { weight: weight.clone(), bias: Some(bias.clone()), dilation: 1 };
            let conv = graph.pack(weights.unfold_transposed(stride).unwrap(), Fused::default()).unwrap();
            graph.push_upsample(conv, stride, trim);
            let found = stream(&graph, &[(x.clone(), x.clone())], rng, 9).remove(0);
            assert!(agreement(&found, &wanted) > 100.0, "stride {stride} on {}", backend.name());
        }
    }
}

fn small_vocoder(backend: Backend, precision: Precision) -> Result<ConvGraph> {
    let rng = &mut Rng::with_seed(5);
    let leaky = Fused::before(Activation::LeakyRelu(0.1));
    let (mut graph, [x]) = ConvGraph::centred(backend, precision);
    let gated = graph.conv(x, layer(rng, 96, 48, 5, 1), Fused { gated: true, ..leaky }, &[x])?;
    graph.condition(gated, layer(rng, 96, 6, 1, 1))?;
    let up = graph.pack(layer(rng, 48, 32, 8, 1).without_bias().unfold_transposed(4)?, leaky)?;
    let up = graph.push_upsample(up, 4, 2);
    let near = graph.conv(up, layer(rng, 32, 32, 11, 5), leaky, &[up])?;
    let far = graph.conv(up, layer(rng, 32, 32, 7, 12), leaky, &[up, near])?;
    graph.conv(far, layer(rng, 1, 32, 7, 1), leaky, &[])?;
    Ok(graph)
}

#[test]
fn any_chunking_in_any_company_equals_one_pass_alone() {
    let rng = &mut Rng::with_seed(6);
    let inputs = [1, 2, 9, 40, 170].map(|len| (random(rng, &[len, 48]), random(rng, &[1, 6])));
    let one_pass = |graph: &ConvGraph| {
        let alone =
            |input| stream(graph, std::slice::from_ref(input), &mut Rng::with_seed(0), 1 << 30).remove(0);
        inputs.iter().map(alone).collect::<Vec<_>>().concat()
    };
    let reference = one_pass(&small_vocoder(Backend::REFERENCE, Precision::F32).unwrap());
    let exact = Backend::available().into_iter().map(|backend| (backend, Precision::F32, 100.0));
    for (backend, precision, least) in exact.chain([(Backend::fastest(), Precision::Int8, 50.0)]) {
        let graph = small_vocoder(backend, precision).unwrap();
        let wanted = one_pass(&graph);
        for longest_chunk in [2, 17, 300] {
            let found = stream(&graph, &inputs, rng, longest_chunk).concat();
            assert!(agreement(&found, &reference) > least, "{}", backend.name());
            assert!(backend.tuned().is_none() || found == wanted, "{} is not exact", backend.name());
        }
    }
}
