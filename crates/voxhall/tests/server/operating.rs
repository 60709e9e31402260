//! Metrics, timeouts and stopping.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tungstenite::Message;
use voxhall_models::DEFAULT_MODEL;

use crate::sockets::Socket;
use crate::support::{Api, PATIENCE, Process, eventually, kokoro_voices, pinned, story, with};

fn terminate(server: &Process) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill {}", server.child.id())]).status().unwrap().success()
    );
}

fn connect(server: &Process) -> TcpStream {
    let socket = TcpStream::connect(&server.api.address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn is_sent_away(socket: &mut Socket) -> bool {
    matches!(socket.0.read(), Ok(Message::Close(Some(frame))) if u16::from(frame.code) == 1001)
}

#[test]
fn metrics_count_what_was_done_and_have_a_port_of_their_own() {
    let server = Process::ready(&["--metrics-port", "0", "--max-streams", "4"]);
    let address = server
        .log
        .lock()
        .unwrap()
        .iter()
        .find_map(|line| Some(line.split_once("metrics on http://")?.1.to_owned()));
    let probes = Api { address: address.unwrap() };
    assert_eq!(["/livez", "/readyz", "/v1/stats"].map(|path| probes.get(path).status), [200, 200, 404]);
    let samples = server.api.samples(&pinned("One.")).len()
        + server.api.samples(&with(pinned("Two."), json!({"stream": false}))).len();
    server.api.speak(&pinned(""));
    server.api.await_stat("completed", 2);

    let metric = |name: &str| -> f64 {
        let name = name.replace("MODEL", &format!("model=\"{DEFAULT_MODEL}\""));
        let page = String::from_utf8(probes.get("/metrics").body).unwrap();
        page.lines()
            .find_map(|line| line.strip_prefix(&format!("voxhall_{name} ")))
            .expect(&name)
            .parse()
            .unwrap()
    };
    assert!((metric("audio_seconds_total{MODEL}") - samples as f64 / 22_050.0).abs() < 1e-6);
    let names = [
        "first_audio_seconds_bucket{MODEL,le=\"+Inf\"}",
        "queue_wait_seconds_count{MODEL}",
        "http_responses_total{code=\"400\"}",
        "ready",
    ];
    assert_eq!(names.map(metric), [1.0, 2.0, 1.0, 1.0]);
    let _held = server.api.send(&with(pinned(&story(4000)), json!({"stream": false})));
    eventually("a slot was in use", || metric("slot_use_ratio") == 0.25);
}

#[test]
fn metrics_tell_the_models_apart() {
    let server = Process::ready(&["-m", DEFAULT_MODEL, "-m", "kokoro", "--kokoro-voices", &kokoro_voices()]);
    let models = server.api.get("/v1/models").json();
    let ids = [0, 1].map(|index| models["data"][index]["id"].as_str().unwrap());
    for id in [ids[0], ids[1], ids[0]] {
        server.api.speak(&with(pinned("Hi."), json!({"model": id}))).audio();
    }
    server.api.await_stat("completed", 3);
    let page = String::from_utf8(server.api.get("/metrics").body).unwrap();
    for (id, count) in ids.into_iter().zip([2, 1]) {
        for line in [
            format!("voxhall_requests_total{{model=\"{id}\",outcome=\"completed\"}} {count}"),
            format!("voxhall_first_audio_seconds_bucket{{model=\"{id}\",le=\"+Inf\"}} {count}"),
        ] {
            assert!(page.lines().any(|other| other == line), "{line} is not in\n{page}");
        }
    }
    assert_eq!(page.matches("# TYPE voxhall_requests_total counter").count(), 1);
}

#[test]
fn idle_and_trickling_connections_are_closed_and_busy_ones_are_not() {
    let server = Process::ready(&["--idle-timeout", "1", "--max-connections", "8"]);
    let mut reader = server.api.open_speech(&pinned(&story(60))).into_reader();
    let (mut silent, mut used, mut trickling) = (connect(&server), connect(&server), connect(&server));
    let mut socket = Socket::open(&server.api, "/v1/audio/stream");
    used.write_all(b"GET /livez HTTP/1.1\r\n\r\n").unwrap();
    trickling.write_all(b"GET /livez HTTP/1.1\r\nX: ").unwrap();
    eventually("the trickle was ended", || {
        std::thread::sleep(Duration::from_millis(100));
        trickling.write_all(b"a").is_err()
    });
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    let mut reply = String::new();
    used.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with("ok") && is_sent_away(&mut socket));

    // They fill every place, and the next caller gets one when they time out.
    let _crowd = [(); 12].map(|()| connect(&server));
    assert_eq!(server.api.get("/readyz").status, 200);
    assert!(std::io::copy(&mut reader, &mut std::io::sink()).unwrap() > 60 * 2 * 44_100);
}

#[test]
fn sigterm_finishes_replies_and_sockets_and_then_ends() {
    let mut server = Process::ready(&["--drain-timeout", "300"]);
    let request = with(pinned(&story(40)), json!({"sample_rate": 48_000}));
    let whole = server.api.speak(&request).audio();
    let mut reader = server.api.open_speech(&request).into_reader();
    let [mut idle, mut speaking] = [(); 2].map(|()| Socket::open(&server.api, "/v1/audio/stream"));
    speaking.send(json!({"text": "It is. And", "continue": true}));
    assert!(speaking.0.read().unwrap().is_binary());

    terminate(&server);
    assert!(is_sent_away(&mut idle));
    drop(idle);
    eventually("the port was closed", || TcpStream::connect(&server.api.address).is_err());
    let mut audio = Vec::new();
    reader.read_to_end(&mut audio).unwrap();
    assert!(audio == whole);
    speaking.send(json!({"text": " so it ends."}));
    assert!(speaking.read().1["done"] == true && is_sent_away(&mut speaking));
    drop(speaking);
    assert!(server.child.wait().unwrap().success());
}

#[test]
fn a_draining_server_says_so_and_still_speaks_and_a_deadline_ends_it() {
    let delayed = Process::ready(&["--drain-delay", "300"]);
    terminate(&delayed);
    eventually("it was not ready", || delayed.api.get("/readyz").body == b"draining");
    assert_eq!([delayed.api.get("/livez").status, delayed.api.speak(&pinned("Hi.")).status], [200; 2]);

    let mut hurried = Process::ready(&["--drain-timeout", "1"]);
    let mut reader = hurried.api.open_speech(&pinned(&story(4000))).into_reader();
    terminate(&hurried);
    assert!(hurried.child.wait().unwrap().success());
    assert!(reader.read_to_end(&mut Vec::new()).is_err(), "a reply that was cut looked whole");
}
