//! Takes recordings to a model's codes and back, within a budget of memory.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use utoipa::ToSchema;
use voxhall_audio::{AudioError, decode_recording, resample};
use voxhall_engine::{CodecHandle, Codes};

use crate::error::ApiError;
use crate::lenient::{Audio, Code, short_list};
use crate::{Server, blocking};

/// For all of a request's clips together.
const LONGEST_SECONDS: usize = 300;
/// For all requests together. An encoder keeps up to 1 MB for each second.
const BUDGET_SECONDS: usize = 3 * LONGEST_SECONDS;
/// Each takes one of the engine's places.
const CLIPS_AT_ONCE: usize = 8;

/// A clip's codes: a row for each book, and in it a code for each frame.
#[derive(Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(value_type = Vec<Vec<u32>>)]
pub(crate) struct Rows(#[serde(deserialize_with = "short_list")] Option<Vec<Vec<Code>>>);

#[derive(Clone)]
pub(crate) struct Budget {
    /// One request's files are read at a time, and are then held until there are seconds for them.
    readers: Arc<Semaphore>,
    seconds: Arc<Semaphore>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { readers: Semaphore::new(1).into(), seconds: Semaphore::new(BUDGET_SECONDS).into() }
    }
}

impl Rows {
    /// `field` names them in an error.
    pub fn into_codes(self, field: &'static str, codec: &CodecHandle) -> Result<Codes, ApiError> {
        let plain = |row: Vec<Code>| row.into_iter().map(|Code(code)| code).collect();
        let codes = Codes::from_rows(field, &self.0.into_iter().flatten().map(plain).collect::<Vec<_>>())?;
        check_length(field, codec.info().seconds(&codes))?;
        codec.info().check(field, &codes)?;
        Ok(codes)
    }
}

impl Server {
    pub(crate) async fn encode_files(
        &self,
        codec: &CodecHandle,
        files: Vec<Audio>,
    ) -> Result<Vec<Codes>, ApiError> {
        let (rate, turn) = (codec.info().sample_rate, self.wait_for(&self.coding_budget.readers, 1).await?);
        let (clips, turn) = blocking(move || (read_clips(files, rate), turn)).await?;
        let (clips, seconds) = clips?;
        let _lease = self.lease_seconds(seconds).await?;
        drop(turn);
        let encodings = stream::iter(clips).map(|clip| codec.encode(clip));
        Ok(encodings.buffered(CLIPS_AT_ONCE).try_collect().await?)
    }

    /// Gives each clip's samples at `rate`, and their share of the budget. `field` names the clips in an error.
    pub(crate) async fn decode_codes(
        &self,
        field: &str,
        codec: &CodecHandle,
        clips: Vec<Codes>,
        rate: u32,
    ) -> Result<(Vec<Vec<f32>>, OwnedSemaphorePermit), ApiError> {
        let seconds = clips.iter().map(|codes| codec.info().seconds(codes)).sum();
        check_length(field, seconds)?;
        let (lease, own_rate) = (self.lease_seconds(seconds).await?, codec.info().sample_rate);
        let decodings = stream::iter(clips).map(|codes| codec.decode(codes));
        let clips: Vec<_> = decodings.buffered(CLIPS_AT_ONCE).try_collect().await?;
        let convert = move || clips.into_iter().map(|clip| resample(&clip, own_rate, rate)).collect();
        let clips: Result<_, AudioError> = blocking(convert).await?;
        Ok((clips?, lease))
    }

    async fn lease_seconds(&self, seconds: f64) -> Result<OwnedSemaphorePermit, ApiError> {
        self.wait_for(&self.coding_budget.seconds, seconds.ceil() as u32).await
    }
}

/// Also gives their seconds in all.
fn read_clips(files: Vec<Audio>, rate: u32) -> Result<(Vec<Vec<f32>>, f64), ApiError> {
    let (mut clips, mut seconds) = (Vec::new(), 0.0);
    for (index, Audio(file)) in files.into_iter().enumerate() {
        let clip = decode_recording(file.unwrap_or_default(), rate, LONGEST_SECONDS);
        let clip = clip.map_err(|error| match error {
            AudioError::Clip(_) => ApiError::invalid("audios", format!("audios[{index}]: {error}")),
            _ => error.into(),
        })?;
        seconds += clip.len() as f64 / f64::from(rate);
        check_length("audios", seconds)?;
        clips.push(clip);
    }
    Ok((clips, seconds))
}

fn check_length(field: &str, seconds: f64) -> Result<(), ApiError> {
    if seconds > LONGEST_SECONDS as f64 {
        let message = format!("the speech in {field} lasts longer than the limit of {LONGEST_SECONDS} s");
        return Err(ApiError::invalid(field, message));
    }
    Ok(())
}
