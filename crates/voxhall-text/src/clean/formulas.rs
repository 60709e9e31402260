//! Stars and dollar signs, which are silent as markup but not in a sum or a price.

use super::ahead::Ahead;
use super::characters::is_space;
use super::{Cleaner, Effect, Step};

const MAX_RUN: usize = 64;
/// These follow a star within a word: one that hides letters, or the German one for all genders.
const WORD_ENDINGS: &[&str] = &["ck", "tch", "innen"];

impl Cleaner {
    pub(super) fn stars<'a>(&self, text: Ahead<'a>) -> Step<'a> {
        let end = text.skip(MAX_RUN, |c| c == '*');
        let (len, next) = (text.up_to(end).len(), end.first().unwrap_or('\n'));
        let may_close = !self.is_literal() && (self.emphasis == len || self.emphasis > 2);
        let is_between = (self.previous.is_ascii_alphanumeric() || ")]".contains(self.previous))
            && (next.is_ascii_alphanumeric() || next == '(')
            && !may_close;
        let is_spaced = self.previous.is_whitespace() && self.line.last.is_some() && is_space(next);
        let joins_digits = self.line.last.is_some_and(|c| c.is_ascii_digit()) && next.is_ascii_digit();
        let is_in_word = || {
            self.line.last_word().eq_ignore_ascii_case("sh")
                || WORD_ENDINGS.iter().any(|ending| end.strip(ending).is_some())
        };
        let is_exponent =
            || !next.is_alphabetic() || next != 'k' && !end.after_first().starts_with(char::is_alphabetic);
        let effect = match len {
            1 if is_spaced || joins_digits || is_between && !is_in_word() => Effect::Text("*".into()),
            2 if is_spaced && end.after_first().starts_with(|c| c.is_ascii_digit())
                || is_between && is_exponent() =>
            {
                Effect::Text("^".into())
            }
            _ if may_close => Effect::Emphasis(0),
            _ if self.emphasis == 0 && !next.is_whitespace() && !".,;:!?)".contains(next) => {
                Effect::Emphasis(len)
            }
            _ => Effect::Nothing,
        };
        (effect, end)
    }

    /// Around a formula, or before the name of a variable.
    pub(super) fn dollars<'a>(&self, text: Ahead<'a>) -> Option<Step<'a>> {
        let end = text.skip(3, |c| c == '$');
        if end.starts_with(|c| c.is_ascii_digit()) && text.up_to(end).len() == 1 {
            return None;
        }
        if self.is_in_formula && !self.previous.is_whitespace() {
            return Some((Effect::Formula(false), end));
        }
        if text.up_to(end).len() == 2 {
            return Some((Effect::Formula(!self.is_in_formula), end));
        }
        let opens = !self.previous.is_ascii_alphanumeric()
            && end.starts_with(|c| c.is_ascii_alphabetic() || "\\{".contains(c));
        let name_end = opens.then(|| end.skip(4, |c| c.is_ascii_uppercase()))?;
        let name = end.up_to(name_end);
        // As in `$US5`.
        let is_price = !name.is_empty() && name_end.starts_with(|c| c.is_ascii_digit());
        (!is_price).then_some((Effect::Formula(name.len() < 2), end))
    }
}
