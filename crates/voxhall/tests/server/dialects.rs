//! The HTTP routes of the replaced servers, with the default voice.

use base64::Engine;
use serde_json::{Value, json};
use voxhall_models::DEFAULT_MODEL;

use crate::support::{Process, samples, wav_header, with};

fn hello(fields: Value) -> Value {
    with(json!({"text": "Hello there.", "temperature": 0}), fields)
}

fn assert_exact_wav(wav: &[u8], rate: usize) {
    assert_eq!(wav_header(wav), [wav.len() - 8, wav.len() - 44, rate]);
}

#[test]
fn orpheus_clients_get_open_and_exact_wav_statistics_and_voices() {
    let server = Process::ready(&[]);
    let api = &server.api;
    let streamed = api.speak(&hello(json!({}))).audio();
    assert_eq!(wav_header(&streamed), [u32::MAX as usize, u32::MAX as usize, 24_000]);
    let whole = api.post("/v1/audio/generate", &hello(json!({"speed": "1.0"})));
    assert!(
        ["x-ttfb-ms", "x-total-tokens", "content-length"].iter().all(|name| whole
            .header(name)
            .unwrap()
            .parse::<u64>()
            .is_ok())
    );
    let whole = whole.audio();
    assert_exact_wav(&whole, 24_000);
    assert!(whole[44..] == streamed[44..]);
    assert_eq!(
        api.post("/v1/audio/generate", &hello(json!({"response_format": "FLAC"}))).header("content-type"),
        Some("audio/flac")
    );

    for path in ["/v1/audio/speech", "/v1/audio/generate"] {
        for (fields, field) in [
            (json!({"speed": 9}), "speed"),
            (json!({"speed": "fast"}), "speed"),
            (json!({"model": "a".repeat(2000)}), "model"),
            (json!({"text": ""}), "text"),
        ] {
            let reply = api.post(path, &hello(fields));
            assert_eq!((reply.status, &reply.json()["detail"][0]["loc"]), (422, &json!(["body", field])));
        }
    }
    let stats = api.get("/v1/stats").json();
    assert!(
        ["total_batches", "total_tokens", "total_audio_chunks"]
            .iter()
            .all(|key| stats[key].as_u64().unwrap() >= 3),
        "{stats}"
    );
    assert!(stats["scheduler"]["completed"] == 3 && stats["kv_cache"].is_object());
    let health = api.get("/health").json();
    assert_eq!(health["engine_stats"]["total_batches"], stats["total_batches"]);
    assert!(
        health["gpu_available"] == false
            && health["speakers_loaded"] == 1
            && health["cache_stats"]["total_requests"] == 3
    );
    let [seconds, latency] =
        ["total_audio_seconds", "avg_latency_s"].map(|key| health["cache_stats"][key].as_f64().unwrap());
    assert!((seconds / 3.0 - (whole.len() - 44) as f64 / 48_000.0).abs() < 0.01 && latency > 0.0, "{health}");
    assert_eq!(
        api.get("/v1/voices").json()["voices"],
        json!([{"id": DEFAULT_MODEL, "name": "En_US-ljspeech-medium", "description": ""}])
    );
}

#[test]
fn speaker_server_clients_get_whole_files_floats_and_its_errors() {
    let server = Process::ready(&[]);
    let api = &server.api;
    let request = |fields| with(hello(json!({"speaker_id": DEFAULT_MODEL, "language": "Auto"})), fields);
    let reply = api.post("/synthesize", &request(json!({})));
    let [seconds, latency, rate] = ["x-audio-duration", "x-latency", "x-sample-rate"]
        .map(|name| reply.header(name).unwrap().parse::<f64>().unwrap());
    assert!(reply.header("x-request-id").unwrap().starts_with("tts-") && latency > 0.0 && rate == 24_000.0);
    let wav = reply.audio();
    assert_exact_wav(&wav, 24_000);
    assert!((seconds - (wav.len() - 44) as f64 / 48_000.0).abs() < 0.001);
    assert_eq!(
        api.post("/synthesize", &request(json!({"stream": true}))).header("transfer-encoding"),
        Some("chunked")
    );

    let reply = api.post("/synthesize/stream", &request(json!({"response_format": "mp3", "stream": false})));
    let headers =
        ["content-type", "x-audio-format", "transfer-encoding"].map(|name| reply.header(name).unwrap());
    assert_eq!(headers, ["application/octet-stream", "pcm_f32le", "chunked"]);
    let floats: Vec<_> = reply
        .audio()
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| (f32::from_le_bytes(bytes) * 32767.0).round() as i16)
        .collect();
    assert!(floats == samples(&wav[44..]));

    for path in ["/synthesize", "/synthesize/stream"] {
        let status = |fields| api.post(path, &request(fields)).status;
        assert_eq!(
            [json!({"speaker_id": "nobody", "text": " "}), json!({"speaker_id": ""})].map(status),
            [404; 2]
        );
        assert_eq!(
            [json!({"speaker_id": null}), json!({"text": ""}), json!({"max_new_tokens": -1})].map(status),
            [422; 3]
        );
        assert_eq!(api.post(path, &request(json!({"text": " "}))).json()["detail"], "Text cannot be empty");
    }
    assert_eq!(api.post("/synthesize", &request(json!({"response_format": "aiff"}))).status, 400);
    assert_eq!(
        api.get("/speakers").json(),
        json!([{"speaker_id": DEFAULT_MODEL, "embedding_dim": 0, "metadata": {}}])
    );
}

#[test]
fn fish_clients_get_44_khz_from_message_pack_or_json_and_its_errors() {
    let server = Process::ready(&["--max-text-length", "20"]);
    let api = &server.api;
    let stock = hello(
        json!({"chunk_length": 200, "references": [], "reference_id": null, "top_p": 0, "prosody": null}),
    );
    let reply = api.send_typed(
        "POST",
        "/v1/tts?format=msgpack",
        "application/msgpack",
        &rmp_serde::to_vec(&stock).unwrap(),
    );
    assert_eq!(reply.header("content-disposition"), Some("attachment; filename=audio.wav"));
    assert_eq!(reply.header("x-voxhall-ignored"), Some("top_p, chunk_length"));
    let wav = reply.audio();
    assert_exact_wav(&wav, 44_100);
    let pcm = api.post("/v1/tts", &hello(json!({"format": "pcm", "streaming": true})));
    assert!(pcm.header("content-type") == Some("application/octet-stream") && pcm.audio() == wav[44..]);
    assert_eq!(
        wav_header(&api.post("/v1/tts", &hello(json!({"streaming": true}))).audio())[0],
        u32::MAX as usize
    );

    let quiet =
        samples(&api.post("/v1/tts", &hello(json!({"format": "pcm", "prosody": {"volume": -20}}))).audio());
    assert!(quiet.iter().zip(samples(&wav[44..])).all(|(quiet, loud)| (quiet * 10 - loud).abs() <= 6));
    let size = |kilobits: u32| {
        api.post("/v1/tts", &hello(json!({"format": "mp3", "mp3_bitrate": kilobits}))).audio().len() as f64
    };
    assert!((size(192) / size(64) - 3.0).abs() < 0.1);

    for (path, fields, status, message) in [
        ("/v1/tts", json!({"text": "a".repeat(21)}), 400, "Text is too long, max length is 20"),
        ("/v1/tts", json!({"temperature": "hot"}), 422, "temperature must be a number"),
        (
            "/v1/tts",
            json!({"references": [{"audio": "?", "text": ""}]}),
            422,
            "references[0].audio must be an audio file",
        ),
        ("/v1/tts", json!({"references": [{"audio": "AAAA", "text": ""}]}), 501, "no loaded model can clone"),
        ("/v1/tts", json!({"format": "mp3", "mp3_bitrate": 7}), 422, "mp3_bitrate must be one of"),
        (
            "/v1/tts",
            json!({"references": vec![json!({"audio": ""}); 99]}),
            422,
            "references must be a short list",
        ),
        ("/v1/tts", json!({"reference_id": "../x"}), 404, "there is no voice"),
        ("/v1/asr", json!({}), 422, "audio or audios is required"),
        ("/v1/chat", json!({"messages": [{"role": "user", "parts": []}]}), 501, "no chat model is loaded"),
        ("/v1/vqgan/encode", json!({}), 501, "no loaded model has a codec"),
        ("/v1/vqgan/decode", json!({}), 501, "no loaded model has a codec"),
    ] {
        let reply = api.post(path, &hello(fields));
        let body = reply.json();
        assert!(
            reply.status == status && body["statusCode"] == status && body["error"].is_string(),
            "{body}"
        );
        assert!(body["message"].as_str().unwrap().starts_with(message), "{body}");
        assert_eq!(reply.header("x-should-retry"), (status == 501).then_some("false"));
    }
    let plain = api.send_typed("POST", "/v1/tts", "text/plain", b"{}");
    assert!(plain.status == 415 && plain.header("accept").unwrap().contains("application/msgpack"));
    let health = json!({"status": "ok", "model": DEFAULT_MODEL});
    assert!(api.get("/v1/health").json() == health && api.post("/v1/health", &json!(1)).json() == health);
}

#[test]
fn events_carry_the_same_audio_and_end_with_usage() {
    let server = Process::ready(&[]);
    let api = &server.api;
    let request =
        json!({"input": "Hello there. Goodbye.", "model": "tts-1", "temperature": 0, "stream": true});
    let by_field = api.speak(&with(request.clone(), json!({"stream_format": "sse"})));
    let by_header = api.with_headers(
        "POST",
        "/v1/audio/speech",
        &[("Accept", "text/event-stream")],
        request.to_string().as_bytes(),
    );
    for reply in [by_field, by_header] {
        assert_eq!(reply.header("content-type"), Some("text/event-stream"));
        let mut events = reply.events();
        let done = events.pop().unwrap();
        assert!(
            done["type"] == "speech.audio.done"
                && done["truncated"] == false
                && done["usage"]["input_tokens"] == 21,
            "{done}"
        );
        assert!(events.len() > 1 && events.iter().all(|event| event["type"] == "speech.audio.delta"));
        let decode = |event: &Value| {
            base64::prelude::BASE64_STANDARD.decode(event["audio"].as_str().unwrap()).unwrap()
        };
        assert!(events.iter().flat_map(decode).eq(api.speak(&request).audio()));
    }
}

#[test]
fn what_no_model_can_do_is_refused_by_name() {
    let server = Process::ready(&[]);
    let api = &server.api;
    for (fields, status, name) in [
        (json!({"response_format": "ZIP", "stream_format": "sse"}), 400, "zip"),
        (json!({"task_type": "Base"}), 501, "clone"),
        (json!({"task_type": "VoiceDesign"}), 501, "VoiceDesign"),
        (json!({"task_type": "Sing"}), 400, "task_type"),
    ] {
        let reply = api.speak(&with(json!({"input": "Hi."}), fields));
        assert!(
            reply.status == status && reply.json()["error"]["message"].as_str().unwrap().contains(name),
            "{}",
            reply.json()
        );
    }
    assert_eq!(api.speak(&json!({"input": "Hi.", "task_type": "CustomVoice"})).status, 200);
}

#[test]
fn the_description_covers_the_routes_and_its_page_needs_no_network() {
    let server = Process::ready(&[]);
    let api = &server.api;
    let description = api.get("/openapi.json").json();
    assert!(
        description == api.get("/json").json()
            && description["components"]["schemas"]["Speech"]["properties"]["speed"].is_object()
    );
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() >= 20);
    for (path, methods) in paths.iter().filter(|(path, _)| !path.contains('{')) {
        for method in methods.as_object().unwrap().keys() {
            assert!(
                ![404, 405].contains(&api.open(&method.to_uppercase(), path, b"").status()),
                "{method} {path}"
            );
        }
    }
    for path in ["/docs", "/redoc"] {
        let page = String::from_utf8(api.get(path).audio()).unwrap();
        assert!(page.contains("swagger-ui") && !page.contains("https://"), "{path}");
    }
    assert_eq!(api.get("/docs/swagger-ui-bundle.js").status, 200);
}
