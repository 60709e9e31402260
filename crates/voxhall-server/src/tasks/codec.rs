//! Takes recordings to a model's codes and back, within the [budget](crate::budget::decoding).

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use utoipa::ToSchema;
use voxhall_audio::{AudioError, Decoder, resample};
use voxhall_engine::{CodecHandle, Codes};
use voxhall_voices::Lease as _;

use crate::blocking::blocking;
use crate::budget::{Lease, decoding};
use crate::error::{ApiError, Result, ensure};
use crate::http::{Audio, Code, List};
use crate::state::Server;

/// For all of a request's clips together.
const LONGEST_SECONDS: usize = 300;
/// The most that a codec keeps for a second of speech, with its samples.
const BYTES_PER_SECOND: f64 = 1e6;
/// Each takes one of the engine's slots.
const CLIPS_AT_ONCE: usize = 8;

/// A clip's codes: a row for each codebook, and in it a code for each frame.
#[derive(Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(value_type = Vec<Vec<u32>>)]
pub(crate) struct CodeRows(List<Vec<Code>>);

impl CodeRows {
    /// `field` names them in an error.
    pub fn into_codes(self, field: &'static str, codec: &CodecHandle) -> Result<Codes> {
        let plain = |row: Vec<Code>| row.into_iter().map(|Code(code)| code).collect();
        let codes = Codes::from_rows(field, &self.0.0.into_iter().map(plain).collect::<Vec<_>>())?;
        check_length(field, codec.info().seconds(&codes))?;
        codec.info().check(field, &codes)?;
        Ok(codes)
    }
}

impl Server {
    pub(crate) async fn encode_files(&self, codec: &CodecHandle, files: Vec<Audio>) -> Result<Vec<Codes>> {
        let rate = codec.info().sample_rate;
        let mut lease = self.budgets.decoding_lease(0)?;
        let mut clips = Vec::new();
        let mut samples = 0;
        for (index, Audio(file)) in files.into_iter().enumerate() {
            let decoder = Decoder::recording(file.unwrap_or_default(), rate, LONGEST_SECONDS);
            let refusal = |cause| ApiError::invalid("audios", format!("audios[{index}]: {cause}"));
            let clip = decoding::decode(decoder, &mut lease, samples * size_of::<f32>(), refusal).await?;
            samples += clip.len();
            check_length("audios", samples as f64 / f64::from(rate))?;
            clips.push(clip);
        }
        lease.resize(bytes_for(samples as f64 / f64::from(rate)))?;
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
    ) -> Result<(Vec<Vec<f32>>, Lease)> {
        let seconds = clips.iter().map(|codes| codec.info().seconds(codes)).sum();
        check_length(field, seconds)?;
        let lease = self.budgets.decoding_lease(bytes_for(seconds))?;
        let own_rate = codec.info().sample_rate;
        let decodings = stream::iter(clips).map(|codes| codec.decode(codes));
        let clips: Vec<_> = decodings.buffered(CLIPS_AT_ONCE).try_collect().await?;
        let convert = move || clips.into_iter().map(|clip| resample(&clip, own_rate, rate)).collect();
        let clips: Result<_, AudioError> = blocking(convert).await?;
        Ok((clips?, lease))
    }
}

fn bytes_for(seconds: f64) -> usize {
    (seconds * BYTES_PER_SECOND) as usize
}

fn check_length(field: &str, seconds: f64) -> Result<()> {
    let message = || format!("the speech in {field} lasts longer than the limit of {LONGEST_SECONDS} s");
    ensure!(seconds <= LONGEST_SECONDS as f64, ApiError::invalid(field, message()));
    Ok(())
}
