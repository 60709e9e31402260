//! The JSON file that comes with every voice.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use voxhall_engine::{Language, ModelInfo};

#[derive(Deserialize)]
pub(super) struct Config {
    audio: Audio,
    espeak: Option<Espeak>,
    language: Option<VoiceLanguage>,
    #[serde(default)]
    pub inference: Inference,
    phoneme_type: Option<String>,
    pub phoneme_id_map: HashMap<String, Vec<u32>>,
    pub vowel_clusters: Option<Vec<Vec<String>>>,
    pub num_speakers: Option<u16>,
    #[serde(default)]
    speaker_id_map: HashMap<String, usize>,
    default_speaker_id: Option<usize>,
}

#[derive(Deserialize)]
struct Audio {
    sample_rate: u32,
}

#[derive(Deserialize)]
struct Espeak {
    voice: String,
}

#[derive(Deserialize)]
struct VoiceLanguage {
    code: Option<String>,
    name_english: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
pub(super) struct Inference {
    pub noise_scale: f32,
    pub length_scale: f32,
    #[serde(rename = "noise_w")]
    pub duration_noise: f32,
}

impl Default for Inference {
    fn default() -> Self {
        Self { noise_scale: 0.667, length_scale: 1.0, duration_noise: 0.8 }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let context = || format!("cannot read {}", path.display());
        let text = voxhall_text::read_text(path).with_context(context)?;
        let config: Self = serde_json::from_str(&text).with_context(context)?;
        let rate = config.audio.sample_rate;
        ensure!((8000..=48_000).contains(&rate), "its sample rate, {rate}, is not from 8000 to 48000");
        config.espeak_voice()?;
        Ok(config)
    }

    /// `None` for a voice that reads letters.
    pub fn espeak_voice(&self) -> Result<Option<&str>> {
        // Some published voices spell the type as Python prints it: `PhonemeType.ESPEAK`.
        let kind = self.phoneme_type.as_deref().unwrap_or("espeak").to_lowercase();
        match (kind.trim_start_matches("phonemetype."), &self.espeak) {
            ("text", _) => Ok(None),
            ("espeak", Some(espeak)) => Ok(Some(&espeak.voice)),
            ("espeak", None) => bail!("the voice's settings name no eSpeak voice"),
            (other, _) => {
                bail!("the voice needs {other:?} phonemes, and only \"espeak\" and \"text\" are supported")
            }
        }
    }

    /// A voice's index is its speaker id. Speakers that the file does not name go by their number.
    pub fn describe(&self, id: &str, frame: usize, speakers: usize) -> ModelInfo {
        let mut info = ModelInfo::new(id, self.audio.sample_rate, frame);
        info.times_words = true;
        if speakers > 1 {
            info.voices = (0..speakers).map(|speaker| speaker.to_string()).collect();
            for (name, &speaker) in self.speaker_id_map.iter().filter(|(_, speaker)| **speaker < speakers) {
                info.voices[speaker].clone_from(name);
            }
            info.default_voice = self.default_speaker_id.filter(|&speaker| speaker < speakers).unwrap_or(0);
        }
        let language = self.language.as_ref();
        let locale =
            language.and_then(|language| language.code.as_ref()).or(self.espeak.as_ref().map(|e| &e.voice));
        if let Some(code) = locale.and_then(|locale| locale.split(['_', '-']).next()) {
            let name = language.and_then(|language| language.name_english.as_deref()).unwrap_or(code);
            info.languages.push(Language { code: code.to_owned(), name: name.to_owned() });
        }
        if let Some(region) = locale.and_then(|locale| locale.split(['_', '-']).nth(1)) {
            info.voice_regions = vec![region.to_owned(); info.voices.len()];
        }
        info
    }
}
