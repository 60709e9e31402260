//! Phonemes in a text: Kokoro's `[word](/phonemes/)` and SSML's `<phoneme>`. The words stay, for models that read
//! no phonemes.

use std::ops::Range;

use super::ahead::Ahead;
use super::tags::attribute;
use super::{Cleaner, Effect, Step};
use crate::phonemes::is_ipa;

const MAX_PHONEMES: usize = 300;

/// The phonemes of some characters of the original text.
#[derive(Clone)]
pub(crate) struct Respelling {
    pub span: Range<usize>,
    pub phonemes: String,
}

/// `text` follows a label. With no symbol of IPA's own, `(/docs/)` is a link.
pub(super) fn target(text: Ahead) -> Option<Step> {
    let (phonemes, end) =
        text.strip("(/")?.closed_by(MAX_PHONEMES, '/').filter(|(inside, _)| is_ipa(inside))?;
    Some((Effect::PhonemesEnd(Some(phonemes)), end.strip(")")?))
}

pub(super) fn element(text: Ahead) -> Option<Step> {
    if let Some(end) = text.strip("</phoneme>") {
        return Some((Effect::PhonemesEnd(None), end));
    }
    let (attributes, end) = text.strip("<phoneme ")?.closed_by(MAX_PHONEMES, '>')?;
    let is_ipa = attribute(attributes, "alphabet").is_none_or(|name| name.eq_ignore_ascii_case("ipa"));
    Some((Effect::Phonemes(attribute(attributes, "ph").filter(|_| is_ipa).unwrap_or_default()), end))
}

impl Cleaner {
    /// Ends the open label at the character `end`.
    pub(super) fn respell(&mut self, phonemes: Option<&str>, end: usize) {
        let (start, earlier) = std::mem::replace(&mut self.label, (usize::MAX, String::new()));
        let (phonemes, len) = (phonemes.map_or(earlier, str::to_owned), self.cleaned.text.len());
        let has_words = len > 0 && self.cleaned.origin(len - 1..len).start >= start;
        self.respellings
            .extend((has_words && !phonemes.is_empty()).then_some(Respelling { span: start..end, phonemes }));
    }
}
