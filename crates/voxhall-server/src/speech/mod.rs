//! A speech request in no dialect's terms, from its fields to its encoded audio.

mod annotation;
mod encode;
mod fields;
mod request;

pub(crate) use annotation::{annotation_json, rounded, timed};
pub(crate) use encode::{EncodedFile, FileSplit, Output, Outputs, SharedEncoder, encode, gather_audio};
pub(crate) use fields::{SharedFields, Translate};
pub(crate) use request::{Defaults, SpeechRequest, check_name};
