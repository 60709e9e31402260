//! Cloning, from the command line to the server.

use std::fs;
use std::path::Path;

use base64::Engine;
use serde_json::{Value, json};
use voxhall_audio::{Encoder, Format};

use crate::commands::succeed;
use crate::support::{Process, long_word, path, small_qwen3, voxhall, with};

fn clip(folder: &Path, name: &str, pitch: f32) -> Vec<u8> {
    let samples: Vec<_> =
        (0..32_000).map(|at| 0.4 * (at as f32 * pitch).sin() * (at as f32 * 0.001).sin()).collect();
    let bytes = Encoder::new(Format::Wav, 16_000, 16_000).unwrap().push(&samples).unwrap();
    fs::write(folder.join(name), &bytes).unwrap();
    bytes
}

fn names(server: &Process) -> Vec<Value> {
    server.api.get("/v1/audio/voices").json()["voices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|voice| voice["id"].clone())
        .collect()
}

#[test]
fn a_voice_sounds_the_same_stored_inline_and_exported() {
    let (model, home) = (small_qwen3("base"), tempfile::tempdir().unwrap());
    let voices = |arguments: &[&str]| {
        let mut command = voxhall(&["voices", "--data-dir", "data"]);
        String::from_utf8(succeed(command.args(arguments).current_dir(&home)).0).unwrap()
    };
    let [first, second] =
        [("a.wav", 0.1), ("b.wav", 0.3)].map(|(name, pitch)| clip(home.path(), name, pitch));
    fs::write(home.path().join("a.txt"), "\u{feff}Hello there.\r\n").unwrap();
    fs::create_dir(home.path().join("profiles")).unwrap();
    assert_eq!(voices(&["add", "Pat", "a.wav", "-d", "Warm"]), "Added Pat (clip with transcript)\n");
    voices(&["export", "pat", "--model", path(&model), "-o", "profiles/exported.safetensors"]);
    voices(&["add", "again", "profiles/exported.safetensors"]);
    let listed: Vec<_> =
        voices(&["list"]).lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(listed, ["again embedding of 64 Warm", "Pat clip with transcript Warm"]);

    let [data, profiles] = ["data", "profiles"].map(|name| format!("{}/{name}", path(&home)));
    let server = Process::ready(&[
        "--model",
        path(&model),
        "--kv-memory",
        "32",
        "--data-dir",
        &data,
        "--profiles-dir",
        &profiles,
    ]);
    assert_eq!(names(&server), ["exported", "again", "Pat"]);
    let say = |fields| server.api.samples(&with(long_word(1), fields));
    let inline =
        |bytes: &[u8]| format!("data:audio/wav;base64,{}", base64::prelude::BASE64_STANDARD.encode(bytes));
    let (with_transcript, alone) = (say(json!({"voice": "pat"})), say(json!({"ref_audio": inline(&first)})));
    assert!(
        with_transcript != alone
            && with_transcript == say(json!({"ref_audio": inline(&first), "ref_text": "Hello there."}))
    );
    for fields in [
        json!({"voice": "Pat", "x_vector_only_mode": true}),
        json!({"voice": "exported"}),
        json!({"voice": "again"}),
        json!({}),
    ] {
        assert!(say(fields.clone()) == alone, "{fields}");
    }

    assert_eq!(voices(&["add", "Pat", "b.wav"]), "Replaced Pat (clip)\n");
    let replaced = say(json!({"voice": "Pat"}));
    assert!(replaced != alone && replaced == say(json!({"voice": "Pat", "ref_audio": inline(&second)})));
    voices(&["rm", "pat"]);
    for (fields, param, hint) in [
        (json!({"voice": "Pat"}), "voice", "no voice named"),
        (json!({"ref_audio": inline(b"not audio")}), "ref_audio", "is not WAV"),
        (json!({"ref_audio": "http://127.0.0.1/a.wav"}), "ref_audio", "base64"),
        (json!({"speaker_embedding": [1, 2, 3]}), "speaker_embedding", "has 3 values"),
    ] {
        let error = server.api.speak(&with(long_word(1), fields)).json()["error"].take();
        assert!(error["param"] == param && error["message"].as_str().unwrap().contains(hint), "{error}");
    }
}

#[test]
fn a_voices_file_names_a_speaker_with_its_settings() {
    let (model, file) = (small_qwen3("custom-wide"), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, r#"{"narrator": {"speaker": "ERIC", "language": "English", "instruct": "Gravely."}}"#)
        .unwrap();
    let server = Process::ready(&[
        "--model",
        path(&model),
        "--kv-memory",
        "16",
        "--voices",
        file.path().to_str().unwrap(),
    ]);
    assert_eq!(names(&server), ["narrator", "Eric", "Ryan"]);
    let say = |fields| server.api.samples(&with(long_word(1), fields));
    assert!(
        say(json!({"voice": "narrator"}))
            == say(json!({"voice": "Eric", "language": "en", "instruct": "Gravely."}))
    );
    assert!(
        say(json!({"voice": "narrator", "instruct": ""})) == say(json!({"voice": "Eric", "language": "en"}))
    );
}
