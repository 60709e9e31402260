//! A model of any kind, ready to be registered.

use std::sync::Arc;

use super::erased::{AnyFamily, Erased};
use super::{Coded, Coding, Device, Family, Placement, WorkerLoader};
use crate::api::{
    Answer, Chat, CodecInfo, ModelInfo, ModelKind, Request, TranscriptionEvent, TranscriptionRequest,
};

/// Digits can be read in any language.
pub(crate) const WARM_UP_TEXT: &str = "1 2 3 4 5, 6 7 8 9.";
const MOST_VOICES_WARMED: usize = 64;

type Transcriber = WorkerLoader<TranscriptionRequest, TranscriptionEvent>;

pub struct Model {
    pub(crate) id: String,
    pub(crate) placement: Placement,
    pub(crate) body: Body,
    /// It runs on the same device, since it may share the model's pools.
    pub(crate) codec: Option<Codec>,
    pub(crate) aliases: Vec<String>,
    /// The same model on other devices.
    pub(crate) replicas: Vec<Model>,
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
        Self::of(id, placement.clone(), Body::Speech(Arc::new(Erased(family.clone()))))
    }

    pub fn recogniser(id: &str, placement: impl Into<Placement>, worker: impl Into<Transcriber>) -> Self {
        Self::of(id, placement.into(), Body::Recogniser(worker.into()))
    }

    /// It is given only requests with a [known text](TranscriptionRequest::known_text).
    pub fn aligner(id: &str, placement: impl Into<Placement>, worker: impl Into<Transcriber>) -> Self {
        Self::of(id, placement.into(), Body::Aligner(worker.into()))
    }

    pub fn chat(
        id: &str,
        placement: impl Into<Placement>,
        worker: impl Into<WorkerLoader<Chat, Answer>>,
    ) -> Self {
        Self::of(id, placement.into(), Body::Chat(worker.into()))
    }

    fn of(id: &str, placement: Placement, body: Body) -> Self {
        Self { id: id.to_owned(), placement, body, codec: None, aliases: Vec::new(), replicas: Vec::new() }
    }

    /// Offers the codec that it speaks or chats in. A family must then give [`Family::codes`].
    pub fn with_codec(self, codec: Codec) -> Self {
        Self { codec: Some(codec), ..self }
    }

    /// Its codec as a model of its own, if it has one.
    pub fn into_codec(self) -> Option<Self> {
        let replicas = self.replicas.into_iter().map(Self::into_codec).collect::<Option<_>>()?;
        self.codec.is_some().then_some(Self { body: Body::OnlyCodec, replicas, ..self })
    }

    /// Adds the same model, loaded on another device. Each request goes to the device that is least loaded.
    pub fn with_replica(mut self, mut replica: Self) -> Self {
        self.replicas.append(&mut replica.replicas);
        self.replicas.push(replica);
        self
    }

    /// Other names that mean this model. See [`Engine::model_named`](crate::Engine::model_named).
    pub fn with_aliases(self, aliases: Vec<String>) -> Self {
        Self { aliases, ..self }
    }

    /// Has its voices read a text on this thread. Otherwise whatever they set up lazily for that, such as a lexicon,
    /// holds up every listener's next sentence.
    pub fn warm_up_text(&self) {
        if let Body::Speech(family) = &self.body {
            for voice in 0..family.info().voices.len().clamp(1, MOST_VOICES_WARMED) {
                // A voice that cannot read fails only its own requests.
                drop(family.prepare(WARM_UP_TEXT, &Request::default().options(voice, None)));
            }
        }
        self.replicas.iter().for_each(Self::warm_up_text);
    }

    pub fn device(&self) -> &Device {
        &self.placement.device
    }

    pub fn kind(&self) -> ModelKind {
        match self.body {
            Body::Speech(_) => ModelKind::Speech,
            Body::Recogniser(_) => ModelKind::Recogniser,
            Body::Aligner(_) => ModelKind::Aligner,
            Body::Chat(_) => ModelKind::Chat,
            Body::OnlyCodec => ModelKind::Codec,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }
}
