//! A token-by-token model behind the real server, on a small checkpoint of random weights.

use std::io::Read;
use std::thread;

use serde_json::json;

use crate::support::{Process, long_word, path, samples, small_qwen3, voxhall, with};

const FRAME: usize = 1920;

#[test]
fn sixteen_streams_at_once_each_get_what_they_would_alone() {
    serve_sixteen(path(&small_qwen3("custom-wide")));
}

#[test]
#[ignore = "make parity runs it, on a checkpoint that the makers' code has saved"]
fn a_saved_checkpoint_serves_sixteen_streams() {
    serve_sixteen(&format!("{}/custom-wide", std::env::var("VOXHALL_PARITY").unwrap()));
}

fn serve_sixteen(model: &str) {
    let server = Process::ready(&["--model", model, "--kv-memory", "64"]);
    let request = |seed: usize| {
        let (voice, language) = (["Ryan", "eric", "alloy"][seed % 3], ["auto", "zh"][seed % 2]);
        with(
            long_word(seed),
            json!({"voice": voice, "language": language, "instruct": "Softly. ".repeat(seed % 4)}),
        )
    };
    let together: Vec<_> = thread::scope(|scope| {
        let (api, request) = (&server.api, &request);
        let callers: Vec<_> = (0..16).map(|seed| scope.spawn(move || api.speak(&request(seed)))).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    let mut heard = Vec::new();
    for (seed, reply) in together.into_iter().enumerate() {
        assert_eq!(reply.header("transfer-encoding"), Some("chunked"));
        let (audio, alone) =
            (reply.audio(), server.api.speak(&with(request(seed), json!({"stream": false}))));
        assert_eq!(alone.header("x-audio-truncated"), Some("false"));
        assert!(
            audio.len() > 2 * FRAME && audio == alone.audio() && !heard.contains(&audio),
            "caller {seed}"
        );
        heard.push(audio);
    }
}

#[test]
fn every_control_changes_the_speech_or_is_named() {
    let (small, wide) = (small_qwen3("custom"), small_qwen3("custom-wide"));
    let server = Process::ready(&["--model", path(&wide), "--model", path(&small), "--kv-memory", "16"]);
    let controls = [
        json!({}),
        json!({"voice": "Eric"}),
        json!({"language": "English"}),
        json!({"instructions": "Shout."}),
        json!({"non_streaming_mode": false}),
        json!({"top_p": 0.9}),
        json!({"repetition_penalty": 5}),
    ];
    let takes = controls
        .map(|fields| [1, 2, 3].map(|seed| server.api.samples(&with(long_word(seed), fields.clone()))));
    assert!((0..takes.len()).all(|at| !takes[..at].contains(&takes[at])));

    let name = small.path().file_name().unwrap().to_str();
    let reply = server.api.speak(&with(long_word(1), json!({"model": name, "instructions": "Shout."})));
    assert_eq!(reply.header("x-voxhall-ignored"), Some("instructions"));
    for (fields, status, hint) in [
        (json!({"language": "sichuan_dialect"}), 400, "it speaks"),
        (json!({"instructions": "a".repeat(5000)}), 400, "the limit is 4096"),
        (json!({"speaker_embedding": [1, 2]}), 501, "Qwen3-TTS Base can"),
    ] {
        let reply = server.api.speak(&with(long_word(1), fields));
        assert!(
            reply.status == status && reply.json()["message"].as_str().unwrap().contains(hint),
            "{}",
            reply.json()
        );
    }
}

#[test]
fn speech_that_is_cut_off_arrives_but_never_looks_complete() {
    let model = small_qwen3("custom");
    let server = Process::ready(&["--model", path(&model), "--kv-memory", "16"]);
    let request = with(long_word(1), json!({"max_new_tokens": 2}));
    let whole = server.api.speak(&with(request.clone(), json!({"stream": false})));
    assert_eq!(whole.header("x-audio-truncated"), Some("true"));
    let (wanted, mut streamed) = (whole.audio(), Vec::new());
    assert_eq!(samples(&wanted).len(), 2 * FRAME);
    assert!(server.api.open_speech(&request).into_reader().read_to_end(&mut streamed).is_err());
    assert!(streamed == wanted);

    assert_eq!(
        server.api.speak(&with(request, json!({"stream_format": "sse"}))).events().pop().unwrap()["truncated"],
        true
    );
    // Orpheus counts seven tokens to a frame.
    let in_tokens = json!({"input": null, "text": "Abcdefghij", "max_tokens": 14});
    assert_eq!(
        server.api.post("/v1/audio/generate", &with(long_word(1), in_tokens)).audio().len(),
        wanted.len()
    );

    // Eleven seconds at the least, which these weights all but never reach.
    let hurried = server.api.speak(&with(long_word(1), json!({"input": "语".repeat(290), "stream": false})));
    assert!(hurried.status == 500 && hurried.json()["message"].as_str().unwrap().contains("stopped before"));
}

#[test]
fn a_checkpoint_that_is_damaged_or_too_large_is_refused_with_the_cause() {
    let model = small_qwen3("custom");
    let refusal = |flags: &[&str]| {
        let output =
            voxhall(&["serve", "--port", "0", "--model", path(&model)]).args(flags).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    let weights = std::fs::File::options()
        .write(true)
        .open(model.path().join("speech_tokenizer/model.safetensors"))
        .unwrap();
    weights.set_len(weights.metadata().unwrap().len() / 2).unwrap();
    let damaged = refusal(&[]);
    assert!(
        damaged.contains("speech_tokenizer/model.safetensors") && damaged.contains("the tensor decoder."),
        "{damaged}"
    );
    // This comes before the weights are looked at.
    let too_large = refusal(&["--kv-memory", "100000000"]);
    assert!(
        too_large.contains("100000000 for the KV pool") && too_large.contains("MiB is available"),
        "{too_large}"
    );
}
