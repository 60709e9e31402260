//! Why a request was refused or cut short.

/// A failure inside a model.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's mistake. `field` is named as in the HTTP API.
    #[error("{message}")]
    Invalid { field: &'static str, message: String },
    /// A conversation does not fit its model.
    #[error("{0}")]
    TooLong(String),
    #[error("{0}")]
    UnknownModel(String),
    #[error("the server is at capacity; try again shortly")]
    Busy,
    #[error("the engine is stuck or has stopped")]
    Unavailable,
    #[error("the audio was left unread for too long")]
    ReaderStalled,
    /// Comes after all of the audio. The segments that followed the one cut off were still spoken.
    #[error("the speech reached its length limit before the model chose to stop")]
    Truncated,
    #[error("the model stopped before it could have said the whole text")]
    StoppedEarly,
    #[error(
        "no loaded model can clone a voice; Qwen3-TTS Base can, and so can Fish Speech and pretrained Orpheus"
    )]
    CannotClone,
    #[error("this needs a speech recogniser; see --asr-model")]
    CannotListen,
    /// What no loaded model can do.
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("the model failed: {0}")]
    Model(String),
}

impl Error {
    pub fn invalid(field: &'static str, message: impl Into<String>) -> Self {
        Self::Invalid { field, message: message.into() }
    }

    pub fn too_many_voices() -> Self {
        Self::invalid("input", format!("the text names more than {} voices", super::Request::MOST_VOICES))
    }
}

impl From<voxhall_text::TagError> for Error {
    fn from(error: voxhall_text::TagError) -> Self {
        Self::invalid("input", error.to_string())
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.downcast().map_or_else(
            |fault| {
                let causes =
                    std::iter::successors(Some(&*fault as &dyn std::error::Error), |cause| cause.source());
                Self::Model(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
            },
            |error| *error,
        )
    }
}

/// Runs model code, turning a panic into an error so that it fails only the requests involved.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::Model("it panicked".to_owned())))
}
