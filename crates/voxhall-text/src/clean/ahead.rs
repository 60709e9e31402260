//! Looks ahead in a text that may not be complete.

use std::cell::Cell;

/// The rest of a text. Any answer that more text could change sets `ran_out`, and the caller then throws
/// away what it concluded. That is why text in pieces is read exactly as the whole is.
#[derive(Clone, Copy)]
pub(crate) struct Ahead<'a> {
    text: &'a str,
    ran_out: &'a Cell<bool>,
}

impl<'a> Ahead<'a> {
    pub fn new(text: &'a str, ran_out: &'a Cell<bool>) -> Self {
        Self { text, ran_out }
    }

    pub fn first(self) -> Option<char> {
        self.ran_out.set(self.ran_out.get() || self.text.is_empty());
        self.text.chars().next()
    }

    pub fn starts_with(self, test: impl FnOnce(char) -> bool) -> bool {
        self.first().is_some_and(test)
    }

    pub fn after_first(self) -> Self {
        self.skip(1, |_| true)
    }

    /// In any ASCII case.
    pub fn strip(self, prefix: &str) -> Option<Self> {
        prefix.chars().try_fold(self, |rest, wanted| {
            rest.starts_with(|c| c.eq_ignore_ascii_case(&wanted)).then(|| rest.after_first())
        })
    }

    /// Every search has a limit in characters, which keeps the whole reading linear.
    pub fn skip(mut self, most: usize, mut test: impl FnMut(char) -> bool) -> Self {
        for _ in 0..most {
            match self.first().filter(|&c| test(c)) {
                Some(c) => self.text = &self.text[c.len_utf8()..],
                None => break,
            }
        }
        self
    }

    pub fn chars(mut self) -> impl Iterator<Item = char> {
        std::iter::from_fn(move || self.first().inspect(|_| self = self.after_first()))
    }

    pub fn up_to(self, later: Self) -> &'a str {
        &self.text[..self.text.len() - later.text.len()]
    }

    /// What stands before `closer` on this line, and what follows it.
    pub fn closed_by(self, most: usize, closer: char) -> Option<(&'a str, Self)> {
        let end = self.skip(most, |c| c != closer && !super::characters::is_line_end(c));
        end.starts_with(|c| c == closer).then(|| (self.up_to(end), end.after_first()))
    }
}
