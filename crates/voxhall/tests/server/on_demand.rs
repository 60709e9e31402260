//! Models that come and go, from a cache of the test's own and a hub on loopback.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use voxhall_models::DEFAULT_MODEL;

use crate::listening::timed_words;
use crate::mock_hub::{Answer, MockHub};
use crate::support::{
    Process, Reply, eventually, kokoro_voices, path, pinned, small_orpheus, small_qwen3, story, voxhall, with,
};
use crate::voices::form;

const PIPER: &str = "rhasspy/piper-voices";
const KOKORO: &str = "onnx-community/Kokoro-82M-v1.0-ONNX";
const ORPHEUS: &str = "canopylabs/orpheus-3b-0.1-ft";
/// The default voice under another name, and at a rate that it was not made for.
const SLOW: &str = "de_DE-twin-low";
const SLOW_RATE: usize = 16_000;
const ADMIN: &str = "the-admins-key";
const USER: &str = "a-users-key";

struct Machine {
    hub: MockHub,
    home: TempDir,
}

impl Machine {
    /// Its hub has two Piper voices and a small Orpheus, and its cache has nothing.
    fn new(hub: MockHub) -> Self {
        let machine = Self { hub, home: tempfile::tempdir().unwrap() };
        let voice = real(&[DEFAULT_MODEL]);
        let mut settings: Value =
            serde_json::from_slice(&std::fs::read(voice.with_added_extension("json")).unwrap()).unwrap();
        for file in ["en/en_US/ljspeech/medium/en_US-ljspeech-medium", "de/de_DE/twin/low/de_DE-twin-low"] {
            machine.link(PIPER, &format!("{file}.onnx"), &voice);
            std::fs::write(machine.hub.folder(PIPER).join(format!("{file}.onnx.json")), settings.to_string())
                .unwrap();
            settings["audio"]["sample_rate"] = SLOW_RATE.into();
            settings["language"] = json!({"code": "de_DE", "name_english": "German"});
        }
        let orpheus = small_orpheus();
        machine.hub.publish(ORPHEUS, orpheus.path());
        machine.hub.publish("hubertsiuzdak/snac_24khz", &orpheus.path().join("snac"));
        machine
    }

    fn link(&self, repo: &str, file: &str, target: &Path) {
        let link = self.hub.folder(repo).join(file);
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, link).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.hub.command(&self.home, arguments);
        command.env_remove("VOXHALL_ON_DEMAND").env("XDG_DATA_HOME", self.home.path());
        command
    }

    fn run(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn serve(&self, flags: &[&str]) -> Process {
        Process::listening(self.command(&["serve", "--port", "0", "--max-wait", "300"]).args(flags))
            .once_ready()
    }

    fn on_disk(&self) -> Vec<String> {
        let models: Vec<Value> = serde_json::from_str(&self.run(&["models", "--json"])).unwrap();
        let here = models.iter().filter(|model| model["on_disk"] == true);
        here.map(|model| model["name"].as_str().unwrap().to_owned()).collect()
    }
}

/// Where the machine's own cache has a model.
fn real(arguments: &[&str]) -> PathBuf {
    String::from_utf8(voxhall(&["pull"]).args(arguments).output().unwrap().stdout).unwrap().trim().into()
}

fn loaded(server: &Process) -> Vec<String> {
    let models = with_key(server, USER, "GET", "/v1/models", &Value::Null).json()["data"].take();
    let is_extra = |model: &&Value| model["loaded"] == true && !model["id"].to_string().contains("tts-1");
    let ids = models
        .as_array()
        .unwrap()
        .iter()
        .filter(is_extra)
        .map(|model| model["id"].as_str().unwrap().to_owned());
    ids.filter(|id| !id.starts_with("gpt-") && id != DEFAULT_MODEL).collect()
}

fn with_key(server: &Process, key: &str, method: &str, route: &str, body: &Value) -> Reply {
    let headers = [("Authorization", &*format!("Bearer {key}")), ("Content-Type", "application/json")];
    server.api.with_headers(method, route, &headers, body.to_string().as_bytes())
}

fn manage(server: &Process, key: &str, verb: &str, model: &str) -> Reply {
    with_key(server, key, "POST", &format!("/v1/admin/models/{verb}"), &json!({"model": model}))
}

fn message(reply: Reply) -> (u16, String) {
    (reply.status, reply.json()["message"].as_str().unwrap().to_owned())
}

#[test]
fn a_request_loads_what_is_on_disk_and_is_told_how_to_get_what_is_not() {
    let machine = Machine::new(MockHub::honest());
    let server = machine.serve(&["--unload-after", "1"]);
    let ask = |fields: Value| server.api.speak(&with(pinned("Hello."), fields));
    eventually("the recogniser was given up", || {
        server.log.lock().unwrap().join("").contains("pull whisper-base")
    });
    let requests = machine.hub.requests().len();

    let advice = |name| format!("{name} is not on the server; run `voxhall pull {name}` there");
    assert_eq!(message(ask(json!({"model": SLOW}))), (404, advice(SLOW)));
    assert_eq!(message(ask(json!({"voice": SLOW}))), (400, advice(SLOW)));
    assert_eq!(message(ask(json!({"voice": "af_bella+af_sky"}))), (400, advice("kokoro")));
    assert_eq!(message(ask(json!({"model": ORPHEUS}))), (404, advice("orpheus")));
    assert_eq!(message(ask(json!({"verify": true}))), (501, advice("whisper-base")));
    let file = real(&[DEFAULT_MODEL]);
    for field in ["model", "voice"] {
        let (status, refusal) = message(ask(json!({field: file})));
        assert!([400, 404].contains(&status) && !refusal.contains("pull"), "{refusal}");
    }
    assert_eq!(machine.hub.requests().len(), requests);

    machine.run(&["pull", SLOW]);
    let voices = server.api.get("/v1/audio/voices").json()["voices"].take();
    assert_eq!(voices[1], json!({"id": SLOW, "name": SLOW, "model": SLOW, "language": "de"}));
    for field in ["model", "voice"] {
        assert!(message(ask(json!({field: "de_DE-twin"}))).1.contains(SLOW), "{field}");
    }
    assert_eq!(server.api.get(&format!("/v1/models/{SLOW}")).json()["loaded"], false);

    // It is in use for as long as this is unread, which is longer than it may be idle.
    let long =
        with(pinned(&story(60)), json!({"voice": SLOW, "sample_rate": 48_000, "response_format": "f32"}));
    let mut unread = server.api.open_speech(&long).into_reader();
    assert_eq!(loaded(&server), [SLOW]);
    // What one caller has loaded does not answer another who has not named it.
    assert_eq!(ask(json!({"language": "de"})).status, 400);
    assert!(ask(json!({"model": SLOW})).audio() == ask(json!({"voice": SLOW.to_uppercase()})).audio());
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(loaded(&server), [SLOW]);
    assert!(unread.read_to_end(&mut Vec::new()).unwrap() > 60 * 2 * 48_000 * 4);
    eventually("it was unloaded", || loaded(&server).is_empty());
    assert_eq!(ask(json!({"voice": SLOW})).status, 200);
    assert_eq!(
        server.log.lock().unwrap().iter().filter(|line| line.contains(&format!(" loaded {SLOW}"))).count(),
        2
    );
}

#[test]
fn a_dialogue_mixes_sample_rates_and_keeps_its_word_times() {
    let machine = Machine::new(MockHub::honest());
    machine.run(&["pull", SLOW]);
    let server = machine.serve(&["--asr-model", "none"]);
    let speak =
        |text: &str, voice: &str| timed_words(&server.api, with(pinned(text), json!({"voice": voice})));
    let starts =
        |words: &[Value]| words.iter().map(|word| word["start"].as_f64().unwrap()).collect::<Vec<_>>();
    let line = "The river ran past the mill.";
    for (lead, other) in [(DEFAULT_MODEL, SLOW), (SLOW, DEFAULT_MODEL)] {
        let text = format!("<voice name=\"{other}\">{line}</voice>");
        let [(alone, alone_seconds), (tagged, tagged_seconds)] = [speak(line, other), speak(&text, lead)];
        assert!((alone_seconds - tagged_seconds).abs() < 0.005, "{alone_seconds} {tagged_seconds}");
        let (alone, tagged) = (starts(&alone), starts(&tagged));
        assert!(
            tagged.len() == 6 && alone.iter().zip(&tagged).all(|(a, b)| (a - b).abs() < 0.005),
            "{alone:?} {tagged:?}"
        );

        let (words, seconds) = speak(&format!("{line} {text} {line}"), lead);
        let (times, lead_seconds) = (starts(&words), speak(line, lead).1);
        assert!(times.len() == 18 && times.is_sorted(), "{times:?}");
        assert!((seconds - 2.0 * lead_seconds - alone_seconds).abs() < 0.7, "{seconds}");
    }
}

#[test]
fn only_an_admin_pulls_loads_and_unloads() {
    let machine = Machine::new(MockHub::honest());
    let keys = machine.home.path().join("keys");
    std::fs::write(&keys, format!("{USER} name=admin\n{ADMIN} role=admin\n")).unwrap();
    let (open, server) = (
        machine.serve(&[]),
        machine.serve(&[
            "--api-key-file",
            keys.to_str().unwrap(),
            "--kv-memory",
            "32",
            "--unload-after",
            "0",
        ]),
    );
    let cloner = small_qwen3("base");
    for (verb, model) in [("pull", SLOW), ("load", path(&cloner)), ("unload", DEFAULT_MODEL)] {
        let statuses = [(&server, USER), (&server, "wrong"), (&open, ADMIN)]
            .map(|(server, key)| manage(server, key, verb, model).status);
        assert_eq!(statuses, [403, 401, 403], "{verb}");
    }
    assert_eq!(machine.on_disk(), [DEFAULT_MODEL]);
    assert_eq!(manage(&server, ADMIN, "load", SLOW).status, 404);
    assert_eq!(manage(&server, ADMIN, "load", "/nowhere").status, 400);
    assert_eq!(manage(&server, ADMIN, "unload", "piper").status, 409);

    let [first, second] = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| manage(&server, ADMIN, "pull", SLOW).events()))
            .map(|pull| pull.join().unwrap())
    });
    let done = json!({"type": "pull.done", "model": SLOW});
    assert_eq!([first.last(), second.last()], [Some(&done); 2]);
    assert!(
        first
            .iter()
            .chain(&second)
            .any(|event| event["type"] == "pull.progress" && event["bytes"].as_u64() > Some(0))
    );

    for route in ["/v1/audio/models", "/v1/audio/voices"] {
        let lists_it =
            |key| with_key(&server, key, "GET", route, &Value::Null).json().to_string().contains(SLOW);
        assert_eq!([USER, "wrong"].map(lists_it), [true, false], "{route}");
    }

    let id = manage(&server, ADMIN, "load", path(&cloner)).json()["id"].as_str().unwrap().to_owned();
    let speak = |model: &str| {
        with_key(
            &server,
            USER,
            "POST",
            "/v1/audio/speech",
            &json!({"input": "abcdefghij".repeat(9), "model": model, "seed": 1, "stream": false}),
        )
        .status
    };
    assert_eq!([speak(&id), speak(SLOW), speak(&format!("{}/.", path(&cloner)))], [200, 200, 404]);
    eventually("only the admin's was left", || loaded(&server) == [id.clone()]);

    manage(&server, ADMIN, "load", SLOW);
    let body =
        with(pinned(&story(60)), json!({"voice": SLOW, "sample_rate": 48_000, "response_format": "f32"}));
    let request = ureq::post(&format!("http://{}/v1/audio/speech", server.api.address));
    let mut unread = request
        .set("Authorization", &format!("Bearer {USER}"))
        .send_string(&body.to_string())
        .unwrap()
        .into_reader();
    assert_eq!(
        [SLOW, &id].map(|model| manage(&server, ADMIN, "unload", model).json()["loaded"].take()),
        [true, false]
    );
    assert!(unread.read_to_end(&mut Vec::new()).unwrap() > 60 * 2 * 48_000 * 4);
    eventually("both had gone", || loaded(&server).is_empty());
    assert_eq!(speak(&id), 404);
}

#[test]
fn a_server_that_is_killed_during_a_pull_leaves_no_model_and_the_next_pull_finishes_it() {
    let machine = Machine::new(MockHub::new(|request, mut answer: Answer| {
        if request.is_for_weights("GET") && request.repeat == 0 {
            answer.body.truncate(answer.body.len() / 2);
            answer.stalls = true;
        }
        answer
    }));
    let flags = ["--admin-key", ADMIN, "--asr-model", "none", "--kv-memory", "1000000000"];
    let server = machine.serve(&flags);
    let request = ureq::post(&format!("http://{}/v1/admin/models/pull", server.api.address));
    let events = request
        .set("Authorization", &format!("Bearer {ADMIN}"))
        .send_string(r#"{"model": "orpheus"}"#)
        .unwrap();
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(events.into_reader()));
    assert!(lines.any(|line| line.unwrap().contains("model.safetensors")));
    drop(server);
    assert_eq!(machine.on_disk(), [DEFAULT_MODEL]);

    let server = machine.serve(&flags);
    assert_eq!(manage(&server, ADMIN, "pull", "orpheus").events().last().unwrap()["type"], "pull.done");
    let folder = PathBuf::from(machine.run(&["pull", "orpheus"]).trim());
    let [ours, theirs] = [folder, machine.hub.folder(ORPHEUS)]
        .map(|folder| std::fs::read(folder.join("model.safetensors")).unwrap());
    assert!(ours == theirs);

    let speak = |voice| {
        with_key(&server, ADMIN, "POST", "/v1/audio/speech", &json!({"input": "Hi.", "voice": voice}))
    };
    let (status, refusal) = message(speak("tara"));
    assert!(
        status == 503
            && refusal.contains("1000000000 for the KV pool")
            && refusal.contains("MiB is available"),
        "{refusal}"
    );
    assert_eq!(speak("alloy").status, 200);
}

#[test]
fn a_stored_voice_finds_a_cloner_on_disk() {
    let (machine, cloner) = (Machine::new(MockHub::honest()), small_qwen3("base"));
    machine.hub.publish("Qwen/Qwen3-TTS-12Hz-0.6B-Base", cloner.path());
    machine
        .hub
        .publish("Qwen/Qwen3-TTS-12Hz-0.6B-Base/speech_tokenizer", &cloner.path().join("speech_tokenizer"));
    machine.run(&["pull", "qwen3-tts-0.6b-base"]);
    let server = machine.serve(&["--asr-model", "none", "--kv-memory", "32"]);
    let clip = include_bytes!("../../../voxhall-models/testdata/whisper/0.mp3");
    let store = |name| {
        form(&server, "/v1/audio/voices", &[("name", name), ("replace", "false")], ("audio_sample", clip))
            .status
    };
    assert_eq!(["pat", "PAT"].map(store), [200, 409]);
    assert!(loaded(&server).is_empty());
    assert_eq!(
        server
            .api
            .speak(&with(crate::support::long_word(1), json!({"voice": "pat", "stream": false})))
            .status,
        200
    );
    let cloner = "Qwen/Qwen3-TTS-12Hz-0.6B-Base";
    assert_eq!(loaded(&server), [cloner]);
    let refusal = message(server.api.speak(&json!({"input": "Hi.", "voice": "pat", "model": "piper"})));
    assert_eq!(refusal, (400, format!("{DEFAULT_MODEL} cannot clone a voice; {cloner} can")));
    machine.run(&["say", "Hi.", "-v", "pat", "--dry-run", "--kv-memory", "32"]);

    // A model that comes later does not take a stored voice's name.
    assert_eq!(store(SLOW), 200);
    machine.run(&["pull", SLOW]);
    let voices = server.api.get("/v1/audio/voices").json()["voices"].take();
    let namesakes = voices.as_array().unwrap().iter().filter(|voice| voice["id"] == SLOW);
    assert_eq!(namesakes.map(|voice| &voice["model"]).collect::<Vec<_>>(), [cloner]);
}

#[test]
fn kokoro_comes_from_the_hub_with_its_voices() {
    let (machine, voices) = (Machine::new(MockHub::honest()), kokoro_voices());
    let weights = real(&["kokoro", "--kokoro-voices", &voices]);
    for file in ["config.json", "tokenizer.json", "onnx/model.onnx"] {
        machine.link(KOKORO, file, &weights.ancestors().nth(2).unwrap().join(file));
    }
    machine.link(KOKORO, "voices", Path::new(&voices));
    assert!(machine.run(&["voices", "list", "-m", "kokoro"]).contains("Male voice, British English"));
    assert!(machine.hub.requests().is_empty());

    let say = |flags: &[&str]| machine.run(&[&["say", "Hi.", "-o", "hi.wav"], flags].concat());
    let said = || std::fs::read(machine.home.path().join("hi.wav")).unwrap();
    say(&["-v", "bm_george"]);
    let from_hub = said();
    say(&["-v", "bm_george", "-m", "kokoro", "--kokoro-voices", &voices]);
    assert!(from_hub == said());
    assert_eq!(machine.on_disk(), ["kokoro"]);
    assert_eq!(machine.run(&["voices", "list"]).lines().count(), 41);

    // One that is not whole can still be removed.
    let folder =
        PathBuf::from(machine.run(&["pull", "kokoro"]).trim()).ancestors().nth(2).unwrap().to_owned();
    std::fs::remove_file(folder.join("voices/af_heart.bin")).unwrap();
    assert!(machine.on_disk().is_empty());
    machine.run(&["models", "rm", "kokoro"]);
    assert!(!folder.exists());
}

#[test]
fn the_models_command_lists_searches_and_removes() {
    let machine = Machine::new(MockHub::honest());
    let entry = |code: &str, name: &str| {
        let language = json!({"code": code, "family": &code[..2], "name_native": "?", "name_english": name, "country_english": "X"});
        json!({"language": language, "num_speakers": 1, "files": {"a": {"size_bytes": 2_000_000}}})
    };
    let catalogue = json!({SLOW: entry("de_DE", "German"), "de_AT-eva-low": entry("de_AT", "German"), "fr_FR-tom-low": entry("fr_FR", "French")});
    std::fs::write(machine.hub.folder(PIPER).join("voices.json"), catalogue.to_string()).unwrap();
    machine.run(&["say", "Hi. <voice name='en_US-ljspeech-medium'>Ho.", "-v", SLOW, "-o", "both.wav"]);
    machine.run(&["pull", "orpheus"]);
    assert_eq!(machine.on_disk(), [DEFAULT_MODEL, "orpheus", SLOW]);
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let rows = |arguments: &[&str]| machine.run(arguments).lines().skip(1).map(words).collect::<Vec<_>>();
    assert!(rows(&["models"]).contains(&"kokoro speech en es fr hi it pt Apache-2.0".to_owned()));
    assert_eq!(
        rows(&["models", "search", "german"]),
        ["de_AT-eva-low German (X) 1 2.00 MB", "de_DE-twin-low German (X) 1 2.00 MB yes"]
    );
    assert_eq!(rows(&["models", "search", "de-at"]).len(), 1);
    let german = rows(&["models", "-l", "German"]).concat();
    assert!(german.contains(SLOW) && !german.contains("kokoro"), "{german}");

    // The two voices have one blob, and the folder has a file that is another program's.
    let cache = machine.home.path().join(".cache/huggingface/hub");
    let foreign = PathBuf::from(machine.run(&["pull", "orpheus"]).trim()).join("README.md");
    std::fs::write(&foreign, "Mine").unwrap();
    machine.run(&["models", "rm", SLOW, ORPHEUS]);
    assert_eq!(machine.on_disk(), [DEFAULT_MODEL]);
    assert!(foreign.exists() && !cache.join("models--hubertsiuzdak--snac_24khz").exists());
    assert_eq!(cache.join("models--canopylabs--orpheus-3b-0.1-ft/blobs").read_dir().unwrap().count(), 0);
    assert!(
        machine
            .command(&["say", "Hi.", "-o", "hi.wav"])
            .env("HF_HUB_OFFLINE", "1")
            .status()
            .unwrap()
            .success()
    );

    let own = small_qwen3("base");
    assert!(!machine.command(&["models", "rm", path(&own)]).output().unwrap().status.success());
    assert!(own.path().join("model.safetensors").exists());
}
