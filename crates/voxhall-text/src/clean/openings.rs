//! What the words after a doubtful mark show of it.

use super::Ahead;

/// English words that have a capital only at the start of a sentence.
const STARTERS: &str = "After And As At Before But For He Her His How However If In It Its My Now Our She So That The \
    Their Then There These They This Those We What When Where Why You Your";
const AFTER_TIMES: &str =
    "UTC GMT ET PT CT EST EDT CST CDT MST MDT PST PDT CET CEST BST Eastern Central Pacific";
const SPEECH_VERBS: &str = "said says asked asks cried shouted whispered replied answered called exclaimed demanded \
    yelled screamed muttered added";
const LONGEST_WORD: usize = 12;

/// What follows the word. It looks no further than the first letter that rules out the whole list.
fn listed<'a>(text: Ahead<'a>, list: &str) -> Option<Ahead<'a>> {
    list.split_ascii_whitespace().find_map(|word| {
        let end = word.chars().try_fold(text, |rest, c| (rest.first()? == c).then(|| rest.after_first()))?;
        (!end.starts_with(char::is_alphanumeric)).then_some(end)
    })
}

pub(crate) fn starts_sentence(text: Ahead) -> bool {
    listed(text, STARTERS).is_some()
}

pub(crate) fn starts_with_zone(text: Ahead) -> bool {
    listed(text, AFTER_TIMES).is_some()
}

/// As in `"Wait!" Tom cried.`
pub(crate) fn names_speaker(text: Ahead) -> bool {
    text.starts_with(char::is_uppercase)
        && !starts_sentence(text)
        && text
            .skip(LONGEST_WORD, char::is_alphabetic)
            .strip(" ")
            .and_then(|verb| listed(verb, SPEECH_VERBS))
            .is_some()
}

/// The `B.` of `z. B.`
pub(crate) fn starts_with_initial(text: Ahead) -> bool {
    text.starts_with(char::is_alphabetic) && text.after_first().starts_with(|c| c == '.')
}

/// French sets it off with a space. In German it opens, and touches its word.
pub(crate) fn starts_with_closer(text: Ahead) -> bool {
    text.strip("»").is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}
