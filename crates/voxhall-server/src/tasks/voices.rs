//! Adds voices to the store, and removes them.

use axum::http::StatusCode;
use voxhall_engine::Error;
use voxhall_voices::{Description, Material, Recording, Store, StoredVoice, Upload, VoiceError};

use crate::error::{ApiError, Result, ensure};
use crate::state::Server;

impl Server {
    pub(crate) fn store(&self) -> Result<&Store> {
        let refusal = || ApiError::unsupported("this server has no voice store; start it with --data-dir");
        self.voices.store().ok_or_else(refusal)
    }

    /// A stored voice under such a name would never be used.
    pub(crate) fn refuse_fixed(&self, name: &str) -> Result<()> {
        let message = "that name belongs to a built-in voice, a preset or a profile";
        ensure!(!self.voices.is_fixed(name, &self.models()?), ApiError::invalid("name", message));
        Ok(())
    }

    pub(crate) async fn refuse_borrowed(&self, name: &str) -> Result<()> {
        let message = "that voice is shared by all keys; `voxhall voices` can change it";
        ensure!(!self.store()?.is_borrowed(name).await, ApiError::new(StatusCode::FORBIDDEN, message));
        Ok(())
    }

    /// Also returns any warnings about its transcript.
    pub(crate) async fn add_voice(
        &self,
        name: &str,
        recording: Recording,
        mut metadata: Description,
        may_replace: bool,
    ) -> Result<(StoredVoice, Vec<String>)> {
        self.refuse_fixed(name)?;
        let mut models = self.models()?;
        if !models.iter().any(|model| model.clones) {
            models = self.offered_models().await?;
        }
        ensure!(models.iter().any(|model| model.clones), Error::CannotClone.into());
        let store = self.store()?;
        // Merely checking a transcript is not worth the wait for a download.
        let is_fetching = self.loader.as_ref().is_some_and(|loader| loader.is_fetching_recogniser());
        let may_listen = recording.transcript.is_none() || !is_fetching;
        metadata.insert("file_size".to_owned(), recording.bytes.len().to_string());
        let mut upload =
            Upload::new(Material::Recordings(vec![recording]), &self.budgets.for_voices()).await?;
        let recogniser = if may_listen { self.recogniser().await.unwrap_or_default() } else { None };
        let warnings = upload.review(self.engine()?, models, recogniser).await?;
        let stored = match may_replace {
            true => store.put(name, upload, metadata).await.map(|(voice, _)| voice),
            false => store.create(name, upload, metadata).await,
        };
        let voice = stored.map_err(|error| match error {
            VoiceError::OverQuota(message) => {
                ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message).with_code("insufficient_quota")
            }
            error => error.into(),
        })?;
        self.recount_voices().await;
        Ok((voice, warnings))
    }

    /// Returns whether there was such a voice.
    pub(crate) async fn remove_voice(&self, name: &str) -> Result<bool> {
        self.refuse_borrowed(name).await?;
        let was_stored = self.store()?.remove(name).await?;
        self.recount_voices().await;
        Ok(was_stored)
    }

    /// `/health` gives the count from the last listing, since it must not wait for the store. A change that has
    /// been made is acknowledged even if this fails.
    async fn recount_voices(&self) {
        if let Err(error) = self.voices.cloned_names(&self.models().unwrap_or_default()).await {
            tracing::warn!("the voices could not be counted: {error}");
        }
    }
}
