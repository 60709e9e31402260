//! Faults in how text is taken.

use serde_json::json;
use voxhall_audio::decode_mp3;

use crate::support::{NATIVE_RATE, Process, peak, pinned, story, with};

#[test]
fn fifty_thousand_characters_are_spoken_to_the_last_word() {
    let server = Process::ready(&["--max-text-length", "51000"]);
    let fast = |text: &str| server.api.samples(&with(pinned(text), json!({"speed": 4})));
    let last = "The last word is marmalade.";
    let lengths = [1, 2].map(|sentences| fast(&(story(sentences) + last)).len());

    let text = story(1064) + last;
    assert!(text.len() > 50_000);
    let (audio, ending) = (fast(&text), fast(last));
    assert_eq!(audio.len(), lengths[0] + 1063 * (lengths[1] - lengths[0]));
    assert!(audio.ends_with(&ending[500..]));

    let refusal = server.api.speak(&pinned(&"é".repeat(51_001)));
    assert_eq!(refusal.status, 400);
    assert_eq!(refusal.json()["message"], "the text has 51001 characters, and the limit is 51000");
}

#[test]
fn a_scrap_with_nothing_to_say_gives_a_short_silent_clip() {
    let server = Process::ready(&[]);
    for scrap in ["...", "---", "”", "👋🏽", " \n", "\0"] {
        let audio = server.api.samples(&pinned(scrap));
        assert!((1..NATIVE_RATE).contains(&audio.len()) && peak(&audio) == 0, "{scrap:?}");
        assert!(!decode_mp3(server.api.speak(&json!({"input": scrap})).audio()).unwrap().0.is_empty());
    }
    assert_eq!(server.api.speak(&pinned("")).status, 400);
}

#[test]
fn one_word_is_said_once_and_whole() {
    let server = Process::ready(&[]);
    for (word, seed) in ["No.", "7", "OK"].into_iter().flat_map(|word| (0..3).map(move |seed| (word, seed))) {
        let audio = server.api.samples(&with(pinned(word), json!({"temperature": null, "seed": seed})));
        let loud: Vec<_> = audio.chunks(NATIVE_RATE / 100).map(|slice| peak(slice) > 1000).collect();
        let hundredths = loud.iter().filter(|&&is_loud| is_loud).count();
        assert!(
            (15..100).contains(&hundredths) && loud.len() < 300,
            "{word}: {hundredths} of {}",
            loud.len()
        );
        assert!(!loud[loud.len() - 2], "{word} is cut off");
    }
}

#[test]
fn awkward_text_is_spoken_without_harm() {
    let server = Process::ready(&[]);
    for text in [
        "9".repeat(320),
        "w".repeat(320),
        "a\u{1}90S [[h@l'oU]] <speak> ^_$ \u{202e}b".into(),
        "é\u{301}.".repeat(40),
    ] {
        assert!(peak(&server.api.samples(&with(pinned(&text), json!({"speed": 4})))) > 1000, "{text}");
    }
}

/// The first of these crashes eSpeak NG 1.51, and the others are of kinds that do. Other versions may
/// simply read them.
#[test]
fn text_that_crashes_espeak_costs_one_request_at_most() {
    let server = Process::ready(&[]);
    let before = server.api.samples(&pinned("Still here."));
    for text in [
        ".X.".repeat(99),
        "a.a.".to_owned() + &"\u{200d}".repeat(200),
        "[[I.[[I.".to_owned() + &",°".repeat(140),
    ] {
        let status = server.api.speak(&with(pinned(&text), json!({"speed": 4}))).status;
        assert!([200, 500].contains(&status));
        assert!(server.api.samples(&pinned("Still here.")) == before);
    }
}
