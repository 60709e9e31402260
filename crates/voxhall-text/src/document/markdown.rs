//! The front matter and the headings of Markdown.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use serde_json::Value;

use super::{Heading, TitlePage, chapter_level, ends_sentence, has_words, title};

const USUAL_KEYS: &[&str] =
    &["title", "subtitle", "author", "authors", "date", "description", "lang", "language", "layout", "tags"];

/// Prose between two rules is not front matter, and is kept.
pub(super) fn without_front_matter(text: &str) -> &str {
    let mut lines = text.split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| line.trim_end() == "---") else { return text };
    let (mut end, mut has_key, mut has_setting) = (opening.len(), false, false);
    for line in lines {
        end += line.len();
        if has_key && matches!(line.trim_end(), "---" | "...") {
            return if has_setting { &text[end..] } else { text };
        }
        let continues_value = has_key && line.starts_with([' ', '\t', '\n', '-', ']', '}']);
        if is_key(line) {
            has_key = true;
            has_setting |= is_setting(line);
        } else if !continues_value && !line.starts_with('#') {
            break;
        }
    }
    text
}

pub(super) fn title_page(text: &str) -> TitlePage {
    let front_matter = text[..text.len() - without_front_matter(text).len()].trim_end();
    let settings = front_matter.trim_start_matches('-').trim_end_matches(['-', '.']);
    let settings: Value = serde_saphyr::from_str(settings).unwrap_or_default();
    let names = [&settings["author"], &settings["authors"]].into_iter();
    let names = names.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let authors: Vec<_> = names.filter_map(|name| Some(name.as_str()?.to_owned())).collect();
    TitlePage::new(settings["title"].as_str().unwrap_or_default(), &authors)
}

fn is_key(line: &str) -> bool {
    line.split_once(':').is_some_and(|(key, value)| {
        key.split_whitespace().count() <= 3 && has_words(key) && value.starts_with(char::is_whitespace)
    })
}

/// A line of dialogue has a colon too.
fn is_setting(line: &str) -> bool {
    let (key, value) = line.split_once(':').unwrap_or_default();
    let is_name = key.chars().all(|c| c.is_ascii_lowercase() || "_-".contains(c));
    USUAL_KEYS.iter().any(|usual| usual.eq_ignore_ascii_case(key))
        || is_name && value.split_whitespace().count() <= 1 && !ends_sentence(value)
}

#[derive(Default)]
pub(super) struct Outline {
    /// Each with its level. Those in quotations and lists are left out.
    headings: Vec<(usize, Heading)>,
    pub fences: Vec<Range<usize>>,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let (mut outline, mut depth, mut words) = (Self::default(), 0_usize, String::new());
        for (event, range) in Parser::new(text).into_offset_iter() {
            match event {
                Event::Start(tag) => {
                    if depth == 0 {
                        words.clear();
                    }
                    if let Tag::CodeBlock(CodeBlockKind::Fenced(_)) = tag {
                        outline.fences.push(range);
                    }
                    depth += 1;
                }
                Event::End(tag) => {
                    depth = depth.saturating_sub(1);
                    // A paragraph above a line of dashes is a heading to Markdown, but not to its writer.
                    if let (0, TagEnd::Heading(level)) = (depth, tag)
                        && text[range.clone()].lines().count() <= 2
                    {
                        let start = text[..range.start].rfind('\n').map_or(0, |end| end + 1);
                        let heading = Heading { lines: start..range.end, title: title(&words) };
                        outline.headings.push((level as usize, heading));
                    }
                }
                Event::Text(part) | Event::Code(part) => words.push_str(&part),
                _ => {}
            }
        }
        outline
    }

    pub fn chapter_headings(&self) -> Option<Vec<Heading>> {
        let deepest = chapter_level(self.headings.iter().map(|(level, _)| *level))?;
        Some(
            self.headings
                .iter()
                .filter(|(level, _)| *level <= deepest)
                .map(|(_, heading)| heading.clone())
                .collect(),
        )
    }

    /// What names a text that has no chapters.
    pub fn opening_heading(&self, text: &str) -> Vec<Heading> {
        let first = self.headings.first().map(|(_, heading)| heading);
        first.filter(|heading| !has_words(&text[..heading.lines.start])).cloned().into_iter().collect()
    }
}
