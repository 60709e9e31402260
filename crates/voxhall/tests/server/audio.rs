//! Faults of the audio itself.

use std::io::{BufRead, BufReader, Read};

use serde_json::json;
use voxhall_audio::decode_mp3;

use crate::support::{NATIVE_RATE, Process, peak, pinned, samples, story, wav_header, with};

/// The start and length of each run of digital silence long enough to be an inserted pause.
fn pauses(samples: &[i16]) -> Vec<(usize, usize)> {
    let runs = samples.chunk_by(|a, b| *a == 0 && *b == 0).scan(0, |start, run| {
        *start += run.len();
        Some((*start - run.len(), run.len()))
    });
    runs.filter(|&(_, len)| len > 2000).collect()
}

#[test]
fn streamed_and_whole_audio_match_and_no_seam_clicks() {
    let server = Process::ready(&[]);
    let request = pinned("The moon moved slowly. No one minded.");
    let streamed = server.api.samples(&request);
    assert!(streamed == server.api.samples(&with(request, json!({"stream": false}))));

    let [(pause, len)] = pauses(&streamed)[..] else { panic!("two sentences have one pause") };
    for edge in [0, pause, pause + len, streamed.len()] {
        assert!(
            peak(&streamed[edge.saturating_sub(3)..streamed.len().min(edge + 3)]) < 100,
            "a jump at {edge}"
        );
    }
    assert!(peak(&streamed[..NATIVE_RATE / 20]) > 327, "leading silence was not trimmed");
}

#[test]
fn the_last_word_survives_every_format_and_speed() {
    let server = Process::ready(&[]);
    let lengths = [1.0, 1.5].map(|speed| {
        let request = with(pinned("Bring the last six sticks."), json!({"speed": speed}));
        let native = server.api.samples(&request).len();
        let at_24k = |format| {
            server
                .api
                .speak(&with(request.clone(), json!({"response_format": format, "sample_rate": null})))
                .audio()
        };
        let pcm = at_24k("pcm");
        assert_eq!(pcm.len() / 2, (native * 24_000).div_ceil(NATIVE_RATE));
        assert!(at_24k("WAV")[44..] == pcm);

        let (mp3, pcm) = (decode_mp3(at_24k("mp3")).unwrap().0, samples(&pcm));
        assert!((pcm.len()..pcm.len() + 2400).contains(&mp3.len()), "{} and {}", mp3.len(), pcm.len());
        native as f64
    });
    assert!((lengths[0] / lengths[1] / 1.5 - 1.0).abs() < 0.05);
}

#[test]
fn five_sentences_are_one_stream_with_one_header() {
    let server = Process::ready(&[]);
    let speak = |fields| server.api.speak(&with(pinned(&story(5)), fields));
    let pcm = speak(json!({})).audio();
    assert_eq!(pauses(&samples(&pcm)).len(), 4);

    let wav = speak(json!({"response_format": "wav"})).audio();
    assert_eq!(wav_header(&wav), [0xffff_ffff, 0xffff_ffff, NATIVE_RATE]);
    assert!(wav[44..] == pcm);
    // An encoder for each sentence would add its own delay to each.
    let mp3 = decode_mp3(speak(json!({"response_format": "mp3"})).audio()).unwrap().0;
    assert!((0..NATIVE_RATE / 10).contains(&(mp3.len() - pcm.len() / 2)));
}

#[test]
fn a_whole_reply_states_its_true_length_even_when_spooled_to_disk() {
    let server = Process::ready(&[]);
    let reply = server.api.speak(&with(
        pinned(&story(6)),
        json!({"response_format": "wav", "stream": false, "sample_rate": 48_000}),
    ));
    let len = reply.body.len();
    assert!(len > 1 << 20);
    assert_eq!(wav_header(&reply.body), [len - 8, len - 44, 48_000]);
    assert_eq!(reply.header("content-length").unwrap(), len.to_string());
    assert_eq!(
        reply.header("x-audio-duration-seconds").unwrap(),
        format!("{:.3}", (len - 44) as f64 / 96_000.0)
    );
}

#[test]
fn every_chunk_and_pause_is_a_whole_number_of_samples() {
    let server = Process::ready(&[]);
    let request = pinned("First comes this.\n\nThen comes that. And then we stop.");
    let mut socket = BufReader::new(server.api.send(&request));
    socket.by_ref().lines().map(Result::unwrap).find(String::is_empty).unwrap();
    let (mut audio, mut chunks) = (Vec::new(), 0);
    while let size @ 1.. =
        usize::from_str_radix(&socket.by_ref().lines().next().unwrap().unwrap(), 16).unwrap()
    {
        let mut chunk = vec![0; size + 2];
        socket.read_exact(&mut chunk).unwrap();
        audio.extend(samples(&chunk[..size]));
        chunks += 1;
    }
    assert!(chunks > 4);
    assert!(pauses(&audio).len() == 2 && audio == server.api.samples(&request));
}

#[test]
fn pcm_is_24_khz_unless_another_rate_is_asked_for_and_then_it_is_filtered() {
    let server = Process::ready(&[]);
    let request = pinned("Six sisters sat.");
    let native = server.api.samples(&request);
    let at_rate = |asked, rate: usize| {
        let reply = server.api.speak(&with(request.clone(), json!({"sample_rate": asked})));
        assert_eq!(reply.header("x-audio-sample-rate").unwrap(), rate.to_string());
        let audio = samples(&reply.audio());
        assert_eq!(audio.len(), (native.len() * rate).div_ceil(NATIVE_RATE));
        audio
    };
    let power = |audio: &[i16]| audio.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / audio.len() as f64;
    assert!((power(&at_rate(None, 24_000)) / power(&native) - 1.0).abs() < 0.03);
    // The hiss of an "s" lies above 4 kHz. Unfiltered, it would fold back and keep its power.
    assert!(power(&at_rate(Some(8000), 8000)) / power(&native) < 0.9);
}
