//! Compares a text with what a recogniser heard.

use std::io::Write;

use flate2::write::ZlibEncoder;
use unicode_normalization::UnicodeNormalization;

use crate::duration::is_syllable;
use crate::spoken::{self, looks_english, to_figures};
use crate::words::is_unspaced;
use crate::{Tags, word_ranges};

/// In one place, this many letters more or fewer are words that were dropped or added, and not misheard.
const LOST_LETTERS: usize = 4;
const CHANGED_LETTERS: usize = 9;
/// In English the recogniser is good enough that a missing word of so many is missing from the take.
const LOST_ENGLISH_LETTERS: usize = 2;
/// A recogniser mishears a name or two. Beyond this share of the letters, something else was said.
const MOST_WRONG: f64 = 0.35;
const ALWAYS_FORGIVEN: usize = 4;
/// As in "seven hundred and".
const LETTERS_PER_DIGIT: usize = 9;
/// Outside English, a recogniser may itself drop or add a word of fewer letters than this.
const SLIP_LETTERS: usize = 8;
/// Sentences that are less alike than this, letter by letter, have only chance in common.
const LEAST_ALIKE: f64 = 0.4;
/// The mean log probability of the tokens of a transcript that the recogniser is sure of.
const SURE: f32 = -0.4;
/// Even the smallest Whisper has been seen to get the gist of these.
const TESTED_LANGUAGES: [&str; 10] = ["de", "en", "es", "fr", "it", "ja", "ko", "pt", "ru", "zh"];

/// Words that sound like a number.
const HOMOPHONES: [(&str, &str); 7] = [
    ("won", "one"),
    ("a", "one"),
    ("to", "two"),
    ("too", "two"),
    ("for", "four"),
    ("forth", "four"),
    ("ate", "eight"),
];

/// Whether a take says its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    /// The transcript differs, but the recogniser is too weak in the language for that to prove anything.
    Inconclusive,
}

/// How a transcript differs from its text, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    None,
    /// A short word more or fewer, or other characters where a language has several ways to write a word.
    Slight,
    Plain,
}

/// The pairs of indices of a longest common subsequence.
pub fn common_items<T: PartialEq>(first: &[T], second: &[T]) -> Vec<(usize, usize)> {
    let width = second.len() + 1;
    let mut lengths = vec![0_u16; (first.len() + 1) * width];
    for (row, column) in
        (0..first.len()).rev().flat_map(|row| (0..second.len()).rev().map(move |column| (row, column)))
    {
        let at = row * width + column;
        lengths[at] = match first[row] == second[column] {
            true => lengths[at + width + 1].saturating_add(1),
            false => lengths[at + width].max(lengths[at + 1]),
        };
    }
    let (mut row, mut column, mut pairs) = (0, 0, Vec::new());
    while row < first.len() && column < second.len() {
        if first[row] == second[column] {
            pairs.push((row, column));
            (row, column) = (row + 1, column + 1);
        } else if lengths[(row + 1) * width + column] >= lengths[row * width + column + 1] {
            row += 1;
        } else {
            column += 1;
        }
    }
    pairs
}

/// In lower case, and without punctuation.
pub fn plain_words(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace(['-', '—', '–', '/'], " ");
    word_ranges(&text)
        .into_iter()
        .map(|range| text[range].replace(|c: char| !c.is_alphanumeric(), ""))
        .collect()
}

/// A tag such as `<laugh>` is not read out.
fn untagged(text: &str) -> String {
    let mut text = text.to_owned();
    for tag in [Tags::Angled, Tags::Bracketed].map(|tags| tags.find(&text)).concat() {
        text.replace_range(tag.clone(), &" ".repeat(tag.len()));
    }
    text
}

/// How many words are wrong, missing or extra, and how many the text has.
pub fn word_errors(text: &str, heard: &str) -> (usize, usize) {
    let words = plain_words(text);
    (strsim::generic_levenshtein(&words, &plain_words(heard)), words.len())
}

/// How many times smaller zlib makes a text. One that repeats itself shrinks most.
pub fn compression_ratio(text: &str) -> f64 {
    let mut packer = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    let packed = packer.write_all(text.as_bytes()).and_then(|()| packer.finish());
    text.len() as f64 / packed.map_or(1, |bytes| bytes.len()) as f64
}

impl Verdict {
    /// `language` is an ISO code, and `log_probability` the mean over the tokens that were heard.
    pub fn of(text: &str, heard: &str, language: &str, log_probability: f32) -> Self {
        let text = untagged(text);
        let is_english = language == "en" || looks_english(&text) == Some(true);
        let [meant, said] = [&text, heard].map(|text| plain_words(&unaccented(text)));
        let difference = if is_english {
            english_difference(&spoken_words(&text), &spoken_words(heard))
        } else {
            difference(&meant, &said, false).max(changed_digits(&meant, &said))
        };
        if difference == Difference::None {
            return Self::Passed;
        }
        let [meant, said] = [meant, said].map(|words| words.concat());
        let is_sure = log_probability >= SURE;
        let is_proof = if is_english {
            true
        } else if strsim::normalized_levenshtein(&meant, &said) < LEAST_ALIKE {
            // A weak recogniser may write a language in the script of another, and be sure of it.
            TESTED_LANGUAGES.contains(&language) || is_sure && said.contains(|c| meant.contains(c))
        } else {
            is_sure && difference == Difference::Plain
        };
        if is_proof { Self::Failed } else { Self::Inconclusive }
    }
}

/// People leave accents out, and recognisers put them in.
fn unaccented(text: &str) -> String {
    text.nfd().filter(|c| !('\u{300}'..='\u{36f}').contains(c)).nfc().collect()
}

/// English as it is said, with `not` as a word of its own.
fn spoken_words(text: &str) -> Vec<String> {
    let mut text = text.to_owned();
    for edit in spoken::edits(&text, "en", Default::default()).into_iter().rev() {
        text.replace_range(edit.range, &edit.said);
    }
    let text = unaccented(&text).to_lowercase().replace('’', "'");
    plain_words(&text.replace("cannot", "can not").replace("can't", "can not").replace("n't", " not"))
}

fn digits(words: &[String]) -> String {
    words.iter().flat_map(|word| word.chars()).filter(|&c| c.is_ascii_digit() || c == '.').collect()
}

/// Makes one word of any two that `others` has as one, such as `every one`.
fn join_compounds(words: &[String], others: &[String]) -> Vec<String> {
    let mut joined: Vec<String> = Vec::new();
    for word in words {
        match joined.last_mut().filter(|last| {
            others.contains(&format!("{last}{word}")) && !words.contains(&format!("{last}{word}"))
        }) {
            Some(last) => last.push_str(word),
            None => joined.push(word.clone()),
        }
    }
    joined
}

/// One wrong number or lost negation changes what a sentence says, however few letters it is.
fn english_difference(text: &[String], heard: &[String]) -> Difference {
    let by_sound = |words: &[String]| {
        let number = |word: &String| {
            HOMOPHONES.iter().find(|(other, _)| other == word).map_or(word.clone(), |pair| pair.1.to_owned())
        };
        digits(&to_figures(&words.iter().map(number).collect::<Vec<_>>()))
    };
    let negations =
        |words: &[String]| words.iter().filter(|word| ["not", "knot"].contains(&word.as_str())).count();
    let (text, heard) = (&join_compounds(text, heard), &join_compounds(heard, text));
    let [meant, said] = [text, heard].map(|words| to_figures(words));
    // Whisper often writes a time of day as `3.30`.
    let is_time = |word: &String| word.split_once('.').is_some_and(|(_, minutes)| minutes.len() == 2);
    let as_times: Vec<_> =
        said.iter().map(|word| if is_time(word) { word.replace('.', "") } else { word.clone() }).collect();
    let has_same_numbers = [&said, &as_times].map(|said| digits(said)).contains(&digits(&meant))
        || by_sound(text) == by_sound(heard);
    if has_same_numbers && negations(text) == negations(heard) {
        difference(&meant, &said, true)
    } else {
        Difference::Plain
    }
}

/// Outside English, numbers can be compared only where both sides have as many in digits.
fn changed_digits(text: &[String], heard: &[String]) -> Difference {
    let count =
        |words: &[String]| words.iter().filter(|word| word.contains(|c: char| c.is_ascii_digit())).count();
    if count(text) == count(heard) && digits(text) != digits(heard) {
        Difference::Plain
    } else {
        Difference::None
    }
}

/// There is none if nothing was dropped, repeated or invented. Words that are only spelled otherwise pass, and so
/// do numbers, which may be written in digits on one side and in words on the other.
fn difference(text: &[String], heard: &[String], is_english: bool) -> Difference {
    let (mut from, mut wrong, mut worst) = ((0, 0), 0, Difference::None);
    for to in common_items(text, heard).into_iter().chain([(text.len(), heard.len())]) {
        let [meant, said] = [text[from.0..to.0].concat(), heard[from.1..to.1].concat()];
        let digits = meant.chars().chain(said.chars()).filter(|c| c.is_numeric()).count();
        // `$15` is `15 dollars`.
        let is_unit = !is_english
            && to.0 - from.0 + to.1 - from.1 == 1
            && text[..from.0].last().is_some_and(|word| word.contains(char::is_numeric));
        let too_many = if is_english && said.is_empty() {
            LOST_ENGLISH_LETTERS
        } else if (meant.is_empty() || said.is_empty()) && !is_unit {
            LOST_LETTERS
        } else {
            CHANGED_LETTERS + digits * LETTERS_PER_DIGIT
        };
        let gap = meant.chars().count().abs_diff(said.chars().count());
        if gap >= too_many {
            let is_slip = gap < SLIP_LETTERS && !meant.contains(is_syllable) && !said.contains(is_syllable);
            worst = worst.max(if is_slip { Difference::Slight } else { Difference::Plain });
        }
        wrong += if digits > 0 || is_unit { 0 } else { strsim::levenshtein(&meant, &said) };
        from = (to.0 + 1, to.1 + 1);
    }
    let letters = text.concat();
    let is_misspelled = wrong > ALWAYS_FORGIVEN.max((MOST_WRONG * letters.chars().count() as f64) as usize);
    worst.max(match is_misspelled {
        _ if heard.is_empty() && !letters.is_empty() => Difference::Plain,
        true if letters.contains(is_unspaced) => Difference::Slight,
        true => Difference::Plain,
        false => Difference::None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "When the rain stopped, Siobhan paid twenty pounds for the well-kept boat.";

    fn is_faithful(text: &str, heard: &str) -> bool {
        let verdict = Verdict::of(text, heard, "en", -1.0);
        assert_ne!(verdict, Verdict::Inconclusive);
        verdict == Verdict::Passed
    }

    #[test]
    fn outside_english_only_what_the_recogniser_cannot_have_caused_fails() {
        use Verdict::*;
        let french = "Le bateau part à midi, et le marché ferme peu après.";
        let chinese = "这个问题我们还没办法说清楚。";
        let dutch = "De boot vertrekt om twaalf uur.";
        // The verdicts when the recogniser is sure, and when it is not.
        for (language, text, heard, wanted) in [
            ("fr", "Ete ou hiver, a cote.", "Été où hiver, à côté.", [Passed, Passed]),
            ("fr", french, "Le bateau part à midi, et le marché ferme donc peu après.", [Inconclusive; 2]),
            ("fr", french, "Le bateau part à midi, peu après.", [Failed, Inconclusive]),
            ("fr", french, "Demain, il pleuvra sur toute la côte.", [Failed, Failed]),
            ("fr", french, "", [Failed, Failed]),
            ("zh", chinese, "這個問題我們還沒办法说清楚", [Inconclusive; 2]),
            ("zh", chinese, "我们还没办法说清楚", [Failed, Inconclusive]),
            ("nl", dutch, "Morgen regent het langs de hele kust.", [Failed, Inconclusive]),
            ("sr", "Брод полази у подне.", "Brod polazi u podne.", [Inconclusive; 2]),
            // Babble may be taken for any language.
            ("cy", TEXT, "Wen y rhain stopio.", [Failed, Failed]),
        ] {
            assert_eq!([-0.1, -0.8].map(|sure| Verdict::of(text, heard, language, sure)), wanted, "{heard}");
        }
    }

    #[test]
    fn a_mishearing_passes_and_a_changed_sentence_does_not() {
        let passing = [
            "when the rain stopped Shivon paid £20 for the well kept boat",
            "When the reign stopped, Siobhan paid 20 pounds for a wellkept boat.",
        ];
        assert_eq!(passing.map(|heard| is_faithful(TEXT, heard)), [true; 2]);
        let failing = [
            "Siobhan paid twenty pounds for the well-kept boat.",
            "When the rain stopped, rain stopped, Siobhan paid twenty pounds for the well-kept boat.",
            "When the rain stopped, Siobhan paid twenty pounds for the well-kept boat. Thank you.",
            "When the rain stopped, Siobhan paid twenty pounds for the well-kept",
            "Wend a brown stamp, shove on pad plenty hounds fur a wool cap bit.",
            "",
        ];
        assert_eq!(failing.map(|heard| is_faithful(TEXT, heard)), [false; 6]);
        assert!(is_faithful("It is 15 dollars, or 10 percent.", "It is $15, or 10%."));
        assert!(!is_faithful("He paid twenty pounds for the boat and sailed home.", "He paid 20."));
        assert!(is_faithful("<|speaker:1|>[in a low voice] No.", "No."));
        assert!(is_faithful("No. <laugh>", "Know.") && !is_faithful("No.", ""));
    }

    #[test]
    fn a_wrong_number_or_a_lost_short_word_fails_however_each_is_written() {
        for (text, passing, failing) in [
            ("It costs $15.50.", "It costs fifteen dollars and fifty cents.", "It costs $50.50."),
            ("In nineteen eighty-four we left.", "In 1984, we left.", "In 1994 we left."),
            ("Add one thousand nine hundred and five.", "Add 1905.", "Add 1,950."),
            ("A hundred came at 7:00.", "100 came at seven o'clock.", "100 came at 11 o'clock."),
            ("Press four to go on.", "Press for to go on.", "Press 5 to go on."),
            ("Call 555-0142.", "Call 5550142.", "Call 555-0143."),
            ("Take 2.5 spoons.", "Take two point five spoons.", "Take 25 spoons."),
            ("Come at 3:30.", "Come at 3.30.", "Come at 3.13."),
            ("It is second-hand.", "It is secondhand.", "It is third hand."),
            ("Do not open it.", "Don't open it.", "Do open it."),
            ("You can't stay here.", "You cannot stay here.", "You can stay here."),
            ("Give it to Dr. Lee now.", "Give it to Doctor Li now.", "Give to Dr. Lee now."),
        ] {
            assert_eq!([passing, failing].map(|heard| is_faithful(text, heard)), [true, false], "{text}");
        }
        let french = |heard| Verdict::of("Le bateau part à 15 heures.", heard, "fr", -0.1);
        assert_eq!(
            ["Le bateau part à quinze heures.", "Le bateau part à 16 heures."].map(french),
            [Verdict::Passed, Verdict::Failed]
        );
    }

    #[test]
    fn errors_count_whole_words() {
        assert_eq!(word_errors("One two, three four.", "one too three four five"), (2, 4));
    }
}
