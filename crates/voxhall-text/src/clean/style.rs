//! How a text is to be read.

use std::sync::Arc;

use super::Pronunciations;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Style {
    /// An ISO 639 code in lower case. Without one, English is told by its words.
    pub language: Option<String>,
    /// Whether `3/4/2027` is in April, in English.
    pub is_day_first: bool,
    /// Leaves Markdown, emoji, numbers and the like for the model to make of what it will.
    pub as_written: bool,
    pub tags: Tags,
    /// Where two have an entry for the same words, the earlier wins.
    pub pronunciations: Vec<Arc<Pronunciations>>,
}

impl Style {
    /// Follows the customs of a region, such as `GB`.
    pub fn set_region(&mut self, region: &str) {
        let day_first = ["AU", "GB", "IE", "IN", "NZ", "UK", "ZA"];
        self.is_day_first = day_first.iter().any(|known| known.eq_ignore_ascii_case(region));
    }
}

/// The directions in a text that a model understands, and so must be given untouched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tags {
    #[default]
    None,
    /// Such as `<laugh>`.
    Angled,
    /// Such as `[in a low voice]`, and speaker marks such as `<|speaker:1|>`.
    Bracketed,
}

/// The most bytes in a tag. It is less than any chunk.
pub(crate) const MAX_TAG_BYTES: usize = 80;
/// Starts a speaker mark, which belongs with the words after it.
pub(crate) const TURN_MARK: &str = "<|";

impl Tags {
    /// The bytes of each tag in a text.
    pub(crate) fn find(self, text: &str) -> Vec<std::ops::Range<usize>> {
        let pairs: &[_] = match self {
            Self::None => &[],
            Self::Angled => &[("<", ">")],
            Self::Bracketed => &[("[", "]"), (TURN_MARK, "|>")],
        };
        let find = |&(opener, closer): &(&'static str, &'static str)| {
            text.match_indices(opener).filter_map(move |(start, _)| {
                let tag = &text[start..start + text[start..].find(closer)? + closer.len()];
                (tag.len() <= MAX_TAG_BYTES && (opener == "[" || !tag.contains(' ')))
                    .then_some(start..start + tag.len())
            })
        };
        pairs.iter().flat_map(find).collect()
    }
}
