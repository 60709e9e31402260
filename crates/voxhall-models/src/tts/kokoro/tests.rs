//! Parity with ONNX Runtime, from the files that `tools/goldens/kokoro.py` writes.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use candle_core::{Device, Tensor};
use serde::Deserialize;
use voxhall_audio::agreement;
use voxhall_engine::{Engine, Event, Limits, Request};
use voxhall_kernels::gpu::Defect;
use voxhall_nn::mel::Mel;
use voxhall_nn::testing::{Ratings, TimedCard, simulated, timed_backend};
use voxhall_nn::{Backend, read_back};

use super::excitation::BINS;
use super::*;
use crate::testing::kokoro_voices;

static EXACT: LazyLock<Kokoro> = LazyLock::new(|| load(Precision::F32));
static ROUNDED: LazyLock<Kokoro> = LazyLock::new(|| load(Precision::Int8));

/// The mean difference of log-mel spectra, in decibels. The model is given the phases of a spectrum in which many are
/// only rounding error, so ONNX Runtime differs from itself by 0.7 when that one step is made exact.
const MEL_BOUND: f64 = 1.0;

#[derive(Deserialize)]
struct Golden {
    voice: String,
    ids: Vec<u32>,
    durations: Vec<usize>,
}

fn load(precision: Precision) -> Kokoro {
    Kokoro::load(
        "kokoro",
        &LoadOptions {
            kokoro_voices: Some(kokoro_voices()),
            precision: Some(precision),
            ..LoadOptions::default()
        },
    )
    .unwrap()
}

fn testdata() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/kokoro")
}

fn goldens(folder: &Path) -> Vec<Golden> {
    std::fs::read_to_string(folder.join("onnxruntime.jsonl"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// 16-bit values from -4 to 4.
fn recorded(path: PathBuf) -> Vec<f32> {
    std::fs::read(path)
        .unwrap()
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f32::from(i16::from_le_bytes(bytes)) / 8192.0)
        .collect()
}

fn voice(model: &Kokoro, name: &str) -> usize {
    model.info.voices.iter().position(|voice| voice == name).unwrap()
}

/// Runs stages until `is_done`.
fn work_on(model: &Kokoro, golden: &Golden, is_done: impl Fn(&Work) -> bool) -> Work {
    let style = model.voices.style(&[(voice(model, &golden.voice), 1.0)], golden.ids.len());
    let mut work = Work::new(golden.ids.clone(), &style).unwrap();
    while !is_done(&work) {
        model.plan.run_stage(&mut work).unwrap();
    }
    work
}

fn speak_on(model: &Kokoro, mut work: Work) -> Vec<f32> {
    std::iter::repeat_with(|| model.plan.speak(&mut work).unwrap()).flatten().next().unwrap()
}

fn mel_distance(found: &[f32], wanted: &[f32]) -> f64 {
    assert_eq!(found.len(), wanted.len());
    let mel = Mel { sample_rate: SAMPLE_RATE, window: 1024, hop: 256, bands: 80 };
    // The floor is about 70 dB below the loudest bands, and above the recording's own noise.
    let [found, wanted] = [found, wanted].map(|audio| {
        mel.filter(audio, 0, f32::sqrt)
            .unwrap()
            .into_iter()
            .map(|sum| 20.0 * f64::from(sum.max(3e-4)).log10())
    });
    let len = found.len() as f64;
    found.zip(wanted).map(|(found, wanted)| (found - wanted).abs()).sum::<f64>() / len
}

#[test]
fn durations_equal_onnx_runtimes() {
    let goldens = goldens(&testdata());
    assert!(goldens.len() > 20);
    for golden in goldens {
        assert_eq!(work_on(&ROUNDED, &golden, |work| !work.durations.is_empty()).durations, golden.durations);
    }
}

#[test]
fn the_waveform_matches_onnx_runtimes() {
    let (golden, wanted) = (goldens(&testdata()).remove(0), recorded(testdata().join("0.audio")));
    let theirs = recorded(testdata().join("0.excitation"));
    let as_complex = |spectrum: &[f32]| {
        let bins = spectrum.chunks(2 * BINS).flat_map(|row| row[..BINS].iter().zip(&row[BINS..]));
        bins.flat_map(|(magnitude, phase)| [magnitude * phase.cos(), magnitude * phase.sin()])
            .collect::<Vec<_>>()
    };
    let [exact, rounded] = [&*EXACT, &*ROUNDED].map(|model| {
        let distance = mel_distance(&speak_on(model, work_on(model, &golden, |_| true)), &wanted);
        let mut work = work_on(model, &golden, |work| work.excitation.elem_count() > 0);
        let excitation = agreement(&as_complex(&read_back(&work.excitation).unwrap()), &as_complex(&theirs));
        work.excitation = Tensor::from_slice(&theirs, ((), 2 * BINS), &Device::Cpu).unwrap();
        let audio = speak_on(model, work);
        let waveform = agreement(&audio, &wanted);
        println!("log-mel {distance:.2} dB apart; excitation {excitation:.0} dB; given theirs, waveform {waveform:.0} dB");
        assert!(distance < MEL_BOUND && excitation > 40.0);
        (waveform, audio)
    });
    assert!(exact.0 > 60.0 && agreement(&rounded.1, &exact.1) > 40.0);
    let other = Golden { voice: "af_bella".to_owned(), ..golden };
    let mut work = work_on(&EXACT, &other, |work| !work.durations.is_empty());
    work.durations = other.durations;
    assert!(mel_distance(&speak_on(&EXACT, work), &wanted) > 3.0 * MEL_BOUND);
}

#[test]
fn the_decoders_signals_are_well_within_the_range_of_f16() {
    let mut work = work_on(&ROUNDED, &goldens(&testdata())[1], |work| work.signals.is_some());
    let mut peak = 0_f32;
    while let Some(signals) = &work.signals {
        peak = read_back::<f32>(&signals.x).unwrap().iter().fold(peak, |peak, x| peak.max(x.abs()));
        ROUNDED.plan.run_stage(&mut work).unwrap();
    }
    println!("the largest value is {peak:.0}");
    assert!((1.0..65504.0 / 8.0).contains(&peak));
}

#[test]
#[ignore = "run by `make parity-kokoro`"]
fn every_sentences_spectrum_matches() {
    let folder = PathBuf::from(std::env::var_os("VOXHALL_PARITY").unwrap());
    for (index, golden) in goldens(&folder).iter().enumerate() {
        let [exact, rounded] =
            [&*EXACT, &*ROUNDED].map(|model| speak_on(model, work_on(model, golden, |_| true)));
        let (distance, rounding) = (
            mel_distance(&rounded, &recorded(folder.join(format!("{index}.audio")))),
            agreement(&rounded, &exact),
        );
        println!(
            "{}: log-mel {distance:.2} dB apart; 16-bit integers {rounding:.0} dB from f32",
            golden.voice
        );
        assert!(distance < MEL_BOUND && rounding > 40.0);
    }
}

/// The audio, the start of its first word, and the share of the estimated work that came before any of it.
fn stream(voice: usize, text: &str, is_awaited: bool) -> (Vec<f32>, usize, f64) {
    let model = &*ROUNDED;
    let mut options = Request::default().options(voice, None);
    (options.is_awaited, options.wants_words) = (is_awaited, true);
    let mut stream = model.open(model.prepare(text, &options).unwrap().remove(0), &options, None).unwrap();
    let (mut audio, mut words, mut silent_work, mut work) = (Vec::new(), None, 0.0, 0.0);
    while model.progress(&stream).end.is_none() {
        work += model.cost(&stream, Step::Advance).own;
        silent_work = if audio.is_empty() { work } else { silent_work };
        model.advance(&mut [&mut stream]).unwrap();
        let ready = model.progress(&stream).ready;
        audio.extend(model.render(&mut [(&mut stream, ready)]).unwrap().remove(0));
        words = words.or_else(|| model.word_times(&stream).filter(|_| !audio.is_empty()));
    }
    let words = words.unwrap();
    assert!(words.iter().all(|word| word.end <= audio.len()), "{words:?} {}", audio.len());
    (audio, words[1].start, silent_work / work)
}

/// Its log-mel distance from the whole sentence, and the share of the work that comes before any audio.
fn streamed_beside_whole(name: &str, text: &str) -> (f64, f64) {
    let voice = voice(&ROUNDED, name);
    // A voice's first draft also waits for its calibration.
    let [(first, ..), (streamed, streamed_word, wait), (whole, whole_word, whole_wait)] =
        [true, true, false].map(|is_awaited| stream(voice, text, is_awaited));
    assert!(first == streamed && whole_wait == 1.0);
    // The two may find the onset a frame apart.
    assert!(streamed_word.abs_diff(whole_word) <= FRAME);
    let word = streamed_word.min(whole_word);
    let (streamed, whole) = (&streamed[streamed_word - word..], &whole[whole_word - word..]);
    assert_eq!(streamed[whole.len() / 2..], whole[whole.len() / 2..]);
    (mel_distance(streamed, whole), wait)
}

#[test]
fn a_listener_hears_a_draft_and_then_the_exact_sentence() {
    let (distance, wait) = streamed_beside_whole(
        "af_heart",
        "Please leave the parcel with a neighbour if I am out this afternoon.",
    );
    assert!(distance > 0.0 && distance < MEL_BOUND && wait < 0.25, "{distance} {wait}");
    assert_eq!(streamed_beside_whole("am_puck", "Sorry, is that right?"), (0.0, 1.0));
}

#[test]
#[ignore = "run by `make parity-kokoro`"]
fn every_voices_stream_is_close_to_its_whole_sentence() {
    let texts = [
        "She said that the shop would stay open until nine on Saturday.",
        "Several small boats were drifting past the old harbour wall when the storm finally broke over the town",
    ];
    let mut worst = 0.0_f64;
    for (name, text) in ROUNDED.info.voices.iter().flat_map(|name| texts.map(|text| (name, text))) {
        let (distance, wait) = streamed_beside_whole(name, text);
        println!("{name}: streamed log-mel {distance:.2} dB from the whole, after {wait:.2} of the work");
        worst = worst.max(distance);
    }
    assert!(worst < MEL_BOUND, "{worst}");
}

#[test]
fn a_blend_weighs_the_styles_for_the_utterances_length() {
    let (voices, [bella, sky]) = (&ROUNDED.voices, ["af_bella", "af_sky"].map(|name| voice(&ROUNDED, name)));
    let first_value = |name: &str, style: usize| {
        f32::from_le_bytes(
            std::fs::read(kokoro_voices().join(format!("{name}.bin"))).unwrap().as_chunks().0[256 * style],
        )
    };
    assert_eq!(
        voices.style(&[(bella, 0.75), (sky, 0.25)], 12)[0],
        0.75 * first_value("af_bella", 9) + 0.25 * first_value("af_sky", 9)
    );
}

#[test]
fn a_voice_reads_its_own_language_unless_another_is_asked_for() {
    let ids = |name: &str, language: Option<&str>| {
        let language = ROUNDED.info.languages.iter().position(|known| Some(known.code.as_str()) == language);
        ROUNDED
            .prepare("Son tomatoes.", &Request::default().options(voice(&ROUNDED, name), language))
            .unwrap()
            .remove(0)
            .line
            .ids
    };
    let [american, british, spanish] = ["af_sky", "bf_emma", "ef_dora"].map(|name| ids(name, None));
    assert!(american != british && american != spanish);
    assert_eq!(
        [ids("bf_emma", Some("en")), ids("ef_dora", Some("en")), ids("af_sky", Some("es"))],
        [british, american, spanish]
    );
}

#[test]
fn only_so_much_is_in_the_making_at_once() {
    let (model, options) = (&*EXACT, Request::default().options(0, None));
    let segments = model.prepare(&"seventy ".repeat(60), &options).unwrap();
    assert!(segments.len() == 2 && model.can_open(&segments[0], None));
    let streams = [(); 2].map(|()| model.open(segments[0].clone(), &options, None).unwrap());
    assert!(!model.can_open(&segments[0], None) && model.has_reserve());
    let third = model.open(segments[0].clone(), &options, None).unwrap();
    assert!(!model.has_reserve());
    drop((streams, third));
    assert!(model.can_open(&segments[0], None));
}

#[test]
fn a_damaged_voice_is_refused_by_name() {
    let (folder, whole) =
        (tempfile::tempdir().unwrap(), std::fs::read(kokoro_voices().join("af_sky.bin")).unwrap());
    let options = LoadOptions { kokoro_voices: Some(folder.path().to_owned()), ..LoadOptions::default() };
    let refusal = || format!("{:#}", Kokoro::load("kokoro", &options).err().unwrap());
    assert!(refusal().contains("--kokoro-voices"));
    for bytes in [&whole[..5000], &[], &[0xff; 2048], &b"version https://".repeat(64)] {
        std::fs::write(folder.path().join("mine.bin"), bytes).unwrap();
        assert!(refusal().contains("mine.bin"));
    }
}

#[test]
fn on_a_gpu_each_sentence_is_three_graphs_in_the_memory_that_was_asked_for() {
    let card = TimedCard::in_simulated_time(Ratings::H100, 0);
    let backend = timed_backend(&card);
    let free_bytes = || backend.gpu().unwrap().free_bytes().unwrap();
    let load = |precision: Precision| {
        let options = LoadOptions {
            backend,
            precision: Some(precision),
            kokoro_voices: Some(kokoro_voices()),
            ..LoadOptions::default()
        };
        let before = free_bytes();
        let model = Kokoro::load("kokoro", &options).unwrap();
        let file = files::fetch("kokoro", &options).unwrap().weights.metadata().unwrap().len() as usize;
        let taken = before - free_bytes();
        println!("{} MB in {precision:?}", taken / 1_000_000);
        assert!(taken < file + decoder_steps::graph_bytes(precision));
        model
    };
    drop(load(Precision::F32));
    let model = load(Precision::Bf16);
    // The engine scales the costs of the two devices apart.
    let segment = &model
        .prepare("The ferry leaves at noon.", &Request::default().options(model.info.default_voice, None))
        .unwrap()[0];
    let on_cpu = model.encoding_cost(segment).unwrap().own + model.encoding_backlog(segment).own;
    let (prelude, ids) = (model.prelude.as_ref().unwrap(), segment.line.ids.len());
    assert!((on_cpu / prelude.cost_of_all(ids, plan::usual_frames(ids)).own - 1.0).abs() < 1e-9);
    assert!(model.cost_of_segment(segment).unwrap().own < on_cpu);
    assert!(model.cost_per_second().own < model.encoding_cost_per_second().own);

    let engine = Engine::start(vec![Model::new(model)], Limits::default()).unwrap();
    let text = "The ferry leaves at noon. If the wind drops before then, we shall be across the bay in time for tea.";
    let (words, steps) = card.watch(|| {
        let speeches = [(); 3].map(|()| {
            let mut request = Request::new(text);
            request.timestamps = true;
            engine.speak(engine.validate(request).unwrap()).unwrap()
        });
        speeches.map(|mut speech| {
            let events = std::iter::from_fn(|| speech.blocking_next().unwrap());
            events.map(|event| if let Event::Words(words) = event { words.len() } else { 0 }).sum::<usize>()
        })
    });
    let milliseconds = Vec::from_iter(steps.iter().map(|step| 1e3 * step.seconds));
    println!("Steps of {milliseconds:.1?} ms");
    assert_eq!((words, steps.len()), ([text.split(' ').count(); 3], 3 * 2 * 3));
}

#[test]
fn it_stays_on_the_cpu_if_even_a_named_card_is_full() {
    let backend = Backend::fastest().with(Box::leak(Box::new(simulated(Some(Defect::Full)))));
    let options = LoadOptions { backend, kokoro_voices: Some(kokoro_voices()), ..LoadOptions::default() };
    assert_eq!(crate::load("kokoro", &options).unwrap().device().name(), "cpu");
}
