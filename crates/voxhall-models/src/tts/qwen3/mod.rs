//! Qwen3-TTS at 12.5 frames a second: CustomVoice, VoiceDesign and Base.

mod config;
mod decoder;
mod encoder;
mod files;
mod load;
mod manifest;
mod network;
mod prompt;
mod speaker;
#[cfg(feature = "testing")]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Context, Result};
use voxhall_engine::model::{Fault, Options};
use voxhall_engine::{Clip, ModelInfo};

use crate::autoregressive::{Prompt, SpeechFamily, Spoken, Voice, VoiceDraft, resampled};
use crate::source::Loader;
use crate::source::files::Files;
use config::{CODEBOOKS, Variant};
use network::Qwen3;
use prompt::{Script, Speaker};
use speaker::MEL;

pub(crate) const LOADER: Loader = Loader {
    recognises: |name| files::locate(name).is_some(),
    fetch: |name, _| files::fetch(&locate(name)?),
    load: |name, options| Ok(load::load(&locate(name)?, options)?.into_model()),
    describe: |name, _| {
        let files = locate(name)?;
        Ok(load::describe(files.name(), &config::Config::read(&files)?))
    },
    embed: Some(|name, backend, clips| load::embed(&locate(name)?, backend, clips)),
    runs_on_gpu: true,
};

/// A request's opening grows, a segment at a time, until it has this many frames: four seconds.
const OPENING_FRAMES: usize = 50;

fn locate(name: &str) -> Result<Files> {
    files::locate(name).context("it is no longer there")
}

impl SpeechFamily for Qwen3 {
    type Encoder = encoder::Encoder;
    type Script = Script;
    /// With no speaker to hold it, as in VoiceDesign, each segment would make up a new voice.
    type Opening = Option<Arc<Voice>>;

    /// The clips go end to end. Without their transcripts, only the speaker embedding is used.
    fn draft_voice(&self, clips: &[Clip]) -> Result<VoiceDraft, Fault> {
        let clip = resampled(clips, MEL.sample_rate)?.concat();
        let mut draft = VoiceDraft::default();
        if let Some(transcripts) =
            clips.iter().map(|clip| clip.transcript.as_deref()).collect::<Option<Vec<_>>>()
        {
            draft.text = vec![self.framing.tokenizer.encode(&transcripts.join(" "))?];
            draft.clips = vec![clip.clone()];
        }
        let encoder = self.speaker_encoder.clone().context("it has no speaker encoder")?;
        let mut state = Default::default();
        Ok(VoiceDraft { embed: Some(Box::new(move || encoder.step(&clip, &mut state))), ..draft })
    }

    fn script(&self, info: &ModelInfo, text: &str, options: &Options) -> Result<Script> {
        let config = &self.framing.config;
        let is_cloned = info.clones && options.reference.is_some();
        let preset = config.talker.speakers().nth(options.voice).filter(|_| !is_cloned);
        let language = options.language.map(|index| info.languages[index].name.to_lowercase());
        let dialect = preset
            .and_then(|(.., dialect)| dialect)
            .filter(|_| matches!(language.as_deref(), None | Some("chinese")));
        let instruction = options.instructions.as_deref().filter(|_| info.follows_instructions);
        Ok(Script {
            text: self.framing.tokenizer.encode(text)?,
            instruction: instruction.map_or(Ok(Vec::new()), |text| self.framing.instruction(text))?,
            language: dialect.or_else(|| config.talker.codec_language_id.get(&language?).copied()),
            speaker: is_cloned
                .then_some(Speaker::Cloned)
                .or(preset.map(|(_, token, _)| Speaker::Preset(token))),
            is_text_first: options.text_first.unwrap_or(config.variant != Variant::Base),
        })
    }

    fn prompt(&self, script: &Script, voice: Option<&Arc<Voice>>, opening: &Self::Opening) -> Result<Prompt> {
        Ok(self.framing.prompt(script, opening.as_ref().or(voice)))
    }

    fn codes(&self, row: &[u32]) -> Vec<u32> {
        row[1..].to_vec()
    }

    fn extend_opening(&self, opening: &mut Self::Opening, script: Script, spoken: Spoken) -> Result<()> {
        let (text, codes) =
            opening.as_ref().and_then(|opening| opening.examples().next()).unwrap_or_default();
        if script.speaker.is_none() && codes.len() < OPENING_FRAMES * CODEBOOKS && spoken.is_whole {
            let longer = Voice::spoken(
                [text, &script.text].concat(),
                [codes, &spoken.codes].concat(),
                (spoken.codec_state)()?,
            );
            *opening = Some(longer.into());
        }
        Ok(())
    }
}
