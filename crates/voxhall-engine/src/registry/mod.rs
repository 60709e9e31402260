//! The models that an engine has now. A request holds those that it uses, so any may be removed at any time.

mod handle;

use std::sync::{Arc, Mutex, Weak};

pub use handle::ModelHandle;

use crate::api::stats::StatsSink;
use crate::api::{
    Answer, Chat, CodecInfo, Error, ModelInfo, ModelKind, PoolUse, Stats, TranscriptionEvent,
    TranscriptionRequest,
};
use crate::executor::{Executors, Runner};
use crate::model::erased::AnyFamily;
use crate::model::loaded::Body;
use crate::model::{Coded, Coding, Device, Model, Placement};
use crate::scheduler::Target;
use crate::sync::lock;

const NO_CODEC: Error =
    Error::Unsupported("no loaded model has a codec; Fish Speech, Qwen3-TTS and Orpheus do");

pub(crate) type Transcriber = Runner<TranscriptionRequest, TranscriptionEvent>;

#[derive(Default)]
pub(crate) struct Registry {
    /// In the order that they came.
    entries: Mutex<Vec<Arc<Entry>>>,
    /// Those that only a [`ModelHandle`] leads to. They are listed here to be reported on.
    private: Mutex<Vec<Weak<Entry>>>,
    /// Of all the models that there have been.
    pub stats: Arc<Mutex<Stats>>,
}

struct Entry {
    id: String,
    kind: ModelKind,
    /// Of each replica.
    placements: Vec<Placement>,
    runs: Runs,
    codec: Option<Arc<CodecModel>>,
}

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
    /// Where its voices and segments are encoded, which is always on the CPU.
    pub encoder: Arc<Target>,
    /// How many devices have a copy of it. They share the one CPU.
    pub devices: usize,
    pub stats: Arc<StatsSink>,
    /// The same model on other devices. They share its `info` and `stats`, and have no replicas themselves.
    replicas: Vec<Arc<SpeechModel>>,
}

impl SpeechModel {
    /// Itself, and then its replicas.
    pub fn copies(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::once(self).chain(&self.replicas)
    }

    /// Its copy on that device, or else itself.
    pub fn on(self: &Arc<Self>, device: &Device) -> &Arc<Self> {
        self.copies().find(|copy| copy.target.device == *device).unwrap_or(self)
    }

    /// The seconds of this machine's CPU that encoding takes for each second of audio.
    pub fn encoding_load(&self) -> f64 {
        self.family.encoding_cost_per_second().alone() * self.encoder.pace()
    }

    /// On all its devices.
    pub fn kv_use(self: &Arc<Self>) -> PoolUse {
        let add =
            |all: PoolUse, own: PoolUse| PoolUse { used: all.used + own.used, total: all.total + own.total };
        self.copies().map(|copy| copy.family.kv_use()).fold(PoolUse::default(), add)
    }
}

pub(crate) struct CodecModel {
    pub info: CodecInfo,
    /// The id that it is asked for by. A chat model's has none.
    pub id: Option<String>,
    /// On the CPU, wherever the model is.
    pub encoder: Arc<Runner<Coding, Coded>>,
    pub decoder: Arc<Runner<Coding, Coded>>,
}

impl Entry {
    fn refuse_namesake(&self, others: &[Arc<Self>]) -> Result<(), Error> {
        match others.iter().any(|other| other.id == self.id && other.kind == self.kind) {
            true => Err(Error::invalid("model", format!("two of the models are named {}", self.id))),
            false => Ok(()),
        }
    }

    fn speech(&self) -> Option<Arc<SpeechModel>> {
        if let Runs::Speech(model) = &self.runs { Some(model.clone()) } else { None }
    }
}

impl Registry {
    pub fn add(&self, model: Model, executors: &Arc<Executors>) -> Result<(), Error> {
        let entry = self.entry(model, executors)?;
        let mut entries = lock(&self.entries);
        entry.refuse_namesake(&entries)?;
        entries.push(entry);
        Ok(())
    }

    pub fn add_private(&self, model: Model, executors: &Arc<Executors>) -> Result<ModelHandle, Error> {
        let entry = self.entry(model, executors)?;
        entry.refuse_namesake(&self.all())?;
        let mut private = lock(&self.private);
        private.retain(|other| other.strong_count() > 0);
        private.push(Arc::downgrade(&entry));
        Ok(ModelHandle::new(entry))
    }

    fn entry(&self, mut model: Model, executors: &Arc<Executors>) -> Result<Arc<Entry>, Error> {
        let (id, kind, aliases) = (model.id.clone(), model.kind(), std::mem::take(&mut model.aliases));
        let mut copies = std::mem::take(&mut model.replicas);
        copies.insert(0, model);
        let mut placements: Vec<Placement> = Vec::new();
        let (mut families, mut transcribers, mut chats, mut codecs) = (vec![], vec![], vec![], vec![]);
        for copy in copies {
            let device = copy.device().clone();
            if copy.id != id || copy.kind() != kind || placements.iter().any(|other| other.device == device) {
                return Err(Error::invalid(
                    "model",
                    format!("a replica of {id} must be {id} on another device"),
                ));
            }
            placements.push(copy.placement);
            codecs.extend(copy.codec.map(|codec| (codec, device.clone())));
            match copy.body {
                Body::Speech(family) => families.push((family, device)),
                Body::Recogniser(loader) | Body::Aligner(loader) => transcribers.push((loader, device)),
                Body::Chat(loader) => chats.push((loader, device)),
                Body::OnlyCodec => {}
            }
        }
        let runs = match kind {
            ModelKind::Speech => Runs::Speech(self.speech_model(&families, aliases)),
            ModelKind::Recogniser | ModelKind::Aligner => {
                Runs::Transcriber(Runner::new(transcribers, executors))
            }
            ModelKind::Chat => Runs::Chat(Runner::new(chats, executors)),
            ModelKind::Codec => Runs::OnlyCodec,
        };
        let codec = codecs.first().map(|(first, _)| {
            let decoders = codecs.iter().map(|(codec, device)| (codec.loader.clone(), device.clone()));
            Arc::new(CodecModel {
                info: first.info.clone(),
                id: (kind != ModelKind::Chat).then(|| id.clone()),
                encoder: Runner::new(vec![(first.loader.clone(), Device::CPU)], executors),
                decoder: Runner::new(decoders.collect(), executors),
            })
        });
        Ok(Arc::new(Entry { id, kind, placements, runs, codec }))
    }

    /// There is at least one family.
    fn speech_model(&self, families: &[(Arc<AnyFamily>, Device)], aliases: Vec<String>) -> Arc<SpeechModel> {
        let info = Arc::new(families[0].0.info().clone());
        let stats = Arc::new(StatsSink { own: Mutex::default(), total: self.stats.clone() });
        let copy = |(family, device): &(Arc<AnyFamily>, Device)| {
            let target = Target::new(device);
            SpeechModel {
                family: family.clone(),
                info: info.clone(),
                aliases: aliases.clone(),
                encoder: if *device == Device::CPU { target.clone() } else { Target::new(&Device::CPU) },
                target,
                devices: families.len(),
                stats: stats.clone(),
                replicas: Vec::new(),
            }
        };
        let replicas = families[1..].iter().map(copy).map(Arc::new).collect();
        Arc::new(SpeechModel { replicas, ..copy(&families[0]) })
    }

    pub fn placements(&self) -> Vec<(ModelKind, String, Placement)> {
        let mut all = Vec::new();
        for entry in self.all() {
            for (replica, registered) in entry.placements.iter().enumerate() {
                let loaded = match &entry.runs {
                    Runs::Transcriber(runner) => runner.placement(replica),
                    Runs::Chat(runner) => runner.placement(replica),
                    Runs::Speech(_) | Runs::OnlyCodec => None,
                };
                all.push((entry.kind, entry.id.clone(), loaded.unwrap_or(registered).clone()));
            }
        }
        all
    }

    pub fn remove(&self, kind: ModelKind, id: &str) -> bool {
        // Its weights are freed only once the lock is.
        let removed = lock(&self.entries).extract_if(.., |entry| entry.id == id && entry.kind == kind).next();
        removed.is_some()
    }

    /// Those that any request may use.
    pub fn speech(&self) -> Vec<Arc<SpeechModel>> {
        self.speech_with(&[])
    }

    pub fn speech_with(&self, private: &[ModelHandle]) -> Vec<Arc<SpeechModel>> {
        self.with(private).iter().filter_map(|entry| entry.speech()).collect()
    }

    /// With all the private ones.
    pub fn all_speech(&self) -> Vec<Arc<SpeechModel>> {
        self.all().iter().filter_map(|entry| entry.speech()).collect()
    }

    /// The aligner, if that will do and there is one, or else the recogniser.
    pub fn transcriber(&self, knows_text: bool, private: &[ModelHandle]) -> Result<Arc<Transcriber>, Error> {
        let aligner = self.latest(ModelKind::Aligner, private).filter(|_| knows_text);
        match aligner.or_else(|| self.latest(ModelKind::Recogniser, private)).as_deref() {
            Some(Entry { runs: Runs::Transcriber(runner), .. }) => Ok(runner.clone()),
            _ => Err(Error::CannotListen),
        }
    }

    pub fn chat(&self) -> Result<Arc<Runner<Chat, Answer>>, Error> {
        match self.latest(ModelKind::Chat, &[]).as_deref() {
            Some(Entry { runs: Runs::Chat(runner), .. }) => Ok(runner.clone()),
            _ => Err(Error::Unsupported("no chat model is loaded; see --chat-model")),
        }
    }

    pub fn chat_codec(&self) -> Option<Arc<CodecModel>> {
        self.latest(ModelKind::Chat, &[])?.codec.clone()
    }

    /// That of the model with this id, or else the first that has an id.
    pub fn codec(&self, id: Option<&str>, private: &[ModelHandle]) -> Result<Arc<CodecModel>, Error> {
        let entries = self.with(private);
        let mut codecs = entries.iter().flat_map(|entry| &entry.codec).filter(|codec| codec.id.is_some());
        let first = codecs.clone().next().ok_or(NO_CODEC)?;
        let (Some(id), Some(other)) = (id, &first.id) else { return Ok(first.clone()) };
        let own = codecs.find(|codec| codec.id.as_deref() == Some(id));
        own.cloned().ok_or_else(|| Error::invalid("model", format!("{id} has no codec; {other} has")))
    }

    fn latest(&self, kind: ModelKind, private: &[ModelHandle]) -> Option<Arc<Entry>> {
        self.with(private).into_iter().rfind(|entry| entry.kind == kind)
    }

    fn with(&self, private: &[ModelHandle]) -> Vec<Arc<Entry>> {
        lock(&self.entries).iter().chain(private.iter().map(ModelHandle::entry)).cloned().collect()
    }

    fn all(&self) -> Vec<Arc<Entry>> {
        let mut all = self.with(&[]);
        all.extend(lock(&self.private).iter().filter_map(Weak::upgrade));
        all
    }
}
