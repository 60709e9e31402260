//! Turns clips and their transcripts into the start of a prompt, once for each voice.
//!
//! Whichever streams are waiting for a voice encode it in short steps, so listeners do not stall.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use voxhall_engine::model::Fault;
use voxhall_engine::{Clip, Error, Reference, Source};

use super::codec::{Codec, Encoding, RATE};
use super::prompt::{Framing, Rows, speakers};
use crate::lessons::Lessons;

/// A voice that has been learnt is only its rows: about 50 kB for each minute.
const VOICES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(super) struct Cloner(Lessons<Voice>);

pub(super) struct Voice {
    /// How many rows there will be.
    pub len: usize,
    /// Those that S2 will hear in it.
    pub speakers: BTreeSet<usize>,
    pub rows: OnceLock<Rows>,
    /// Each clip and its transcript. `None` once the voice is learnt, or if a step failed.
    clips: Mutex<Option<Vec<(String, Encoding)>>>,
}

impl Cloner {
    pub fn new() -> Self {
        Self(Lessons::new(VOICES))
    }

    /// The voice as far as it is known.
    pub fn voice(
        &self,
        reference: &Reference,
        framing: &Framing,
        codec: &Codec,
    ) -> Result<Arc<Voice>, Fault> {
        if let Some(voice) = self.0.find(&reference.id()) {
            return Ok(voice);
        }
        let Source::Clips(clips) = reference.source() else { return Err(Error::CannotClone.into()) };
        let prepare = |clip: &Clip| {
            let missing =
                || Error::invalid("ref_text", "Fish Speech can clone a clip only with its transcript");
            let transcript = clip.transcript.clone().ok_or_else(missing)?;
            Ok((transcript, codec.prepare(&voxhall_audio::resample(&clip.samples, clip.sample_rate, RATE)?)?))
        };
        let clips = clips.iter().map(prepare).collect::<Result<Vec<_>, Fault>>()?;
        let len = preamble(&clips, framing)?.len() / framing.width()
            + clips.iter().map(|(_, clip)| clip.frames).sum::<usize>();
        let heard = |(index, (text, _)): (usize, &(String, _))| {
            speakers(text).chain(speakers(text).next().is_none().then_some(index)).collect::<Vec<_>>()
        };
        let speakers = clips.iter().enumerate().flat_map(heard).collect();
        Ok(self
            .0
            .enrol(reference.id(), Voice { len, speakers, rows: OnceLock::new(), clips: Some(clips).into() }))
    }

    /// Takes one step towards learning the voice, or one that is ahead of it.
    pub fn study(&self, wanted: &Voice, framing: &Framing, codec: &Codec) -> Result<()> {
        self.0.study(wanted, |voice| {
            let mut study = voice.clips.lock();
            let mut clips = study.take().context("the voice could not be cloned")?;
            if let Some((_, clip)) = clips.iter_mut().find(|(_, clip)| !clip.is_finished()) {
                codec.listen(&mut [clip])?;
            }
            if clips.iter().all(|(_, clip)| clip.is_finished()) {
                drop(voice.rows.set(preamble(&clips, framing)?));
            } else {
                *study = Some(clips);
            }
            Ok(study.is_none())
        })
    }
}

/// With the codes that there are so far.
fn preamble(clips: &[(String, Encoding)], framing: &Framing) -> Result<Rows> {
    framing.preamble(&clips.iter().map(|(text, clip)| (&**text, &*clip.codes)).collect::<Vec<_>>())
}
