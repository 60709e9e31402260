//! Speech synthesis and transcription inside your own program.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! voxhall::isolate_espeak();
//! let voxhall = voxhall::Voxhall::load("en_US-ljspeech-medium")?;
//! let audio = voxhall.speak("Dinner is ready.")?;
//! std::fs::write("dinner.wav", audio.encode(voxhall::Format::Wav)?)?;
//! println!("{}", voxhall.transcribe(&audio)?.text);
//! # Ok(())
//! # }
//! ```

mod audio;
mod stream;

use anyhow::{Result, ensure};
pub use audio::{Audio, voice_from_clip};
pub use stream::Stream;
pub use voxhall_audio::Format;
use voxhall_engine::model::Model;
use voxhall_engine::{Delivery, TranscriptionRequest};
pub use voxhall_engine::{Engine, Error, Limits, Reference, Request, Transcript};
pub use voxhall_models::LoadOptions;
pub use voxhall_text::isolate_espeak;

/// Loaded models. Share it between threads, and their requests are batched.
///
/// Its methods block, so async code should call them on a blocking thread, or use [`engine`](Self::engine).
pub struct Voxhall {
    engine: Engine,
}

impl Voxhall {
    /// Takes a model's name, hub repository, folder or file, and downloads it if need be.
    pub fn load(model: &str) -> Result<Self> {
        Self::load_with(&[model], LoadOptions::default(), Limits::default())
    }

    /// With no models, it can only transcribe. `whisper-base` is loaded when it is first needed.
    pub fn load_with(models: &[&str], mut options: LoadOptions, limits: Limits) -> Result<Self> {
        options.max_streams = limits.max_streams;
        let engine = load_engine(models, &options, limits)?;
        let recogniser =
            move || Ok(voxhall_models::load_recogniser(voxhall_models::DEFAULT_RECOGNISER, &options)?);
        Ok(Self { engine: engine.with_recogniser(recogniser)? })
    }

    /// Says all of a text, or of a [`Request`].
    pub fn speak(&self, request: impl Into<Request>) -> Result<Audio> {
        let mut request = request.into();
        request.delivery = Delivery::Whole;
        let stream = Stream::new(self.engine.speak(request)?);
        let sample_rate = stream.sample_rate();
        Ok(Audio { samples: stream.collect::<Result<Vec<_>>>()?.concat(), sample_rate })
    }

    /// The same in chunks, each of which is made in time to be played.
    pub fn stream(&self, request: impl Into<Request>) -> Result<Stream> {
        let mut request = request.into();
        request.delivery = Delivery::Live;
        Ok(Stream::new(self.engine.speak(request)?))
    }

    /// Finds the language, the text and the time of each word.
    pub fn transcribe(&self, audio: &Audio) -> Result<Transcript> {
        let mut transcription = TranscriptionRequest::new(audio.samples.clone(), audio.sample_rate);
        transcription.wants_words = true;
        let transcript = self.engine.transcribe(transcription)?.transcript();
        Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(transcript)?)
    }

    /// For async callers, text that comes in pieces, and word times.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }
}

/// An engine with these speech models, to which a recogniser and a chat model can be added.
pub fn load_engine(names: &[impl AsRef<str>], options: &LoadOptions, limits: Limits) -> Result<Engine> {
    let mut models = Vec::<Model>::new();
    for name in names {
        let model = voxhall_models::load(name.as_ref(), options)?;
        let id = &model.info().id;
        ensure!(models.iter().all(|other| other.info().id != *id), "two of the models are named {id}");
        models.push(model);
    }
    Ok(Engine::start(models, limits)?)
}
