use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// The default voice's own rate, at which nothing is resampled.
pub const NATIVE_RATE: usize = 22_050;
pub const PATIENCE: Duration = Duration::from_secs(300);

pub fn voxhall(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_voxhall"));
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("VOXHALL_") && name != "VOXHALL_ESPEAK")
    {
        command.env_remove(name);
    }
    // Keeps the user's own voices out of the tests.
    command.args(arguments).env("XDG_DATA_HOME", env!("CARGO_TARGET_TMPDIR")).stdin(Stdio::null());
    // And the machine's own GPU, and whatever models its cache holds.
    command.env("CUDA_VISIBLE_DEVICES", "").env("VOXHALL_ON_DEMAND", "false");
    command
}

/// One of the small Qwen3-TTS checkpoints, with random weights.
pub fn small_qwen3(variant: &str) -> TempDir {
    small_checkpoint(&format!("qwen3/{variant}"), voxhall_models::write_small_qwen3)
}

/// `kind` is `asr` or `aligner`.
pub fn small_qwen3_asr(kind: &str) -> TempDir {
    small_checkpoint(&format!("qwen3-asr/{kind}"), voxhall_models::write_small_qwen3_asr)
}

/// Its codec is in `snac`.
pub fn small_orpheus() -> TempDir {
    small_checkpoint("orpheus", voxhall_models::write_small_orpheus)
}

pub fn small_fish(variant: &str) -> TempDir {
    small_checkpoint(&format!("fish/{variant}"), voxhall_models::write_small_fish)
}

fn small_checkpoint(source: &str, write: fn(&Path, &Path) -> anyhow::Result<()>) -> TempDir {
    let (folder, testdata) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/../voxhall-models/testdata"));
    write(&Path::new(testdata).join(source), folder.path()).unwrap();
    folder
}

/// `make test` unpacks them there.
pub fn kokoro_voices() -> String {
    format!("{}/../kokoro-voices", env!("CARGO_TARGET_TMPDIR"))
}

pub fn path(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
}

/// Random weights stop at random, after 33 frames on average. One long word may be said in any such time.
pub fn long_word(seed: usize) -> Value {
    json!({"input": "abcdefghij".repeat(25), "response_format": "pcm", "seed": seed, "temperature": 2, "top_k": 0})
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A `voxhall serve` that is killed when dropped.
pub struct Process {
    pub child: Child,
    pub api: Api,
    pub wyoming: Option<String>,
    /// What has been logged so far.
    pub log: Arc<Mutex<Vec<String>>>,
}

impl Process {
    pub fn ready(flags: &[&str]) -> Self {
        Self::listening(voxhall(&["serve", "--port", "0", "--max-wait", "300"]).args(flags)).once_ready()
    }

    pub fn listening(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let (mut wyoming, kept) = (None, Arc::<Mutex<Vec<_>>>::default());
        let address = log.find_map(|line| {
            kept.lock().unwrap().push(line.clone());
            wyoming = wyoming
                .take()
                .or(line.split_once("Wyoming on tcp://").map(|(_, address)| address.to_owned()));
            Some(line.split_once("listening on http://")?.1.split('"').next()?.to_owned())
        });
        let later = kept.clone();
        std::thread::spawn(move || {
            for line in log {
                if !line.contains("INFO") {
                    eprintln!("{line}");
                }
                later.lock().unwrap().push(line);
            }
        });
        Self { api: Api { address: address.expect("the server did not start") }, child, wyoming, log: kept }
    }

    pub fn once_ready(self) -> Self {
        eventually("the server was ready", || self.api.get("/health").status == 200);
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub struct Api {
    pub address: String,
}

pub struct Reply {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Api {
    /// Serves an engine in this process, for as long as the runtime lives.
    pub fn of(engine: voxhall_engine::Engine) -> (Self, Runtime) {
        Self::with_options(engine, voxhall_server::Options::default())
    }

    pub fn with_options(engine: voxhall_engine::Engine, options: voxhall_server::Options) -> (Self, Runtime) {
        let (server, runtime) =
            (voxhall_server::Server::new(Arc::default(), options), Runtime::new().unwrap());
        server.set_engine(engine);
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        runtime.spawn(server.run(listener, std::future::pending()));
        (Self { address }, runtime)
    }

    /// Returns as soon as the headers have arrived.
    pub fn open(&self, method: &str, path: &str, body: &[u8]) -> ureq::Response {
        self.open_with(method, path, &[], body)
    }

    fn open_with(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> ureq::Response {
        let request = ureq::request(method, &format!("http://{}{path}", self.address)).timeout(PATIENCE);
        let request = headers.iter().fold(request, |request, (name, value)| request.set(name, value));
        ureq::OrAnyStatus::or_any_status(request.send_bytes(body)).unwrap()
    }

    pub fn with_headers(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        self.open_with(method, path, headers, body).into()
    }

    pub fn send_typed(&self, method: &str, path: &str, media_type: &str, body: &[u8]) -> Reply {
        self.with_headers(method, path, &[("Content-Type", media_type)], body)
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send_typed("POST", path, "application/json", body.to_string().as_bytes())
    }

    pub fn open_speech(&self, body: &Value) -> ureq::Response {
        self.open("POST", "/v1/audio/speech", body.to_string().as_bytes())
    }

    pub fn get(&self, path: &str) -> Reply {
        self.open("GET", path, b"").into()
    }

    pub fn speak(&self, body: &Value) -> Reply {
        self.open_speech(body).into()
    }

    pub fn samples(&self, body: &Value) -> Vec<i16> {
        samples(&self.speak(body).audio())
    }

    /// Sends a request and reads nothing.
    pub fn send(&self, body: &Value) -> TcpStream {
        self.send_as("1.1", body)
    }

    pub fn send_as(&self, version: &str, body: &Value) -> TcpStream {
        let (mut socket, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        let head = format!("POST /v1/audio/speech HTTP/{version}\r\nHost: localhost\r\nConnection: close");
        socket
            .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    pub fn stat(&self, name: &str) -> u64 {
        self.get("/health").json()["engine_stats"][name].as_u64().unwrap()
    }

    pub fn await_stat(&self, name: &str, value: u64) {
        eventually(&format!("{name} was {value}"), || self.stat(name) == value);
    }

    pub fn seconds_spoken(&self) -> f64 {
        self.get("/health").json()["cache_stats"]["total_audio_seconds"].as_f64().unwrap()
    }
}

impl From<ureq::Response> for Reply {
    fn from(response: ureq::Response) -> Self {
        let header = |name: String| (name.clone(), response.header(&name).unwrap().to_owned());
        let headers = response.headers_names().into_iter().map(header).collect();
        let mut reply = Self { status: response.status(), headers, body: Vec::new() };
        response.into_reader().read_to_end(&mut reply.body).unwrap();
        reply
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn events(&self) -> Vec<Value> {
        let events = std::str::from_utf8(&self.body).unwrap().split_terminator("\n\n");
        events.map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap()).collect()
    }

    pub fn audio(self) -> Vec<u8> {
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&self.body));
        self.body
    }
}

/// A request for the model's own samples, with no randomness.
pub fn pinned(text: &str) -> Value {
    json!({"input": text, "response_format": "pcm", "sample_rate": NATIVE_RATE, "temperature": 0})
}

pub fn with(mut body: Value, fields: Value) -> Value {
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

/// About three seconds of speech for each sentence.
pub fn story(sentences: usize) -> String {
    "The river ran past the mill and on to the sea. ".repeat(sentences)
}

pub fn samples(pcm: &[u8]) -> Vec<i16> {
    let (pairs, odd) = pcm.as_chunks();
    assert!(odd.is_empty(), "half a sample");
    pairs.iter().map(|&pair| i16::from_le_bytes(pair)).collect()
}

pub fn peak(samples: &[i16]) -> u16 {
    samples.iter().map(|sample| sample.unsigned_abs()).max().unwrap_or(0)
}

/// The two sizes and the sample rate that a WAV header states.
pub fn wav_header(wav: &[u8]) -> [usize; 3] {
    assert_eq!([&wav[..4], &wav[8..12], &wav[36..40]], [b"RIFF", b"WAVE", b"data"]);
    [4, 40, 24].map(|at| u32::from_le_bytes(wav[at..at + 4].try_into().unwrap()) as usize)
}
