//! A token-sampling model that replays recordings a frame at a time, with Qwen3-TTS's frame and length budget.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use voxhall_audio::AUDIBLE;
use voxhall_engine::model::{
    Codec, Coded, Coding, Cost, Due, End, Family, Fault, Model, Options, Progress, Step, Worker,
};
use voxhall_engine::{Clip, CodecInfo, Codes, Engine, Language, Limits, ModelInfo, Source};
use voxhall_models::LoadOptions;
use voxhall_text::SpeakingTime;

use crate::support::{Api, samples};

pub const RATE: usize = 24_000;
pub const FRAME: usize = 1920;
pub const LONGEST_REFERENCE: f64 = 6.0;
const LANGUAGES: &str = "zh:Chinese en:English fr:French de:German it:Italian ja:Japanese ko:Korean pt:Portuguese \
    ru:Russian es:Spanish";

#[derive(Clone)]
pub struct Recording {
    pub speech: Vec<f32>,
    /// Follows it over and over. If it is empty, the model stops.
    pub tail: Vec<f32>,
}

/// What the model was asked for, and did.
#[derive(Default)]
pub struct Log {
    /// For each take.
    pub texts: Vec<String>,
    /// For each take: the samples of the one before it, if that one stopped.
    pub carries: Vec<Option<usize>>,
    pub frames: usize,
    pub clips: Vec<Clip>,
}

/// From a text and a seed.
type Script = Box<dyn Fn(&str, u64) -> Recording + Send + Sync>;

struct Replay {
    info: ModelInfo,
    script: Script,
    log: Arc<Mutex<Log>>,
}

struct Stream {
    recording: Recording,
    /// These three are in samples.
    budget: usize,
    made: usize,
    rendered: usize,
    end: Option<End>,
}

impl Family for Replay {
    type Segment = String;
    type Stream = Stream;
    type Carry = Option<usize>;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn prepare(&self, text: &str, options: &Options) -> Result<Vec<String>, Fault> {
        if let Some(Source::Clips(clips)) = options.reference.as_ref().map(|reference| reference.source()) {
            self.log.lock().unwrap().clips.clone_from(clips);
        }
        Ok(vec![text.to_owned()])
    }

    fn open(&self, text: String, options: &Options, carry: Option<Option<usize>>) -> Result<Stream, Fault> {
        let recording = (self.script)(&text, options.seed);
        let budget = samples_in(SpeakingTime::of(&text).longest);
        let mut log = self.log.lock().unwrap();
        log.texts.push(text);
        log.carries.push(carry.flatten());
        Ok(Stream { recording, budget, made: 0, rendered: 0, end: None })
    }

    fn stop_at(&self, stream: &mut Stream, samples: usize) {
        (stream.made, stream.end) = (samples, Some(End::Stop));
    }

    fn close(&self, stream: Stream) -> Result<Option<usize>, Fault> {
        Ok((stream.end == Some(End::Stop)).then_some(stream.made))
    }

    fn progress(&self, stream: &Stream) -> Progress {
        Progress { ready: stream.made - stream.rendered, end: stream.end }
    }

    fn cost(&self, _: &Stream, _: Step) -> Cost {
        Cost { shared: 1e-4, own: 1e-5 }
    }

    fn cost_per_second(&self) -> Cost {
        Cost { shared: 2e-3, own: 2e-4 }
    }

    fn advance(&self, streams: &mut [&mut Stream]) -> Result<(), Fault> {
        for stream in streams {
            if stream.recording.tail.is_empty() && stream.made >= stream.recording.speech.len() {
                stream.end = Some(End::Stop);
            } else {
                stream.made += FRAME;
                stream.end = (stream.made >= stream.budget).then_some(End::Runaway);
                self.log.lock().unwrap().frames += 1;
            }
        }
        Ok(())
    }

    fn render(&self, streams: &mut [(&mut Stream, usize)]) -> Result<Vec<Vec<f32>>, Fault> {
        let chunks = streams.iter_mut().map(|(stream, samples)| {
            let Recording { speech, tail } = &stream.recording;
            let sample = |at: usize| match at.checked_sub(speech.len()) {
                None => speech[at],
                Some(after) => after.checked_rem(tail.len()).map_or(0.0, |at| tail[at]),
            };
            stream.rendered += *samples;
            (stream.rendered - *samples..stream.rendered).map(sample).collect()
        });
        Ok(chunks.collect())
    }

    /// A frame's code is its number.
    fn codes(&self, stream: &Stream, first: usize) -> Option<Codes> {
        Some(Codes { codebooks: 1, values: (first as u32..(stream.made / FRAME) as u32).collect() })
    }
}

/// Lets the model be asked for codes, which nothing here decodes.
struct NoCoder;

impl Worker for NoCoder {
    type Input = Coding;
    type Output = Coded;
    type Task = ();

    fn prepare(&self, _: Coding) -> Result<(), Fault> {
        Err("these codes have no sound".into())
    }

    fn poll(&self, (): &mut ()) -> Result<Due<Coded>, Fault> {
        unreachable!("no task is prepared")
    }

    fn step(&self, _: u8, _: &mut [&mut ()]) -> Result<(), Fault> {
        unreachable!("no task is prepared")
    }
}

pub fn engine(script: impl Fn(&str, u64) -> Recording + Send + Sync + 'static) -> (Engine, Arc<Mutex<Log>>) {
    let mut info = ModelInfo::new("replay", RATE as u32, FRAME);
    (info.samples_tokens, info.may_stop_early, info.changes_speed) = (true, true, false);
    (info.clones, info.longest_reference) = (true, LONGEST_REFERENCE);
    let language = |(code, name): (&str, &str)| Language { code: code.to_owned(), name: name.to_owned() };
    info.languages = LANGUAGES.split(' ').filter_map(|pair| pair.split_once(':')).map(language).collect();
    let log = Arc::<Mutex<Log>>::default();
    let codec = CodecInfo { sample_rate: RATE as u32, frame: FRAME, codebooks: vec![4096] };
    let model = Model::new(Replay { info, script: Box::new(script), log: log.clone() })
        .with_codec(Codec::new(codec, NoCoder));
    let recogniser = voxhall_models::recogniser_on_demand(LoadOptions::default(), Into::into);
    (Engine::start(vec![model, recogniser], Limits::default()).unwrap(), log)
}

pub struct Served {
    pub api: Api,
    pub wyoming: String,
    log: Arc<Mutex<Log>>,
    _runtime: Runtime,
}

impl Served {
    pub fn new(script: impl Fn(&str, u64) -> Recording + Send + Sync + 'static) -> Self {
        let (engine, log) = engine(script);
        let server = voxhall_server::Server::default();
        server.set_engine(engine);
        let runtime = Runtime::new().unwrap();
        let [http, tcp] = [(); 2].map(|()| runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
        let [address, wyoming] = [&http, &tcp].map(|listener| listener.local_addr().unwrap().to_string());
        runtime.spawn(server.clone().run_wyoming(tcp));
        runtime.spawn(server.run(http, std::future::pending()));
        Self { api: Api { address }, wyoming, log, _runtime: runtime }
    }

    /// Says every text in the same way.
    pub fn always(speech: Vec<f32>, tail: Vec<f32>) -> Self {
        let recording = Recording { speech, tail };
        Self::new(move |_, _| recording.clone())
    }

    /// What has happened since this was last called.
    pub fn log(&self) -> Log {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    /// The audio of a reply that reports no flaw.
    pub fn speak(&self, body: &Value) -> Vec<f32> {
        let reply = self.api.speak(body);
        assert_ne!(reply.header("x-audio-truncated"), Some("true"), "{body}");
        floats(&reply.audio())
    }
}

pub fn request(text: &str, is_streamed: bool) -> Value {
    json!({"input": text, "response_format": "pcm", "stream": is_streamed, "seed": 0})
}

pub fn floats(pcm: &[u8]) -> Vec<f32> {
    samples(pcm).iter().map(|&sample| f32::from(sample) / 32767.0).collect()
}

pub fn samples_in(seconds: f64) -> usize {
    (seconds * RATE as f64) as usize
}

pub fn seconds(samples: usize) -> f64 {
    samples as f64 / RATE as f64
}

/// In seconds, from the first audible sample to the last.
pub fn audible_span(samples: &[f32]) -> f64 {
    let is_audible = |sample: &f32| sample.abs() >= AUDIBLE;
    seconds(samples.iter().rposition(is_audible).unwrap() - samples.iter().position(is_audible).unwrap())
}

/// In dB below full scale.
pub fn level(samples: &[f32]) -> f32 {
    10.0 * (samples.iter().map(|sample| sample * sample).sum::<f32>() / samples.len() as f32).log10()
}

pub fn at_level(db: f32, samples: Vec<f32>) -> Vec<f32> {
    let gain = 10_f32.powf((db - level(&samples)) / 20.0);
    samples.into_iter().map(|sample| sample * gain).collect()
}

pub fn silence(seconds: f64) -> Vec<f32> {
    vec![0.0; samples_in(seconds)]
}

/// Two seconds of rumble with some hiss.
pub fn room_tone(db: f32) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    let next = |rumble: &mut f32, _| {
        *rumble = 0.98 * *rumble + rng.f32() - 0.5;
        Some(*rumble + 2.0 * (rng.f32() - 0.5))
    };
    at_level(db, (0..2 * RATE).scan(0.0, next).collect())
}
