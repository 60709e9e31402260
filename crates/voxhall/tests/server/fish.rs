//! Fish Speech's models behind Fish's routes, on small checkpoints of random weights.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::codec::{decode, encode, wav};
use crate::support::{Process, path, small_fish, voxhall, wav_header, with};

/// With so few frames a take ends at its limit, and a whole reply says so in a header.
fn question(seed: usize) -> Value {
    json!({"text": "Abcdefghij.", "seed": seed, "max_new_tokens": 12, "format": "pcm"})
}

#[test]
fn both_generations_clone_inline_and_by_id_the_same_together_as_alone() {
    let (references, clips) = (tempfile::tempdir().unwrap(), [wav(40_000, 0.05), wav(30_000, 0.2)]);
    std::fs::create_dir(references.path().join("pat")).unwrap();
    for (name, clip) in ["a", "b"].into_iter().zip(&clips) {
        let file = references.path().join("pat").join(name);
        std::fs::write(file.with_extension("wav"), BASE64_STANDARD.decode(clip).unwrap()).unwrap();
        std::fs::write(file.with_extension("lab"), "Some words.\n").unwrap();
    }
    let inline = clips.each_ref().map(|clip| json!({"audio": clip, "text": "Some words."}));
    for (variant, books) in [("1.5", 8), ("s2", 10)] {
        let model = small_fish(variant);
        let server = Process::ready(&[
            "--model",
            path(&model),
            "--references-dir",
            path(&references),
            "--asr-model",
            "none",
        ]);
        let ask = |body: &Value| server.api.post("/v1/tts", body);
        let voices = [
            json!({"references": inline}),
            json!({"reference_id": "pat"}),
            json!({"references": [inline[0]]}),
        ];
        let bodies = [1, 2].map(|seed| voices.clone().map(|voice| with(question(seed), voice))).concat();
        let together: Vec<_> = std::thread::scope(|scope| {
            let callers: Vec<_> = bodies.iter().map(|body| scope.spawn(|| ask(body).audio())).collect();
            callers.into_iter().map(|caller| caller.join().unwrap()).collect()
        });
        assert!(bodies.iter().zip(&together).all(|(body, audio)| ask(body).audio() == *audio));
        assert!(together[0] == together[1] && together[0] != together[2] && together[0] != together[3]);

        let reply = ask(&with(question(1), json!({"format": "wav", "chunk_length": 100})));
        assert_eq!((wav_header(&reply.body)[2], reply.header("x-voxhall-ignored")), (44_100, None));
        let refusal = ask(&with(question(1), json!({"references": [{"audio": clips[0]}]})));
        assert!(refusal.status == 400 && refusal.json()["message"].as_str().unwrap().contains("transcript"));

        // More clips than the encoder has places for.
        let tokens = encode(&server.api, &json!({"audios": vec![&clips[0]; 7]}));
        assert!(
            tokens.len() == 7 && tokens.iter().all(|clip| *clip == tokens[0]) && tokens[0].len() == books
        );
        assert_eq!(decode(&server.api, &json!({"tokens": [tokens[0]]}))[0].len(), 36 * 2048);
        assert_eq!(
            server.api.post("/v1/vqgan/decode", &json!({"tokens": [vec![[1000]; books]]})).status,
            400
        );
    }
}

#[test]
fn the_agent_hears_its_own_codes_and_its_samples_repeat() {
    let agent = small_fish("agent");
    let server =
        Process::ready(&["--mode", "agent", "--llama-checkpoint-path", path(&agent), "--asr-model", "none"]);
    let tokens = encode(&server.api, &json!({"audios": [wav(30_000, 0.05), wav(30_000, 0.2)]}));
    let ask = |codes: &Value| {
        let messages = json!([{"role": "user", "parts": [{"type": "vq", "codes": codes}]}]);
        server.api.post(
            "/v1/chat",
            &json!({"messages": messages, "max_new_tokens": 12, "seed": 1, "num_samples": 2}),
        )
    };
    let [first, again, other] = [0, 0, 1].map(|clip| ask(&json!(tokens[clip])).json()["messages"].take());
    assert!(first == again && first != other && first[1]["parts"][0].is_object(), "{first}");
    assert_eq!(ask(&json!(vec![[1000]; 8])).status, 400);
}

#[test]
fn the_log_says_that_the_weights_are_not_for_commercial_use() {
    let (model, output) = (small_fish("1.5"), tempfile::tempdir().unwrap());
    let said = voxhall(&["say", "...", "--model", path(&model), "-o", &format!("{}/a.wav", path(&output))])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&said.stderr).contains("non-commercial use only, under CC-BY-NC-SA-4.0"));
}
