//! Streams in company, in cached voices and across segments.

use candle_core::{Device, Tensor};
use voxhall_engine::{Chat, Message, Role};
use voxhall_nn::backend::HOST_READS;
use voxhall_nn::read_back;
use voxhall_nn::testing::{Ratings, TimedCard, simulator, timed_backend};

use super::*;
use crate::autoregressive::Network;
use crate::testing::{
    assert_batch_invariant, assert_cuda_equals_cpu, assert_one_round_trip, clip, work_through,
};
use crate::tts::fish::network::Pick;

fn request(seed: u64) -> Request {
    let mut request = Request::new("Plums and pears. ".repeat(1 + seed as usize));
    (request.seed, request.sampling.max_tokens) = (Some(seed), Some(20));
    request.sampling.top_p = Some(0.9 - 0.05 * seed as f32);
    request.reference =
        (!seed.is_multiple_of(3)).then(|| clip(20_000 * (seed as usize % 3), Some("Some words.")));
    request
}

/// The text of a stream's prompt, with `#` for each control token and nothing for a frame.
fn prompt_text(model: &Model, stream: &Stream) -> String {
    let framing = &model.backbone.network.framing;
    let rows = stream.sequence.rows().take(stream.sequence.prompt_len).filter(|row| row[1] == NONE);
    let spell = |row: &[u32]| {
        if framing.controls.contains(&row[0]) {
            "#".into()
        } else {
            framing.tokenizer.decode(&row[..1]).unwrap()
        }
    };
    rows.map(spell).collect()
}

#[test]
fn a_seed_gives_the_same_bits_alone_in_a_batch_and_in_a_reused_slot() {
    let requests: Vec<_> = (0..6).map(request).collect();
    for (variant, precision) in [("1.5", Precision::Int8), ("s2", Precision::Int8), ("s2", Precision::F32)] {
        let folder = small_checkpoint(variant);
        let fresh = || {
            load(folder.path(), &LoadOptions { frames: Some(20), ..settings(Backend::fastest(), precision) })
        };
        let open = |model: &Model, index: usize| open(model, &requests[index], None);
        assert_batch_invariant(fresh, requests.len(), open, 2, variant);
    }
}

#[test]
fn the_gpus_step_and_codecs_equal_the_tuned_ones() {
    for variant in ["1.5", "s2"] {
        let folder = small_checkpoint(variant);
        let load = |backend| {
            load(folder.path(), &LoadOptions { frames: Some(5), ..settings(backend, Precision::F32) })
        };
        assert_cuda_equals_cpu(load, 3, |model, seed| open(model, &request(seed as u64), None));
    }
}

#[test]
fn the_agent_answers_on_a_gpu_as_on_the_cpu() {
    let folder = small_checkpoint("agent");
    let answer = |backend| {
        let load::Loaded { backbone, .. } =
            load::load(folder.path().to_str().unwrap(), &settings(backend, Precision::F32), true).unwrap();
        let ask = |seed| {
            let mut chat = Chat::default();
            chat.messages.push(Message::new(Role::User, "Tell me. ".repeat(1 + seed as usize)));
            (chat.seed, chat.sampling.max_tokens) = (seed, Some(8));
            chat
        };
        let answers = work_through(&ChatDriver(backbone), (0..3).map(ask));
        answers.into_iter().map(|(task, _)| task.sequence.prompt.rows).collect::<Vec<_>>()
    };
    assert_eq!(answer(simulator()), answer(Backend::fastest()));
}

#[test]
fn a_gpu_makes_one_round_trip_for_a_step_or_a_chunk() {
    let folder = small_checkpoint("s2");
    let load =
        |backend| load(folder.path(), &LoadOptions { frames: Some(9), ..settings(backend, Precision::Bf16) });
    assert_one_round_trip(load, |model, seed| open(model, &request(seed as u64), None));
}

#[test]
fn on_a_gpu_a_second_streams_chunk_costs_less_than_a_pass_of_its_own() {
    let backend = timed_backend(&TimedCard::in_simulated_time(Ratings::H100, 0));
    let options = LoadOptions { random_weights: true, ..settings(backend, Precision::Bf16) };
    let cost = load(Path::new("fish-speech-1.5"), &options).codec.decode_cost;
    // On an H100, a pass takes 0.6 ms and each frame 0.03 ms more.
    assert!(cost.shared > 10.0 * cost.own && cost.shared < 1e-3, "{cost:?}");
}

#[test]
fn a_step_reads_back_once_however_many_streams_it_has() {
    let model =
        load(small_checkpoint("s2").path(), &settings(Backend::named("portable").unwrap(), Precision::F32));
    let mut streams = [0, 0, 3].map(|seed| open(&model, &request(seed), None));
    while streams.iter().any(|stream| stream.sequence.drawn().len() == 0) {
        HOST_READS.set(0);
        model.advance(&mut streams.iter_mut().collect::<Vec<_>>()).unwrap();
    }
    assert_eq!(HOST_READS.get(), 1);
}

#[test]
fn a_voice_is_encoded_once_and_its_prompt_pages_are_shared() {
    let model = load(small_checkpoint("1.5").path(), &settings(Backend::fastest(), Precision::Int8));
    let start = |length| {
        let mut request = request(0);
        request.reference = Some(clip(length, Some("Some words.")));
        let options = request.options(0, None);
        let (segment, encoding) = encoded(&model, &request.text, &options);
        let mut stream = model.open(segment, &options, None).unwrap();
        let step = |_: &usize| stream.frames() == 0 && model.advance(&mut [&mut stream]).is_ok();
        (encoding > 0, encoding + (0..).take_while(step).count())
    };
    let [first, again, other] = [200_000, 200_000, 200_001].map(start);
    assert!(first.0 && first.1 > 10 && again == (false, 1) && other.0, "{first:?} {again:?} {other:?}");
}

#[test]
fn a_stream_that_went_quiet_joins_the_opening_up_to_where_it_is_stopped() {
    let folder = small_checkpoint("s2");
    let next_prompt = |frames, made| {
        let options = LoadOptions { frames: Some(frames), ..settings(Backend::fastest(), Precision::Int8) };
        let model = load(folder.path(), &options);
        let mut stream = open(&model, &request(0), None);
        while stream.sequence.drawn().len() < made {
            model.advance(&mut [&mut stream]).unwrap();
        }
        if stream.end().is_none() {
            model.stop_at(&mut stream, 4 * model.info.frame);
        }
        let mut next = open(&model, &request(0), Some(model.close(stream).unwrap()));
        model.advance(&mut [&mut next]).unwrap();
        next.sequence.prompt.rows[..next.sequence.prompt_len * next.sequence.width].to_vec()
    };
    assert_eq!(next_prompt(15, 9), next_prompt(4, 4));
}

#[test]
fn s2_keeps_its_speaker_across_segments_and_each_new_speakers_first_turn() {
    let model = load(
        small_checkpoint("s2").path(),
        &LoadOptions { frames: Some(90), ..settings(Backend::fastest(), Precision::Int8) },
    );
    let (mut carry, mut prompt) = (None, String::new());
    for text in
        ["<|speaker:0|>One.", "Two.", "<|speaker:1|>Three.", "<|speaker:0|>Four.", "[sigh] <|im_end|>"]
    {
        let mut stream = open(&model, &Request::new(text), carry.take());
        while stream.end().is_none() {
            model.advance(&mut [&mut stream]).unwrap();
        }
        prompt = prompt_text(&model, &stream);
        carry = Some(model.close(stream).unwrap());
    }
    let turns = ["0|>One.", "1|>Three.", "0|>[sigh] <|im_end|>"]
        .map(|text| format!("#user\n<|speaker:{text}#\n#assistant\n#"));
    assert_eq!(prompt, format!("#system\nconvert the provided text to speech#\n{}", turns.join("#\n")));
}

#[test]
fn s2_draws_again_for_a_first_code_among_its_last_ten() {
    let model = load(small_checkpoint("s2").path(), &settings(Backend::fastest(), Precision::Int8));
    let mut stream = open(&model, &request(0), None);
    let wishes = [5, 5, 5, 1, 2, 3, 4, 6, 7, 8, 9, 5, 5];
    while let Some(&wish) = wishes.get(stream.sequence.drawn().len()) {
        let choose = &mut |pick, _: &_, _: &_| {
            let choice = model.backbone.network.pick(pick);
            Ok(Tensor::new(&[if choice == Pick::Token { wish } else { 30_u32 }], &Device::Cpu)?)
        };
        model.advance_with(&mut [&mut stream], Some(choose)).unwrap();
    }
    let firsts: Vec<_> = stream.sequence.drawn().map(|row| row[1]).collect();
    assert_eq!(firsts, [5, 5, 30, 1, 2, 3, 4, 6, 7, 8, 9, 30, 5]);
    // The later codebooks have only 16 codes. The codec gets the last, and the transformer what was drawn.
    assert_eq!(
        (model.codes(&stream, 0).unwrap().values[1], stream.sequence.drawn().next().unwrap()[2]),
        (15, 30)
    );
    let redraw = model.backbone.network.draw(&stream.sequence, 1).sampler;
    assert_eq!((redraw.temperature, redraw.top_p, redraw.top_k), (1.0, 0.9, 30));
    let stop = &mut |pick, _: &_, logits: &Tensor| {
        let choice = model.backbone.network.pick(pick);
        let last = read_back::<f32>(logits)?.len() as u32 - 1;
        Ok(Tensor::new(&[if choice == Pick::Redraw { 0 } else { last }], &Device::Cpu)?)
    };
    model.advance_with(&mut [&mut stream], Some(stop)).unwrap();
    assert!(stream.sequence.has_stopped && stream.sequence.drawn().len() == wishes.len());
}
