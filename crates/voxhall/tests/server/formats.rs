//! Every format and speed, as ffmpeg hears them.

use std::io::Write;
use std::process::Command;

use serde_json::json;

use crate::commands::succeed;
use crate::support::{Process, long_word, path, pinned, samples, small_qwen3, with};

const TEXT: &str = "The moon moved slowly. No one minded. Bring the last six sticks.";

/// Returns the samples at 8 kHz, and the duration that the file states.
fn play(audio: &[u8], format: &str, rate: u32) -> (Vec<i16>, Option<f64>) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(audio).unwrap();
    let bare = [("pcm", "s16le"), ("f32", "f32le"), ("mulaw", "mulaw"), ("alaw", "alaw")]
        .into_iter()
        .find(|bare| bare.0 == format);
    let run = |program: &str, flags: &str| {
        let mut command = Command::new(program);
        command.args(["-v", "error"]).args(
            bare.into_iter()
                .flat_map(|(_, name)| ["-f", name, "-sample_rate", &rate.to_string()].map(str::to_owned)),
        );
        let (output, complaints) = succeed(command.arg("-i").arg(file.path()).args(flags.split(' ')));
        assert_eq!(complaints, "", "{format} at {rate}");
        output
    };
    let stated = String::from_utf8(run("ffprobe", "-show_entries format=duration -of csv=p=0")).unwrap();
    (samples(&run("ffmpeg", "-ar 8000 -f s16le -")), stated.trim().parse().ok())
}

/// How far the error lies below the signal at the best alignment, in decibels.
fn likeness(found: &[i16], wanted: &[i16]) -> f64 {
    let product =
        |a: &[i16], b: &[i16]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    let best = (0..1200).map(|delay| product(&found[delay..], wanted)).fold(0.0, f64::max);
    -10.0 * (1.0 - best * best / (product(found, found) * product(wanted, wanted))).max(1e-9).log10()
}

#[test]
fn every_format_plays_to_its_end_and_states_its_length() {
    let server = Process::ready(&[]);
    let wanted =
        play(&server.api.speak(&with(pinned(TEXT), json!({"sample_rate": 24_000}))).audio(), "pcm", 24_000).0;
    let seconds = wanted.len() as f64 / 8000.0;
    for format in voxhall_audio::Format::all().map(voxhall_audio::Format::name) {
        for (rate, is_streamed) in [(24_000, true), (24_000, false), (44_100, false), (48_000, true)] {
            let fields = json!({"response_format": format, "sample_rate": rate, "stream": is_streamed});
            let (heard, stated) =
                play(&server.api.speak(&with(pinned(TEXT), fields.clone())).audio(), format, rate);
            assert!(
                (heard.len() as f64 / 8000.0 - seconds).abs() < 0.1,
                "{fields}: {} samples of {}",
                heard.len(),
                wanted.len()
            );
            assert!(
                stated.map_or(is_streamed, |stated| (stated - seconds).abs() < 0.1),
                "{fields}: {stated:?} for {seconds}"
            );
            assert!(likeness(&heard, &wanted) > 8.0, "{fields}: {}", likeness(&heard, &wanted));
        }
    }
    for format in voxhall_audio::Format::all().map(voxhall_audio::Format::name) {
        // At this rate, a frame of these two is over 70 ms.
        let slack = if ["mp3", "aac"].contains(&format) { 0.27 } else { 0.1 };
        let fields = json!({"response_format": format, "sample_rate": 8000, "speed": 2});
        let heard = play(&server.api.speak(&with(pinned(TEXT), fields)).audio(), format, 8000).0;
        assert!(
            (-0.1..slack).contains(&(heard.len() as f64 / 8000.0 - seconds / 2.0)),
            "{format}: {}",
            heard.len()
        );
    }
    let telephone = server.api.speak(&json!({"input": TEXT, "response_format": "mulaw", "temperature": 0}));
    assert!(
        telephone.header("x-audio-sample-rate") == Some("8000")
            && telephone.audio().len().abs_diff(wanted.len()) < 3
    );
}

#[test]
fn a_model_with_no_speed_of_its_own_is_stretched() {
    let model = small_qwen3("custom");
    let server = Process::ready(&["--model", path(&model), "--kv-memory", "16"]);
    let length = |fields| server.api.samples(&with(long_word(1), fields)).len() as f64;
    let usual = length(json!({}));
    for (speed, is_streamed) in [(0.25, true), (0.5, false), (1.5, true), (4.0, true)] {
        assert!(
            (length(json!({"speed": speed, "stream": is_streamed})) * speed / usual - 1.0).abs() < 0.05,
            "{speed}"
        );
    }
}
