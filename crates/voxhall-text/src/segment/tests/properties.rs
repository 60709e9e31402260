//! What holds for any text.

use fastrand::Rng;

use super::*;

/// Bits of every kind of markup, to be thrown together.
const SCRAPS: &[&str] = &[
    "a",
    "Word",
    " ",
    "\n",
    ".",
    "?",
    ",",
    "the ",
    "。",
    "”",
    "é",
    "e\u{301}",
    "Dr",
    "3",
    "I",
    "$",
    "-",
    "*",
    "_",
    "[",
    "]",
    "(",
    ")",
    "<",
    ">",
    "|",
    "#",
    "`",
    "\r",
    "\\",
    "&amp;",
    "&",
    "!",
    ":",
    "/",
    "@",
    "😀",
    "\0",
    "\u{200d}",
    "语",
    "…",
    "—",
    "<break time=\"1s\"/>",
    "[pause:1s]",
    "<break",
    "<voice name=\"a\">",
    "</voice>",
    "<b>",
    "<laugh>",
    "<!--",
    "<think>",
    "</think>",
    "-->",
    "<|speaker:1|>",
    "http://",
    "1. ",
    "```",
    "=",
    "~",
    "℃",
    "ﬁ",
    "\u{2029}",
    "【",
    "•",
    "\t",
    "The ",
    "B",
    "IV",
    "said",
    "»",
    "\u{a0}",
    "000",
    "<sup>",
    "</sup>",
    "<style>",
    "</style>",
    "\u{feff}",
    "^",
    "](/ˈa/)",
    "<phoneme ph='ɪ'>",
    "</phoneme>",
    "a-\n",
];

fn random_parts(rng: &mut Rng) -> Vec<&'static str> {
    let chosen = rng.usize(2..SCRAPS.len());
    let scraps = rng.choose_multiple(SCRAPS, chosen);
    (0..rng.usize(0..300)).map(|_| *scraps[rng.usize(..scraps.len())]).collect()
}

fn random_style(rng: &mut Rng) -> Style {
    let tags = [Tags::None, Tags::Angled, Tags::Bracketed][rng.usize(..3)];
    let list =
        Pronunciations::parse("Word = were de\na a = b\n语 = yu\na* = star\n😀 = grin\n3 = tree\nb = /bi/")
            .unwrap();
    Style {
        language: rng
            .choice([None, Some("en"), Some("de"), Some("es"), Some("fr")])
            .flatten()
            .map(Into::into),
        as_written: rng.u8(..5) == 0,
        is_day_first: tags == Tags::None,
        tags,
        pronunciations: rng.bool().then(|| list.into()).into_iter().collect(),
    }
}

#[test]
fn text_in_any_pieces_is_read_as_the_whole_is() {
    let mut rng = Rng::with_seed(8);
    for _ in 0..2250 {
        let (text, style) = (random_parts(&mut rng).concat(), random_style(&mut rng));
        let opening = [|segmenter| segmenter, Segmenter::starting_whole, joining_tiny][rng.usize(..3)];
        let (mut segmenter, mut found, mut rest) =
            (opening(Segmenter::open("", style.clone())), Vec::new(), &text[..]);
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.ceil_char_boundary(rng.usize(1..8)));
            segmenter.push(piece);
            found.extend(segmenter.by_ref());
            rest = after;
        }
        segmenter.close();
        found.extend(segmenter.by_ref());
        assert!(segmenter.is_finished(), "{text:?}");
        assert_eq!(found, opening(Segmenter::new(&text, style)).collect::<Vec<_>>(), "{text:?}");
    }
}

#[test]
fn any_text_gives_segments_that_keep_their_promises() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..1500 {
        let (parts, style, chunk) = (random_parts(&mut rng), random_style(&mut rng), rng.bool());
        let (text, mut found) = (parts.concat(), Vec::new());
        let mut segmenter = Segmenter::open("", style);
        segmenter.join_tiny_sentences(rng.bool());
        if chunk {
            segmenter = segmenter.in_chunks(100, rng.bool());
        }
        for part in parts {
            segmenter.push(part);
            if rng.u8(..20) == 0 {
                segmenter.settle();
                found.extend(segmenter.by_ref());
            }
        }
        segmenter.close();
        let (written, mut reached) = (text.chars().collect::<Vec<_>>(), 0);
        for piece in found.into_iter().chain(segmenter) {
            let Ok(Piece::Speech(segment)) = piece else { continue };
            let (said, words) = (&segment.text, segment.words());
            assert!(if chunk { said.len() <= 100 } else { said.chars().count() <= MAX_CHARS }, "{text:?}");
            assert!(
                !said.contains(char::is_control) && !said.contains("  ") && said.trim() == said,
                "{said:?}"
            );
            assert!(!words.is_empty() && words.len() == word_ranges(said).len(), "{text:?}");
            for word in words {
                assert!(word.span.start >= reached, "{text:?}");
                assert_eq!(word.text, String::from_iter(&written[word.span.clone()]));
                reached = word.span.start;
            }
        }
    }
}

#[test]
fn no_word_is_lost_repeated_or_reordered() {
    let frames = [
        "{}",
        "{},",
        "{}.",
        "{}?",
        "**{}**",
        "_{}_",
        "`{}`",
        "[{}](http://a.b)",
        "\"{}\"",
        "({})",
        "<b>{}</b>",
        "<{}>",
        "\n- {}",
        "\n\n# {}",
        "\n> {}",
        "\n| {} |",
        "{}\n",
        "{} 😀",
        "{}…",
        "{}。",
        "{} 12",
        "$3 {}",
        "{} <break/>",
        "[{}]",
        "{} <",
        "{}\u{200b}",
        "Dr. {}",
        "{} 7:05 PM",
        "{} -",
        "{}!\"",
        "*{}",
        "[{}",
    ];
    let mut rng = Rng::with_seed(9);
    for _ in 0..500 {
        let word = |number: usize| {
            format!(
                "zq{}zq",
                number.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>()
            )
        };
        let (words, variety) =
            ((0..rng.usize(1..200)).map(word).collect::<Vec<_>>(), rng.usize(1..=frames.len()));
        let text: String =
            words.iter().map(|word| frames[rng.usize(..variety)].replace("{}", word) + " ").collect();
        let read = read_as(&text, random_style(&mut rng));
        let found: Vec<_> =
            read.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| word.starts_with("zq")).collect();
        assert_eq!(found, words, "{text:?}");
    }
}

/// Quadratic work on a megabyte would take hours, so this needs no clock.
#[test]
fn a_megabyte_of_anything_is_read_to_its_end() {
    let read = |unit: &str| {
        let text = unit.repeat((1 << 20) / unit.len()) + "\n\nMarmalade.";
        let mut segmenter = Segmenter::open("", english());
        for piece in text.split_inclusive(|_| true).collect::<Vec<_>>().chunks(4096) {
            segmenter.push(&piece.concat());
            segmenter.by_ref().for_each(drop);
        }
        segmenter.close();
        assert!(
            matches!(segmenter.last(), Some(Ok(Piece::Speech(end))) if end.text == "Marmalade."),
            "{unit}"
        );
    };
    // This test outlasts the rest of its crate's, which would leave the other cores idle.
    std::thread::scope(|scope| {
        for unit in ["a", "语", "7", "[", "<a", "a.", "*", "😀", "\n", "](", "&", "<break/>", "<style>"] {
            scope.spawn(move || read(unit));
        }
    });
}

#[test]
fn the_voices_named_are_those_that_speak() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..500 {
        let text = random_parts(&mut rng).concat();
        let voices = Segmenter::new(&text, english()).filter_map(|piece| match piece {
            Ok(Piece::Voice(name)) => name.map(Ok),
            other => other.err().map(Err),
        });
        assert!(voices.eq(crate::voices_named(&text)), "{text:?}");
    }
}
