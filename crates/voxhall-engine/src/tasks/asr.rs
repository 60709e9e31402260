//! Transcribes a recording, whole or as it comes.

use std::sync::Arc;

use crate::api::request::check_length;
use crate::api::{Error, Reply, TranscriptionEvent, TranscriptionRequest};
use crate::engine::Engine;
use crate::executor::{InputStream, Terms};
use crate::registry::Transcriber;

/// Working out the spectrum of more would hold up another request noticeably.
pub(super) const LONG_SECONDS: usize = 60;

/// Adds to a recording while it is being transcribed. Dropping this ends the recording.
pub struct AudioInput {
    /// With no samples.
    settings: TranscriptionRequest,
    pieces: InputStream<TranscriptionRequest, TranscriptionEvent>,
}

impl Engine {
    /// Transcribes a recording, in the time that listeners leave.
    pub fn transcribe(&self, request: TranscriptionRequest) -> Result<Reply<TranscriptionEvent>, Error> {
        Ok(self.transcribe_pieces(request)?.1)
    }

    /// The same for a recording that comes in pieces, such as turns, each of which gets a transcript. The request's
    /// samples are the first.
    pub fn transcribe_pieces(
        &self,
        mut request: TranscriptionRequest,
    ) -> Result<(AudioInput, Reply<TranscriptionEvent>), Error> {
        let (pieces, reply) = self.transcriber_for(&request)?.open(terms(&request));
        let samples = std::mem::take(&mut request.samples);
        pieces.push(TranscriptionRequest { samples, ..request.clone() })?;
        Ok((AudioInput { settings: request, pieces }, reply))
    }

    pub(super) fn transcriber_for(&self, request: &TranscriptionRequest) -> Result<Arc<Transcriber>, Error> {
        check_length("prompt", request.prompt.as_deref())?;
        self.ensure_running()?;
        self.registry.transcriber(request.known_text.is_some(), request.model.as_slice())
    }
}

pub(super) fn terms(request: &TranscriptionRequest) -> Terms {
    let is_long = request.samples.len() > LONG_SECONDS * request.sample_rate as usize;
    Terms {
        owner: request.owner,
        deadline: request.deadline,
        is_short: !is_long,
        is_long,
        is_subrequest: false,
    }
}

impl AudioInput {
    /// Takes up to a minute. It fails with [`Error::Busy`] while the recogniser is too far behind.
    pub fn push(&self, samples: Vec<f32>) -> Result<(), Error> {
        if samples.len() > LONG_SECONDS * self.settings.sample_rate as usize {
            return Err(Error::invalid("audio", format!("a piece of audio lasts up to {LONG_SECONDS} s")));
        }
        self.pieces.push(TranscriptionRequest { samples, ..self.settings.clone() })
    }
}
