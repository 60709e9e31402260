//! The fields that vLLM-Omni adds to OpenAI's.

use std::sync::Arc;

use voxhall_engine::{Error, ModelInfo};
use voxhall_voices::Recording;

use crate::error::{ApiError, Result};
use crate::http::{Audio, Flag, List, fields};
use crate::speech::{SharedFields, Translate};

const WIDEST_EMBEDDING: usize = 1 << 16;

fields! {
    pub(crate) struct OmniFields {
        /// A clip to clone.
        ref_audio: Option<Audio>,
        /// What is said in it.
        ref_text: Option<String>,
        #[schema(value_type = Option<Vec<f32>>)]
        speaker_embedding: Option<List<f32, WIDEST_EMBEDDING>>,
        /// Clones without the transcript.
        x_vector_only_mode: Option<Flag>,
        /// `CustomVoice`, `VoiceDesign` or `Base`: the kind of model to use.
        task_type: Option<String>,
        /// Whether Qwen3-TTS reads a whole sentence before it speaks.
        non_streaming_mode: Option<Flag>,
    }
}

impl Translate for OmniFields {
    fn translate(self, SharedFields { extras, .. }: &mut SharedFields) -> Result<()> {
        if let Some(Audio(Some(bytes))) = self.ref_audio {
            extras.recordings.insert(0, Recording { bytes, transcript: self.ref_text });
        }
        extras.embedding = self.speaker_embedding.map_or(Vec::new(), |List(values)| values);
        extras.ignores_transcripts = self.x_vector_only_mode == Some(Flag(true));
        extras.request.text_first = self.non_streaming_mode.map(|Flag(flag)| flag);
        if let Some(task) = self.task_type {
            extras.choose_model = Some(Box::new(move |named, models| model_for(&task, named, models)));
        }
        Ok(())
    }
}

/// The model of a Qwen3-TTS kind, which must be the named one if any is.
fn model_for(task: &str, named: Option<&str>, models: &[Arc<ModelInfo>]) -> Result<String> {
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
        _ => return Err(ApiError::must_be("task_type", "CustomVoice, VoiceDesign or Base")),
    };
    let mut fitting = models.iter().filter(|model| fits(model)).map(|model| &model.id);
    let first = fitting.clone().next().ok_or(refusal)?;
    let name = named.unwrap_or(first);
    let refusal = || ApiError::invalid("task_type", format!("{name} is not of that task_type; {first} is"));
    fitting.find(|id| *id == name).cloned().ok_or_else(refusal)
}
