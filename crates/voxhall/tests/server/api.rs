//! The wire contract.

use serde_json::{Value, json};
use voxhall_models::DEFAULT_MODEL;

use crate::support::{Process, Reply, pinned, with};

#[test]
fn a_stock_openai_request_gets_mp3_whatever_its_model_and_stock_voice() {
    let server = Process::ready(&[]);
    let request = json!({"model": "gpt-4o-mini-tts", "input": "Hello.", "instructions": "Be warm.", "speed": null, "extra": []});
    for voice in [json!("alloy"), json!("Verse"), json!({"id": DEFAULT_MODEL}), Value::Null] {
        let reply = server.api.speak(&with(request.clone(), json!({"voice": voice})));
        assert_eq!(reply.header("content-type"), Some("audio/mpeg"));
        assert_eq!(reply.header("x-voxhall-ignored"), Some("instructions, extra"));
        assert_eq!(reply.header("x-request-id").unwrap(), reply.header("x-session-id").unwrap());
        assert!(voxhall_audio::decode_mp3(reply.audio()).unwrap().0.iter().any(|sample| *sample > 0.1));
    }
    assert_eq!(server.api.speak(&json!({"text": "Hello."})).header("content-type"), Some("audio/wav"));
}

#[test]
fn bad_requests_get_openais_error_shape_and_name_the_field() {
    let server = Process::ready(&[]);
    for (fields, param, hint) in [
        (json!({"input": null}), "input", "required"),
        (json!({"input": 7}), "input", "a string"),
        (json!({"text": "Other."}), "input", "differ"),
        (json!({"model": 1}), "model", "a string"),
        (json!({"voice": "x".repeat(1000)}), "voice", DEFAULT_MODEL),
        (json!({"speed": 4.5}), "speed", "0.25 to 4"),
        (json!({"speed": 1e300}), "speed", "0.25 to 4"),
        (json!({"speed": "fast"}), "speed", "a number"),
        (json!({"temperature": -1}), "temperature", "0 to 2"),
        (json!({"seed": 1.5}), "seed", "whole number"),
        (json!({"response_format": "aiff"}), "response_format", "mp3, wav, pcm"),
        (json!({"sample_rate": 0}), "sample_rate", "48000"),
        (json!({"language": "Korean"}), "language", "English"),
        (json!({"stream_format": "video"}), "stream_format", "audio"),
    ] {
        let reply = server.api.speak(&with(pinned("Hi."), fields));
        let error = &reply.json()["error"];
        assert_eq!(
            (reply.status, &error["type"], &error["param"]),
            (400, &json!("invalid_request_error"), &json!(param))
        );
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(hint) && message.len() < 200, "{message}");
    }
    let too_large = vec![b' '; 33 << 20];
    for (method, path, body, status) in [
        ("POST", "/v1/audio/speech", &b"{\"input\": "[..], 400),
        ("POST", "/v1/audio/speech", b"[]", 400),
        ("POST", "/v1/audio/speech", b"{\"input\": \"\xff\"}", 400),
        ("POST", "/v1/audio/speech", &too_large, 413),
        ("POST", "/v1/audio/speech", br#"{"input": "\ud83d"}"#, 400),
        ("POST", "/v1/audio/speech", br#"{"input": "Hi.", "ref_audio": "data:,"}"#, 501),
        ("GET", "/v1/audio/speech", b"", 405),
        ("GET", "/v1/models/%ff", b"", 404),
        ("GET", "/nowhere", b"", 404),
    ] {
        let reply = Reply::from(server.api.open(method, path, body));
        assert_eq!(reply.status, status);
        assert!(reply.json()["error"]["message"].is_string());
    }
}

#[test]
fn listings_fill_a_clients_pickers() {
    let server = Process::ready(&[]);
    let models = server.api.get("/v1/models").json();
    assert_eq!(
        [&models["object"], &models["data"][0]["id"], &models["data"][1]["id"]],
        ["list", DEFAULT_MODEL, "tts-1"]
    );
    assert_eq!(server.api.get("/v1/models/tts-1").json(), models["data"][1]);
    assert_eq!(server.api.get("/v1/models/tts-9").json()["error"]["code"], "model_not_found");
    assert_eq!(server.api.get("/v1/audio/models").json()["models"][0]["id"], DEFAULT_MODEL);
    let voices = server.api.get("/v1/audio/voices").json();
    assert_eq!(
        voices["voices"],
        json!([{"id": DEFAULT_MODEL, "name": DEFAULT_MODEL, "model": DEFAULT_MODEL, "language": "en"}])
    );
    assert_eq!(voices["data"][0]["id"], DEFAULT_MODEL);
}

#[test]
fn a_seed_gives_the_same_bytes_alone_and_among_seven_others() {
    let server = Process::ready(&[]);
    let request = |seed: u64, text: &str| json!({"input": text, "response_format": "wav", "seed": seed});
    let text = "Apples are crisp. Pears are soft, and plums are sweet.";
    let take = |seed| server.api.speak(&request(seed, text)).audio();
    let seeds = [u64::MAX, 0, 1, 2, 3, 4, 5, 6];
    let alone = seeds.map(take);
    assert!(alone.windows(2).all(|pair| pair[0] != pair[1]));
    let together = std::thread::scope(|scope| {
        seeds.map(|seed| scope.spawn(move || take(seed))).map(|caller| caller.join().unwrap())
    });
    assert!(together == alone);

    let unseeded = server.api.speak(&json!({"input": text, "response_format": "wav"}));
    let seed = unseeded.header("x-voxhall-seed").unwrap().parse().unwrap();
    assert!(take(seed) == unseeded.audio());
}
