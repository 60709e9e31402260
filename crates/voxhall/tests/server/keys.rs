//! What belongs to an API key.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;

use crate::codec::wav;
use crate::commands::succeed;
use crate::sockets::Socket;
use crate::support::{
    Api, Process, Reply, eventually, long_word, path, pinned, small_qwen3, story, voxhall, with,
};

fn ask(api: &Api, key: &str, method: &str, path: &str, body: &Value) -> Reply {
    let headers = [("Authorization", &format!("Bearer {key}")[..]), ("Content-Type", "application/json")];
    api.with_headers(method, path, &headers, body.to_string().as_bytes())
}

#[test]
fn a_voice_belongs_to_the_name_of_the_key_that_added_it() {
    let (model, data) = (small_qwen3("base"), tempfile::tempdir().unwrap());
    let (keys, clip) = (data.path().join("keys"), data.path().join("clip.wav"));
    std::fs::write(&keys, "old name=Ann\r\nnew name=ann\r\n").unwrap();
    std::fs::write(
        &clip,
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, wav(48_000, 0.07)).unwrap(),
    )
    .unwrap();
    let voices = |flags: &[&str]| succeed(voxhall(&["voices", "--data-dir", path(&data)]).args(flags)).0;
    voices(&["add", "house", clip.to_str().unwrap(), "--asr-model", "none"]);
    let flags =
        ["--model", path(&model), "--kv-memory", "32", "--asr-model", "none", "--data-dir", path(&data)];
    let server = Process::ready(
        &[&flags[..], &["--api-key", "other", "--api-key-file", keys.to_str().unwrap()]].concat(),
    );
    let ask = |key, method, path, body| ask(&server.api, key, method, path, &body);
    let add = |key, name, pitch| {
        assert_eq!(
            ask(key, "POST", "/v1/audio/voices", json!({"name": name, "audio_sample": wav(48_000, pitch)}))
                .status,
            200
        );
    };
    let say = |key, voice| {
        ask(key, "POST", "/v1/audio/speech", with(long_word(1), json!({"voice": voice, "stream": false})))
    };

    add("old", "secret", 0.05);
    for route in
        ["/v1/audio/voices", "/v1/voices", "/speakers", "/v1/references/list", "/playground/catalog.json"]
    {
        let lists = |key| String::from_utf8_lossy(&ask(key, "GET", route, json!({})).body).into_owned();
        assert!(lists("new").contains("secret") && lists("other").contains("house"), "{route}");
        assert!(!lists("other").contains("secret") && !lists("wrong").contains("secret"), "{route}");
    }
    assert!(!String::from_utf8(say("other", "secrex").body).unwrap().contains("secret"));
    let tagged = ask("other", "POST", "/v1/audio/speech", json!({"input": "<voice name='secret'>Hi"}));
    assert_eq!([say("other", "secret").status, tagged.status], [400; 2]);
    let deletions = ["/v1/audio/voices/secret", "/v1/audio/voices/house"];
    assert_eq!(deletions.map(|path| ask("other", "DELETE", path, json!({})).status), [404, 403]);

    let before = [say("new", "secret").audio(), say("new", "house").audio()];
    add("other", "secret", 0.2);
    add("other", "house", 0.2);
    assert!([say("new", "secret").audio(), say("new", "house").audio()] == before);
    assert!(say("other", "house").audio() != before[1]);
    assert_eq!(
        [&["list", "--json"][..], &["list", "--json", "--owner", "ann"]]
            .map(|flags| serde_json::from_slice::<Vec<serde_json::Value>>(&voices(flags)).unwrap().len()),
        [1, 2]
    );
}

#[test]
fn a_key_has_its_own_streams_over_http_and_sockets() {
    let server = Process::ready(&["--api-key", "a/b", "--api-key", "other", "--key-streams", "1"]);
    let status = |key| ask(&server.api, key, "POST", "/v1/audio/speech", &pinned("Hi.")).status;
    assert_eq!([(); 20].map(|()| status("a/b")), [200; 20]);

    let connect = |path: &str| {
        let request = format!("ws://{}{path}", server.api.address).into_client_request().unwrap();
        tungstenite::client(request, TcpStream::connect(&server.api.address).unwrap()).is_ok()
    };
    assert_eq!(["", "?api_key=a"].map(|query| connect(&format!("/v1/audio/stream{query}"))), [false; 2]);
    assert_eq!(server.api.get("/v1/stats?api_key=other").status, 401);
    let mut socket = Socket::open(&server.api, "/v1/audio/stream?api_key=a%2Fb");

    let (mut holder, body) =
        (TcpStream::connect(&server.api.address).unwrap(), pinned(&story(4000)).to_string());
    let head = format!(
        "POST /v1/audio/speech HTTP/1.1\r\nAuthorization: Bearer a/b\r\nContent-Length: {}",
        body.len()
    );
    write!(holder, "{head}\r\n\r\n{body}").unwrap();
    holder.peek(&mut [0]).unwrap();
    assert_eq!([status("a/b"), status("other")], [429, 200]);
    socket.send(json!({"text": "Hi."}));
    assert!(socket.read().1["error"].to_string().contains("limited to 1"));
    drop(holder);
    eventually("the stream was given back", || status("a/b") == 200);

    socket.send(json!({"text": story(4000)}));
    assert!(socket.0.read().unwrap().is_binary());
    assert_eq!(status("a/b"), 429);
    drop(socket);
    eventually("the socket's stream was given back", || status("a/b") == 200);
}

#[test]
fn the_log_names_requests_and_holds_no_key_or_text() {
    let mut command = voxhall(&["serve", "--port", "0", "--log-format", "json", "--api-key", "sesame"]);
    let server = Process::listening(command.env("VOXHALL_LOG", "voxhall=trace")).once_ready();
    let reply = ask(&server.api, "sesame", "POST", "/v1/audio/speech?sesame", &pinned("Marmalade."));
    ask(&server.api, "sesame2", "POST", "/v1/audio/speech", &pinned("Marmalade."));
    ask(&server.api, "sesame", "DELETE", "/v1/audio/voices/Marmalade", &json!({}));
    ask(&server.api, "sesame", "POST", "/v1/audio/speech", &json!({"input": "<break time='Marmalade'/>"}));
    server.api.with_headers("GET", "/Marmalade", &[("X-Request-Id", "proxy-7")], b"");

    let find = |id: &str| {
        let lines: Vec<Value> =
            server.log.lock().unwrap().iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        lines.into_iter().find(|line| line["span"]["id"] == id)
    };
    eventually("the last request was logged", || find("proxy-7").is_some());
    let line = find(reply.header("x-request-id").unwrap()).unwrap();
    assert_eq!((&line["route"], &line["status"]), (&json!("/v1/audio/speech"), &json!(200)));
    let log = server.log.lock().unwrap().concat();
    assert!(!log.contains("sesame") && !log.contains("Marmalade"), "{log}");
}

#[test]
fn a_mistake_in_the_settings_does_not_show_a_key() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "api_key: sesame\nport: [1\n").unwrap();
    let output = voxhall(&["serve", "--config", file.path().to_str().unwrap()]).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(log.contains("cannot read the settings") && !log.contains("sesame"), "{log}");
}
