mod properties;

use super::*;
use crate::{Literacy, Pronunciations, Tags};

fn english() -> Style {
    Style { language: Some("en".into()), ..Style::default() }
}

fn as_written(tags: Tags) -> Style {
    Style { as_written: true, tags, ..Style::default() }
}

fn segments(segmenter: Segmenter) -> Vec<Segment> {
    segmenter
        .filter_map(|piece| if let Ok(Piece::Speech(segment)) = piece { Some(segment) } else { None })
        .collect()
}

/// The pieces, with a bar between each two.
fn read_as(text: &str, style: Style) -> String {
    let describe = |piece| match piece {
        Ok(Piece::Speech(segment)) => segment.text,
        Ok(Piece::Silence(length)) => format!("({length:?})"),
        Ok(Piece::Voice(name)) => format!("({})", name.unwrap_or_default()),
        Err(_) => "(error)".to_owned(),
    };
    Segmenter::new(text, style).map(describe).collect::<Vec<_>>().join("|")
}

/// In a language whose numbers are left alone.
fn assert_read(cases: &[(&str, &str)]) {
    assert_read_in("xx", cases);
}

fn assert_english(cases: &[(&str, &str)]) {
    assert_read_in("en", cases);
}

fn assert_read_in(language: &str, cases: &[(&str, &str)]) {
    let read = |text| read_as(text, Style { language: Some(language.into()), ..Style::default() });
    let wrong: Vec<_> =
        cases.iter().map(|&(text, wanted)| (read(text), wanted)).filter(|(a, b)| a != b).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn only_the_end_of_a_sentence_ends_a_segment() {
    assert_read(&[
        (
            "Dr. Vale paid $3.50, e.g. in coins. \"Why?\" J. Doe asked!",
            "Dr. Vale paid $3.50, e.g. in coins.|\"Why?\"|J. Doe asked!",
        ),
        (
            "\"Why?\" she asked. So do I. See No. 5 and p. 12.",
            "\"Why?\" she asked.|So do I.|See No. 5 and p. 12.",
        ),
        ("It was 12.5. The next was 13. Good.", "It was 12.5.|The next was 13.|Good."),
        ("雨停了。「走吧！」好吗？", "雨停了。|「走吧！」|好吗？"),
        ("Buy:\nmilk\neggs\n\nDr. Vale\ncame.", "Buy:|milk|eggs|Dr. Vale came."),
        ("See Vol. XII. He said no. I left.", "See Vol. XII.|He said no.|I left."),
        ("Well… maybe...not", "Well…|maybe...|not"),
    ]);
    assert_eq!(
        read_as("Am 3. Mai war es. Gut.", Style { language: Some("de".into()), ..english() }),
        "Am dritten Mai war es.|Gut."
    );
}

#[test]
fn other_programs_markup_gives_its_words_alone() {
    assert_read(&[
        ("\n<think>Let me see.\n\nIt is <b>four</b>.</think>\n\nFour.", "Four."),
        ("It wrote <think> and went on.", "It wrote|and went on."),
        ("<pitch=-.3>Say so.</pitch>", "Say so."),
        ("[Say](+2) [it](-1) [so](/sˈO/).", "Say it so."),
        (
            "<speak><say-as interpret-as='date'>May</say-as> <phoneme ph='ɹeɪn'>rain</phoneme></speak>",
            "May rain",
        ),
        ("<!DOCTYPE html><html><head><title>News</title></head><body><nav>Home</nav><main>Hi.</main>", "Hi."),
        ("> 5 means high\n\n> 5 people came", "> 5 means high|5 people came"),
        ("Then MR. Pike came.", "Then MR. Pike came."),
    ]);
}

#[test]
fn markup_is_silent_and_its_words_are_kept() {
    assert_read(&[
        ("## Plan\n- **Pack** the _tent_\n* [x] ~~Go~~ `now`", "Plan|Pack the tent|Go now"),
        ("See [the guide](https://a.b/c_(d) \"T\") and ![a cat](c.png).", "See the guide and a cat."),
        ("> Quoted\n> text.\n\n---\n\n```rust\nlet a\n```", "Quoted text.|let a"),
        ("| Name | Age |\n|---|--:|\n| Pat | 7 |", "Name, Age|Pat, 7"),
        ("A <b>bold</b> one<br>and <!-- no --> R&amp;D.[^1]", "A bold one|and R&D."),
        ("snake_case, 2*3 and 2 * 3", "snake_case, 2*3 and 2 * 3"),
        ("All set ✅ see you 👋🏽! 👨‍👩‍👧", "All set see you!"),
        ("\u{1b}[1;32mThe cafe\u{301}’s\u{1b}[0m open", "The café's open"),
        ("It’s ca\u{ad}fe\u{301} ﬁne\u{200b}ly\0 ＡＢ", "It's café finely AB"),
        ("If a < b stop. <|im_end|> Go <laugh> on.", "If a < b stop.|Go on."),
        ("... --- ” 👋", ""),
    ]);
    assert_eq!(read_as("**5** 👋", as_written(Tags::None)), "**5** 👋");
}

#[test]
fn what_only_looks_like_markup_keeps_its_words() {
    assert_read(&[
        (
            "m[0][1], [yes][no], calls[name](a.b), [Smith](sic)",
            "m 0 1, yes no, calls name (a.b), Smith (sic)",
        ),
        ("Use [^abc] or [the guide][1].[2][3] See[^note] [it](docs/a).", "Use abc or the guide.|See it."),
        ("**a*b** is *not* it, f*ck", "a*b is not it, fck"),
        ("这是**重要**的, **B**old, *one*s", "这是重要的, Bold, ones"),
        (
            "Use <voice> here, or the <div> tag, or a <b>bold</b> one.",
            "Use voice here, or the div tag, or a bold one.",
        ),
    ]);
    assert_english(&[
        ("2**10, x**2, length*width", "two to the power of ten, x to the power of two, length times width"),
        ("5*(3+2) or 3 *4", "five times (three plus two) or three times four"),
        ("In 1914<sup>3</sup>, 10<sup>6</sup>", "In nineteen fourteen, ten to the power of six"),
        ("Dark.<sup>1</sup> The 4<sup>th</sup> x<sub>i</sub>", "Dark.|The fourth x i"),
        ("1<sup>1</sup>/<sub>2</sub> cups", "one and a half cups"),
        (
            "Set $HOME, so $x = 0.25$ and $$n$$ cost $5.",
            "Set home, so x equals zero point two five and n cost five dollars.",
        ),
        ("10\u{a0}000, 1\u{202f}500 or 1_000_000", "ten thousand, one thousand five hundred or one million"),
    ]);
}

#[test]
fn what_a_page_would_not_show_is_silent() {
    assert_read(&[
        ("<script>if (a<b) go()</script><style>p{}</style>Hello", "Hello"),
        ("<｜end▁of▁sentence｜> Next <<SYS>> words.", "Next SYS words."),
        ("> [!WARNING]\n> Do not.", "WARNING|Do not."),
        ("Good :tada::+1: job :D ;-) <3", "Good job"),
    ]);
}

#[test]
fn a_tag_in_code_is_only_words() {
    let text = "`<break time=abc>` ``<voice name=a>``\n```xml\n<voice name=b>\n```\n<!-- <voice name=c> -->` <voice name=d>Go";
    assert_read(&[(text, "break time=abc voice name=a|voice name=b|(d)|Go")]);
    assert_eq!(crate::voices_named(text).collect::<Vec<_>>(), [Ok("d".to_owned())]);
    let read = read_as(text, as_written(Tags::None));
    assert!(read.matches('(').count() == 1 && read.contains("(d)"), "{read}");
    assert_eq!(read_as("`<laugh>` `<|im_end|>`", Style { tags: Tags::Angled, ..english() }), "laugh im_end");
}

#[test]
fn a_doubtful_mark_is_judged_by_the_next_words() {
    assert_english(&[
        ("It orbits the Sun. The end.", "It orbits the Sun.|The end."),
        ("It hit 9 °C. Ice melted.", "It hit nine degrees Celsius.|Ice melted."),
        ("Take Main St. Then go to St. Thomas.", "Take Main Street.|Then go to Saint Thomas."),
        ("Try plan B. Plan A failed.", "Try plan B.|Plan A failed."),
        ("Ask J. K. Theroux in the U.S. He knows.", "Ask J K Theroux in the U S.|He knows."),
        (
            "Lee et al. (1999) came at 8 p.m. EDT.",
            "Lee et al. (nineteen ninety-nine) came at eight P M E D T.",
        ),
        ("\"Why?\" I asked. \"Go!\" He said no more.", "\"Why?\" I asked.|\"Go!\"|He said no more."),
    ]);
    assert_read(&[
        (
            "Es gibt z. B. Äpfel, i. d. R. Obst. Siehe Abs. 2.",
            "Es gibt z. B. Äpfel, i. d. R. Obst.|Siehe Abs. 2.",
        ),
        ("« Viens. » Il part. « Où ? » dit-elle.", "« Viens. »|Il part.|« Où ? » dit-elle."),
        ("Er ging. »Wohin?«", "Er ging.|»Wohin?«"),
        ("「元気？」と聞いた。はい。", "「元気？」と聞いた。|はい。"),
    ]);
}

#[test]
fn a_line_of_wrap_width_ends_before_what_plainly_starts_an_item() {
    let line = "it is cheaper than all the other options we saw";
    for (next, said) in [
        ("**Speed**: fast", "Speed: fast"),
        ("🔹 fast", "fast"),
        ("The rest", "The rest"),
        ("II. Speed", "2. Speed"),
    ] {
        assert_read(&[(&format!("{line}\n{next}"), &format!("{line}|{said}"))]);
    }
    assert_read(&[(&format!("{line}:\nfast"), &format!("{line}:|fast"))]);
}

#[test]
fn a_roman_numeral_that_numbers_an_item_or_a_heading_is_a_number() {
    assert_read(&[
        ("I. One\nII. Two\nIV. Four\nV. Five", "1. One|2. Two|4. Four|5. Five"),
        ("i) one\nii) two", "1) one|2) two"),
        ("I\n\nRain.\n\n## XIV\nSun.", "1|Rain.|14|Sun."),
        (
            "I. M. Pei built.\n\nV. Smith came.\n\nIV fluids ran.\n\nI",
            "I. M. Pei built.|V. Smith came.|IV fluids ran.|I",
        ),
    ]);
}

#[test]
fn an_entry_takes_no_other_word_with_it_and_may_have_marks() {
    let read = |list, text| {
        read_as(
            text,
            Style { pronunciations: vec![Pronunciations::parse(list).unwrap().into()], ..english() },
        )
    };
    assert_eq!(read("million = mill", "$2 million"), "two mill dollars");
    assert_eq!(read("M = mega", "$2 M"), "two dollars mega");
    let list = "A* = a star\n__init__ = dunder init\n--force = dash dash force\n👍 = thumbs up";
    assert_eq!(
        read(list, "Run A*, `__init__`, --force 👍"),
        "Run a star, dunder init, dash dash force thumbs up"
    );
    assert_eq!(read(list, "a force, *a* init, **a** b"), "a force, a init, a b");
}

#[test]
fn an_item_ends_with_its_line_and_a_wrapped_line_does_not() {
    let text = "Title\r\n\r\nMilk\nEggs\nThe river ran past the mill and on to the sea where\nLondon lay. The end\n\n";
    let found = segments(Segmenter::new(text, english()));
    assert_eq!(
        found.iter().map(|segment| (segment.text.as_str(), segment.boundary)).collect::<Vec<_>>(),
        [
            ("Title", Boundary::Paragraph),
            ("Milk", Boundary::Line),
            ("Eggs", Boundary::Line),
            ("The river ran past the mill and on to the sea where London lay.", Boundary::Sentence),
            ("The end", Boundary::End)
        ]
    );
}

#[test]
fn controls_take_effect_anywhere() {
    assert_read(&[
        ("<break time=\"500ms\"/>One <BREAK time='1.5 s'> two.<break/>", "(500ms)|One|(1.5s)|two.|(500ms)"),
        ("<voice name=“amy”>Hi,</voice> she said.", "(amy)|Hi,|()|she said."),
        ("<break time=\"31s\"/><break time=\"-1s\"/><voice id=\"a\">", "(error)|(error)|(error)"),
        ("One [Pause:1.5s] two [pause: now] [pause:31s]", "One|(1.5s)|two pause: now|(error)"),
        ("<voice of reason> spoke", "voice of reason spoke"),
    ]);
}

#[test]
fn a_spoken_word_keeps_the_span_of_the_written_one() {
    let text = "Hi. 👋 **Pay** $15, Zoe\u{308}!";
    let segment = segments(Segmenter::new(text, english())).remove(1);
    assert_eq!(segment.text, "Pay fifteen dollars, Zoë!");
    let words: Vec<_> = segment.words().into_iter().map(|word| (word.text, word.span)).collect();
    let wanted = [("Pay", 8..11), ("$15", 14..17), ("$15", 14..17), ("Zoe\u{308}", 19..23)];
    assert_eq!(words, wanted.map(|(text, span)| (text.to_owned(), span)));
}

#[test]
fn the_earlier_list_wins_and_any_list_beats_the_rules() {
    let list = |text| Arc::new(Pronunciations::parse(text).unwrap());
    let style =
        Style { pronunciations: vec![list("sql = sequel"), list("SQL = no\n4x4 = jeep")], ..english() };
    assert_eq!(read_as("SQL in a 4x4, 2 times", style), "sequel in a jeep, two times");
}

#[test]
fn without_a_language_only_english_is_rewritten() {
    assert_eq!(read_as("Wir haben 3 Katzen.", Style::default()), "Wir haben 3 Katzen.");
    assert_eq!(read_as("We have 3 of them. 4.", Style::default()), "We have three of them.|four.");
}

#[test]
fn a_run_on_sentence_is_cut_at_clause_marks_before_words() {
    let found = segments(Segmenter::new("we waited for the slow train, ".repeat(25), english()));
    assert_eq!(found.len(), 4);
    assert!(found.iter().all(|segment| segment.text.ends_with("train,")));
    assert_eq!(found[0].boundary, Boundary::Continuation);
}

#[test]
fn only_a_long_opening_clause_with_more_to_come_is_spoken_by_itself() {
    let (clause, rest) = ("Well, when the last of the boats had come in,", "we went home to bed.");
    let sentence = format!("{clause} {rest}");
    assert_eq!(read_as(&format!("{sentence} {sentence}"), english()), format!("{clause}|{rest}|{sentence}"));
    assert!(!read_as(&format!("{clause} we left."), english()).contains('|'));
    assert_eq!(segments(Segmenter::open(format!("{clause} we went home to b"), english()))[0].text, clause);
}

#[test]
fn a_first_sentence_can_be_kept_whole() {
    let text = "When the rain had stopped and the sun was out, we all went to look at the river.";
    let segmenter = || Segmenter::new(text, english());
    assert_eq!([segments(segmenter()).len(), segments(segmenter().starting_whole()).len()], [2, 1]);
}

#[test]
fn a_models_own_tags_reach_it_whole() {
    let read = |text: &str| read_as(text, Style { tags: Tags::Bracketed, ..english() });
    assert_eq!(read("Hi. <|speaker:1|>Yes?<|speaker:0|>\n\nNo."), "Hi.|<|speaker:1|>Yes?|<|speaker:0|> No.");
    assert_eq!(read("[Sighs 2x. Then, loudly] Go. [Open. End"), "[Sighs 2x. Then, loudly] Go.|Open.|End");
    for start in ["word ".repeat(58), "语".repeat(290)] {
        assert_eq!(
            read(&format!("{start}[in a low voice] on")),
            format!("{}|[in a low voice] on", start.trim())
        );
    }
    assert_eq!(
        read_as("Funny! <laugh> <b>Yes</b>", Style { tags: Tags::Angled, ..english() }),
        "Funny! <laugh> Yes"
    );
}

#[test]
fn whole_sentences_are_joined_up_to_a_chunk() {
    let lengths =
        |segmenter| segments(segmenter).iter().map(|segment| segment.text.len()).collect::<Vec<_>>();
    let (text, style) = ("Four and twenty blackbirds sang. ".repeat(7), || as_written(Tags::Bracketed));
    assert_eq!(lengths(Segmenter::new(&text, style()).in_chunks(100, false)), [98, 98, 32]);
    assert_eq!(lengths(Segmenter::new(&text, style()).in_chunks(100, true)), [32, 98, 98]);
    let mut dictated = Segmenter::open(&text, style()).in_chunks(100, false);
    dictated.close();
    assert_eq!(lengths(dictated), [32; 7]);
    let chunks = |text: &str, bytes| lengths(Segmenter::new(text, style()).in_chunks(bytes, false));
    assert_eq!(chunks("One. Two.\n\nSix. <|speaker:1|>Ten. Go.", 100), [9, 4, 21]);
    assert_eq!(chunks(&"语".repeat(70), 100), [99, 99, 12]);
    assert_eq!(chunks(&"word ".repeat(100), 1000), [499]);
}

#[test]
fn a_pause_lets_out_only_what_is_surely_a_sentence() {
    let after_pause = |text| {
        let mut segmenter = Segmenter::open(text, Style { tags: Tags::Bracketed, ..english() });
        assert!(segmenter.next().is_none() && !segmenter.may_be_ready());
        segmenter.settle();
        segmenter.next().is_some()
    };
    assert_eq!(["It is.", "Is it?", "好。", "\"Go.\"", "**Go!**"].map(after_pause), [true; 5]);
    assert_eq!(
        ["It costs $3.", "Ask Dr. ", "And then ", " ", "[Sighs. Then stops."].map(after_pause),
        [false; 5]
    );
}

fn joining_tiny(mut segmenter: Segmenter) -> Segmenter {
    segmenter.join_tiny_sentences(true);
    segmenter
}

fn said(segmenter: &mut Segmenter) -> String {
    let text = |piece| if let Ok(Piece::Speech(segment)) = piece { Some(segment.text) } else { None };
    segmenter.filter_map(text).collect::<Vec<_>>().join(" / ")
}

#[test]
fn a_tiny_sentence_joins_a_neighbour_on_its_line() {
    let full = format!("A{}.", "a".repeat(MAX_CHARS - 3));
    for (text, wanted) in [
        ("OK. The boat is here. It leaves at noon.", "OK. The boat is here. / It leaves at noon."),
        ("The boat is here. Yes. It leaves at noon.", "The boat is here. / Yes. It leaves at noon."),
        (
            "The boat is here. Oh. Good!\n\nIt leaves at noon.",
            "The boat is here. Oh. Good! / It leaves at noon.",
        ),
        ("Two. Two. Two. Two. Two. Two. Two.", "Two. Two. Two. / Two. Two. Two. Two."),
        ("好。我们一起去公园吧。走吧！", "好。我们一起去公园吧。走吧！"),
        ("Milk\nEggs", "Milk / Eggs"),
        ("OK. <break/> The boat is here.", "OK. / The boat is here."),
        (
            "<|speaker:0|>Oh. The boat is here. <|speaker:1|>Yes. <|speaker:0|>Good.",
            "<|speaker:0|>Oh. The boat is here. / <|speaker:1|>Yes. / <|speaker:0|>Good.",
        ),
        (&format!("{full} OK."), &format!("{full} / OK.")),
    ] {
        let style = Style { tags: Tags::Bracketed, ..english() };
        assert_eq!(said(&mut joining_tiny(Segmenter::new(text, style))), wanted);
    }
}

#[test]
fn joining_tiny_sentences_holds_nothing_past_a_pause() {
    for (text, at_once, after_pause) in [
        ("Sure.", "", "Sure."),
        ("The boat is here. Good.", "", "The boat is here. Good."),
        ("The boat is here. It lea", "", "The boat is here."),
        ("The boat is here. It leaves at", "The boat is here.", ""),
    ] {
        let mut segmenter = joining_tiny(Segmenter::open(text, english()));
        assert_eq!(said(&mut segmenter), at_once);
        segmenter.settle();
        assert_eq!(said(&mut segmenter), after_pause);
    }
}

#[test]
fn phonemes_in_a_text_or_a_list_stay_with_their_words() {
    let given = |text: &str| {
        let list = Pronunciations::parse("Nguyen = /wɪn/\nSQL = /ˈsiːkwəl/").unwrap();
        let segments =
            segments(Segmenter::new(text, Style { pronunciations: vec![list.into()], ..english() }));
        let marked = |segment: Segment| {
            let Segment { mut text, phonetics, .. } =
                segment.without_unreadable(&Literacy::of(["en"])).unwrap();
            phonetics.iter().rev().for_each(|given| {
                text.insert_str(given.range.end, &format!("={}}}", given.phonemes));
                text.insert(given.range.start, '{');
            });
            text
        };
        segments.into_iter().map(marked).collect::<Vec<_>>().join("|")
    };
    for (text, wanted) in [
        ("Go. Pay $5 to [Kokoro](/kˈOkəɹO/).", "Go.|Pay five dollars to {Kokoro=kˈOkəɹO}."),
        ("In <phoneme alphabet='ipa' ph='nu jɔɹk'>New York</phoneme>.", "In {New York=nu jɔɹk}."),
        (
            "Ask 你好 Nguyen's SQL or [Nguyen](/ŋwɪn/).",
            "Ask {Nguyen=wɪn}'s {S Q L=ˈsiːkwəl} or {Nguyen=ŋwɪn}.",
        ),
        ("See [the docs](/docs/) and <phoneme alphabet='x-sampa' ph='@'>a</phoneme>.", "See the docs and a."),
        ("[It left. It came](/ɪt/) back.", "It left.|It came back."),
    ] {
        assert_eq!(given(text), wanted);
    }
}

#[test]
fn a_word_hyphenated_at_a_lines_end_is_whole_again() {
    assert_english(&[
        ("It is an exam-\nple of a col-\r\n  or.", "It is an example of a color."),
        ("A well-\nknown and long-\ner mother-in-\nlaw.", "A well-known and longer mother-in-law."),
        ("The pre-\nand post-war Anglo-\nSaxon.", "The pre- and post-war Anglo-Saxon."),
    ]);
}

#[test]
fn a_british_reader_puts_the_day_first_where_it_can_be() {
    let mut style = english();
    style.set_region("GB");
    for (text, wanted) in [
        ("3/4/2027", "the third of April, twenty twenty-seven"),
        ("On the 3/25/2027", "On the twenty-fifth of March, twenty twenty-seven"),
        ("2027-03-04, due 1/2", "the fourth of March, twenty twenty-seven, due the first of February"),
    ] {
        assert_eq!(read_as(text, style.clone()), wanted);
    }
}
