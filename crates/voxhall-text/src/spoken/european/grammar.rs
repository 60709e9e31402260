//! Number words, from CLDR's rules, in agreement with their nouns.

use super::locale::Locale;
use crate::spoken::token::{Token, is_listed};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gender {
    Masculine,
    Feminine,
}

/// Of a noun that is written `singular|plural`, or once for both.
pub(super) fn inflected(noun: &str, is_plural: bool) -> &str {
    noun.split_once('|').map_or(noun, |(singular, plural)| if is_plural { plural } else { singular })
}

impl Locale {
    fn spelled(&self, rules: &str, value: u64) -> String {
        let words =
            i64::try_from(value).ok().and_then(|n| intl::spellout::spell_rule_set(self.code, rules, n));
        // CLDR marks the joints of compounds with soft hyphens.
        words.map_or_else(|| value.to_string(), |words| words.replace('\u{ad}', ""))
    }

    /// With no gender, as in counting.
    pub(super) fn cardinal(&self, value: u64, gender: Option<Gender>) -> String {
        let rules = match gender {
            None => "spellout-numbering",
            Some(Gender::Masculine) => "spellout-cardinal-masculine",
            // A German plural does not show its gender.
            Some(_) if self.is_german() && value > 1 => "spellout-cardinal-masculine",
            Some(Gender::Feminine) => "spellout-cardinal-feminine",
        };
        self.spelled(rules, value)
    }

    /// In German it ends in `e`, to which the case adds.
    pub(super) fn ordinal(&self, value: u64, gender: Gender, is_plural: bool) -> String {
        if self.is_german() {
            return self.spelled("spellout-ordinal", value);
        }
        let words = self.spelled(
            if gender == Gender::Feminine {
                "spellout-ordinal-feminine"
            } else {
                "spellout-ordinal-masculine"
            },
            value,
        );
        // CLDR misspells the Spanish for 800th.
        let words = if self.code == "es" { words.replace("octingésim", "octingentésim") } else { words };
        match self.code {
            _ if !is_plural => words,
            "it" => {
                words.trim_end_matches(['o', 'a']).to_owned()
                    + if gender == Gender::Feminine { "e" } else { "i" }
            }
            _ => words.replace(' ', "s ") + "s",
        }
    }

    pub(super) fn year(&self, value: u64) -> String {
        match (value / 100, value % 100) {
            (century @ 11..=19, rest) if self.is_german() => {
                let rest = if rest == 0 { String::new() } else { self.cardinal(rest, None) };
                format!("{}hundert{rest}", self.cardinal(century, None))
            }
            _ => self.cardinal(value, None),
        }
    }

    pub(super) fn one_by_one(&self, digits: &str) -> String {
        let values = digits.chars().filter_map(|digit| digit.to_digit(10));
        values.map(|digit| self.cardinal(digit.into(), None)).collect::<Vec<_>>().join(" ")
    }

    /// Digits that count nothing, as in an address.
    pub fn in_name(&self, digits: &str) -> String {
        let value = digits.parse().ok().filter(|_| digits.len() <= 2 && !digits.starts_with('0'));
        value.map_or_else(|| self.one_by_one(digits), |value| self.cardinal(value, None))
    }

    /// A guess from the ending of its first word.
    pub(super) fn gender(&self, noun: &str) -> Gender {
        let word = format!("^{}", noun.split([' ', '|']).next().unwrap_or_default().to_lowercase());
        let longest = |endings: &str| {
            let is_ending = |ending: &&str| word.ends_with(ending) || word.ends_with(&format!("{ending}s"));
            endings.split_ascii_whitespace().filter(is_ending).map(str::len).max()
        };
        if longest(self.feminine_endings) > longest(self.masculine_endings) {
            Gender::Feminine
        } else {
            Gender::Masculine
        }
    }

    pub(super) fn is_function_word(&self, token: Token) -> bool {
        let word = token.text().to_lowercase();
        is_listed(self.function_words, &word) || is_listed(self.articles, &word)
    }

    pub(super) fn is_noun(&self, token: Token) -> bool {
        token.is_word() && token.is_capitalised() == self.is_german() && !self.is_function_word(token)
    }

    /// An abbreviation or an ordinal leaves its full stop where that plainly ends a sentence too.
    pub(super) fn before_final_stop<'a>(&self, last: Token<'a>) -> Token<'a> {
        let next = last.next();
        let is_final = next.is_edge() || next.is_capitalised() && self.is_function_word(next);
        if last.is(".") && is_final { last.prev() } else { last }
    }

    /// As in `une heure` and `deux heures`.
    pub(super) fn counted(&self, count: u64, noun: &str) -> String {
        let words = self.cardinal(count, Some(self.gender(noun)));
        let noun = inflected(noun, self.is_plural(count, false));
        format!("{words} {}", if is_millions(count) { self.after(self.of, noun) } else { noun.to_owned() })
    }

    pub(super) fn is_plural(&self, whole: u64, has_decimals: bool) -> bool {
        if self.code == "fr" { whole >= 2 } else { whole != 1 || has_decimals }
    }

    /// As in `de dollars`, `d'euros` and `all'ora`. `word` may be empty.
    pub(super) fn after(&self, word: &str, noun: &str) -> String {
        match (self.code, word, noun.starts_with(['a', 'e', 'é', 'h', 'i', 'o', 'u'])) {
            ("fr", "de", true) => format!("d'{noun}"),
            ("it", "al", true) => format!("all'{noun}"),
            _ => format!("{word} {noun}").trim_start().to_owned(),
        }
    }
}

/// Such a number is itself a noun.
pub(super) fn is_millions(count: u64) -> bool {
    count > 0 && count.is_multiple_of(1_000_000)
}
