//! The fields that the dialects share, into which each translates its own.

use std::sync::Arc;

use voxhall_engine::{ModelInfo, Request};
use voxhall_voices::Recording;

use crate::error::{ApiError, Result, ensure};
use crate::http::{Count, Flag, Float, Integer, List, PronunciationList, VoiceName, fields};

fields! {
    /// Each speech route also takes the fields of the others. Unknown fields are named in `X-Voxhall-Ignored`,
    /// and null means absent.
    #[schema(as = Speech, example = json!({"text": "Hello from Voxhall.", "voice": "alloy"}))]
    pub(crate) struct SharedFields {
        /// The text to speak.
        pub text: Option<String>,
        /// A model that is loaded or on disk. A stock name of the route's API leaves the choice to the voice.
        pub model: Option<String>,
        pub voice: Option<VoiceName>,
        /// An English name or ISO code, or `auto`.
        pub language: Option<String>,
        /// A style, or a voice's description.
        pub instructions: Option<String>,
        /// From 0.25 to 4, at the same pitch.
        pub speed: Option<Float>,

        /// `mp3`, `wav`, `pcm`, `f32`, `opus`, `flac`, `aac`, `mulaw`, `alaw`, or `zip` for MP3 with word times.
        pub response_format: Option<String>,
        pub sample_rate: Option<Integer>,
        /// Whether to send audio as it is made. Each route has its own default.
        pub stream: Option<Flag>,

        /// `false` leaves Markdown, emoji, numbers and the like as they are written.
        pub normalize: Option<Flag>,
        /// What to say in place of each word or phrase.
        #[schema(value_type = Option<HashMap<String, String>>, example = json!({"SQL": "sequel"}))]
        pub pronunciations: Option<PronunciationList>,
        /// On a WebSocket: your own voices that `<voice>` tags in later text will name.
        #[schema(value_type = Option<Vec<String>>)]
        pub cast: Option<List<String>>,
        /// Silence before the speech, up to 30000.
        pub lead_in_ms: Option<Count>,
        /// The seconds that the speech must last, up to 120. It is sent once it is complete.
        pub duration: Option<Float>,

        /// Adds the time of each word to events and WebSockets.
        pub timestamps: Option<Flag>,
        /// Transcribes each sentence before it is sent, and takes it again if words were dropped or added.
        pub verify: Option<Flag>,

        /// Repeats a take. -1 is a random one.
        pub seed: Option<Integer>,
        /// From 0, which removes all randomness, to 2.
        pub temperature: Option<Float>,
        pub top_p: Option<Float>,
        pub top_k: Option<Integer>,
        pub repetition_penalty: Option<Float>,
        /// The most frames for each sentence.
        pub max_new_tokens: Option<Count>,
        ..
        extras: Extras,
    }
}

/// What only a dialect's own fields can ask for.
#[derive(Default)]
pub(crate) struct Extras {
    /// Settings that go to the engine as they are.
    pub request: Request,
    /// Takes the place of any other field that names a voice, on every route.
    pub first_choice_of_voice: Option<String>,
    /// A voice to clone is either these, or `embedding`.
    pub recordings: Vec<Recording>,
    pub embedding: Vec<f32>,
    pub ignores_transcripts: bool,
    pub gain_db: f32,
    pub mp3_kilobits: Option<u32>,
    pub opus_kilobits: Option<u32>,
    pub choose_model: Option<Box<ChooseModel>>,
}

/// Gives a model's id, from that of the model which the request names and those that are loaded.
type ChooseModel = dyn FnOnce(Option<&str>, &[Arc<ModelInfo>]) -> Result<String> + Send;

/// A dialect's own fields.
pub(crate) trait Translate: Sized {
    fn translate(self, _shared: &mut SharedFields) -> Result<()> {
        Ok(())
    }
}

impl SharedFields {
    /// `name` is what the route's dialect calls the text.
    pub fn requiring_text(self, name: &str) -> Result<Self> {
        let missing = || ApiError::violation(name, format!("{name}, the text to speak, is required"));
        let text = self.text.as_ref().ok_or_else(missing)?;
        ensure!(!text.is_empty(), ApiError::violation(name, format!("{name} is empty")));
        Ok(self)
    }

    /// A name that is not empty takes the place of `voice`.
    pub fn prefer_voice(&mut self, name: Option<String>) {
        self.voice = name.filter(|name| !name.is_empty()).map(VoiceName).or(self.voice.take());
    }
}
