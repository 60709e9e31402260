//! Takes speech to a model's codes and back.

use std::sync::Arc;

use crate::api::{CodecInfo, Codes, Error};
use crate::engine::Engine;
use crate::executor::Terms;
use crate::model::{Coded, Coding};
use crate::registry::{CodecModel, ModelHandle};

/// A codec that an engine runs, in the time that listeners leave. Dropping a future cancels its work.
#[derive(Clone)]
pub struct CodecHandle {
    codec: Arc<CodecModel>,
    /// Shows that a private model is in use.
    _model: Option<ModelHandle>,
}

impl Engine {
    /// The codec of the model with this name, or else the chat model's own, or else the first that there is.
    pub fn codec(&self, model: Option<&str>) -> Result<CodecHandle, Error> {
        self.ensure_running()?;
        let find = |id: Option<&str>| self.registry.codec(id, &[]);
        let codec = match model {
            Some(name) => find(model).or_else(|_| find(Some(&self.model_named(name)?))),
            None => self.registry.chat_codec().map_or_else(|| find(None), Ok),
        };
        Ok(CodecHandle { codec: codec?, _model: None })
    }

    pub fn codec_of(&self, model: &ModelHandle) -> Result<CodecHandle, Error> {
        self.ensure_running()?;
        let codec = self.registry.codec(Some(model.id()), std::slice::from_ref(model))?;
        Ok(CodecHandle { codec, _model: Some(model.clone()) })
    }
}

impl CodecHandle {
    pub fn info(&self) -> &CodecInfo {
        &self.codec.info
    }

    /// The id of the model that it belongs to, or `None` if it is the chat model's.
    pub fn model(&self) -> Option<&str> {
        self.codec.id.as_deref()
    }

    /// The samples are mono, at the codec's rate.
    pub async fn encode(&self, samples: Vec<f32>) -> Result<Codes, Error> {
        if samples.is_empty() {
            return Err(Error::invalid("audios", "the clip holds no audio"));
        }
        match self.codec.encoder.submit(Coding::Encode(samples), Terms::default())?.next().await? {
            Some(Coded::Codes(codes)) => Ok(codes),
            _ => Err(Error::Model("its codec gave no codes".to_owned())),
        }
    }

    pub async fn decode(&self, codes: Codes) -> Result<Vec<f32>, Error> {
        self.info().check("tokens", &codes)?;
        match self.codec.decoder.submit(Coding::Decode(codes), Terms::default())?.next().await? {
            Some(Coded::Samples(samples)) => Ok(samples),
            _ => Err(Error::Model("its codec gave no samples".to_owned())),
        }
    }
}
