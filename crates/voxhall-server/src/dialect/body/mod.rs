//! The body of a speech route: its dialect's own fields, the shared ones, and those of the other dialects.

pub(super) mod fish;
pub(super) mod kokoro;
pub(super) mod omni;
pub(super) mod openai;
pub(super) mod orpheus;
pub(super) mod qwen3;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;
use voxhall_audio::Format;
use voxhall_engine::Delivery;

use crate::error::Result;
use crate::http::{Field, fields};
use crate::speech::{Defaults, SharedFields, Translate};
use fish::FishFields;
use kokoro::KokoroFields;
use openai::OpenAiFields;
use orpheus::OrpheusFields;
use qwen3::Qwen3Fields;

/// What each route starts from.
pub(super) const DEFAULTS: Defaults = Defaults {
    format: Format::Wav,
    rate: openai::RATE,
    delivery: Delivery::Whole,
    voice: qwen3::DEFAULT_VOICE,
    may_fall_back: false,
    is_stock_model: openai::is_stock_model,
    ignores_unknown_model: false,
    tokens_per_frame: 1,
};

#[derive(Default, ToSchema)]
pub(super) struct Body<Own> {
    #[serde(flatten)]
    pub own: Own,
    #[serde(flatten)]
    pub shared: SharedFields,
    /// Every speech route takes every field, but is described with only its own.
    #[serde(skip)]
    others: AllDialects,
}

fields! {
    struct AllDialects {
        openai: OpenAiFields,
        orpheus: OrpheusFields,
        qwen3: Qwen3Fields,
        fish: FishFields,
        kokoro: KokoroFields,
    }
}

impl<Own: Translate> Body<Own> {
    pub fn translate(self) -> Result<SharedFields> {
        let Self { own, mut shared, others: AllDialects { openai, orpheus, qwen3, fish, kokoro } } = self;
        openai.translate(&mut shared)?;
        orpheus.translate(&mut shared)?;
        qwen3.translate(&mut shared)?;
        fish.translate(&mut shared)?;
        // After the others, since its twin among the others is empty.
        own.translate(&mut shared)?;
        // It rewrites the text and the voice, wherever those came from.
        kokoro.translate(&mut shared)?;
        let first_choice = shared.extras.first_choice_of_voice.take();
        shared.prefer_voice(first_choice);
        Ok(shared)
    }
}

impl<'de, Own: Field + Default> Deserialize<'de> for Body<Own> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de, Own: Field> Visitor<'de> for Body<Own> {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let is_known = self.own.read("", &key, &mut map)?
                || self.shared.read("", &key, &mut map)?
                || self.others.read("", &key, &mut map)?;
            if !is_known {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
