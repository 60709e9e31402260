//! A request in no dialect's terms, and the choice of its model and voice.

use std::sync::Arc;

use voxhall_audio::Encoding;
use voxhall_engine::{Error, ModelInfo, Remarks, Request, ValidatedRequest};
use voxhall_voices::Cloning;

use crate::Server;
use crate::budget::memory::Holding;
use crate::error::ApiError;
use crate::speech::model_names::ModelRule;

pub(crate) struct Order {
    pub request: Request,
    pub encoding: Encoding,
    pub is_zip: bool,
    pub cloning: Cloning,
    /// The kind of model to use.
    pub task: Option<String>,
    pub model_rule: ModelRule,
    /// The voice for a request that names none, if there is one of this name.
    pub usual_voice: &'static str,
    /// Whether another voice may stand in for an unknown one.
    pub may_fall_back: bool,
}

/// An order that the engine will accept, if there is room.
#[derive(Clone)]
pub(crate) struct Plan {
    pub request: ValidatedRequest,
    pub encoding: Encoding,
    pub is_zip: bool,
    pub remarks: Remarks,
    /// The voice that stands in for an unknown one.
    pub fallback: Option<String>,
    /// Stands for the request's voices and pronunciations.
    pub held: Arc<[Arc<Holding>]>,
}

impl Plan {
    /// For a reply that is sent in pieces.
    pub fn refuse_zip(&self) -> Result<(), ApiError> {
        let refusal =
            || ApiError::invalid("response_format", "zip cannot be streamed; ask for timestamps instead");
        (!self.is_zip).then_some(()).ok_or_else(refusal)
    }
}

impl Server {
    pub(crate) async fn plan(&self, order: Order) -> Result<Plan, ApiError> {
        let Order { mut request, encoding, is_zip, cloning, task, model_rule, usual_voice, may_fall_back } =
            order;
        let models = self.models()?;
        // Before anything copies it.
        self.engine()?.check_limits(&request)?;
        let mut ignored = Vec::new();
        request.model = self.speech_model(request.model.as_deref(), model_rule, &mut ignored)?;
        request.owner = self.engine_owner();
        if let Some(task) = task {
            request.model = Some(model_for(&task, request.model.as_deref(), &models)?);
        }
        let in_voice = async |voice: Option<&str>| {
            let mut request = request.clone();
            request.voice = voice.map(str::to_owned);
            self.resolve(request, Cloning::default(), &models).await
        };
        let is_open =
            request.voice.is_none() && cloning.inline.is_none() && self.voices.is_fixed(usual_voice, &models);
        let usual = if is_open { in_voice(Some(usual_voice)).await.ok() } else { None };
        let outcome = match usual {
            Some(resolved) => Ok(resolved),
            None => self.resolve(request.clone(), cloning, &models).await,
        };
        let (request, fallback) = match outcome {
            Err(error) if may_fall_back && error.is_unknown_voice() => {
                let (resolved, preset) = match in_voice(self.voices.first_preset()).await {
                    Err(error) if error.is_unknown_voice() => (in_voice(None).await?, None),
                    outcome => (outcome?, self.voices.first_preset()),
                };
                let name = preset.or(resolved.voice.as_deref()).unwrap_or("default").to_owned();
                tracing::warn!("the voice asked for is unknown, so {name:?} stands in for it");
                (resolved, Some(name))
            }
            outcome => (outcome?, None),
        };
        let mut remarks = request.remarks();
        remarks.ignored.extend(ignored);
        let held = self.hold(&request)?;
        Ok(Plan { request, encoding, is_zip, remarks, fallback, held })
    }

    async fn resolve(
        &self,
        mut request: Request,
        mut cloning: Cloning,
        models: &[Arc<ModelInfo>],
    ) -> Result<ValidatedRequest, ApiError> {
        cloning.memory = self.memory_for_voices();
        self.voices.resolve(&mut request, cloning, models).await?;
        request.pronunciations.extend(self.options.pronunciations.clone());
        let asked = request.sampling.max_tokens.filter(|&most| most > 0);
        request.sampling.max_tokens = asked.into_iter().chain(self.options.max_frames).min();
        Ok(self.engine()?.validate(request)?)
    }
}

/// The model of a Qwen3-TTS kind, which must be the named one if any is.
fn model_for(task: &str, named: Option<&str>, models: &[Arc<ModelInfo>]) -> Result<String, ApiError> {
    let is_designed = |model: &ModelInfo| model.follows_instructions && model.voices == [model.id.as_str()];
    let (fits, refusal): (&dyn Fn(&ModelInfo) -> bool, _) = match task.to_ascii_lowercase().as_str() {
        "base" => (&|model| model.clones, Error::CannotClone.into()),
        "voicedesign" => {
            (&is_designed, ApiError::unsupported("task_type is VoiceDesign, and no such model is loaded"))
        }
        "customvoice" => (
            &|model| !model.voices.is_empty() && !is_designed(model),
            ApiError::unsupported("task_type is CustomVoice, and no loaded model has speakers of its own"),
        ),
        _ => {
            return Err(ApiError::violation(
                "task_type",
                "task_type must be CustomVoice, VoiceDesign or Base",
            ));
        }
    };
    let mut fitting = models.iter().filter(|model| fits(model)).map(|model| &model.id);
    let first = fitting.clone().next().ok_or(refusal)?;
    match named {
        None => Ok(first.clone()),
        Some(name) if fitting.any(|id| id == name) => Ok(name.to_owned()),
        Some(name) => {
            Err(ApiError::invalid("task_type", format!("{name} is not of that task_type; {first} is")))
        }
    }
}
