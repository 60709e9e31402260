//! The real server and engine around a model that fails on cue, which no real model can be made to do.

use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::runtime::Runtime;
use voxhall_engine::model::{Cost, End, Family, Fault, Model, Options, Progress, Step};
use voxhall_engine::{Engine, Limits, ModelInfo};

use crate::support::{Api, eventually, pinned, with};

/// Gives a second of audio for each sentence, except those that name a fault.
struct Unreliable {
    info: ModelInfo,
    /// `Wait.` and `Fail.` block on this.
    gate: Arc<Mutex<()>>,
}

impl Family for Unreliable {
    type Segment = String;
    type Stream = (String, usize);
    type Carry = ();

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, _: &Options) -> Result<Vec<String>, Fault> {
        Ok(vec![text.to_owned()])
    }

    fn open(&self, text: String, _: &Options, _: Option<()>) -> Result<Self::Stream, Fault> {
        Ok((text, 22_050))
    }

    fn close(&self, _: Self::Stream) -> Result<(), Fault> {
        Ok(())
    }

    fn progress(&self, (_, left): &Self::Stream) -> Progress {
        Progress { ready: *left, end: Some(End::Stop) }
    }

    fn cost(&self, _: &Self::Stream, _: Step) -> Cost {
        self.cost_per_second()
    }

    fn cost_per_second(&self) -> Cost {
        Cost { shared: 0.0, own: 1e-4 }
    }

    fn advance(&self, _: &mut [&mut Self::Stream]) -> Result<(), Fault> {
        unreachable!("every stream has ended when opened")
    }

    fn render(&self, streams: &mut [(&mut Self::Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let chunks = streams.iter_mut().map(|((text, left), samples)| {
            if text != "Fine." {
                drop(self.gate.lock());
            }
            *left -= *samples;
            match text.as_str() {
                "Fail." => Err("/secret/path is corrupt".into()),
                "Panic." => panic!("on cue"),
                _ => Ok(vec![0.5; *samples]),
            }
        });
        chunks.collect()
    }
}

fn serve(step_timeout: Duration) -> (Api, Arc<Mutex<()>>, Runtime) {
    let (gate, mut limits) = (Arc::<Mutex<()>>::default(), Limits::default());
    limits.step_timeout = step_timeout;
    let model = Model::new(Unreliable { info: ModelInfo::new("unreliable", 22_050, 1), gate: gate.clone() });
    let (api, runtime) = Api::of(Engine::start(vec![model], limits).unwrap());
    (api, gate, runtime)
}

#[test]
fn a_fault_is_never_passed_off_as_success() {
    let (api, gate, _runtime) = serve(Duration::MAX);
    for request in [pinned("Fail."), pinned("Panic."), with(pinned("Fine. Fail."), json!({"stream": false}))]
    {
        let reply = api.speak(&request);
        assert_eq!((reply.status, reply.json()["error"]["type"].as_str()), (500, Some("server_error")));
        assert!(!reply.json().to_string().contains("secret"));
    }

    // HTTP/1.0, which nginx proxies with by default, has no last chunk to leave out.
    for version in ["1.1", "1.0"] {
        let closed = gate.lock().unwrap();
        let (mut socket, mut status) = (api.send_as(version, &pinned("Fine. Fail.")), [0; 12]);
        socket.read_exact(&mut status).unwrap();
        assert!(status.ends_with(b" 200"));
        drop(closed);
        let mut rest = Vec::new();
        match (version, socket.read_to_end(&mut rest)) {
            ("1.1", Ok(_)) => assert!(rest.len() > 44_100 && !rest.ends_with(b"\r\n0\r\n\r\n")),
            (_, ending) => assert!(ending.is_err(), "the reply ended cleanly"),
        }
    }
    let mut events = String::new();
    let mut reply =
        api.open_speech(&with(pinned("Fine. Fail."), json!({"stream_format": "sse"}))).into_reader();
    assert!(
        reply.read_to_string(&mut events).is_err()
            && events.lines().rev().nth(1).unwrap().contains("speech.audio.error")
    );
    api.send_as("1.0", &pinned("Fine. Fine.")).read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(api.samples(&pinned("Fine.")).len(), 22_050);
}

#[test]
fn a_stuck_model_turns_health_off_until_it_recovers() {
    let (api, gate, _runtime) = serve(Duration::from_secs(1));
    let closed = gate.lock().unwrap();
    assert_eq!(api.speak(&pinned("Wait.")).status, 503);
    assert_eq!(api.get("/health").json()["status"], "stuck");
    assert_eq!([api.get("/health").status, api.speak(&pinned("Fine.")).status], [503, 503]);
    assert_eq!(["/livez", "/readyz"].map(|path| api.get(path).status), [503, 503]);
    drop(closed);
    eventually("health recovered", || api.get("/health").status == 200);
}
