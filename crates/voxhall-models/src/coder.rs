//! Offers a model's codec to callers, in steps short enough that listeners do not stall.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use voxhall_engine::model::{Codec, Coded, Coding, Cost, Due, Family, Fault, Model, Worker};
use voxhall_engine::{CodecInfo, Codes};

const ENCODE: u8 = 0;
const DECODE: u8 = 1;
/// What one stream's part of a step should cost.
const STEP_SECONDS: f64 = 0.025;
/// However cheap frames are, this bounds a step's activations.
const MOST_STEP_FRAMES: usize = 32;

/// A codec. All its codes are frame-major. Dropping an encoding or a decoding returns what it leased.
pub(crate) trait Coder: Send + Sync + 'static {
    type Encoding: Send;
    type Decoding: Send;

    fn codec_info(&self) -> CodecInfo;

    /// This alone runs off the engine thread, and may be slow. There is at least one sample.
    fn prepare_encoding(&self, samples: Vec<f32>) -> Result<Self::Encoding>;

    /// Leases what the encoding needs. If there is no room it gives false, and is asked again later.
    fn admit_encoding(&self, _encoding: &mut Self::Encoding) -> Result<bool> {
        Ok(true)
    }

    /// Of the encoding's next step, which should take about as long as [`STEP_SECONDS`].
    fn encode_cost(&self, encoding: &Self::Encoding) -> Cost;

    /// Takes a step of each encoding, and gives all the codes of those that it has finished.
    fn encode(&self, encodings: &mut [&mut Self::Encoding]) -> Result<Vec<Option<Vec<u32>>>>;

    /// `None` if there is no room yet.
    fn open_decoding(&self) -> Result<Option<Self::Decoding>>;

    /// `own` is for each frame, and decides how many a step takes.
    fn decode_cost(&self) -> Cost;

    /// Each stream's next samples. They may trail its frames until the last.
    fn decode(&self, streams: &mut [(&mut Self::Decoding, Frames)]) -> Result<Vec<Vec<f32>>>;
}

/// A stream's next frames, of which there is at least one.
#[derive(Clone, Copy)]
pub(crate) struct Frames<'a> {
    pub codes: &'a [u32],
    pub are_last: bool,
}

/// Weights that only some callers need, loaded for the first of them. A load that fails is tried again.
pub(crate) struct OnDemand<T> {
    load: Box<dyn Fn() -> Result<T> + Send + Sync>,
    loaded: Mutex<Option<Arc<T>>>,
}

struct Stepper<C> {
    coder: Arc<C>,
    books: usize,
    step_frames: usize,
}

enum Task<C: Coder> {
    Encode { encoding: C::Encoding, is_admitted: bool },
    Decode { decoding: Option<C::Decoding>, codes: Vec<u32>, fed: usize, samples: Vec<f32> },
    Finished(Option<Coded>),
}

pub(crate) fn codec(coder: Arc<impl Coder>) -> Codec {
    let info = coder.codec_info();
    let step_frames = ((STEP_SECONDS / coder.decode_cost().own).round() as usize).clamp(1, MOST_STEP_FRAMES);
    let stepper = Stepper { coder, books: info.codebooks.len(), step_frames };
    Codec::new(info, stepper)
}

/// A model whose speech and codec share one set of weights and pools.
pub(crate) fn model(family: impl Family + Coder) -> Model {
    let family = Arc::new(family);
    Model::shared(family.clone()).with_codec(codec(family))
}

impl<T> OnDemand<T> {
    pub fn new(load: impl Fn() -> Result<T> + Send + Sync + 'static) -> Self {
        Self { load: Box::new(load), loaded: Mutex::default() }
    }

    pub fn get(&self) -> Result<Arc<T>> {
        let mut loaded = self.loaded.lock();
        let weights = loaded.take().map_or_else(|| (self.load)().map(Arc::new), Ok)?;
        Ok(loaded.insert(weights).clone())
    }
}

impl<C: Coder> Stepper<C> {
    fn next_frames<'a>(&self, codes: &'a [u32], fed: usize) -> Frames<'a> {
        let end = codes.len().min(fed + self.step_frames * self.books);
        Frames { codes: &codes[fed..end], are_last: end == codes.len() }
    }

    fn encode(&self, tasks: &mut [&mut Task<C>]) -> Result<()> {
        let encodings = tasks.iter_mut().filter_map(|task| match task {
            Task::Encode { encoding, .. } => Some(encoding),
            _ => None,
        });
        let results = self.coder.encode(&mut encodings.collect::<Vec<_>>())?;
        for (task, values) in tasks.iter_mut().zip(results) {
            if let Some(values) = values {
                **task = Task::Finished(Some(Coded::Codes(Codes { codebooks: self.books, values })));
            }
        }
        Ok(())
    }

    fn decode(&self, tasks: &mut [&mut Task<C>]) -> Result<()> {
        let streams = tasks.iter_mut().filter_map(|task| match task {
            Task::Decode { decoding: Some(decoding), codes, fed, .. } => {
                let frames = self.next_frames(codes, *fed);
                *fed += frames.codes.len();
                Some((decoding, frames))
            }
            _ => None,
        });
        let chunks = self.coder.decode(&mut streams.collect::<Vec<_>>())?;
        for (task, chunk) in tasks.iter_mut().zip(chunks) {
            let Task::Decode { codes, fed, samples, .. } = task else { continue };
            samples.extend(chunk);
            if *fed == codes.len() {
                **task = Task::Finished(Some(Coded::Samples(std::mem::take(samples))));
            }
        }
        Ok(())
    }
}

impl<C: Coder> Worker for Stepper<C> {
    type Input = Coding;
    type Output = Coded;
    type Task = Task<C>;

    fn prepare(&self, coding: Coding) -> Result<Task<C>, Fault> {
        Ok(match coding {
            Coding::Encode(samples) => {
                Task::Encode { encoding: self.coder.prepare_encoding(samples)?, is_admitted: false }
            }
            Coding::Decode(codes) => {
                Task::Decode { decoding: None, codes: codes.values, fed: 0, samples: Vec::new() }
            }
        })
    }

    fn poll(&self, task: &mut Task<C>) -> Result<Due<Coded>, Fault> {
        Ok(match task {
            Task::Encode { encoding, is_admitted } => {
                *is_admitted = *is_admitted || self.coder.admit_encoding(encoding)?;
                match is_admitted {
                    true => Due::Step { kind: ENCODE, cost: self.coder.encode_cost(encoding) },
                    false => Due::Crowded,
                }
            }
            Task::Decode { decoding, codes, fed, .. } => {
                if decoding.is_none() {
                    *decoding = self.coder.open_decoding()?;
                }
                let frames = self.next_frames(codes, *fed).codes.len() / self.books;
                let Cost { shared, own } = self.coder.decode_cost();
                match decoding {
                    Some(_) => Due::Step { kind: DECODE, cost: Cost { shared, own: frames as f64 * own } },
                    None => Due::Crowded,
                }
            }
            Task::Finished(output) => output.take().map_or(Due::Done, Due::Output),
        })
    }

    fn step(&self, kind: u8, tasks: &mut [&mut Task<C>]) -> Result<(), Fault> {
        Ok(if kind == ENCODE { self.encode(tasks) } else { self.decode(tasks) }?)
    }
}
