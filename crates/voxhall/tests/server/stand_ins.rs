//! A request gets the model, the voice and the fields that it asked for, or is told that it did not.

use std::collections::HashSet;

use serde_json::json;
use voxhall_models::DEFAULT_MODEL;

use crate::compat::as_if;
use crate::sockets::{Socket, Wyoming};
use crate::support::{Process, kokoro_voices, path, pinned, small_fish, small_orpheus, with};
use crate::voices::form;

#[test]
fn a_model_that_is_not_loaded_is_an_error_that_says_how_to_get_it() {
    let server = Process::ready(&[]);
    let ask =
        |route, model| server.api.post(route, &json!({"text": "Hi.", "voice": "alloy", "model": model}));
    for route in ["/v1/audio/speech", "/v1/audio/generate", "/synthesize", "/v1/tts"] {
        for model in ["en_GB-cori-high", "kokoro-82m", "tts-10"] {
            let reply = ask(route, model);
            let message = reply.json()["message"].to_string();
            assert!(
                reply.status == 404 && message.contains("--model") && message.contains(DEFAULT_MODEL),
                "{message}"
            );
        }
    }
    assert_eq!(ask("/v1/audio/speech", "kokoro").json()["error"]["code"], "model_not_found");
    for model in [
        "",
        "tts-1",
        "TTS-1-HD",
        "tts-1-1106",
        "gpt-4o-mini-tts-2025-03-20",
        "piper",
        "en_us-ljspeech-medium",
    ] {
        assert_eq!(ask("/v1/audio/speech", model).status, 200, "{model}");
    }
    assert_eq!(["/v1/tts", "/v1/audio/speech"].map(|route| ask(route, "s2-pro").status), [200, 404]);
    let by_header = |model| {
        let headers = [("Content-Type", "application/json"), ("model", model)];
        server.api.with_headers("POST", "/v1/tts", &headers, br#"{"text": "Hi."}"#).status
    };
    assert_eq!(["s3-pro", "piper", "en_GB-cori-high"].map(by_header), [200, 200, 404]);

    let wav = ask("/v1/audio/generate", "").audio();
    let hear = |model| form(&server, "/v1/audio/transcriptions", &[("model", model)], ("file", &wav));
    let refusal = hear("whisper-large-v3");
    assert!(refusal.status == 404 && refusal.json()["message"].to_string().contains("--asr-model"));
    assert_eq!(
        ["whisper-1", "gpt-4o-mini-transcribe", "openai/whisper-base"].map(|model| hear(model).status),
        [200; 3]
    );
}

#[test]
fn a_replaced_server_that_ignored_the_model_still_does_on_its_own_routes() {
    for (mode, own, other) in
        [("qwen3-customvoice", "/v1/audio/speech", "/v1/tts"), ("fish", "/v1/tts", "/v1/audio/speech")]
    {
        let server = as_if(mode, &[]);
        let [own, other] =
            [own, other].map(|route| server.api.post(route, &json!({"input": "Hi.", "model": "any"})));
        assert_eq!((own.status, own.header("x-voxhall-ignored"), other.status), (200, Some("model"), 404));
    }
}

#[test]
fn kokoro_gives_each_stock_name_and_each_script_its_own_voice() {
    let server = Process::ready(&["-m", "kokoro", "--kokoro-voices", &kokoro_voices()]);
    let ask = |voice, text| {
        server.api.speak(&with(pinned(text), json!({"model": "kokoro-82m", "voice": voice, "seed": 1})))
    };
    let say = |voice| ask(voice, "Hi.").audio();
    assert!(say("onyx") == say("am_onyx") && say("nova") == say("af_nova"));
    assert_eq!(HashSet::from(["alloy", "ash", "coral", "onyx", "sage"].map(say)).len(), 5);
    assert!(ask("", "नमस्ते").audio() == ask("hf_alpha", "नमस्ते").audio());
    assert!(ask("", "<speak>नमस्ते</speak>").audio() == ask("hf_alpha", "नमस्ते").audio());
    assert_eq!(ask("af_heart", "नमस्ते").status, 400);
}

#[test]
fn a_script_that_the_voice_cannot_read_is_refused_and_a_stray_word_is_reported() {
    let server = Process::ready(&[]);
    for (text, script) in [
        ("你好世界", "Han"),
        ("OK. Привет, как дела?", "Cyrillic"),
        ("ᎣᏏᏲ", "Cherokee"),
        ("你好 <break time='1s'/> 世界", "Han"),
        ("[Привет](https://example.com/a/b/c)", "Cyrillic"),
    ] {
        let reply = server.api.speak(&pinned(text));
        assert_eq!(reply.status, 400, "{text}");
        assert!(reply.json()["message"].to_string().contains(script));
    }
    let stray = server.api.speak(&pinned("She wrote 世界 on the wall."));
    assert_eq!(stray.header("x-voxhall-unspoken"), Some("Han"));
    assert!(stray.audio() == server.api.speak(&pinned("She wrote on the wall.")).audio());
    let respelled = server.api.speak(&with(pinned("世界"), json!({"pronunciations": {"世界": "world"}})));
    assert!(respelled.audio() == server.api.speak(&pinned("world")).audio());
    let named =
        server.api.speak(&with(pinned("See Москва."), json!({"pronunciations": {"Москва": "Moscow"}})));
    assert_eq!((named.status, named.header("x-voxhall-unspoken")), (200, None));
    let symbols = server.api.speak(&pinned("π"));
    assert_eq!((symbols.status, symbols.header("x-voxhall-unspoken")), (200, None));

    let mut socket = Socket::open(&server.api, "/v1/audio/stream");
    socket.send(json!({"text": "你好世界"}));
    assert!(socket.read().1["error"].as_str().unwrap().contains("Han"));
    let mut say = |text| {
        socket.send(json!({"text": text, "temperature": 0}));
        socket.read()
    };
    let [(stray, done), (plain, next)] =
        ["She wrote 世界 on the wall.", "She wrote on the wall."].map(&mut say);
    assert_eq!((&done["unspoken"], next.get("unspoken")), (&json!(["Han"]), None));
    assert!(stray.concat() == plain.concat());
    for text in
        ["Now playing on the kitchen speaker: Кино. Группа крови.", "Спасибо. That is how they say it."]
    {
        assert_eq!(say(text).1["unspoken"], json!(["Cyrillic"]), "{text}");
    }
}

#[test]
fn a_field_that_has_no_effect_is_named() {
    let server = Process::ready(&[]);
    let fields = json!({
        "word_timestamps": true, "return_download_link": true, "normalization_options": {"url_normalization": false},
        "prosody": {"normalize_loudness": true}, "latency": null, "not\r\nplain": 1, "top_k": 5,
    });
    let wanted =
        ["top_k", "return_download_link", "url_normalization", "normalize_loudness", "word_timestamps"];
    let reply = server.api.speak(&with(json!({"input": "Hi.", "response_format": "wav"}), fields.clone()));
    let named: HashSet<_> = reply.header("x-voxhall-ignored").unwrap().split(", ").collect();
    assert_eq!(named, wanted.into());

    let hints = [("languages[]", "en"), ("keywords[]", "Hi"), ("temperature", "1")];
    let heard = form(&server, "/v1/audio/transcriptions", &hints, ("file", &reply.audio()));
    assert_eq!(heard.header("x-voxhall-ignored"), Some("temperature, keywords, languages"));

    let mut socket = Socket::open(&server.api, "/v1/audio/speech/stream");
    socket.send(with(json!({"type": "session.config", "stream_audio": true}), fields));
    socket.send(json!({"type": "input.done"}));
    let done = socket.read().1;
    let named: HashSet<_> =
        done["ignored"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
    assert_eq!(named, wanted.into());
}

#[test]
fn home_assistant_is_offered_a_voice_with_languages_by_every_model() {
    let (orpheus, fish) = (small_orpheus(), small_fish("1.5"));
    let codec = format!("{}/snac", path(&orpheus));
    for flags in [&["-m", path(&orpheus), "--codec", &codec][..], &["-m", path(&fish)]] {
        let data = tempfile::tempdir().unwrap();
        let server = Process::ready(&[flags, &["--wyoming-port", "0", "--data-dir", path(&data)]].concat());
        let mut client = Wyoming::open(&server);
        client.send("describe", json!({}));
        let voices = client.read_until("info").1["tts"][0]["voices"].take();
        let has_english =
            |voice: &serde_json::Value| voice["languages"].as_array().unwrap().contains(&json!("en"));
        assert!(voices[0].is_object() && voices.as_array().unwrap().iter().all(has_english), "{voices}");
        client.send(
            "synthesize",
            json!({"text": "abcdefghij".repeat(5), "voice": {"name": voices[0]["name"]}}),
        );
        client.read_until("audio-chunk");

        let clip = include_bytes!("../../../voxhall-models/testdata/whisper/0.mp3");
        let fields = [("name", "pat"), ("ref_text", "These are the words that are said.")];
        assert_eq!(form(&server, "/v1/audio/voices", &fields, ("audio_sample", clip)).status, 200);
        let mut client = Wyoming::open(&server);
        client.send("describe", json!({}));
        let voices = client.read_until("info").1["tts"][0]["voices"].take();
        assert!(voices.as_array().unwrap().iter().any(|voice| voice["name"] == "pat" && has_english(voice)));
    }
}
