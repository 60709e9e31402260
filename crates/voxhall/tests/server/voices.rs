//! Cloning, from the command line to the server.

use std::fs;
use std::path::Path;

use base64::Engine;
use serde_json::{Value, json};
use voxhall_audio::{Encoder, Format};

use crate::commands::succeed;
use crate::support::{Api, Process, Reply, long_word, path, small_qwen3, voxhall, with};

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
    // The voices of the machine's own models follow.
    assert_eq!(listed[..2], ["again embedding of 64 Warm", "Pat clip with transcript Warm"]);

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

    assert_eq!(voices(&["add", "Pat", "b.wav", "--replace", "--asr-model", "none"]), "Replaced Pat (clip)\n");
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

pub fn form(server: &Process, path: &str, texts: &[(&str, &str)], file: (&str, &[u8])) -> Reply {
    form_to(&server.api, path, texts, file)
}

pub fn form_to(api: &Api, path: &str, texts: &[(&str, &str)], file: (&str, &[u8])) -> Reply {
    let head = |name: &str, more: &str| {
        format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"{more}\r\n\r\n")
    };
    let texts: String = texts.iter().map(|(name, text)| format!("{}{text}\r\n", head(name, ""))).collect();
    let body =
        [texts.as_bytes(), head(file.0, "; filename=\"clip.MP3\"").as_bytes(), file.1, b"\r\n--edge--\r\n"]
            .concat();
    api.send_typed("POST", path, "multipart/form-data; boundary=edge", &body)
}

#[test]
fn every_dialect_stores_and_clones_the_same_voices() {
    let (model, data) = (small_qwen3("base"), tempfile::tempdir().unwrap());
    let server = Process::ready(&["--model", path(&model), "--kv-memory", "32", "--data-dir", path(&data)]);
    let (api, sound) = (&server.api, clip(data.path(), "a.wav", 0.1));
    let upload = |name, sound| {
        form(
            &server,
            "/v1/audio/voices",
            &[("name", name), ("ref_text", "Hello."), ("consent", "c1")],
            ("audio_sample", sound),
        )
    };
    let voice = upload("pat", &sound).json();
    assert!(voice["object"] == "audio.voice" && voice["id"] == "pat" && voice["success"] == true, "{voice}");
    let facts = ["consent", "ref_text", "mime_type", "file_size"]
        .map(|key| voice["voice"][key].to_string())
        .join(" ");
    assert_eq!(facts, format!("\"c1\" \"Hello.\" \"audio/wav\" {}", sound.len()));
    assert_eq!(api.get("/v1/audio/voices").json()["uploaded_voices"], json!([voice["voice"]]));
    assert_eq!(
        [
            upload("pat", b"noise").status,
            upload(model.path().file_name().unwrap().to_str().unwrap(), &sound).status
        ],
        [400; 2]
    );
    assert_eq!(api.get("/speakers").json()[0]["embedding_dim"], 64);

    let add = |id| {
        form(&server, "/v1/references/add?format=json", &[("id", id), ("text", "Hello.")], ("audio", &sound))
    };
    assert_eq!(["sam", "sam", "../x"].map(|id| add(id).status), [200, 409, 400]);
    let rename = |old, new| {
        api.post("/v1/references/update", &json!({"old_reference_id": old, "new_reference_id": new})).status
    };
    assert_eq!(
        [rename("sam", "sam"), rename("sam", "pat"), rename("kim", "lee"), rename("sam", "kim")],
        [400, 409, 404, 200]
    );
    let listed: Value = rmp_serde::from_slice(&api.get("/v1/references/list").body).unwrap();
    assert!(listed["success"] == true && listed["reference_ids"] == json!(["kim", "pat"]));

    let say = |path, fields| {
        api.post(path, &with(with(long_word(1), json!({"sample_rate": 24_000})), fields)).audio()
    };
    let inline = json!({"audio": base64::prelude::BASE64_STANDARD.encode(&sound), "text": "Hello."});
    let wanted = say("/v1/audio/speech", json!({"voice": {"id": "pat"}, "task_type": "Base"}));
    assert!(
        say("/synthesize", json!({"speaker_id": "kim"})) == wanted
            && say("/v1/tts", json!({"references": [inline]})) == wanted
    );
    assert!(say("/v1/tts", json!({"reference_id": "kim", "references": [{"audio": "AAAA"}]})) == wanted);
    assert!(say("/v1/tts", json!({"references": [inline, inline]})) != wanted);
    assert!(api.get("/v1/stats").json()["kv_cache"]["total_bytes"].as_u64().unwrap() > 0);

    for status in [200, 404] {
        let fish = api.with_headers(
            "DELETE",
            "/v1/references/delete",
            &[("Accept", "application/json")],
            br#"{"reference_id": "kim"}"#,
        );
        for reply in [fish, api.open("DELETE", "/v1/audio/voices/pat", b"").into()] {
            assert_eq!((reply.status, reply.json()["success"].as_bool()), (status, Some(status == 200)));
        }
    }
}

#[test]
fn fish_speechs_references_folder_is_read_as_it_is_and_never_left() {
    let (model, home) = (small_qwen3("base"), tempfile::tempdir().unwrap());
    let add = |folder: &str, name: &str, pitch| {
        let folder = home.path().join(folder);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(name).with_extension("lab"), "Hello there.\n").unwrap();
        json!({"audio": base64::prelude::BASE64_STANDARD.encode(clip(&folder, name, pitch)), "text": "Hello there."})
    };
    let clips = [add("references/pat", "a.wav", 0.1), add("references/pat/more", "b.WAV", 0.2)];
    clip(&home.path().join("references/pat"), "unlabelled.wav", 0.3);
    add("outside", "a.wav", 0.4);
    fs::create_dir(home.path().join("references/empty")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink("../outside", home.path().join("references/link")).unwrap();
    let mut command = voxhall(&["serve", "--compat", "fish", "--port", "0", "--data-dir", "data"]);
    command.args(["--model", path(&model), "--kv-memory", "32", "--asr-model", "none"]).current_dir(&home);
    let server = Process::listening(&mut command).once_ready();
    let api = &server.api;
    let list = || api.get("/v1/references/list?format=json").json()["reference_ids"].take();
    let say = |fields| api.speak(&with(long_word(1), fields));

    let pat = say(json!({"reference_id": "PAT"})).audio();
    assert!(list() == json!(["pat"]) && pat == say(json!({"references": clips})).audio());
    for id in ["../outside", &format!("{}/outside", path(&home)), "link", "empty", ".", "pat/more"] {
        assert_eq!(say(json!({"reference_id": id})).status, 400, "{id}");
    }
    add("references/pat", "c.wav", 0.5);
    (0..31).for_each(|number| drop(add("references/long", &format!("{number}.wav"), 0.1)));
    assert!(list() == json!(["long", "pat"]) && names(&server) == ["long", "pat"]);
    assert!(say(json!({"reference_id": "pat"})).audio() != pat);
    let refusal = || say(json!({"reference_id": "long"})).json()["message"].to_string();
    assert!(refusal().contains("62.0 s in all") && refusal().contains("takes up to 60 s"), "{}", refusal());
    (31..33).for_each(|number| drop(add("references/long", &format!("{number}.wav"), 0.1)));
    assert!(refusal().contains("33 clips, and the limit is 32"), "{}", refusal());

    let body =
        json!({"id": "pat", "reference_id": "pat", "old_reference_id": "pat", "new_reference_id": "sam"});
    let change = |(method, route)| {
        let body = with(body.clone(), clips[0].clone()).to_string();
        api.send_typed(method, &format!("/v1/references/{route}"), "application/json", body.as_bytes()).status
    };
    assert_eq!([("POST", "add"), ("DELETE", "delete"), ("POST", "update")].map(change), [409, 403, 403]);
}
