//! SubRip and WebVTT, as words with their times.
//!
//! A cue is known by its line of times alone, since people's files drop numbers and blank lines, and mix the two
//! ways to write a time.

use std::ops::Range;

use super::{Chapter, Document, DocumentError, Scope, count_words, has_words};
use crate::clean::guarded;

const SOUNDS: &str = "descriptions of sounds";
const TAGS: [&str; 13] =
    ["b", "c", "em", "font", "i", "lang", "phoneme", "ruby", "s", "span", "strong", "u", "v"];
const MOST_SECONDS: f64 = 24.0 * 3600.0;
/// All of a cue's speech is held at once.
const MOST_CUE_BYTES: usize = 4000;

#[derive(Clone, Debug, PartialEq)]
pub struct TimedText {
    pub text: String,
    /// In seconds. It ends no later than the next starts, unless the two start together.
    pub time: Range<f64>,
}

pub(super) fn is_captions(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default();
    let timed = if is_number(first) { lines.next().unwrap_or_default() } else { first };
    first.split_whitespace().next() == Some("WEBVTT") || is_timing(timed)
}

pub(super) fn read(text: &str, scope: Scope) -> Result<Document, DocumentError> {
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let starts: Vec<_> = (0..lines.len()).filter(|&at| is_timing(lines[at])).collect();
    let is_vtt = text.trim_start().starts_with("WEBVTT");
    // Automatic captions time each word, and show the last line again above the new one.
    let (rolls, mut shown) = (text.contains("><c>"), Vec::new());
    let mut document = Document::default();
    for (index, &start) in starts.iter().enumerate() {
        let refusal = |cause| DocumentError::Cue { line: start + 1, cause };
        let time = times(lines[start]).map_err(refusal)?;
        let body = body(&lines[start + 1..], starts.get(index + 1).map(|next| next - start - 1), is_vtt);
        if body.iter().map(|line| line.len()).sum::<usize>() > MOST_CUE_BYTES {
            return Err(refusal("its text is too long to be a subtitle"));
        }
        let plain: Vec<_> = body.iter().map(|line| plain(line)).filter(|line| !line.is_empty()).collect();
        let mut words = plain
            .iter()
            .filter(|line| !rolls || !shown.contains(*line))
            .cloned()
            .collect::<Vec<_>>()
            .join(" ");
        shown = plain;
        if scope == Scope::Work {
            let spoken = without_sounds(&words);
            *document.left_out.entry(SOUNDS).or_default() +=
                count_words(&words).saturating_sub(count_words(&spoken));
            words = spoken;
        }
        document.cues.extend(has_words(&words).then(|| TimedText { text: guarded(&words) + "\n\n", time }));
    }
    document.cues.sort_by(|a, b| a.time.start.total_cmp(&b.time.start));
    for index in 1..document.cues.len() {
        let (next, time) = (document.cues[index].time.start, &mut document.cues[index - 1].time);
        if next > time.start {
            time.end = time.end.min(next);
        }
    }
    let text = document.cues.iter().map(|cue| cue.text.as_str()).collect();
    Ok(Document { chapters: vec![Chapter { title: None, text }], ..document })
}

fn is_number(line: &str) -> bool {
    !line.is_empty() && line.bytes().all(|byte| byte.is_ascii_digit())
}

/// Editors turn two hyphens into a dash, and people drop one.
fn split_at_arrow(line: &str) -> Option<(&str, &str)> {
    let (start, end) = line.split_once('>')?;
    Some((start.trim_end().strip_suffix(['-', '–', '—'])?.trim_end_matches('-'), end))
}

fn is_timing(line: &str) -> bool {
    let start = split_at_arrow(line).map(|(start, _)| start.trim());
    start.is_some_and(|start| {
        start.split([':', ',', '.']).all(is_number) && start.split([':', ',', '.']).count() > 2
    })
}

fn times(line: &str) -> Result<Range<f64>, &'static str> {
    let seconds = |written: &str| {
        let time = written.split_whitespace().next()?.replace(',', ".");
        let is_time = time.split([':', '.']).all(is_number) && (1..=2).contains(&time.matches(':').count());
        is_time.then(|| {
            time.split(':').try_fold(0.0, |sum, part| Some(60.0 * sum + part.parse::<f64>().ok()?))
        })?
    };
    let (start, end) = split_at_arrow(line).unwrap_or_default();
    match seconds(start).zip(seconds(end)) {
        None => Err("write its times as 00:01:02,500 --> 00:01:04,000"),
        Some((start, end)) if end < start => Err("it ends before it starts"),
        Some((_, end)) if end > MOST_SECONDS => Err("it ends after more than 24 hours"),
        Some((start, end)) => Ok(start..end),
    }
}

/// A cue's text, from the lines after its times. The next cue's times are `next` lines on.
fn body<'a>(lines: &'a [&'a str], next: Option<usize>, is_vtt: bool) -> &'a [&'a str] {
    let mut body = &lines[..next.unwrap_or(lines.len())];
    // The next cue's number, or its name.
    if let ([rest @ .., last], Some(_)) = (body, next)
        && (is_number(last) || is_vtt && rest.last() == Some(&""))
    {
        body = rest;
    }
    let is_block = |line: &str| matches!(line.split_whitespace().next(), Some("NOTE" | "STYLE" | "REGION"));
    let block = body.windows(2).position(|pair| is_vtt && pair[0].is_empty() && is_block(pair[1]));
    &body[..block.unwrap_or(body.len())]
}

/// Without its tags, the codes that place it, and a speaker's dash.
fn plain(line: &str) -> String {
    let is_tag = |inside: &str| {
        let name = inside.trim_start_matches('/').split([' ', '.']).next().unwrap_or_default();
        TAGS.iter().any(|tag| tag.eq_ignore_ascii_case(name)) || is_timing(&format!("{inside}-->"))
    };
    let line = line.replace("<rt>", "{\\").replace("</rt>", "}").replace("\\N", " ").replace("<br>", " ");
    let line = without(&without(&line, '<', '>', is_tag), '{', '}', |inside| inside.starts_with('\\'));
    let line = html_escape::decode_html_entities(&line);
    let after_dash = line.trim().strip_prefix(['-', '–']).filter(|rest| !rest.starts_with(char::is_numeric));
    after_dash.unwrap_or(&line).trim().to_owned()
}

/// Round brackets within a sentence are an aside, unless they hold only a verb.
fn without_sounds(words: &str) -> String {
    let words = without(words, '[', ']', |inside| !words.contains(&format!("[{inside}](")));
    let is_sound = |inside: &str| {
        let last = inside.rsplit(' ').next().unwrap_or_default().to_lowercase();
        let is_verb = last.len() > 4 && (last.ends_with('s') || last.ends_with("ing"));
        words.trim_start().starts_with(&format!("({inside})"))
            || is_verb && (!inside.contains(' ') || !inside.contains(char::is_lowercase))
    };
    without(&words, '(', ')', is_sound).trim().to_owned()
}

fn without(text: &str, opener: char, closer: char, is_silent: impl Fn(&str) -> bool) -> String {
    let mut parts = text.split(opener);
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once(closer).filter(|(inside, _)| is_silent(inside)) {
            Some((_, after)) => kept.push_str(after),
            None => kept.extend([opener].into_iter().chain(part.chars())),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use crate::{Document, Scope, UTF_8};

    fn cues(file: &str) -> Result<Vec<String>, String> {
        let document =
            Document::read(file.as_bytes(), UTF_8, Scope::Work).map_err(|error| error.to_string())?;
        Ok(document.cues.iter().map(|cue| format!("{:?} {}", cue.time, cue.text.trim())).collect())
    }

    #[test]
    fn subtitles_as_people_save_them_give_the_same_cues() {
        for file in [
            "1\n00:00:01,000 --> 00:00:03,500\nThe ferry left.\n\n2\n00:01:08,000 --> 00:01:10,000\n<i>It came back.</i>\n",
            "\u{feff}\r\n1\r\n0:00:01.0-->0:00:03.5 X1:4\r\n{\\an8}The ferry\r\n\r\nleft.\r\n2\r\n0:01:08 -> 0:01:10\r\n- It came back.",
            "00:01:08,000 --> 00:01:10,000\n(sighs) It came back.\n\n00:00:05,000 --> 00:00:06,000\n[horn]\n♪\n\n\
             00:00:01,000 --> 00:00:03,500\n<font color=\"red\">The ferry</font> left.",
            "WEBVTT - x\nKind: captions\n\nSTYLE\n::cue {}\n\nfirst\n00:01.000 --> 00:03.500 line:0\n<v Ann>The&#32;ferry left.\n\n\
             NOTE not\nspoken\n\nsecond\n01:08.000 --> 01:10.000\n<c.red>It</c> came back.\n",
            "WEBVTT\n\n00:01.000 --> 00:03.500\n \nThe<00:00:02.000><c> ferry left.</c>\n\n00:03.500 --> 00:03.510\nThe ferry left.\n\n\
             01:08.000 --> 01:10.000\nThe ferry left.\nIt came back.",
        ] {
            assert_eq!(
                cues(file).unwrap(),
                ["1.0..3.5 The ferry left.", "68.0..70.0 It came back."],
                "{file}"
            );
        }
    }

    #[test]
    fn a_cue_keeps_its_numbers_and_asides_and_yields_to_the_next() {
        let file =
            "1\n00:00:01,000 --> 00:00:09,000\n42\n\n2\n00:00:02,000 --> 00:00:03,000\n-4 (or so) is < 5\n7";
        assert_eq!(cues(file).unwrap(), ["1.0..2.0 42", "2.0..3.0 -4 (or so) is < 5 7"]);
        let file = "00:01.000 --> 00:02.000\n[Ko](/kˈO/) (UNESCO) (laughs)";
        assert_eq!(cues(file).unwrap(), ["1.0..2.0 [Ko](/kˈO/) (UNESCO)"]);
        assert!(cues("At 10:30 --> go on.\n\n00:00:01,000 --> 00:00:02,000").unwrap().is_empty());
    }

    #[test]
    fn a_wrong_time_is_refused_by_its_line() {
        for (times, cause) in [
            ("00:00:03,000 --> 00:00:01,000", "ends before it starts"),
            ("00:00:03,000 --> soon", "write its times as"),
            ("00:00:03,000 --> 99:00:00,000", "24 hours"),
        ] {
            let refusal = cues(&format!("1\n{times}\nHello.")).unwrap_err();
            assert!(refusal.contains("line 2") && refusal.contains(cause), "{refusal}");
        }
    }
}
