//! Counts what decoders hold towards one budget: recordings to transcribe, a codec's clips, and voices.

use voxhall_audio::{AudioError, Decoder};
use voxhall_engine::Error;
use voxhall_voices::{Lease as _, Memory};

use crate::budget::{Budgets, Lease};
use crate::error::{ApiError, Result};

/// One request may have half, which is enough for an hour to transcribe, or for all that a codec takes at once.
pub(super) const CAPACITY: usize = 768 << 20;

impl voxhall_voices::Lease for Lease {
    fn resize(&mut self, bytes: usize) -> Result<(), Error> {
        self.try_resize(bytes).map_err(|_| Error::Busy)
    }
}

impl Budgets {
    /// Refuses at once if there is no room.
    pub fn decoding_lease(&self, bytes: usize) -> Result<Lease> {
        let mut lease = self.decoding.lease(self.owner);
        lease.resize(bytes)?;
        Ok(lease)
    }

    pub fn for_voices(&self) -> Memory {
        let budgets = self.clone();
        Memory::new(move || budgets.decoding.lease(budgets.owner))
    }
}

/// The lease already stands for `held` bytes, and afterwards for the samples too. `refusal` is for a bad file.
pub(crate) async fn decode(
    decoder: Decoder,
    lease: &mut Lease,
    held: usize,
    refusal: impl FnOnce(String) -> ApiError,
) -> Result<Vec<f32>> {
    let samples = match decoder.run(|bytes| lease.resize(held + bytes).is_ok()).await {
        Err(AudioError::Clip(cause)) => return Err(refusal(cause)),
        Err(AudioError::NoMemory) => return Err(Error::Busy.into()),
        decoded => decoded?.samples,
    };
    lease.resize(held + size_of_val(&samples[..]))?;
    Ok(samples)
}
