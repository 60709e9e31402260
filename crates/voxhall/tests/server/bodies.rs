//! Each dialect's body: what it takes, and what it is described with.

use serde_json::{Value, json};
use voxhall_models::DEFAULT_MODEL;

use crate::support::{Process, with};

const ROUTES: [&str; 5] =
    ["/v1/audio/speech", "/v1/audio/generate", "/synthesize", "/synthesize/stream", "/v1/tts"];

/// Those in the first column of the table of speech fields.
fn documented_fields() -> Vec<&'static str> {
    let page = include_str!("../../../../docs/api.md");
    let table = page.split_once("| Field | Default | Meaning |").unwrap().1.split_once("\n\n").unwrap().0;
    let cells = table.lines().filter_map(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

fn hello() -> Value {
    json!({"text": "Hi.", "speaker_id": DEFAULT_MODEL})
}

fn properties(schema: &Value, description: &Value) -> Vec<String> {
    if let Some(path) = schema["$ref"].as_str() {
        return properties(description.pointer(&path[1..]).expect(path), description);
    }
    let parts = schema["allOf"].as_array().into_iter().flatten();
    let own = schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys().cloned());
    parts.flat_map(|part| properties(part, description)).chain(own).collect()
}

#[test]
fn every_speech_route_reads_every_documented_field_and_names_it_when_it_is_wrong() {
    let server = Process::ready(&[]);
    let fields = documented_fields();
    assert!(fields.len() > 35, "{fields:?}");
    for route in ROUTES {
        for &field in &fields {
            let reply = server.api.post(route, &with(hello(), json!({field: [[true]]})));
            assert!([400, 422].contains(&reply.status), "{route} {field}");
            let message = reply.json()["message"].take();
            assert!(message.as_str().unwrap().starts_with(field), "{route} {field}: {message}");
        }
    }
}

#[test]
fn every_speech_route_ranks_the_fields_that_name_a_voice_alike() {
    let server = Process::ready(&[]);
    for route in ROUTES {
        for (chosen, passed_over) in [("reference_id", "speaker_id"), ("speaker_id", "voice")] {
            let status = |first, second| {
                server.api.post(route, &json!({"text": "Hi.", chosen: first, passed_over: second})).status
            };
            assert_eq!(status(DEFAULT_MODEL, "nobody"), 200, "{route} {chosen}");
            assert_ne!(status("nobody", DEFAULT_MODEL), 200, "{route} {chosen}");
        }
    }
}

#[test]
fn the_described_example_is_spoken_on_every_speech_route() {
    let server = Process::ready(&[]);
    let description = server.api.get("/openapi.json").json();
    for route in ROUTES {
        let example = &description["components"]["schemas"]["Speech"]["example"];
        assert_eq!(server.api.post(route, example).status, 200, "{route}");
    }
}

#[test]
fn each_route_is_described_with_the_shared_fields_and_its_own() {
    let server = Process::ready(&[]);
    let description = server.api.get("/openapi.json").json();
    let fields_of = |route: &str| {
        let body = &description["paths"][route]["post"]["requestBody"];
        properties(&body["content"]["application/json"]["schema"], &description)
    };
    let described = ROUTES.map(fields_of);
    let routes_with = |field: &str| described.each_ref().map(|fields| fields.iter().any(|own| own == field));
    assert_eq!(routes_with("speed"), [true; 5]);
    assert_eq!(routes_with("input"), [true, false, false, false, false]);
    assert_eq!(routes_with("ref_audio"), [true, false, false, false, false]);
    assert_eq!(routes_with("max_tokens"), [false, true, false, false, false]);
    assert_eq!(routes_with("speaker_id"), [false, false, true, true, false]);
    assert_eq!(routes_with("references"), [false, false, false, false, true]);

    let mut all = described.concat();
    // Only this route takes `return_timestamps`, so the table of common fields lacks it.
    all.extend(fields_of("/dev/captioned_speech").into_iter().filter(|field| field != "return_timestamps"));
    all.sort();
    all.dedup();
    let mut documented = documented_fields();
    documented.sort();
    assert_eq!(all, documented);
}

#[test]
fn another_dialects_field_takes_effect_and_a_shared_one_wins_in_either_order() {
    let server = Process::ready(&[]);
    let ask = |route, fields: &str| {
        let body = format!(r#"{{"text": "Hi.", "speaker_id": "{DEFAULT_MODEL}", {fields}}}"#);
        server.api.send_typed("POST", route, "application/json", body.as_bytes())
    };
    for route in ["/v1/audio/speech", "/v1/audio/generate", "/synthesize", "/v1/tts"] {
        for fields in [
            r#""format": "flac""#,
            r#""format": "mp3", "response_format": "flac""#,
            r#""response_format": "flac", "format": "mp3""#,
        ] {
            let reply = ask(route, fields);
            assert_eq!(reply.header("content-type"), Some("audio/flac"), "{route} {fields}");
            assert_eq!(reply.header("x-voxhall-ignored"), None);
        }
        assert_eq!(
            ask(route, r#""format": "mp3", "format": "wav""#).json()["message"],
            "format is given twice"
        );
    }
}

#[test]
fn a_refusal_on_a_fish_route_has_fishs_shape_and_an_allowed_page_can_read_it() {
    let server = Process::ready(&["--cors-origin", "https://mine.test", "--api-key", "first-key"]);
    let from = |origin| server.api.with_headers("POST", "/v1/tts", &[("Origin", origin)], b"");
    let keyless = from("https://mine.test");
    assert_eq!(keyless.json()["error"], "Unauthorized");
    assert_eq!(keyless.header("access-control-allow-origin"), Some("https://mine.test"));
    assert_eq!(keyless.header("www-authenticate"), Some("Bearer"));
    let foreign = from("https://other.test");
    assert_eq!(foreign.json()["statusCode"], 403);
    assert_eq!(foreign.header("access-control-allow-origin"), None);
}
