//! Speech from 1.5 or S2.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use voxhall_engine::model::{Fault, Options};
use voxhall_engine::{Clip, ModelInfo, Source};

use super::network::Fish;
use super::prompt::{Generation, Rows, mark, speakers};
use crate::autoregressive::{Prompt, SpeechFamily, Spoken, Voice, VoiceDraft, resampled, transcripts};
use crate::codec::fish::{Encoder, RATE};

/// A request's opening grows until each speaker who has no clip has this many frames in it: four seconds.
const OPENING_FRAMES: usize = 86;
/// It stops growing at one part in this many of the model's context.
const OPENING_SHARE: usize = 8;

#[derive(Clone)]
pub(crate) struct Script {
    text: String,
    /// The rows that ask for it.
    request: Rows,
    /// The speakers that S2 will hear in the voice's clips. Empty with no voice.
    cloned: BTreeSet<usize>,
}

#[derive(Clone, Default)]
pub(crate) struct Opening {
    /// Each segment would make up anew any speaker that no clip holds. So later ones follow these exchanges.
    rows: Rows,
    /// For each speaker in them.
    frames: BTreeMap<usize, usize>,
    /// Who was speaking last, if S2's marks have said.
    speaker: Option<usize>,
}

impl Fish {
    fn speakers<'a>(&self, text: &'a str) -> impl Iterator<Item = usize> + 'a {
        speakers(if self.framing.generation == Generation::S2 { text } else { "" })
    }

    /// A turn that is cut between segments keeps its speaker.
    fn resume(&self, mut script: Script, opening: &Opening) -> Result<Script> {
        let is_marked =
            self.speakers(&script.text).next().is_some_and(|first| script.text.starts_with(&mark(first)));
        if let Some(speaker) = opening.speaker.filter(|_| !is_marked) {
            script.text.insert_str(0, &mark(speaker));
            script.request = self.framing.request(&script.text)?;
        }
        Ok(script)
    }
}

impl SpeechFamily for Fish {
    type Encoder = Encoder;
    type Script = Script;
    type Opening = Opening;

    fn draft_voice(&self, clips: &[Clip]) -> Result<VoiceDraft, Fault> {
        Ok(VoiceDraft {
            text: self.framing.preamble(&transcripts(clips)?)?,
            clips: resampled(clips, RATE)?,
            embed: None,
        })
    }

    fn script(&self, _: &ModelInfo, text: &str, options: &Options) -> Result<Script> {
        let mut cloned = BTreeSet::new();
        if let Some(Source::Clips(clips)) = options.reference.as_ref().map(|reference| reference.source()) {
            for (index, transcript) in transcripts(clips)?.into_iter().enumerate() {
                cloned.extend(
                    speakers(transcript).chain(speakers(transcript).next().is_none().then_some(index)),
                );
            }
        }
        Ok(Script { text: text.to_owned(), request: self.framing.request(text)?, cloned })
    }

    fn prompt(&self, script: &Script, voice: Option<&Arc<Voice>>, opening: &Opening) -> Result<Prompt> {
        let mut rows = if voice.is_some() { Rows::new() } else { self.preamble.clone() };
        for (piece, codes) in voice.iter().flat_map(|voice| voice.examples()) {
            rows.extend(piece);
            self.framing.push_frames(&mut rows, codes);
        }
        rows.extend(&opening.rows);
        let shared = rows.len() / self.framing.width();
        rows.extend(self.resume(script.clone(), opening)?.request);
        Ok(Prompt { rows, shared, ..Prompt::default() })
    }

    /// S2 can draw more codes than its later codebooks have, and its codec takes those for the last.
    fn codes(&self, row: &[u32]) -> Vec<u32> {
        row[1..].iter().zip(&self.codebook_sizes).map(|(&code, &size)| code.min(size as u32 - 1)).collect()
    }

    fn extend_opening(&self, opening: &mut Opening, script: Script, spoken: Spoken) -> Result<()> {
        let Script { text, request, cloned } = self.resume(script, opening)?;
        let lacks =
            |speaker| !cloned.contains(&speaker) && opening.frames.get(&speaker) < Some(&OPENING_FRAMES);
        let speakers: BTreeSet<_> = self.speakers(&text).collect();
        let is_wanted = if speakers.is_empty() {
            cloned.is_empty() && lacks(0)
        } else {
            speakers.iter().copied().any(lacks)
        };
        let has_room = opening.rows.len() / self.framing.width() < self.context / OPENING_SHARE;
        if spoken.is_whole && is_wanted && has_room {
            opening.rows.extend(request.iter().chain(spoken.sequence.drawn().flatten()));
            self.framing.finish(&mut opening.rows)?;
            for &speaker in speakers.iter().chain(speakers.is_empty().then_some(&0)) {
                *opening.frames.entry(speaker).or_default() +=
                    spoken.sequence.drawn().len() / speakers.len().max(1);
            }
        }
        opening.speaker = self.speakers(&text).last();
        Ok(())
    }
}
