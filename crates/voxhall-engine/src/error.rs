//! Why a request was refused or cut short.

/// A failure inside a model.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's mistake. `field` is named as in the HTTP API.
    #[error("{message}")]
    Invalid { field: &'static str, message: String },
    #[error("the server is at capacity; try again shortly")]
    Busy,
    #[error("the engine is stuck or has stopped")]
    Unavailable,
    #[error("the audio was left unread for too long")]
    ReaderStalled,
    #[error("the model reached its length limit before the end of the text")]
    Truncated,
    #[error("the model failed: {0}")]
    Model(String),
}

impl Error {
    pub(crate) fn invalid(field: &'static str, message: impl Into<String>) -> Self {
        Self::Invalid { field, message: message.into() }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Model(fault.to_string())
    }
}

/// Runs model code, turning a panic into an error so that it fails only the requests involved.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::Model("it panicked".to_owned())))
}
