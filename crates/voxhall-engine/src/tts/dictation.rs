//! Text that is still arriving.

use std::sync::{Arc, Mutex};

use voxhall_text::Segmenter;

use super::reader::ScriptReader;
use crate::api::Error;
use crate::api::request::check_text_length;
use crate::sync::{Waker, lock};

/// Adds to a request's text while it is being spoken. Dropping this ends the text.
///
/// The speech is that of the whole text, however it is divided, since a sentence is not begun until the
/// start of the next shows that it has ended.
pub struct Dictation {
    pub(crate) text: Arc<Mutex<ScriptReader>>,
    pub(crate) waker: Arc<Waker>,
    /// In characters: what has been given, and the limit.
    pub(crate) length: usize,
    pub(crate) max_length: usize,
}

impl Dictation {
    pub fn push(&mut self, text: &str) -> Result<(), Error> {
        let length = self.length + text.chars().count();
        check_text_length(length, self.max_length)?;
        self.length = length;
        self.change(|segmenter| segmenter.push(text));
        Ok(())
    }

    /// For a pause in the text: if it ends with what looks like a whole sentence, that is spoken now.
    pub fn settle(&self) {
        self.change(Segmenter::settle);
    }

    fn change(&self, change: impl FnOnce(&mut Segmenter)) {
        change(&mut lock(&self.text).segmenter);
        self.waker.wake();
    }
}

impl Drop for Dictation {
    fn drop(&mut self) {
        self.change(Segmenter::close);
    }
}
