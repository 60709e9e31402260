//! Hands out a take's frames unrendered, for a request that wants codes.

use super::{SpeechJob, Take};
use crate::schedule::Time;
use crate::{Codes, Error, Event};

impl SpeechJob {
    /// The frames that are ready, and the samples that they stand for. `None` if audio is wanted.
    pub(super) fn unsent_codes(&self, take: &Take) -> Result<Option<(Codes, usize)>, Error> {
        let Some(frame) = self.order.code_frame else { return Ok(None) };
        let codes = self.role.family.codes(&take.stream, take.rendered / frame);
        let codes = codes.ok_or(Error::Unsupported("this model does not give its codes"))?;
        let samples = codes.frames() * frame;
        Ok(Some((codes, samples)))
    }

    pub(super) fn send_codes(&mut self, mut take: Take, codes: Codes, samples: usize, now: Time) {
        // Nothing tells whether codes are silent, so none can be taken back.
        (take.rendered, take.is_audible) = (take.rendered + samples, true);
        self.playback.deliver(Event::Codes(codes), samples, now);
        self.take = Some(take);
    }
}
