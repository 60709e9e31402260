//! What stands between angle brackets: our own controls, a model's directions, and HTML.

use std::cell::Cell;
use std::time::Duration;

use super::ahead::Ahead;
use super::style::{MAX_TAG_BYTES, Style, TURN_MARK, Tags};
use super::{Cleaner, Effect, Gap, MAX_ADDRESS, Step};

const LONGEST_BREAK: Duration = Duration::from_secs(30);
const USUAL_BREAK: Duration = Duration::from_millis(500);
const STRENGTHS: [(&str, u64); 6] =
    [("none", 0), ("x-weak", 100), ("weak", 250), ("medium", 500), ("strong", 750), ("x-strong", 1250)];
const MAX_CONTROL: usize = 200;
const MAX_NAME: usize = 40;
const MAX_SCRIPT: usize = 16_384;

const BLOCKS: &[&str] = &[
    "article",
    "aside",
    "blockquote",
    "details",
    "div",
    "figcaption",
    "figure",
    "footer",
    "h1",
    "h2",
    "h3",
    "h4",
    "h5",
    "h6",
    "header",
    "hr",
    "main",
    "ol",
    "p",
    "pre",
    "section",
    "summary",
    "table",
    "think",
    "ul",
];
const LINES: &[&str] = &["br", "dd", "dt", "li", "tr"];
const CELLS: &[&str] = &["td", "th"];
const INLINE: &[&str] = &[
    "a", "abbr", "b", "big", "body", "center", "cite", "code", "del", "em", "emphasis", "font", "head",
    "html", "i", "ins", "kbd", "mark", "q", "s", "small", "span", "speak", "strong", "sub", "sup", "tbody",
    "thead", "u",
];
/// Directions for Orpheus, which another model would read out.
const SOUNDS: &[&str] = &["chuckle", "cough", "gasp", "giggle", "groan", "laugh", "sigh", "sniffle", "yawn"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TagError {
    #[error(
        "{0:?} is not a break; write it as <break time=\"500ms\"/>, of up to {most} s",
        most = LONGEST_BREAK.as_secs()
    )]
    Break(String),
    #[error("{0:?} names no voice; write it as <voice name=\"amy\">")]
    Voice(String),
}

#[derive(Clone)]
pub(crate) enum Control {
    Silence(Duration),
    Voice(Option<String>),
}

/// Checks the controls in a text, and gives the name in each `<voice>` tag.
pub fn voices_named(text: &str) -> impl Iterator<Item = Result<String, TagError>> {
    // Only the cleaner knows which tags are in code, but it need not read past the last of them.
    let is_control = |&at: &usize| control(Ahead::new(&text[at..], &Cell::default())).is_some();
    let end = text.rmatch_indices(['<', '[']).map(|(at, _)| at).find(is_control).map_or(0, |at| at + 1);
    let (mut cleaner, mut read, style) = (Cleaner::default(), 0, Style::default());
    std::iter::from_fn(move || {
        while read < end {
            read += cleaner.read(&text[read..], true, MAX_ADDRESS, &style);
            cleaner.respellings.clear();
            cleaner.cleaned.forget(cleaner.cleaned.text.len());
            match cleaner.control.take() {
                Some(Ok(Control::Voice(Some(name)))) => return Some(Ok(name)),
                Some(Err(error)) => return Some(Err(error)),
                _ => {}
            }
        }
        None
    })
}

pub(super) fn control(text: Ahead) -> Option<(Result<Control, TagError>, Ahead)> {
    if let Some(end) = text.strip("</voice>") {
        return Some((Ok(Control::Voice(None)), end));
    }
    // Kokoro-FastAPI's.
    if let Some(time) = text.strip("[pause:") {
        let (time, end) = time.closed_by(MAX_NAME, ']')?;
        let refusal = || TagError::Break(text.up_to(end).to_owned());
        let is_time = time.trim_start().starts_with(|c: char| c.is_ascii_digit());
        return is_time.then(|| (duration(time.trim()).map(Control::Silence).ok_or_else(refusal), end));
    }
    let break_tag = text.strip("<break");
    let rest = break_tag.or_else(|| text.strip("<voice"))?;
    if !rest.starts_with(|c| c.is_whitespace() || c == '/' || c == '>') {
        return None;
    }
    let closer = rest.skip(MAX_CONTROL, |c| c != '>' && c != '<');
    let (attributes, end) = (rest.up_to(closer).trim_end_matches('/').trim(), closer.strip(">")?);
    // Words in brackets, as in `<voice>` and `<voice of the narrator>`.
    let is_bare_break = break_tag.is_some() && attributes.is_empty();
    if !is_bare_break && !attributes.contains(|c: char| c == '=' || c.is_ascii_digit()) {
        return None;
    }
    let tag = || text.up_to(end).to_owned();
    let control = match break_tag {
        Some(_) => silence(attributes).map(Control::Silence).ok_or_else(|| TagError::Break(tag())),
        None => attribute(attributes, "name")
            .map(|name| Control::Voice(Some(name.to_owned())))
            .ok_or_else(|| TagError::Voice(tag())),
    };
    Some((control, end))
}

fn duration(time: &str) -> Option<Duration> {
    let time = time.to_ascii_lowercase();
    let (number, per_second) =
        time.strip_suffix("ms").map(|ms| (ms, 1e3)).or(time.strip_suffix('s').zip(Some(1.0)))?;
    let length = Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? / per_second).ok()?;
    (length <= LONGEST_BREAK).then_some(length)
}

fn silence(attributes: &str) -> Option<Duration> {
    if let Some(time) = attribute(attributes, "time") {
        return duration(time);
    }
    let Some(strength) = attribute(attributes, "strength") else {
        return attributes.is_empty().then_some(USUAL_BREAK);
    };
    let (_, milliseconds) = STRENGTHS.iter().find(|(name, _)| name.eq_ignore_ascii_case(strength))?;
    Some(Duration::from_millis(*milliseconds))
}

/// Editors curl the quotes, and shells eat them.
pub(super) fn attribute<'a>(attributes: &'a str, name: &str) -> Option<&'a str> {
    let (equals, _) = attributes.match_indices('=').find(|&(at, _)| {
        attributes[..at].split_whitespace().next_back().is_some_and(|key| key.eq_ignore_ascii_case(name))
    })?;
    let value = attributes[equals + 1..].trim_start();
    let quoted = [&['"', '“', '”'][..], &['\'', '‘', '’']]
        .into_iter()
        .find_map(|quotes| value.strip_prefix(quotes)?.split(quotes).next());
    quoted.or_else(|| value.split_whitespace().next()).map(str::trim).filter(|value| !value.is_empty())
}

/// What follows a comment, a script, a style sheet, or a page's doctype, title or menu. Where a noun is expected, a tag is only spoken of.
pub(super) fn unseen(text: Ahead, expects_noun: bool) -> Option<Ahead> {
    if let Some(comment) = text.strip("<!--") {
        let mut dashes = 0;
        let closer = comment.skip(MAX_ADDRESS, |c| {
            let is_end = c == '>' && dashes >= 2;
            dashes = if c == '-' { dashes + 1 } else { 0 };
            !is_end
        });
        return closer.strip(">");
    }
    if let Some(doctype) =
        ["<!DOCTYPE ", "<!doctype ", "<?xml "].into_iter().find_map(|name| text.strip(name))
    {
        return Some(doctype.closed_by(MAX_CONTROL, '>')?.1);
    }
    let start = text.strip("<").filter(|_| !expects_noun)?;
    let (name, mut rest) =
        ["script", "style", "title", "nav"].into_iter().find_map(|name| Some((name, start.strip(name)?)))?;
    if !rest.starts_with(|c| c == '>' || c == ' ') {
        return None;
    }
    while let Some(room) = MAX_SCRIPT.checked_sub(text.up_to(rest).len()) {
        rest = rest.skip(room, |c| c != '<').strip("<")?;
        if let Some(closer) = rest.strip("/").and_then(|closer| closer.strip(name)) {
            return closer.strip(">");
        }
        // So that no stretch is searched from each of many openers.
        if rest.strip(name).is_some() {
            break;
        }
    }
    None
}

/// `None` leaves the bracket to be read as "less than".
pub(super) fn markup(text: Ahead, follows_space: bool, expects_noun: bool, tags: Tags) -> Option<Step> {
    if let Some(token) = text.strip(TURN_MARK) {
        let name_end = token.skip(MAX_TAG_BYTES / 4, |c| c != '|' && c != '<' && !c.is_whitespace());
        let name_end = name_end.skip(MAX_NAME, |c| c.is_ascii_alphanumeric() || c == '_');
        let end = name_end.strip("|>")?;
        let speaker =
            token.up_to(name_end).strip_prefix("speaker:").and_then(|number| number.parse::<u16>().ok());
        let is_kept = tags == Tags::Bracketed && speaker.is_some();
        return Some((if is_kept { Effect::Text(text.up_to(end).into()) } else { Effect::Hole }, end));
    }
    if let Some(token) = text.strip("<｜") {
        return Some((Effect::Hole, token.closed_by(MAX_NAME, '｜')?.1.strip(">")?));
    }
    // As in `<<SYS>>`.
    if text.strip("<<").is_some_and(|name| name.starts_with(|c| c.is_alphabetic() || c == '/')) {
        return Some((Effect::Hole, text.after_first()));
    }

    let closing = text.strip("</");
    let start = closing.unwrap_or(text.after_first());
    if !start.starts_with(char::is_alphabetic) {
        return None;
    }
    let name_end = start.skip(MAX_NAME, |c| c.is_alphanumeric() || "_-".contains(c));
    let (rest, end) = name_end.closed_by(MAX_ADDRESS, '>').filter(|(rest, _)| !rest.contains('<'))?;
    let name = start.up_to(name_end).to_ascii_lowercase();
    let is = |names: &[&str]| names.contains(&name.as_str());
    let is_bare = rest.trim_matches([' ', '/']).is_empty();
    let has_attributes = rest.starts_with(' ') && (rest.contains("=\"") || rest.contains("='"))
        // As in `<pitch=-2>`, but not `a<b=c>d`.
        || rest.starts_with('=') && !rest.contains(' ') && name.len() > 3;
    let effect = match () {
        _ if !is_bare && !has_attributes => {
            // An address or a placeholder, unless it is more like `a<b and c>d`.
            let is_enclosed = !rest.ends_with(' ') && (follows_space || !rest.contains(' '));
            return is_enclosed.then_some((Effect::Angle, text.after_first()));
        }
        // As in `the <div> tag`.
        _ if name == "voice"
            || expects_noun
                && rest.is_empty()
                && closing.is_none()
                && !is(SOUNDS)
                && end.starts_with(|c| c == ' ') =>
        {
            return Some((Effect::Angle, text.after_first()));
        }
        _ if is(BLOCKS) => Effect::Gap(Gap::Paragraph),
        _ if is(LINES) => Effect::Gap(Gap::Line),
        _ if is(CELLS) => Effect::Separator,
        _ if is(&["sub", "sup"]) && closing.is_none() => Effect::Hole,
        _ if is(INLINE) => Effect::Nothing,
        _ if has_attributes || closing.is_some() || !rest.is_empty() || name.starts_with("custom_token_") => {
            Effect::Hole
        }
        // A fine-tune may know tags of its own.
        _ if tags == Tags::Angled
            && start.up_to(name_end).bytes().all(|c| c.is_ascii_lowercase() || c == b'_') =>
        {
            Effect::Text(text.up_to(end).into())
        }
        _ if is(SOUNDS) => Effect::Hole,
        _ => return Some((Effect::Angle, text.after_first())),
    };
    Some((effect, end))
}
