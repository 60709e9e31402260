use super::*;
use crate::{Piece, Pronunciations, Segmenter, Style};

const SPELLED_LANGUAGES: [&str; 6] = ["en", "de", "es", "fr", "it", "pt"];

pub(crate) fn applied(text: &str, edits: &[Edit]) -> String {
    let (mut said, mut done) = (String::new(), 0);
    for edit in edits {
        assert!(done <= edit.range.start && !edit.range.is_empty(), "{text:?}: {edits:?}");
        said.push_str(&text[done..edit.range.start]);
        said.push_str(&edit.said);
        done = edit.range.end;
    }
    (said + &text[done..]).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn said(text: &str, language: &str) -> String {
    applied(text, &edits(text, language, Setting::default()))
}

#[test]
fn english_forms_are_said_as_listed() {
    let lines = include_str!("../../testdata/spoken-forms.tsv").lines();
    let mut wrong = Vec::new();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with("# ")) {
        let (written, expected) = line.split_once('\t').unwrap_or((line, line));
        let said = said(written, "en");
        if said != expected {
            wrong.push(format!("{written}\n    expected {expected}\n    but said {said}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn other_languages_are_said_and_divided_as_listed() {
    let lines = include_str!("../../testdata/other-languages.tsv").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with("# ")) {
        let [language, written, expected] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let style = Style { language: Some(language.into()), ..Style::default() };
        let sentences = Segmenter::new(written, style).map(|piece| match piece {
            Ok(Piece::Speech(segment)) => segment.text,
            other => panic!("{other:?}"),
        });
        assert_eq!(sentences.collect::<Vec<_>>().join("|"), expected, "{written}");
    }
}

#[test]
fn a_language_with_no_table_keeps_its_digits() {
    assert_eq!(said("Dr. Roth betaalt 3,50 € voor USB.", "nl"), "Dr. Roth betaalt 3,50 € voor USB.");
}

#[test]
fn addresses_are_said_in_the_language() {
    assert_eq!(
        said("Siehe https://example.de/24.", "de"),
        "Siehe example Punkt de Schrägstrich vierundzwanzig."
    );
    assert_eq!(said("Escribe a ana@example.es.", "es"), "Escribe a ana arroba example punto es.");
    assert_eq!(said("请访问example.com获取", "zh"), "请访问example 点 com获取");
    assert_eq!(said("3 https://example.org/a", ""), "3 example.org/a");
}

#[test]
fn each_edit_covers_only_what_it_replaces() {
    let text = "Pay $2.4 million for 30 km by 7:05 PM.";
    let written: Vec<_> =
        edits(text, "en", Setting::default()).into_iter().map(|edit| &text[edit.range]).collect();
    assert_eq!(written, ["$2.4", "million", "30", "km", "7:05", "PM"]);
}

#[test]
fn english_is_told_from_other_languages() {
    for text in ["The café opens at 9.", "Call Maria de la Cruz if you can.", "I have 3 cats.", "It is 5 μm."]
    {
        assert_eq!(looks_english(text), Some(true), "{text}");
    }
    for text in [
        "Das kostet 5 Euro.",
        "Il a 3 chats et un chien.",
        "Tengo 2 gatos.",
        "我有3个iPhone手机",
        "Мне 20 лет.",
    ] {
        assert_eq!(looks_english(text), Some(false), "{text}");
    }
    for text in ["", "3, 2, 1", "No.", "Berlin 1989", "example.com"] {
        assert_eq!(looks_english(text), None, "{text}");
    }
}

#[test]
fn any_text_gives_ordered_edits_and_leaves_no_digit() {
    let pieces = "0 1 2 3 7 12 00 05 30 202 555 0147 1987 99999999999999999999999999999999999999999 ３ ٣ ½ ² ⁻ ₂ \
        . . , : - - – − / / ( ) + = < > $ € £ % ° ' \" # @ & ~ _ ? × x e s st th k m h in ft sq km am p T Z A I V IX \
        US USD USB Rs Dr St No Mar May Fri v www com https:// call code on the million Henry Chapter \
        º ª er Uhr Mai de las am R min Mio av J C siglo é \u{301} 雨 İ ß";
    let pieces: Vec<_> = pieces.split(' ').chain([" "; 20]).collect();
    let list = Pronunciations::parse("a = b\nİ = i\n1 2 = x\n雨 = 雪\n. = stop\né = e").unwrap();
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..5000 {
        // A few pieces at a time, so that they fall into the long patterns too.
        let few: Vec<_> = (0..rng.usize(2..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let text: String = (0..rng.usize(1..14)).map(|_| few[rng.usize(..few.len())]).collect();
        for language in SPELLED_LANGUAGES {
            assert!(!said(&text, language).contains(|c: char| c.is_ascii_digit()), "{language} {text:?}");
        }
        said(&text, "nl");
        applied(&text, &list.edits(&text));
        looks_english(&text);
    }
}

#[test]
fn words_beside_numbers_are_never_lost_or_reordered() {
    let forms =
        "1 21 3. 1.250,50 -4 € R$ km % 7h30 08:00 3/4/2027 1/2 2.º 5e 1° Dr. Sr. etc. Mio. 8-12 / , .";
    let (forms, mut rng) = (forms.split(' ').collect::<Vec<_>>(), fastrand::Rng::with_seed(6));
    for _ in 0..500 {
        let words: Vec<_> =
            ('a'..='f').map(|letter| format!("{}{letter}s", ["Wq", "wq"][rng.usize(..2)])).collect();
        let mut text = String::new();
        for word in &words {
            (0..rng.usize(..4)).for_each(|_| text += &format!("{} ", forms[rng.usize(..forms.len())]));
            text += &format!("{word} ");
        }
        for language in SPELLED_LANGUAGES {
            let said = said(&text, language);
            let kept = said.split(|c: char| !c.is_alphabetic()).filter(|word| word.get(1..2) == Some("q"));
            assert_eq!(kept.collect::<Vec<_>>(), words, "{language} {text:?}");
        }
    }
}

/// These would take minutes if a rule read to the end from every token.
#[test]
fn long_runs_take_linear_time() {
    for piece in
        ["1,", "22,", "1.", "1-", "1 ", "a.", "A.", "A ", "a@", "a.com/", "a.com?", "²", "$", "9", "I"]
    {
        said(&piece.repeat(20_000), "en");
    }
    for piece in ["1,", "111.", "111 ", "1-", "1/", "a.", "°", "€", "9", "1h", "1:"] {
        said(&piece.repeat(10_000), "de");
        said(&piece.repeat(10_000), "es");
    }
}
