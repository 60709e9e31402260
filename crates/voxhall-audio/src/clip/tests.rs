use super::*;
use crate::tone;

const INTEGER: u16 = 1;
const FLOAT: u16 = 3;

fn decode_clip(bytes: Vec<u8>) -> Result<(Vec<f32>, u32), AudioError> {
    Decoder::clip(bytes).finish().map(|clip| (clip.samples, clip.rate))
}

/// A WAV with an odd-sized chunk before its samples, and another after.
fn wav(kind: u16, bits: u16, rate: u32, channels: &[Vec<f32>]) -> Vec<u8> {
    let encode = |x: f32| match (kind, bits) {
        (FLOAT, _) => x.to_le_bytes().to_vec(),
        (_, 8) => vec![(x * 127.0 + 128.5) as u8],
        _ => ((x * i32::MAX as f32) as i32).to_le_bytes()[4 - usize::from(bits / 8)..].to_vec(),
    };
    let frames = (0..channels[0].len()).flat_map(|at| channels.iter().map(move |channel| channel[at]));
    let chunk = |name: &[u8], body: &[u8]| {
        [name, &(body.len() as u32).to_le_bytes(), body, &[0][..body.len() % 2]].concat()
    };
    let (count, step) = (channels.len() as u16, channels.len() as u16 * bits / 8);
    let format = [
        [kind, count].map(u16::to_le_bytes).concat(),
        [rate, rate * u32::from(step)].map(u32::to_le_bytes).concat(),
        [step, bits].map(u16::to_le_bytes).concat(),
    ];
    let data = chunk(b"data", &frames.flat_map(encode).collect::<Vec<_>>());
    chunk(
        b"RIFF",
        &[
            b"WAVE".to_vec(),
            chunk(b"fmt ", &format.concat()),
            chunk(b"note", b"odd"),
            data,
            chunk(b"tail", b"zz"),
        ]
        .concat(),
    )
}

fn mono(samples: Vec<f32>) -> Vec<u8> {
    wav(FLOAT, 32, 16_000, &[samples])
}

/// Checks for 1.2 s of 440 Hz at half of full scale.
fn assert_is_the_tone(name: &str, bytes: Vec<u8>) {
    let (samples, rate) = decode_clip(bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
    assert!(
        (1.19..1.35).contains(&(samples.len() as f64 / f64::from(rate))),
        "{name}: {} at {rate}",
        samples.len()
    );
    let middle = &samples[rate as usize / 4..][..rate as usize / 2];
    let along = |wave: fn(f64) -> f64| {
        let at = |index: usize| wave(index as f64 * 440.0 * std::f64::consts::TAU / f64::from(rate));
        middle.iter().enumerate().map(|(index, &x)| f64::from(x) * at(index)).sum::<f64>() * 2.0
            / middle.len() as f64
    };
    let amplitude = along(f64::sin).hypot(along(f64::cos));
    assert!((0.33..0.55).contains(&amplitude), "{name}: {amplitude}");
}

/// The files are that tone from ffmpeg. The WebM has no duration, as a browser records it.
#[test]
fn phone_and_browser_recordings_are_read() {
    for name in ["tone.mp3", "tone.flac", "tone.ogg", "tone.opus", "tone.webm", "tone.m4a", "fragmented.mp4"]
    {
        assert_is_the_tone(
            name,
            std::fs::read(format!("{}/testdata/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap(),
        );
    }
}

#[test]
fn every_depth_rate_and_pair_of_channels_gives_the_same_sound() {
    for (kind, bits, rate) in [
        (INTEGER, 8, 8000),
        (INTEGER, 16, 16_000),
        (INTEGER, 24, 44_100),
        (INTEGER, 32, 96_000),
        (FLOAT, 32, 22_050),
    ] {
        let sound = tone(440.0, rate, rate as usize * 6 / 5);
        let times = |factor: f32| sound.iter().map(|x| x * factor).collect::<Vec<_>>();
        for factors in [&[1.0][..], &[1.0, 1.0], &[0.0, 1.0], &[1.0, -1.0]] {
            let channels: Vec<_> = factors.iter().copied().map(times).collect();
            assert_is_the_tone(
                &format!("{bits} bits, {rate} Hz, {factors:?}"),
                wav(kind, bits, rate, &channels),
            );
        }
    }
}

#[test]
fn a_recording_far_beyond_full_scale_is_brought_down_and_a_lone_spike_is_only_cut_off() {
    let wave = |scale: f32| Vec::from_iter((0..16_000).map(|at| scale * (at as f32 * 0.1).sin()));
    let decode = |samples| decode_recording(mono(samples), 16_000, 60).unwrap();
    // The mean size of a sine is 2/π of its peak.
    let wanted = wave(0.05 * std::f32::consts::FRAC_PI_2);
    for scale in [32_768.0, 8e6, 2e9] {
        let found = decode(wave(scale));
        assert!(found.len() == 16_000 && found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-3));
    }
    assert_eq!(decode([wave(0.5), vec![1e30]].concat()), [wave(0.5), vec![4.0]].concat());
}

#[test]
fn a_streamed_wav_is_read_to_its_real_end() {
    let sound = tone(440.0, 16_000, 19_201);
    assert_eq!(decode_clip(mono(sound.clone())).unwrap().0, sound);
    for size in [0, 0x7fff_0000, u32::MAX] {
        let mut bytes = mono(sound.clone());
        bytes.truncate(bytes.len() - 10);
        let data = bytes.len() - 4 * sound.len() - 4;
        [4, data].into_iter().for_each(|at| bytes[at..at + 4].copy_from_slice(&size.to_le_bytes()));
        assert!(decode_clip(bytes).unwrap().0 == sound, "{size}");
    }
}

#[test]
fn faint_and_hot_clips_are_levelled() {
    for factor in [0.006, 2.4] {
        let (samples, _) =
            decode_clip(mono(tone(440.0, 16_000, 20_000).iter().map(|x| x * factor).collect())).unwrap();
        assert!((samples.into_iter().fold(0.0, f32::max) - LEVELLED_PEAK).abs() < 0.001);
    }
}

#[test]
fn a_useless_clip_is_refused_with_the_reason() {
    for (bytes, reason) in [
        (mono(vec![0.0; 80_000]), "is silent"),
        (mono(vec![0.25; 80_000]), "is silent"),
        (mono(vec![f32::NAN; 80_000]), "not numbers"),
        (mono(tone(440.0, 16_000, 3200)), "lasts 0.2 s; it must last from 1 to 120 s"),
        (mono(tone(440.0, 16_000, 2_000_000)), "lasts over 120 s"),
        (wav(FLOAT, 32, 100, &[vec![0.5; 200]]), "at 100 Hz"),
        (b"plain text, and not a sound".to_vec(), "is not WAV"),
        (Vec::new(), "is not WAV"),
    ] {
        let message = decode_clip(bytes).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_large_id3_tag_is_skipped_and_a_large_header_is_refused_unless_it_is_stored() {
    let read = |name: &str| std::fs::read(format!("{}/testdata/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let filler = vec![0; 10 << 20];
    assert_is_the_tone("ID3", [&b"ID3\x04\0\0\x05\0\0\0"[..], &filler, &read("tone.mp3")].concat());
    // An application's block, after the stream's own.
    let flac = read("tone.flac");
    let padded = [&flac[..42], b"\x02\xa0\0\0", &filler, &flac[42..]].concat();
    let stored = Decoder::stored_clip(padded.clone()).finish().unwrap();
    assert!(stored.samples == decode_clip(flac).unwrap().0);
    assert!(decode_clip(padded).unwrap_err().to_string().contains("header that is too large"));
}

#[test]
fn a_few_tags_are_passed_over_and_an_endless_chain_of_them_is_not_followed() {
    let with_tags =
        |count| [b"ID3\x04\0\0\0\0\0\0".repeat(count), mono(tone(440.0, 16_000, 19_200))].concat();
    assert_is_the_tone("tagged", with_tags(3));
    let file = File::new(Cursor::new(with_tags(100_000)), 0);
    assert_eq!(file.array(0), Some(*b"ID3"));
}
