//! Orpheus: a Llama that speaks in SNAC's codes, seven tokens to a frame.

mod files;
mod load;
mod network;
mod prompt;
#[cfg(feature = "testing")]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod variant;

use std::sync::Arc;

use anyhow::Result;
use voxhall_engine::model::{Fault, Options};
use voxhall_engine::{Clip, ModelInfo};

use crate::autoregressive::{Prompt, SpeechFamily, Spoken, Voice, VoiceDraft, resampled, transcripts};
use crate::codec::snac::{self, FRAME_CODES};
use crate::source::Loader;
use network::Orpheus;

pub(crate) const LOADER: Loader = Loader {
    recognises: |name| files::locate(name).is_some(),
    fetch: files::fetch,
    load: |name, options| Ok(load::load(name, options)?.into_model()),
    describe: |name, _| load::describe(name),
    embed: None,
    runs_on_gpu: true,
};

/// The voice that leaves the name out of the prompt, for a fine-tune that was trained without one.
const NO_NAME: &str = "none";
/// A request's opening grows, a segment at a time, until it has this many tokens: about four seconds.
const OPENING_TOKENS: usize = 350;

#[derive(Clone)]
struct Script {
    /// The tokens that ask for this text.
    turn: Vec<u32>,
    /// Whether a name or a clip says who speaks.
    has_speaker: bool,
}

impl SpeechFamily for Orpheus {
    type Encoder = snac::Encoder;
    type Script = Script;
    /// Finished turns.
    type Opening = Vec<u32>;

    const FRAME_ROWS: usize = FRAME_CODES;

    fn draft_voice(&self, clips: &[Clip]) -> Result<VoiceDraft, Fault> {
        let text =
            transcripts(clips)?.into_iter().map(|text| self.framing.turn(text)).collect::<Result<_>>()?;
        Ok(VoiceDraft { text, clips: resampled(clips, self.sample_rate)?, embed: None })
    }

    fn script(&self, info: &ModelInfo, text: &str, options: &Options) -> Result<Script> {
        let is_cloned = info.clones && options.reference.is_some();
        let name = options.unlisted_voice.as_ref().or(info.voices.get(options.voice));
        let name = name.filter(|name| !is_cloned && *name != NO_NAME);
        let turn = self.framing.turn(&name.map_or(text.to_owned(), |name| format!("{name}: {text}")))?;
        Ok(Script { turn, has_speaker: is_cloned || name.is_some() })
    }

    fn prompt(&self, script: &Script, voice: Option<&Arc<Voice>>, opening: &Vec<u32>) -> Result<Prompt> {
        let examples = voice.iter().flat_map(|voice| voice.examples());
        let shared: Vec<_> = examples
            .flat_map(|(turn, codes)| self.framing.example(turn, codes))
            .chain(opening.clone())
            .collect();
        let rows = shared.iter().chain(&script.turn).flat_map(|&token| self.framing.row(token)).collect();
        Ok(Prompt { rows, shared: shared.len(), ..Prompt::default() })
    }

    fn codes(&self, row: &[u32]) -> Vec<u32> {
        self.framing.choice(self.framing.token_of(row)).iter().map(|&(_, code)| code as u32).collect()
    }

    fn extend_opening(&self, opening: &mut Vec<u32>, script: Script, spoken: Spoken) -> Result<()> {
        if !script.has_speaker && opening.len() < OPENING_TOKENS && spoken.is_whole {
            opening.extend(self.framing.example(&script.turn, &spoken.codes));
        }
        Ok(())
    }
}
