//! The models that an engine has now. A request holds those that it uses, so any may be removed at any time.

use std::sync::{Arc, Mutex};

use crate::api::stats::StatsSink;
use crate::api::{
    Answer, Chat, CodecInfo, Error, ModelInfo, ModelKind, Stats, TranscriptionEvent, TranscriptionRequest,
};
use crate::executor::{Executors, Runner};
use crate::model::erased::AnyFamily;
use crate::model::loaded::Body;
use crate::model::{Coded, Coding, Device, Model};
use crate::scheduler::Target;
use crate::sync::lock;

const NO_CODEC: Error =
    Error::Unsupported("no loaded model has a codec; Fish Speech, Qwen3-TTS and Orpheus do");

pub(crate) type Transcriber = Runner<TranscriptionRequest, TranscriptionEvent>;

#[derive(Default)]
pub(crate) struct Registry {
    /// In the order that they came.
    entries: Mutex<Vec<Entry>>,
    /// Of all the models that there have been.
    pub stats: Arc<Mutex<Stats>>,
}

#[derive(Clone)]
struct Entry {
    id: String,
    kind: ModelKind,
    runs: Runs,
    codec: Option<Arc<CodecModel>>,
}

#[derive(Clone)]
enum Runs {
    Speech(Arc<SpeechModel>),
    Transcriber(Arc<Transcriber>),
    Chat(Arc<Runner<Chat, Answer>>),
    OnlyCodec,
}

pub(crate) struct SpeechModel {
    pub family: Arc<AnyFamily>,
    pub info: Arc<ModelInfo>,
    pub aliases: Vec<String>,
    pub target: Arc<Target>,
    /// Where its voices are encoded, which is always on the CPU.
    pub encoder: Arc<Target>,
    pub stats: StatsSink,
}

pub(crate) struct CodecModel {
    pub info: CodecInfo,
    /// The id that it is asked for by. A chat model's has none.
    pub id: Option<String>,
    /// On the CPU, wherever the model is.
    pub encoder: Arc<Runner<Coding, Coded>>,
    pub decoder: Arc<Runner<Coding, Coded>>,
}

impl Registry {
    pub fn add(&self, model: Model, executors: &Arc<Executors>) -> Result<(), Error> {
        let Model { id, device, body, codec, aliases } = model;
        let transcriber = |loader| Runs::Transcriber(Runner::new(loader, &device, executors));
        let (kind, runs) = match body {
            Body::Speech(family) => {
                let info = Arc::new(family.info().clone());
                let target = Target::new(&device);
                let encoder = if device == Device::CPU { target.clone() } else { Target::new(&Device::CPU) };
                let stats = StatsSink { own: Mutex::default(), total: self.stats.clone() };
                let model = SpeechModel { family, info, aliases, target, encoder, stats };
                (ModelKind::Speech, Runs::Speech(model.into()))
            }
            Body::Recogniser(loader) => (ModelKind::Recogniser, transcriber(loader)),
            Body::Aligner(loader) => (ModelKind::Aligner, transcriber(loader)),
            Body::Chat(loader) => (ModelKind::Chat, Runs::Chat(Runner::new(loader, &device, executors))),
            Body::OnlyCodec => (ModelKind::Codec, Runs::OnlyCodec),
        };
        let codec = codec.map(|codec| {
            let id = (kind != ModelKind::Chat).then(|| id.clone());
            Arc::new(CodecModel {
                info: codec.info,
                id,
                encoder: Runner::new(codec.loader.clone(), &Device::CPU, executors),
                decoder: Runner::new(codec.loader, &device, executors),
            })
        });
        let mut entries = lock(&self.entries);
        if entries.iter().any(|entry| entry.id == id && entry.kind == kind) {
            return Err(Error::invalid("model", format!("two of the models are named {id}")));
        }
        entries.push(Entry { id, kind, runs, codec });
        Ok(())
    }

    pub fn remove(&self, kind: ModelKind, id: &str) -> bool {
        // Its weights are freed only once the lock is.
        let removed = lock(&self.entries).extract_if(.., |entry| entry.id == id && entry.kind == kind).next();
        removed.is_some()
    }

    pub fn speech(&self) -> Vec<Arc<SpeechModel>> {
        let speech =
            |entry: &Entry| if let Runs::Speech(model) = &entry.runs { Some(model.clone()) } else { None };
        lock(&self.entries).iter().filter_map(speech).collect()
    }

    /// The aligner, if that will do and there is one, or else the recogniser.
    pub fn transcriber(&self, knows_text: bool) -> Result<Arc<Transcriber>, Error> {
        let aligner = self.latest(ModelKind::Aligner).filter(|_| knows_text);
        match aligner.or_else(|| self.latest(ModelKind::Recogniser)) {
            Some(Entry { runs: Runs::Transcriber(runner), .. }) => Ok(runner),
            _ => Err(Error::Unsupported("this needs a speech recogniser; see --asr-model")),
        }
    }

    pub fn chat(&self) -> Result<Arc<Runner<Chat, Answer>>, Error> {
        match self.latest(ModelKind::Chat) {
            Some(Entry { runs: Runs::Chat(runner), .. }) => Ok(runner),
            _ => Err(Error::Unsupported("no chat model is loaded; see --chat-model")),
        }
    }

    pub fn chat_codec(&self) -> Option<Arc<CodecModel>> {
        self.latest(ModelKind::Chat)?.codec
    }

    /// That of the model with this id, or else the first that has an id.
    pub fn codec(&self, id: Option<&str>) -> Result<Arc<CodecModel>, Error> {
        let entries = lock(&self.entries);
        let mut codecs = entries.iter().flat_map(|entry| &entry.codec).filter(|codec| codec.id.is_some());
        let first = codecs.clone().next().ok_or(NO_CODEC)?;
        let (Some(id), Some(other)) = (id, &first.id) else { return Ok(first.clone()) };
        let own = codecs.find(|codec| codec.id.as_deref() == Some(id));
        own.cloned().ok_or_else(|| Error::invalid("model", format!("{id} has no codec; {other} has")))
    }

    fn latest(&self, kind: ModelKind) -> Option<Entry> {
        lock(&self.entries).iter().rfind(|entry| entry.kind == kind).cloned()
    }
}
