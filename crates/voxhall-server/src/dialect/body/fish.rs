//! The speech fields of Fish Speech and of its SDK.

use serde::Deserialize;
use utoipa::ToSchema;
use voxhall_voices::Recording;

use crate::error::Result;
use crate::http::{Audio, Count, Flag, Float, Integer, List, fields};
use crate::speech::{SharedFields, Translate};

fields! {
    pub(crate) struct FishFields {
        /// Clips to clone, which are all used.
        #[schema(value_type = Option<Vec<ReferenceClip>>)]
        references: Option<List<ReferenceClip>>,
        /// A voice's name, which takes the place of `references`.
        reference_id: Option<String>,
        /// Means the same as `response_format`.
        format: Option<String>,
        /// Means the same as `stream`.
        streaming: Option<Flag>,
        prosody: Option<Prosody>,
        /// In kilobits a second.
        mp3_bitrate: Option<Integer>,
        opus_bitrate: Option<Integer>,
        /// The most bytes of text that Fish Speech speaks at once, from 100 to 1000.
        chunk_length: Option<Count>,
    }
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(expecting = "an object")]
struct Prosody {
    speed: Option<Float>,
    /// In decibels, from -20 to 20.
    volume: Option<Float>,
}

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "an object with audio and text")]
struct ReferenceClip {
    audio: Audio,
    text: Option<String>,
}

impl Translate for FishFields {
    fn translate(self, shared: &mut SharedFields) -> Result<()> {
        if self.reference_id.as_ref().is_none_or(String::is_empty) {
            for ReferenceClip { audio, text } in self.references.into_iter().flat_map(|List(clips)| clips) {
                shared
                    .extras
                    .recordings
                    .push(Recording { bytes: audio.0.unwrap_or_default(), transcript: text });
            }
        }
        shared.extras.first_choice_of_voice = self.reference_id;
        shared.response_format = shared.response_format.take().or(self.format);
        shared.stream = shared.stream.or(self.streaming);
        let prosody = self.prosody.unwrap_or_default();
        shared.speed = shared.speed.or(prosody.speed);
        shared.extras.gain_db = prosody.volume.map_or(0.0, |Float(decibels)| decibels);
        shared.extras.mp3_kilobits = self.mp3_bitrate.map(Integer::rate);
        // -1000 is Opus's "automatic", and some clients count in bits.
        let opus = self.opus_bitrate.filter(|rate| rate.0 != -1000).map(Integer::rate);
        shared.extras.opus_kilobits = opus.map(|rate| if rate >= 1000 { rate / 1000 } else { rate });
        shared.extras.request.chunk_length = self.chunk_length.map(|Count(bytes)| bytes);
        Ok(())
    }
}
