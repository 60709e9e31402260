//! Roman numerals, told from the words and initialisms that have the same letters.

use super::numerals::{cardinal, ordinal};
use super::token::{Reading, Token};
use super::vocabulary::{is_function_word, is_name};

#[rustfmt::skip]
const VALUES: [(&str, u32); 13] = [
    ("M", 1000), ("CM", 900), ("D", 500), ("CD", 400), ("C", 100), ("XC", 90), ("L", 50), ("XL", 40), ("X", 10),
    ("IX", 9), ("V", 5), ("IV", 4), ("I", 1),
];
const LABELS: &str = "chapter chapters ch part parts book volume vol act scene section article appendix title \
    phase stage type class level grade tier war bowl episode season series round psalm canto table figure mark \
    division schedule vatican";
const RULERS: &str = "albert alexander alfonso alfred amenhotep augustus benedict boniface carlos catherine charles \
    christian clement constantine darius david edward elizabeth felipe ferdinand francis frederick george gregory \
    gustav harald henry innocent isabella ivan james john joseph leo leopold louis ludwig malcolm margrethe mary \
    mehmed napoleon nicholas otto paul peter philip pius ramesses ramses richard robert thutmose urban victor \
    wilhelm william";
const RANKS: &str = "king queen pope emperor empress tsar czar prince sultan pharaoh kaiser";
/// Valid numerals that are far more often something else.
const LOOKALIKES: &str = "C D L M CC CD CI CM CV DC DI LI MC MD MI ML MM MV CLI DIV MIX";

pub(crate) fn value(letters: &str) -> Option<u32> {
    let (mut rest, mut total) = (letters, 0);
    for (symbol, size) in VALUES {
        let repeats = if matches!(symbol, "M" | "C" | "X" | "I") { 3 } else { 1 };
        for _ in 0..repeats {
            let Some(after) = rest.strip_prefix(symbol) else { break };
            (rest, total) = (after, total + size);
        }
    }
    rest.is_empty().then_some(total)
}

pub(super) fn numeral(token: Token) -> Option<Reading> {
    let (prev, next) = (token.prev(), token.next());
    let is_contraction = token.then("'").and_then(Token::then_word).is_some_and(|ending| !ending.is("s S"));
    let is_joined = token.width() == 1 && token.then("- . &").and_then(Token::then_word).is_some();
    if is_contraction || is_joined || token.is_attached() || token.runs_on() {
        return None;
    }
    if token.is("ii iii iv vii viii ix") && (token.then(")").is_some() || prev.is_in_any_case(LABELS)) {
        return Some(token.say(cardinal(value(&token.text().to_uppercase())?)));
    }
    let number = value(token.text()).filter(|_| !token.is(LOOKALIKES))?;
    let label = if prev.prev().is_in_any_case("vol ch") { token.prev_past_stop() } else { prev };
    let has_rank = is_name(prev) && prev.prev().is_in_any_case(RANKS);

    if label.is_in_any_case(LABELS) {
        let is_war = label.is_in_any_case("war") && label.prev().is_in_any_case("world");
        let is_numeral = is_war || token.width() > 1 || label.is_capitalised() && !may_be_pronoun(token);
        return is_numeral.then(|| token.say(cardinal(number)));
    }
    if has_rank || prev.is_capitalised() && prev.is_in_any_case(RULERS) {
        let opens_sentence = prev.prev().is_edge() && (next.is("was had of") || next.text().ends_with("ed"));
        let is_numeral = match token.text() {
            "I" => {
                has_rank || opens_sentence || !next.is_word() || next.is("of and or in to at by from with")
            }
            // `Malcolm X`, and an initial as in `John V. Smith`.
            "V" | "X" => !prev.is("Malcolm") && (token.then(".").is_none() || !is_name(next.next())),
            _ => number < 40,
        };
        return is_numeral.then(|| token.say(format!("the {}", ordinal(number))));
    }
    if token.width() == 1 || token.is("XL XX XXX") {
        return None;
    }
    if is_name(prev) && prev.prev().is_capitalised() && prev.prev().is_in_any_case(RULERS) && number <= 4 {
        return Some(token.say(format!("the {}", ordinal(number))));
    }
    let is_in_list = prev.is("and to or - –") && prev.prev().is_word() && value(prev.prev().text()).is_some();
    let is_unmistakable = token.is("II III") || token.width() > 2 && number < 40 || token.width() > 4;
    // Any word has a capital at the start of a sentence, as in "Start IV fluids".
    let is_sequel = is_name(prev) && !prev.is_capitals() && number < 40;
    let is_sequel = is_sequel && (!prev.prev().is_edge() || !next.is_word() || is_function_word(next));
    (is_unmistakable || is_in_list || is_sequel).then(|| token.say(cardinal(number)))
}

/// Whether the `I` after a label might be the speaker, as in "The Book I Read".
fn may_be_pronoun(token: Token) -> bool {
    let next = token.next();
    let is_verb_of_label = next.is_lowercase() && next.text().ends_with('s') || next.is("and of in to or");
    token.is("I")
        && next.is_word()
        && (!is_verb_of_label || token.prev().prev().is_in_any_case("the this that"))
}
