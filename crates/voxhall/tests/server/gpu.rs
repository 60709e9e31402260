//! The GPU's path, on the device that runs its kernels on the host.

use serde_json::Value;

use crate::support::{Process, long_word, path, small_fish, small_qwen3, small_qwen3_asr, voxhall};

#[test]
fn health_says_where_each_model_runs() {
    let folder = small_qwen3("custom");
    let flags = ["--device", "simulator", "--kv-memory", "8", "--max-streams", "2"];
    let server =
        Process::ready(&[&flags[..], &["-m", path(&folder), "-m", "en_US-ljspeech-medium"]].concat());
    let health = server.api.get("/health").json();
    let [traced, piper] = [0, 1].map(|index| &health["devices"][index]);
    assert!(health["gpu_available"] == true && traced["fallback"].is_null(), "{health}");
    assert_eq!(
        [&traced["device"], &traced["kernels"], &piper["device"]],
        ["simulator", "cuda-graphs", "cpu"]
    );
    let reply = server.api.post("/v1/audio/speech", &long_word(1));
    assert!(reply.status == 200 && !reply.body.is_empty());
}

#[test]
fn each_card_of_a_list_has_a_replica_and_health_lists_every_model() {
    let (folder, recogniser) = (small_qwen3("custom"), small_qwen3_asr("asr"));
    let flags = ["--device", "simulator:0,simulator:1", "--kv-memory", "8", "--max-streams", "2"];
    let server = Process::ready(
        &[
            &flags[..],
            &["--asr-model", path(&recogniser), "-m", path(&folder), "-m", "en_US-ljspeech-medium"],
        ]
        .concat(),
    );
    let health = server.api.get("/health").json();
    let devices_of = |kind: &str| -> Vec<_> {
        let entries = health["devices"].as_array().unwrap().iter().filter(|entry| entry["kind"] == kind);
        entries.map(|entry| entry["device"].as_str().unwrap()).collect()
    };
    assert_eq!(devices_of("speech"), ["simulator:0", "simulator:1", "cpu"]);
    assert!(!devices_of("recogniser").is_empty(), "{health}");
    let replies = std::thread::scope(|scope| {
        let calls = [(); 2].map(|()| scope.spawn(|| server.api.post("/v1/audio/speech", &long_word(1))));
        calls.map(|call| call.join().unwrap())
    });
    assert!(replies.iter().all(|reply| reply.status == 200 && !reply.body.is_empty()));
}

#[test]
fn bench_measures_while_streaming_and_can_open_each_reply_with_silence() {
    let folder = small_qwen3("custom");
    let run = |silence: &str| {
        let flags =
            ["bench", "--streams", "1", "--only", "streaming", "--seconds", "1", "--frames", "2", "--json"];
        let output =
            voxhall(&flags).args(["-m", path(&folder), "--opening-silence", silence]).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let [sounding, silent] = ["1", "5000"].map(run);
    assert!(sounding["failures"] == 0 && sounding["x_realtime"].as_f64() > Some(0.0), "{sounding}");
    if std::path::Path::new("/proc/self/schedstat").exists() {
        let [all, busiest] =
            ["server_cpu_ms", "busiest_thread_cpu_ms"].map(|key| sounding[key].as_f64().unwrap());
        assert!(0.0 < busiest && busiest < all, "{sounding}");
    }
    assert_eq!(silent["first_failure"], "the audio is silent");
}

#[test]
fn check_compares_with_the_cpu_and_bench_measures_without_graphs() {
    let folder = small_fish("1.5");
    let run = |command: &[&str], device| {
        let output = voxhall(command)
            .args(["-m", path(&folder), "--kv-memory", "8", "--device", device])
            .output()
            .unwrap();
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let [report, log] = run(&["check", "--against-cpu"], "simulator");
    assert!(
        report.contains("simulator with cuda-graphs") && report.ends_with("The check passed.\n"),
        "{report}{log}"
    );
    assert!(run(&["check", "--against-cpu"], "cpu")[1].contains("nothing to compare"));

    let bench = [
        "bench",
        "--streams",
        "1,2",
        "--only",
        "throughput",
        "--seconds",
        "1",
        "--frames",
        "2",
        "--without-graphs",
        "--json",
    ];
    let [report, log] = run(&bench, "simulator");
    let lines: Vec<Value> = report.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len(), 2, "{log}");
    for (line, streams) in lines.iter().zip([1, 2]) {
        let speeds = ["x_realtime", "x_realtime_without_graphs"].map(|key| line[key].as_f64().unwrap());
        assert!(
            line["streams"] == streams && line["failures"] == 0 && speeds.iter().all(|&speed| speed > 0.0),
            "{line}"
        );
    }
    assert!(run(&bench, "cpu")[1].contains("runs no graphs"));
}

#[test]
fn a_device_that_the_build_lacks_is_refused_by_name() {
    for (device, cause) in [
        ("cuda:99", "cannot use cuda:99"),
        ("metal", "--features metal"),
        ("cuda:x", "no device \"cuda:x\""),
        ("cpu,cpu", "takes only GPUs"),
        ("simulator,simulator", "names simulator twice"),
        ("tpu", "use auto, cpu"),
    ] {
        let output = voxhall(&["say", "Hello.", "-o", "unused.wav", "--device", device]).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{device}"
        );
    }
}
