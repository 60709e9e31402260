//! What a model implements and uses. Callers need none of it.

pub use crate::asr::Recogniser;
pub use crate::catalog::Model;
pub use crate::chat::ChatModel;
pub use crate::codec::{Codec, Coded, Coding};
pub use crate::error::Fault;
pub use crate::family::{Cost, End, Family, Placement, Progress, Step};
pub use crate::request::Options;
pub use crate::service::{Due, Service, Worker};
