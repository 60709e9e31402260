//! Decodes recordings for the recogniser, within a budget of memory.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use voxhall_audio::{AudioError, decode_recording};
use voxhall_engine::{Error, Heard, Listening, Reply};

use crate::error::ApiError;
use crate::lenient::Audio;
use crate::{Server, blocking};

const LONGEST_SECONDS: usize = 3600;
/// For all recordings together: under 1 GB as samples, and half of that as spectra.
const BUDGET_SECONDS: usize = 4 * LONGEST_SECONDS;
/// The other blocking threads are left to encode for listeners.
const DECODERS: usize = 1;

#[derive(Clone)]
pub(crate) struct Budget {
    decoders: Arc<Semaphore>,
    seconds: Arc<Semaphore>,
}

/// Holds a recording's share of the budget.
pub(crate) struct Hearing {
    pub reply: Reply<Heard>,
    pub lease: OwnedSemaphorePermit,
}

impl Default for Budget {
    fn default() -> Self {
        Self { decoders: Semaphore::new(DECODERS).into(), seconds: Semaphore::new(BUDGET_SECONDS).into() }
    }
}

impl Server {
    /// `field` names the file in errors, and `settings` has no samples yet.
    pub(crate) async fn hear_file(
        &self,
        field: &str,
        Audio(file): Audio,
        mut settings: Listening,
    ) -> Result<Hearing, ApiError> {
        let turn = self.wait_for(&self.hearing_budget.decoders, 1).await?;
        let decode =
            move || (decode_recording(file.unwrap_or_default(), Listening::RATE, LONGEST_SECONDS), turn);
        let (samples, _turn) = blocking(decode).await?;
        (settings.samples, settings.sample_rate) = match samples {
            Err(error @ AudioError::Clip(_)) => return Err(ApiError::invalid(field, error.to_string())),
            samples => (samples?, Listening::RATE),
        };
        self.hear(settings).await
    }

    pub(crate) async fn hear(&self, listening: Listening) -> Result<Hearing, ApiError> {
        let seconds = listening.samples.len().div_ceil(Listening::RATE as usize);
        let lease = self.wait_for(&self.hearing_budget.seconds, seconds as u32).await?;
        Ok(Hearing { reply: self.engine()?.listen(listening)?, lease })
    }

    pub(crate) async fn wait_for(
        &self,
        budget: &Arc<Semaphore>,
        count: u32,
    ) -> Result<OwnedSemaphorePermit, ApiError> {
        let waited =
            tokio::time::timeout(self.engine()?.limits().max_wait, budget.clone().acquire_many_owned(count));
        Ok(waited.await.ok().and_then(Result::ok).ok_or(Error::Busy)?)
    }
}

impl Hearing {
    pub async fn transcript(self) -> Result<voxhall_engine::Transcript, ApiError> {
        let transcript = self.reply.transcript().await;
        drop(self.lease);
        Ok(transcript?)
    }
}
