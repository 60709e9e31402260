//! Takes that miss their stop token, pause or babble, tiny sentences, and clips that end on a phoneme.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use tungstenite::Message;
use voxhall_audio::{Encoder, Format};
use voxhall_engine::{Delivery, Event, Request};

use crate::replay::{
    self, FRAME, LONGEST_REFERENCE, RATE, Recording, Served, at_level, audible_span, floats, level, request,
    room_tone, samples_in, seconds, silence,
};
use crate::sockets::Socket;
use crate::support::{PATIENCE, Process, with};

/// It takes about three seconds, and its budget is eleven.
const TEXT: &str = "The river ran past the mill and on to the sea.";

/// Four syllables a second.
fn syllables(seconds: f64, db: f32) -> Vec<f32> {
    let wave = |hertz: f64, at: usize| (std::f64::consts::TAU * hertz * replay::seconds(at)).sin() as f32;
    at_level(db, (0..samples_in(seconds)).map(|at| wave(300.0, at) * wave(2.0, at).powi(2)).collect())
}

/// Whether a reply has all of so many seconds of speech, and less than a second more.
fn ends_soon_after(samples: usize, speech: f64) -> bool {
    (speech - 0.05..speech + 1.0).contains(&seconds(samples))
}

#[test]
fn a_take_that_goes_quiet_has_stopped() {
    let stopping = [room_tone(-45.0), silence(9.0)].concat();
    let breathing = [room_tone(-70.0), room_tone(-50.0)[..samples_in(0.3)].to_vec()].concat();
    let tails = [silence(1.0), room_tone(-70.0), room_tone(-55.0), room_tone(-45.0), stopping, breathing];
    for (db, tail) in [-18.0, -34.0].into_iter().flat_map(|db| tails.clone().map(|tail| (db, tail))) {
        let case = format!("{db} dB, then {} dB", level(&tail));
        let server = Served::always(syllables(3.0, db), tail);
        let [streamed, whole] = [true, false].map(|is_streamed| {
            let audio = server.speak(&request(TEXT, is_streamed));
            let log = server.log();
            assert!(log.texts.len() == 1 && seconds(log.frames * FRAME) < 6.3, "{case}: {}", log.frames);
            audio
        });
        assert!(ends_soon_after(whole.len(), 3.0) && streamed == whole, "{case}: {}", seconds(whole.len()));
    }
}

#[test]
fn a_long_quiet_before_the_stop_token_is_dropped_too() {
    let server = Served::always([syllables(3.0, -20.0), room_tone(-50.0)].concat(), Vec::new());
    assert!(ends_soon_after(server.speak(&request(TEXT, true)).len(), 3.0));
}

#[test]
fn a_long_quiet_does_not_make_up_for_words_that_were_not_said() {
    let server = Served::always([syllables(0.4, -20.0), silence(3.0)].concat(), Vec::new());
    assert_eq!((server.api.speak(&request(TEXT, false)).status, server.log().texts.len()), (500, 3));
}

#[test]
fn one_word_that_goes_quiet_has_stopped_though_its_budget_ends_first() {
    let server = Served::always([silence(1.2), syllables(0.5, -20.0)].concat(), room_tone(-55.0));
    for is_streamed in [true, false] {
        assert!(ends_soon_after(server.speak(&request("OK.", is_streamed)).len(), 0.5));
        assert_eq!(server.log().texts, ["OK."]);
    }
}

#[test]
fn the_next_sentence_follows_soon_and_inherits_the_speech_without_the_quiet() {
    let server = Served::always(syllables(3.0, -20.0), room_tone(-45.0));
    for is_streamed in [true, false] {
        let audio = server.speak(&request(&format!("{TEXT}\n\n{TEXT}"), is_streamed));
        let next = audio[3 * RATE..].iter().position(|sample| sample.abs() > 0.1).unwrap();
        assert!((0.5..1.0).contains(&seconds(next)), "{}", seconds(next));
        assert!(matches!(server.log().carries[..], [None, Some(kept)] if ends_soon_after(kept, 3.0)));
    }
}

#[test]
fn neither_a_dramatic_pause_nor_a_long_opening_silence_is_an_end() {
    let words = |seconds| syllables(seconds, -20.0);
    for speech in [
        [words(2.5), silence(2.7), words(0.5)].concat(),
        [words(2.0), room_tone(-50.0), syllables(1.0, -40.0)].concat(),
        [words(0.5), silence(4.5), words(2.5)].concat(),
        [silence(6.5), words(3.0)].concat(),
        [room_tone(-58.0), room_tone(-58.0), words(3.0)].concat(),
    ] {
        for tail in [Vec::new(), silence(1.0)] {
            let server = Served::always(speech.clone(), tail);
            for is_streamed in [true, false] {
                let audio = server.speak(&request(TEXT, is_streamed));
                assert!((audible_span(&audio) - audible_span(&speech)).abs() < 0.01);
                assert_eq!(server.log().texts.len(), 1);
            }
        }
    }
}

#[test]
fn babble_and_a_take_that_goes_quiet_too_soon_are_cut_and_reported() {
    let words = |seconds| syllables(seconds, -20.0);
    for (speech, tail) in [
        (words(3.0), words(1.0)),
        (words(3.0), syllables(1.0, -38.0)),
        // Its budget ends 1.3 s into a pause.
        (words(3.5), [silence(1.5), words(1.25)].concat()),
        (words(0.75), silence(1.0)),
    ] {
        let server = Served::always(speech, tail);
        let whole = server.api.speak(&request(TEXT, false));
        assert_eq!((whole.header("x-audio-truncated"), server.log().texts.len()), (Some("true"), 3));
        assert!(seconds(floats(&whole.audio()).len()) < 10.7);
        let mut streamed = server.api.open_speech(&request(TEXT, true)).into_reader();
        assert!(streamed.read_to_end(&mut Vec::new()).is_err());
        let mut socket = Socket::open(&server.api, "/v1/audio/stream");
        socket.send(json!({"text": TEXT}));
        assert_eq!(socket.read().1["error"], voxhall_engine::Error::Truncated.to_string());
    }
}

#[derive(Deserialize)]
struct FishEvent {
    audio: Option<serde_bytes::ByteBuf>,
    reason: Option<String>,
}

fn over_fish_socket(server: &Served) -> usize {
    let mut socket = Socket::open(&server.api, "/v1/tts/live").0;
    let start = json!({"event": "start", "request": {"text": "", "format": "pcm", "sample_rate": RATE}});
    for event in [start, json!({"event": "text", "text": TEXT}), json!({"event": "stop"})] {
        socket.send(Message::binary(rmp_serde::to_vec(&event).unwrap())).unwrap();
    }
    let mut bytes = 0;
    loop {
        let event: FishEvent = rmp_serde::from_slice(&socket.read().unwrap().into_data()).unwrap();
        let Some(audio) = event.audio else {
            assert_eq!(event.reason.as_deref(), Some("stop"));
            return bytes;
        };
        bytes += audio.len();
    }
}

fn over_wyoming(server: &Served) -> usize {
    let mut socket = BufReader::new(TcpStream::connect(&server.wyoming).unwrap());
    socket.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
    writeln!(socket.get_mut(), "{}", json!({"type": "synthesize", "data": {"text": TEXT}})).unwrap();
    let mut bytes = 0;
    loop {
        let header: Value = serde_json::from_str(&socket.by_ref().lines().next().unwrap().unwrap()).unwrap();
        let [data, payload] = ["data_length", "payload_length"].map(|key| header[key].as_u64().unwrap_or(0));
        socket.read_exact(&mut vec![0; (data + payload) as usize]).unwrap();
        bytes += payload as usize;
        assert_ne!(header["type"], "error");
        if header["type"] == "audio-stop" {
            return bytes;
        }
    }
}

fn over_orpheus_socket(server: &Served) -> usize {
    let mut socket = Socket::open(&server.api, "/v1/audio/stream");
    socket.send(json!({"text": TEXT}));
    let (frames, done) = socket.read();
    assert_eq!(done["done"], true, "{done}");
    frames.concat().len()
}

fn over_omni_socket(server: &Served) -> usize {
    let mut socket = Socket::open(&server.api, "/v1/audio/speech/stream");
    socket.send(json!({"type": "session.config", "stream_audio": true}));
    socket.send(json!({"type": "input.text", "text": TEXT}));
    socket.send(json!({"type": "input.done"}));
    assert_eq!(socket.read().1["type"], "audio.start");
    let (frames, done) = socket.read();
    assert_eq!(done["error"], false, "{done}");
    frames.concat().len()
}

#[test]
fn a_take_that_goes_quiet_is_whole_on_every_socket() {
    for tail in [silence(1.0), room_tone(-50.0)] {
        let server = Served::always(syllables(3.0, -20.0), tail);
        for over in [over_omni_socket, over_fish_socket, over_orpheus_socket, over_wyoming] {
            assert!(ends_soon_after(over(&server) / 2, 3.0));
        }
    }
}

#[test]
fn the_codes_of_a_take_that_goes_quiet_end_with_it() {
    let (engine, _) =
        replay::engine(|_, _| Recording { speech: syllables(3.0, -20.0), tail: room_tone(-50.0) });
    for delivery in [Delivery::Live, Delivery::Whole] {
        let mut request = Request::new(TEXT);
        (request.as_codes, request.delivery) = (true, delivery);
        let mut speech = engine.speak(engine.validate(request).unwrap()).unwrap();
        let mut frames = Vec::new();
        while let Some(Event::Codes(codes)) = speech.blocking_next().unwrap() {
            frames.extend(codes.values);
        }
        assert!(
            ends_soon_after(frames.len() * FRAME, 3.0) && frames.iter().copied().eq(0..frames.len() as u32)
        );
    }
}

#[test]
fn a_take_that_goes_quiet_is_verified_and_timed_without_its_tail() {
    let piper = Process::ready(&[]);
    let speech = floats(&piper.api.speak(&with(request(TEXT, false), json!({"temperature": 0}))).audio());
    let length = audible_span(&speech);
    let server = Served::always(speech, room_tone(-50.0));
    let checks = json!({"stream_format": "sse", "verify": true, "timestamps": true});
    let events = server.api.speak(&with(request(TEXT, true), checks)).events();
    let event =
        |kind: &str| events.iter().find(|event| event["type"] == format!("speech.audio.{kind}")).unwrap();
    assert!(event("verdict")["passed"] == true && event("verdict")["retakes"] == 0);
    assert_eq!(event("done")["truncated"], false);
    assert!(ends_soon_after(samples_in(event("done")["duration"].as_f64().unwrap()), length));
    let last = &event("words")["words"][10];
    assert!(
        last["word"] == "sea" && (length - 0.8..length).contains(&last["start"].as_f64().unwrap()),
        "{last}"
    );
}

#[test]
fn a_tiny_sentence_is_joined_to_a_neighbour_in_a_whole_text_and_in_pieces() {
    let server = Served::always(syllables(2.0, -20.0), Vec::new());
    let wanted = ["Sure. The boat is here.", "It leaves at noon. Bye!"];
    server.speak(&request(&wanted.join(" "), true));
    assert_eq!(server.log().texts, wanted);

    let mut socket = Socket::open(&server.api, "/v1/audio/stream");
    // Where the text pauses, what has ended is spoken, and no piece here ends a sentence.
    for piece in ["Su", "re. The boat is here. It leaves at noo"] {
        socket.send(json!({"text": piece, "continue": true}));
    }
    socket.send(json!({"text": "n. Bye!"}));
    assert!(socket.read().1["done"] == true && server.log().texts == wanted);

    socket.send(json!({"text": "Sure.", "continue": true}));
    socket.send(json!({"text": ""}));
    assert!(socket.read().1["done"] == true && server.log().texts == ["Sure."]);
}

#[test]
fn a_clip_that_does_not_end_in_silence_is_closed_with_some() {
    let server = Served::always(syllables(3.0, -20.0), Vec::new());
    let given = |clip: &[f32]| {
        let wav = Encoder::new(Format::Wav, RATE as u32, RATE as u32).unwrap().push(clip).unwrap();
        let voice = json!({"ref_audio": BASE64_STANDARD.encode(wav), "ref_text": "These are the words."});
        server.speak(&with(request(TEXT, false), voice));
        server.log().clips.remove(0).samples
    };
    // The last is as long as the model takes.
    for clip in [
        syllables(2.1, -20.0),
        [syllables(2.0, -20.0), silence(0.05)].concat(),
        syllables(LONGEST_REFERENCE, -20.0),
    ] {
        let closed = given(&clip);
        let (speech, added) = closed.split_at(clip.len());
        assert!(added == silence(0.5) && (level(speech) - level(&clip)).abs() < 0.1);
    }
    let quiet_end = [syllables(2.0, -20.0), room_tone(-70.0)].concat();
    assert_eq!(given(&quiet_end).len(), quiet_end.len());
}
