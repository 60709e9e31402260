//! The codec routes, and speech as codes, on the small checkpoints of random weights.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};
use voxhall_audio::{Encoder, Format};
use voxhall_engine::{Codes, Delivery, Engine, Error, Event, Limits, Request};
use voxhall_models::{DEFAULT_MODEL, LoadOptions};

use crate::support::{Api, Process, path, small_orpheus, small_qwen3, with};

const RATE: u32 = 24_000;

pub fn wav(samples: usize, pitch: f32) -> String {
    let tone = |at: usize| 0.4 * (at as f32 * pitch).sin() * (at as f32 * 0.001).sin();
    let samples: Vec<_> = (0..samples).map(tone).collect();
    BASE64_STANDARD.encode(Encoder::new(Format::Wav, RATE, RATE).unwrap().push(&samples).unwrap())
}

pub fn encode(api: &Api, body: &Value) -> Vec<Vec<Vec<u32>>> {
    let reply = api.post("/v1/vqgan/encode", body).audio();
    rmp_serde::from_slice::<HashMap<String, _>>(&reply).unwrap().remove("tokens").unwrap()
}

pub fn decode(api: &Api, body: &Value) -> Vec<Vec<f32>> {
    let reply =
        api.send_typed("POST", "/v1/vqgan/decode", "application/msgpack", &rmp_serde::to_vec(body).unwrap());
    let clips: HashMap<String, Vec<ByteBuf>> = rmp_serde::from_slice(&reply.audio()).unwrap();
    let samples =
        |clip: &ByteBuf| clip.as_chunks().0.iter().map(|&x| half::f16::from_le_bytes(x).to_f32()).collect();
    clips["audios"].iter().map(samples).collect()
}

#[test]
fn each_familys_clips_go_to_codes_and_back_the_same_together_as_alone() {
    let (qwen3, orpheus) = (small_qwen3("custom"), small_orpheus());
    let codec = format!("{}/snac", path(&orpheus));
    let models = [DEFAULT_MODEL, path(&qwen3), path(&orpheus)].join(",");
    // With fewer places than clips, some must wait.
    let server =
        Process::ready(&["--model", &models, "--codec", &codec, "--kv-memory", "16", "--max-streams", "2"]);
    let (api, ids) = (&server.api, server.api.get("/v1/models").json()["data"].take());
    let lengths = [100_000, 30_000, 1];
    let clips = [wav(lengths[0], 0.05), wav(lengths[1], 0.21), wav(lengths[2], 0.1)];
    for (model, books, frame) in [(&json!(null), 16, 1920), (&ids[2]["id"], 7, 2048)] {
        let tokens = encode(api, &json!({"model": model, "audios": clips}));
        let audios = decode(api, &json!({"model": model, "tokens": tokens, "sample_rate": RATE}));
        for (index, length) in lengths.into_iter().enumerate() {
            let frames = length.div_ceil(frame);
            assert_eq!(tokens[index].iter().map(Vec::len).collect::<Vec<_>>(), vec![frames; books]);
            assert_eq!(audios[index].len(), frames * frame);
            assert_eq!(encode(api, &json!({"model": model, "audios": [clips[index]]}))[0], tokens[index]);
            let alone = json!({"model": model, "tokens": [tokens[index]], "sample_rate": RATE});
            assert!(decode(api, &alone)[0] == audios[index]);
        }
        assert!(tokens[0][0][..9] != tokens[1][0][..9] && audios[0][..9999] != audios[1][..9999]);
        let usual = decode(api, &json!({"model": model, "tokens": [tokens[1]]}));
        assert_eq!(usual[0].len(), (audios[1].len() * 44_100).div_ceil(RATE as usize));
    }

    let rows = |books: usize, row: Value| json!({"tokens": [vec![row; books]]});
    let mut ragged = rows(16, json!([1, 2]));
    ragged["tokens"][0][3] = json!([1]);
    for (route, body, status, cause) in [
        ("decode", rows(16, json!([1, 99_999])), 400, "frame 1 has the code 99999, and book 0"),
        ("decode", rows(16, json!([1, -1])), 422, "tokens[0][0][1] must be a code"),
        ("decode", rows(16, json!([])), 400, "empty"),
        ("decode", rows(8, json!([1])), 400, "8 books, and this codec has 16"),
        ("decode", ragged, 400, "book 3 has 1"),
        ("decode", json!({"tokens": vec![vec![vec![0; 2000]; 16]; 2]}), 400, "limit of 300 s"),
        ("decode", json!({"tokens": []}), 422, "at least one clip"),
        ("decode", with(rows(16, json!([1])), json!({"sample_rate": 7})), 422, "sample_rate"),
        ("encode", json!({"audios": [clips[1], "AAAA"]}), 400, "audios[1]: the clip is not WAV"),
        ("encode", json!({"audios": [clips[1]], "model": DEFAULT_MODEL}), 400, "has no codec"),
    ] {
        let reply = api.post(&format!("/v1/vqgan/{route}"), &body).json();
        assert!(
            reply["statusCode"] == status && reply["message"].as_str().unwrap().contains(cause),
            "{reply}"
        );
    }
}

#[test]
fn speech_as_codes_decodes_to_the_speech_itself() {
    let (qwen3, orpheus) = (small_qwen3("custom"), small_orpheus());
    let mut options = LoadOptions::default();
    // More frames than one step decodes.
    (options.kv_memory, options.frames) = (Some(16 << 20), Some(45));
    options.codec = Some(format!("{}/snac", path(&orpheus)));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for folder in [&qwen3, &orpheus] {
        let model = voxhall_models::load(path(folder), &options).unwrap();
        let engine = Engine::start(vec![model], Limits::default()).unwrap();
        let speak = |as_codes, delivery| {
            let mut request = Request::new("Hello there.");
            (request.as_codes, request.delivery, request.sampling.temperature) =
                (as_codes, delivery, Some(0.0));
            let mut speech = engine.speak(engine.validate(request).unwrap()).unwrap();
            std::iter::from_fn(|| speech.blocking_next().unwrap()).collect::<Vec<_>>()
        };
        let codec = engine.codec(None).unwrap();
        let codes = |events: &[Event]| {
            let values = events.iter().flat_map(|event| match event {
                Event::Codes(codes) => codes.values.clone(),
                other => panic!("{other:?}"),
            });
            Codes { codebooks: codec.info().codebooks.len(), values: values.collect() }
        };
        let (live, whole) = (speak(true, Delivery::Live), speak(true, Delivery::Whole));
        assert!(live.len() > 1 && codes(&live).frames() == 45 && codes(&live) == codes(&whole));

        let audio = speak(false, Delivery::Whole).into_iter().flat_map(|event| match event {
            Event::Audio(samples) => samples,
            other => panic!("{other:?}"),
        });
        let (audio, decoded) =
            (audio.collect::<Vec<_>>(), runtime.block_on(codec.decode(codes(&live))).unwrap());
        // Speech is faded at both ends, and loses any silence at its start.
        let inner = &audio[1000..audio.len() - 1000];
        assert!(inner.len() > 80_000 && decoded.windows(inner.len()).any(|window| window == inner));
        assert!(matches!(runtime.block_on(codec.encode(Vec::new())), Err(Error::Invalid { .. })));
    }
}
