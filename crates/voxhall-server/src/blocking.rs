//! Keeps codecs and files off the threads that serve the sockets.

use crate::error::{ApiError, Result};

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)
}
