//! The little grammar that the rules need in order to judge a word's neighbours.

use super::token::{Reading, Token};

/// Words that are neither names nor things to count.
const FUNCTION_WORDS: &str = "a about after again all also always am an and any are as at be because been before \
    but by can could did do does down each every for from had has have he her here his how however i if in into is \
    it its just let me more my next no not now of off on once only or our out over per perhaps plus please she \
    should since so some than that the their them then there these they this those though thus to today too \
    towards under unless until up us versus was we were what when where whereas which while who why will with \
    would yes yet you your";
const IRREGULAR_PLURALS: &str = "people men women children feet sheep fish staff";
const CLOSERS: &str = "\" ' ” » ) ]";

pub(super) fn is_function_word(token: Token) -> bool {
    token.is_word() && token.is_in_any_case(FUNCTION_WORDS)
}

pub(super) fn is_name(token: Token) -> bool {
    token.is_capitalised() && !is_function_word(token)
}

/// Whether a number before it probably counts it.
pub(super) fn is_plural(token: Token) -> bool {
    let has_ending = token.width() > 3 && token.text().ends_with('s') && !token.text().ends_with("ss");
    token.is_lowercase() && has_ending && !is_function_word(token) || token.is(IRREGULAR_PLURALS)
}

/// Whether the tokens describe the noun after them, as in "a five dollar bill".
pub(super) fn describes_noun(first: Token, last: Token) -> bool {
    let noun = last.then("-").unwrap_or(last).next();
    first.prev().is_in_any_case("a an") && noun.is_word() && !is_function_word(noun)
}

/// Whether the full stop after an abbreviation also ends the sentence.
pub(super) fn ends_sentence(stop: Token) -> bool {
    let next = stop.next();
    let is_closed = next.is(CLOSERS) && stop.touches_next();
    let next = if is_closed { next.next() } else { next };
    next.is_edge() || next.is(".") || next.is_capitalised() && !next.touches_prev() && is_function_word(next)
}

/// The last token of an abbreviation: its full stop, unless the sentence needs that.
pub(super) fn with_own_stop(word: Token) -> Token {
    word.then(".").filter(|&stop| !ends_sentence(stop)).unwrap_or(word)
}

/// English may mark a vowel that starts a syllable, as in `naïve` and `coöperate`. A name keeps its mark.
pub(super) fn without_diaeresis(word: Token) -> Option<Reading> {
    let pairs = [("aï", "ai"), ("eë", "ee"), ("oö", "oo")];
    let (marked, plain) =
        pairs.into_iter().find(|(marked, _)| word.is_lowercase() && word.text().contains(marked))?;
    Some(word.say(word.text().replace(marked, plain)))
}
