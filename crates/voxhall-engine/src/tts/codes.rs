//! Hands out a take's frames in place of its audio, for a request that wants codes.

use std::ops::Range;

use super::job::SpeechJob;
use super::take::Take;
use crate::api::{Error, Event};
use crate::scheduler::Time;

impl SpeechJob {
    /// Sends the frames, each of `frame` samples, that end within these samples of the take.
    pub(super) fn send_codes(
        &mut self,
        take: &mut Take,
        samples: Range<usize>,
        frame: usize,
        now: Time,
    ) -> Result<(), Error> {
        let frames = samples.start / frame..samples.end / frame;
        if frames.is_empty() {
            return Ok(());
        }
        let codes = self.member.model.family.codes(&take.stream, frames.start);
        let mut codes = codes.ok_or(Error::Unsupported("this model does not give its codes"))?;
        codes.values.truncate(frames.len() * codes.codebooks);
        // Silent codes are not trimmed as silent audio is, so none can be taken back.
        take.is_audible = true;
        self.playback.deliver(Event::Codes(codes), frames.len() * frame, now);
        Ok(())
    }
}
