//! A model of any kind, ready to be registered.

use std::sync::Arc;

use super::erased::{AnyFamily, Erased};
use super::{Coded, Coding, Device, Family, WorkerLoader};
use crate::api::{Answer, Chat, CodecInfo, ModelInfo, TranscriptionEvent, TranscriptionRequest};

type Transcriber = WorkerLoader<TranscriptionRequest, TranscriptionEvent>;

pub struct Model {
    pub(crate) id: String,
    pub(crate) device: Device,
    pub(crate) body: Body,
    /// It runs on the same device, since it may share the model's pools.
    pub(crate) codec: Option<Codec>,
    pub(crate) aliases: Vec<String>,
}

pub(crate) enum Body {
    Speech(Arc<AnyFamily>),
    Recogniser(Transcriber),
    Aligner(Transcriber),
    Chat(WorkerLoader<Chat, Answer>),
    OnlyCodec,
}

pub struct Codec {
    pub(crate) info: CodecInfo,
    pub(crate) loader: WorkerLoader<Coding, Coded>,
}

impl Codec {
    pub fn new(info: CodecInfo, worker: impl Into<WorkerLoader<Coding, Coded>>) -> Self {
        Self { info, loader: worker.into() }
    }
}

impl Model {
    /// A model that speaks.
    pub fn new(family: impl Family) -> Self {
        Self::shared(Arc::new(family))
    }

    /// For a family whose weights something else uses too, such as its codec's worker.
    pub fn shared(family: Arc<impl Family>) -> Self {
        let ModelInfo { id, placement, .. } = family.info();
        Self::of(id, placement.device.clone(), Body::Speech(Arc::new(Erased(family.clone()))))
    }

    pub fn recogniser(id: &str, device: Device, worker: impl Into<Transcriber>) -> Self {
        Self::of(id, device, Body::Recogniser(worker.into()))
    }

    /// It is given only requests with a [known text](TranscriptionRequest::known_text).
    pub fn aligner(id: &str, device: Device, worker: impl Into<Transcriber>) -> Self {
        Self::of(id, device, Body::Aligner(worker.into()))
    }

    pub fn chat(id: &str, device: Device, worker: impl Into<WorkerLoader<Chat, Answer>>) -> Self {
        Self::of(id, device, Body::Chat(worker.into()))
    }

    fn of(id: &str, device: Device, body: Body) -> Self {
        Self { id: id.to_owned(), device, body, codec: None, aliases: Vec::new() }
    }

    /// Offers the codec that it speaks or chats in. A family must then give [`Family::codes`].
    pub fn with_codec(self, codec: Codec) -> Self {
        Self { codec: Some(codec), ..self }
    }

    /// Its codec as a model of its own, if it has one.
    pub fn into_codec(self) -> Option<Self> {
        self.codec.is_some().then_some(Self { body: Body::OnlyCodec, ..self })
    }

    /// Other names that mean this model. See [`Engine::model_named`](crate::Engine::model_named).
    pub fn with_aliases(self, aliases: Vec<String>) -> Self {
        Self { aliases, ..self }
    }

    pub fn id(&self) -> &str {
        &self.id
    }
}
