//! Decodes recordings for the recogniser, within the [budget](crate::budget::decoding).

use voxhall_audio::Decoder;
use voxhall_engine::{
    Engine, ModelHandle, ModelKind, Reply, Transcript, TranscriptionEvent, TranscriptionRequest,
};

use crate::budget::{Lease, Spool, decoding};
use crate::error::{ApiError, Result, ensure};
use crate::http::Audio;
use crate::state::Server;

const LONGEST_SECONDS: usize = 3600;

/// Keep it until a transcription ends.
pub(crate) struct Transcribing {
    /// It stands for the samples, and then for the spectrum that takes their place.
    _lease: Lease,
    _model: Option<ModelHandle>,
}

impl Server {
    /// `field` names the file in errors, and `settings` has no samples yet.
    pub(crate) async fn transcribe_file(
        &self,
        field: &str,
        (Audio(file), spool): (Audio, Option<Spool>),
        mut settings: TranscriptionRequest,
    ) -> Result<(Reply<TranscriptionEvent>, Transcribing)> {
        let engine = self.engine()?;
        let mut lease = self.budgets.decoding_lease(0)?;
        let decoder = match spool {
            Some(spool) => Decoder::recording_on_disk(spool, TranscriptionRequest::RATE, LONGEST_SECONDS),
            None => Decoder::recording(file.unwrap_or_default(), TranscriptionRequest::RATE, LONGEST_SECONDS),
        };
        settings.samples =
            decoding::decode(decoder, &mut lease, 0, |cause| ApiError::invalid(field, cause)).await?;
        settings.sample_rate = TranscriptionRequest::RATE;
        settings.owner = self.budgets.owner;
        let _model = self.give_recogniser(&mut settings).await?;
        Ok((engine.transcribe(settings)?, Transcribing { _lease: lease, _model }))
    }

    /// The usual one, unless it has another. While the handle is kept, the model counts as in use.
    pub(crate) async fn give_recogniser(
        &self,
        request: &mut TranscriptionRequest,
    ) -> Result<Option<ModelHandle>> {
        if request.model.is_none() {
            request.model = self.recogniser().await?;
        }
        Ok(request.model.clone())
    }

    /// The recogniser would refuse it too, but only once the caller had spoken.
    pub(crate) fn check_language(&self, name: Option<&str>) -> Result<()> {
        let known = &self.options.recogniser_languages;
        let code = name.and_then(|name| name.split(['-', '_']).next());
        let is_unknown = |code: &str| (2..=3).contains(&code.len()) && !known.contains(&code.to_lowercase());
        let unknown = ApiError::invalid("language", "the recogniser does not know that language");
        ensure!(known.is_empty() || !code.is_some_and(is_unknown), unknown);
        Ok(())
    }

    /// Whether the words of a model that has no durations can be timed.
    pub(crate) fn can_align(&self) -> bool {
        let models = self.engine().map(Engine::placements).unwrap_or_default();
        !self.options.recogniser_names.is_empty()
            || models.iter().any(|(kind, ..)| matches!(kind, ModelKind::Recogniser | ModelKind::Aligner))
    }

    pub(crate) async fn transcribe(&self, mut transcription: TranscriptionRequest) -> Result<Transcript> {
        transcription.owner = self.budgets.owner;
        let _lease = self.budgets.decoding_lease(size_of_val(&transcription.samples[..]))?;
        let _model = self.give_recogniser(&mut transcription).await?;
        Ok(self.engine()?.transcribe(transcription)?.transcript().await?)
    }
}
