//! The sign of a negative number outside English, which eSpeak takes for a hyphen.

use super::token::{Reading, Token};

/// Other languages get `minus`, which is the word in most of northern and central Europe.
#[rustfmt::skip]
const WORDS: &[(&str, &str)] = &[
    ("ar", "سالب"), ("bg", "минус"), ("ca", "menys"), ("cs", "mínus"), ("cy", "minws"), ("el", "μείον"),
    ("es", "menos"), ("fa", "منفی"), ("fi", "miinus"), ("fr", "moins"), ("he", "מינוס"), ("hi", "माइनस"),
    ("hu", "mínusz"), ("is", "mínus"), ("it", "meno"), ("ja", "マイナス"), ("ka", "მინუს"), ("kk", "минус"),
    ("ko", "마이너스"), ("lv", "mīnus"), ("ml", "മൈനസ്"), ("ne", "माइनस"), ("nl", "min"), ("pt", "menos"),
    ("ru", "минус"), ("sk", "mínus"), ("sr", "минус"), ("sw", "hasi"), ("te", "మైనస్"), ("tr", "eksi"),
    ("uk", "мінус"), ("vi", "âm"), ("zh", "负"),
];

pub(super) fn word(language: &str) -> &'static str {
    WORDS.iter().find(|(code, _)| *code == language).map_or("minus", |(_, word)| word)
}

pub(super) fn is_dash(token: Token) -> bool {
    token.is("- − –")
}

pub(super) fn is_negative(dash: Token) -> bool {
    let is_number = |next: Token| {
        let currency = next.then("$").unwrap_or(next);
        next.is_digits() || currency.is("€ $ £ ¥") && currency.next().is_digits()
    };
    // After a word, a number or its unit, as in `5%-8%` and `3月-5月`, it is a hyphen.
    let follows_number =
        dash.prev().touches_prev() && dash.prev().prev().is_digits() && !dash.prev().is("/ ( =");
    let follows_sum = dash.prev().is("€ $ £") && dash.prev().prev().is_digits();
    let is_hyphen = dash.is_attached()
        || dash.touches_prev() && (follows_number || dash.prev().is(". - ) , %") || follows_sum);
    dash.is("−") || is_dash(dash) && !is_hyphen && dash.joined().is_some_and(is_number)
}

/// With no language, the model is one that reads signs itself.
pub(super) fn sign(token: Token, language: &str) -> Option<Reading> {
    (!language.is_empty() && is_negative(token)).then(|| token.say(word(language)))
}
