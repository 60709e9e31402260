//! Real weights through the CUDA kernels on the simulator, at a GPU's default precision, and through the engine.
//! `make gpu-simulate` runs these, since they take minutes.

use std::path::Path;

use voxhall_audio::agreement;
use voxhall_engine::model::Model;
use voxhall_engine::{
    Answer, Chat, Engine, Event, Limits, Message, Request, Role, Transcript, TranscriptionRequest,
};
use voxhall_nn::testing::checked_simulator;
use voxhall_text::word_errors;

use crate::asr::whisper::Whisper;
use crate::testing::{SMOLLM, SmolLmGolden, kokoro_voices};
use crate::{Backend, LoadOptions, ModelKind, Precision, load_as};

/// An engine with one model, which must be where it was sent, on kernels that nothing was found wrong with.
fn engine(kind: ModelKind, name: &str, backend: Backend, precision: Option<Precision>) -> Engine {
    let options = LoadOptions {
        backend,
        precision,
        max_streams: 1,
        kv_memory: Some(16 << 20),
        kokoro_voices: Some(kokoro_voices()),
        ..LoadOptions::default()
    };
    let free_bytes = || backend.gpu().map(|gpu| gpu.free_bytes().unwrap());
    let before = free_bytes();
    let model = load_as(kind, name, &options).unwrap();
    assert_eq!((model.device().name(), backend.fallback()), (backend.device_name(), None));
    if let Some((before, after)) = before.zip(free_bytes()) {
        println!("{name} takes {} MB of the device", (before - after) / 1_000_000);
    }
    Engine::start(vec![model], Limits::default()).unwrap()
}

fn on_simulator(kind: ModelKind, name: &str) -> Engine {
    engine(kind, name, checked_simulator(None), None)
}

fn exact_on_cpu(kind: ModelKind, name: &str) -> Engine {
    engine(kind, name, Backend::fastest(), Some(Precision::F32))
}

fn transcribe(engine: &Engine, samples: &[f32], sample_rate: u32) -> Transcript {
    let mut request = TranscriptionRequest::new(samples.to_vec(), sample_rate);
    request.wants_words = true;
    engine.transcribe(request).unwrap().blocking_transcript().unwrap()
}

/// A person's reading if the test data is there, and otherwise Piper's.
fn recording() -> (Vec<f32>, &'static str) {
    let (path, text) = match std::env::var_os("VOXHALL_TEST_DATA") {
        Some(data) => (
            Path::new(&data).join("speech/ljspeech/LJ001-0011.flac"),
            "it is of the first importance that the letter used should be fine in form",
        ),
        None => (
            Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/whisper/5.mp3"),
            "I would like to book a table for four people on Friday evening",
        ),
    };
    let bytes = std::fs::read(path).unwrap();
    (voxhall_audio::decode_recording(bytes, TranscriptionRequest::RATE, 30).unwrap(), text)
}

#[test]
#[ignore = "run by `make gpu-simulate`"]
fn whisper_transcribes_speech_and_times_its_words() {
    let (samples, text) = recording();
    let options = LoadOptions { precision: Some(Precision::F32), ..LoadOptions::default() };
    let mut exact = Whisper::load("whisper-tiny", &options).unwrap();
    // A GPU reads whole windows.
    exact.shortens_windows = false;
    let exact = Model::recogniser("whisper-tiny", exact.placement.clone(), exact);
    let engines = [
        on_simulator(ModelKind::Recogniser, "whisper-tiny"),
        Engine::start(vec![exact], Limits::default()).unwrap(),
    ];
    let [heard, wanted] = engines.map(|engine| transcribe(&engine, &samples, TranscriptionRequest::RATE));
    let shifts = heard.words.iter().zip(&wanted.words).flat_map(|(found, wanted)| {
        [found.time.start - wanted.time.start, found.time.end - wanted.time.end].map(f64::abs)
    });
    let largest = 1000.0 * shifts.fold(0.0, f64::max);
    println!("Whisper hears {:?}, with word times within {largest:.0} ms of the CPU's", heard.text);
    assert_eq!(heard.text, wanted.text);
    // On the CPU too, so small a model takes the reader's last "in" for "and".
    assert!(word_errors(text, &heard.text).0 <= 1);
    assert_eq!(heard.words.len(), text.split(' ').count());
    // Two of the encoder's positions.
    assert!(largest < 41.0);
}

#[test]
#[ignore = "run by `make gpu-simulate`"]
fn smollm_answers() {
    let mut chat = Chat::default();
    chat.messages.push(Message::new(Role::User, "Why is the sky blue?"));
    (chat.sampling.temperature, chat.sampling.max_tokens) = (Some(0.0), Some(14));
    let engine = on_simulator(ModelKind::Chat, SMOLLM);
    let (mut reply, mut answer) = (engine.chat(chat).unwrap(), String::new());
    while let Some(part) = reply.blocking_next().unwrap() {
        if let Answer::Text(text) = part {
            answer.push_str(&text);
        }
    }
    println!("SmolLM2 answers {answer:?}");
    assert!(answer.contains("scattering") && SmolLmGolden::all()[1].answer.starts_with(&answer));
}

#[test]
#[ignore = "run by `make gpu-simulate`"]
fn kokoro_speaks_intelligibly() {
    // The second sentence finds what the first left in the graphs' memory.
    const TEXT: &str = "Come inside. Dinner is ready.";
    let [(audio, rate), (wanted, _)] = [on_simulator, exact_on_cpu].map(|load| {
        let engine = load(ModelKind::Speech, "kokoro");
        let (mut speech, mut audio) =
            (engine.speak(engine.validate(Request::new(TEXT)).unwrap()).unwrap(), Vec::new());
        while let Some(event) = speech.blocking_next().unwrap() {
            if let Event::Audio(samples) = event {
                audio.extend(samples);
            }
        }
        (audio, speech.sample_rate())
    });
    let heard =
        transcribe(&exact_on_cpu(ModelKind::Recogniser, crate::DEFAULT_RECOGNISER), &audio, rate).text;
    let decibels = agreement(&audio, &wanted);
    println!("Kokoro is heard to say {heard:?}, and its waveform is {decibels:.0} dB from the CPU's in f32");
    assert!(word_errors(TEXT, &heard).0 == 0 && decibels > 40.0);
}
