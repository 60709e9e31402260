//! What a model implements and uses. Callers need none of it.

pub(crate) mod erased;
mod family;
mod known;
pub(crate) mod loaded;
mod worker;

pub use family::{Cost, End, Family, Options, Progress, Step};
pub use known::{KnownModel, LoadError, NoRoom};
pub use loaded::{Codec, Model};
pub use worker::{Coded, Coding, Due, Worker, WorkerLoader};

pub use crate::api::error::Fault;
pub use crate::api::info::{Device, Placement};
