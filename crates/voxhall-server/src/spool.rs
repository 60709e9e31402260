//! Holds a whole reply until its length is known, on disk once it is large.

use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use futures_util::stream;
use tempfile::SpooledTempFile;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::blocking;
use crate::error::ApiError;

const IN_MEMORY_BYTES: usize = 1 << 20;
const READ_BYTES: u64 = 256 << 10;
/// For all replies together: 4 GiB, which is three of the longest text in the densest format.
const BUDGET_KIB: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_KIB)))
    }
}

pub(crate) struct Spool {
    file: SpooledTempFile,
    length: u64,
    budget: Budget,
    /// Returned to the budget when the reply has been read or dropped.
    lease: Option<OwnedSemaphorePermit>,
}

impl Spool {
    pub fn new(budget: &Budget) -> Self {
        Self { file: SpooledTempFile::new(IN_MEMORY_BYTES), length: 0, budget: budget.clone(), lease: None }
    }

    pub async fn append(mut self, bytes: Bytes) -> Result<Self, ApiError> {
        let more = self.budget.0.clone().try_acquire_many_owned(bytes.len().div_ceil(1024) as u32);
        let more = more.map_err(|_| {
            ApiError::unavailable("there is no room to hold this reply whole; stream it instead")
        })?;
        match &mut self.lease {
            Some(lease) => lease.merge(more),
            None => self.lease = Some(more),
        }
        self.length += bytes.len() as u64;
        self.on_file(move |file| file.write_all(&bytes)).await.map(|((), spool)| spool)
    }

    /// Writes `header` over the start, and returns the length and the body.
    pub async fn into_body(self, header: Vec<u8>) -> Result<(u64, Body), ApiError> {
        let finish = move |file: &mut SpooledTempFile| {
            file.rewind()?;
            file.write_all(&header)?;
            file.rewind()
        };
        let ((), spool) = self.on_file(finish).await?;
        let length = spool.length;
        let chunks = stream::try_unfold(spool, |spool| async {
            let read = |file: &mut SpooledTempFile| {
                let mut bytes = Vec::new();
                file.take(READ_BYTES).read_to_end(&mut bytes).map(|_| bytes)
            };
            Ok::<_, ApiError>(Some(spool.on_file(read).await?).filter(|(bytes, _)| !bytes.is_empty()))
        });
        Ok((length, Body::from_stream(chunks)))
    }

    async fn on_file<T: Send + 'static>(
        mut self,
        work: impl FnOnce(&mut SpooledTempFile) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Self), ApiError> {
        blocking(move || work(&mut self.file).map(|result| (result, self))).await?.map_err(ApiError::internal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_share_one_budget_and_give_it_back() {
        let budget = Budget(Arc::new(Semaphore::new(3)));
        let hold = || Spool::new(&budget).append(vec![0; 2048].into());
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let (_, unread) = hold().await.unwrap().into_body(Vec::new()).await.unwrap();
            assert!(hold().await.is_err());
            drop(unread);
            assert!(hold().await.is_ok());
        });
    }
}
