//! Text that remembers where each part of it was written.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Edit {
    /// In bytes.
    pub range: Range<usize>,
    pub said: String,
}

#[derive(Clone, Default)]
pub(crate) struct Traced {
    pub text: String,
    /// For each byte, characters of the original. Neither starts nor ends ever fall.
    origins: Vec<Range<usize>>,
}

impl Traced {
    pub fn push(&mut self, c: char, origin: Range<usize>) {
        self.text.push(c);
        self.origins.resize(self.text.len(), origin);
    }

    /// `bytes` must not be empty.
    pub fn origin(&self, bytes: Range<usize>) -> Range<usize> {
        self.origins[bytes.start].start..self.origins[bytes.end - 1].end
    }

    /// The bytes that were made from these characters and no others.
    pub fn made_from(&self, span: &Range<usize>) -> Range<usize> {
        let start = self.origins.partition_point(|origin| origin.start < span.start);
        start..self.origins.partition_point(|origin| origin.end <= span.end).max(start)
    }

    pub fn part(&self, bytes: Range<usize>) -> Self {
        Self { text: self.text[bytes.clone()].to_owned(), origins: self.origins[bytes].to_vec() }
    }

    pub fn forget(&mut self, bytes: usize) {
        self.text.drain(..bytes);
        self.origins.drain(..bytes);
    }

    /// The edits must be in order and apart. The result is single-spaced.
    pub fn edited(&self, edits: &[Edit]) -> Self {
        let (mut edited, mut done) = (Self::default(), 0);
        let mut push = |c: char, origin| {
            if c != ' ' || edited.text.ends_with(|last| last != ' ') {
                edited.push(c, origin);
            }
        };
        let end = Edit { range: self.text.len()..self.text.len(), said: String::new() };
        for Edit { range, said } in edits.iter().chain([&end]) {
            for (at, c) in self.text[done..range.start].char_indices() {
                push(c, self.origins[done + at].clone());
            }
            // What is only inserted is traced to the character before it.
            let last = range.end.max(1);
            said.chars().for_each(|c| push(c, self.origin(range.start.min(last - 1)..last)));
            done = range.end;
        }
        edited.part(0..edited.text.trim_end().len())
    }
}
