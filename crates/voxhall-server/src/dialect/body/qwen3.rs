//! The Qwen3 servers' own speech fields and names.

use crate::error::Result;
use crate::http::fields;
use crate::speech::{SharedFields, Translate};

pub(crate) const DEFAULT_VOICE: &str = "Ryan";
/// What the CustomVoice server gives as the date and the owner of all that it lists.
pub(crate) const LISTED_AS: (u64, &str) = (1_686_935_002, "qwen");

fields! {
    pub(crate) struct Qwen3Fields {
        /// Means the same as `voice`.
        pub speaker_id: Option<String>,
        /// Means the same as `instructions`.
        instruct: Option<String>,
    }
}

impl Translate for Qwen3Fields {
    fn translate(self, shared: &mut SharedFields) -> Result<()> {
        shared.prefer_voice(self.speaker_id);
        shared.instructions = shared.instructions.take().or(self.instruct);
        Ok(())
    }
}
