//! Speech as a model's own codes, and the way to and from them.

use std::sync::{Arc, Weak, mpsc::SyncSender};

use crate::scheduler::Job;
use crate::service::{Preprocessor, Urgency};
use crate::sync::Waker;
use crate::{Error, Service, Worker};

/// Frames of speech, each with a code from every codebook.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Codes {
    pub codebooks: usize,
    /// A frame after a frame.
    pub values: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodecInfo {
    pub sample_rate: u32,
    /// The samples in a frame.
    pub frame: usize,
    /// How many codes each codebook has.
    pub codebooks: Vec<usize>,
}

/// What a codec's worker is asked for. Neither is empty, and codes have been checked.
pub enum Coding {
    /// Mono, at the codec's rate.
    Encode(Vec<f32>),
    Decode(Codes),
}

/// Its only output.
pub enum Coded {
    Codes(Codes),
    Samples(Vec<f32>),
}

/// A loaded codec. It is cheap to clone.
#[derive(Clone)]
pub struct Codec {
    pub(crate) info: CodecInfo,
    service: Service<Coding, Coded>,
}

/// A codec that an engine runs, in the time that listeners leave. Dropping a future cancels its work.
pub struct CodecHandle {
    info: CodecInfo,
    model: Option<String>,
    preprocessor: Preprocessor<Coding, Coded>,
}

impl Codes {
    pub fn frames(&self) -> usize {
        self.values.len() / self.codebooks.max(1)
    }

    /// From a row for each codebook. `field` names them in an error.
    pub fn from_rows(field: &'static str, rows: &[Vec<u32>]) -> Result<Self, Error> {
        let frames = rows.first().map_or(0, Vec::len);
        if let Some(book) = rows.iter().position(|row| row.len() != frames) {
            let found = rows[book].len();
            let message =
                format!("the codes are ragged: book 0 has {frames} frames, and book {book} has {found}");
            return Err(Error::invalid(field, message));
        }
        let values = (0..frames).flat_map(|frame| rows.iter().map(move |row| row[frame])).collect();
        Ok(Self { codebooks: rows.len(), values })
    }

    /// A row for each codebook.
    pub fn rows(&self) -> Vec<Vec<u32>> {
        let row = |book| self.values.iter().skip(book).step_by(self.codebooks).copied().collect();
        (0..self.codebooks).map(row).collect()
    }
}

impl CodecInfo {
    pub fn seconds(&self, codes: &Codes) -> f64 {
        (codes.frames() * self.frame) as f64 / f64::from(self.sample_rate)
    }

    /// Refuses codes that cannot be this codec's. `field` names them in an error.
    pub fn check(&self, field: &'static str, Codes { codebooks, values }: &Codes) -> Result<(), Error> {
        let is_outside = |(&code, &size): (&u32, &usize)| code as usize >= size;
        let message = if values.is_empty() {
            "the codes are empty".to_owned()
        } else if *codebooks != self.codebooks.len() {
            format!("the codes have {codebooks} books, and this codec has {}", self.codebooks.len())
        } else if !values.len().is_multiple_of(*codebooks) {
            "the codes end part of the way through a frame".to_owned()
        } else if let Some(at) = values.iter().zip(self.codebooks.iter().cycle()).position(is_outside) {
            let (code, frame, book) = (values[at], at / codebooks, at % codebooks);
            format!(
                "frame {frame} has the code {code}, and book {book} goes from 0 to {}",
                self.codebooks[book] - 1
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(field, message))
    }
}

impl Codec {
    pub fn new(info: CodecInfo, worker: impl Worker<Input = Coding, Output = Coded>) -> Self {
        Self { info, service: Service::new(worker) }
    }

    /// `index` is the scheduler's, which learns the codec's pace apart from its model's.
    pub(crate) fn open(
        self,
        model: Option<String>,
        index: usize,
        inbox: Weak<SyncSender<Box<dyn Job>>>,
        waker: Arc<Waker>,
    ) -> Result<CodecHandle, Error> {
        let Self { info, service } = self;
        Ok(CodecHandle {
            info,
            model,
            preprocessor: Preprocessor::open(move || Ok(service.clone()), index, inbox, waker)?,
        })
    }
}

impl CodecHandle {
    pub fn info(&self) -> &CodecInfo {
        &self.info
    }

    /// The id of the speech model that it belongs to, or `None` if it is the chat model's.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The samples are mono, at the codec's rate.
    pub async fn encode(&self, samples: Vec<f32>) -> Result<Codes, Error> {
        if samples.is_empty() {
            return Err(Error::invalid("audios", "the clip holds no audio"));
        }
        match self.preprocessor.submit(Coding::Encode(samples), Urgency::Background(None))?.next().await? {
            Some(Coded::Codes(codes)) => Ok(codes),
            _ => Err(Error::Model("its codec gave no codes".to_owned())),
        }
    }

    pub async fn decode(&self, codes: Codes) -> Result<Vec<f32>, Error> {
        self.info.check("tokens", &codes)?;
        match self.preprocessor.submit(Coding::Decode(codes), Urgency::Background(None))?.next().await? {
            Some(Coded::Samples(samples)) => Ok(samples),
            _ => Err(Error::Model("its codec gave no samples".to_owned())),
        }
    }
}
