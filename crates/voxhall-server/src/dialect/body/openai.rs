//! OpenAI's own speech fields and names.

use crate::dialect::body::omni::OmniFields;
use crate::error::{ApiError, Result, ensure};
use crate::http::fields;
use crate::speech::{SharedFields, Translate};

/// OpenAI's `pcm` has no header, so its clients assume this rate.
pub(crate) const RATE: u32 = 24_000;
pub(crate) const MODELS: [&str; 4] = ["tts-1", "tts-1-hd", "gpt-4o-mini-tts", "gpt-4o-mini-tts-2025-12-15"];

fields! {
    #[schema(example = json!({"input": "Hello from Voxhall.", "voice": "alloy"}))]
    pub(crate) struct OpenAiFields {
        /// Means the same as `text`.
        pub input: Option<String>,
        /// `audio`, or `sse` for server-sent events.
        pub stream_format: Option<String>,
        /// vLLM-Omni has the same route.
        #[serde(flatten)]
        omni: OmniFields,
    }
}

impl Translate for OpenAiFields {
    fn translate(self, shared: &mut SharedFields) -> Result<()> {
        let agree = self.input.is_none() || shared.text.is_none() || self.input == shared.text;
        ensure!(agree, ApiError::invalid("input", "input and text differ; send only one of them"));
        shared.text = self.input.or(shared.text.take());
        self.omni.translate(shared)
    }
}

pub(crate) fn is_stock_model(name: &str) -> bool {
    is_one_of(name, &MODELS)
}

/// A snapshot, such as `tts-1-1106`, is its model's name and a date.
pub(crate) fn is_one_of(name: &str, models: &[&str]) -> bool {
    let name = name.to_ascii_lowercase();
    let is_date = |rest: &str| {
        rest.len() > 4 && rest.starts_with('-') && rest.chars().all(|c| c.is_ascii_digit() || c == '-')
    };
    models.iter().filter_map(|model| name.strip_prefix(model)).any(|rest| rest.is_empty() || is_date(rest))
}
