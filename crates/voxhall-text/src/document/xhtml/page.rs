//! One XHTML file as plain text.

use std::collections::HashMap;
use std::ops::Range;

use super::apparatus::{Omit, Place};
use super::markup::{Element, Node, nodes};
use super::silence::Silence;
use crate::clean::script;
use crate::document::LeftOut;

/// Hints for breaking lines, which would split a word in two.
const INVISIBLE: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

#[derive(Default)]
pub(in crate::document) struct Page {
    /// Each block ends in an empty line.
    pub text: String,
    /// For each id, the start of the block that holds the next word.
    pub anchors: HashMap<String, usize>,
    /// Each with its level.
    pub headings: Vec<(u8, Range<usize>)>,
    /// Its `<main>`, or else its only `<article>`.
    pub article: Option<Range<usize>>,
    pub left_out: LeftOut,
}

/// What is owed before the next word.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    #[default]
    None,
    Space,
    Line,
    EmptyLine,
}

#[derive(Default)]
struct Writer {
    page: Page,
    gap: Gap,
    block_start: usize,
    waiting_ids: Vec<String>,
    heading_level: Option<u8>,
    keeps_lines: bool,
    /// Of the outermost that is open.
    article_start: usize,
    article_depth: usize,
    has_article: bool,
    has_main: bool,
    section_depth: usize,
    /// Within `<sup>` or `<sub>`, whether it is the first.
    is_raised: Option<bool>,
}

impl Page {
    pub fn read(markup: &str, omit: Omit) -> Self {
        let (mut writer, mut silence) = (Writer::default(), Silence::new(omit));
        // What precedes the root is not text, though the end of a DOCTYPE can look like it.
        let root = markup.find("<html").filter(|&root| markup[..root].contains("]>")).unwrap_or(0);
        for node in nodes(&without_cdata(&markup[root..])) {
            let place = Place {
                is_in_section: writer.article_depth + writer.section_depth > 0,
                is_in_heading: writer.heading_level.is_some(),
            };
            let is_covered = silence.covers(&node, place);
            // An entry of the table of contents that leads into what is left out starts no chapter.
            if let Node::Open(element) = &node
                && !silence.is_in_apparatus()
            {
                let ids = ["id", "name"].into_iter().filter_map(|name| element.attribute(name));
                writer.waiting_ids.extend(ids.map(str::to_owned));
            }
            if is_covered {
                if matches!(&node, Node::Open(element) if is_block(&element.name)) {
                    writer.gap = writer.gap.max(Gap::Space);
                }
                continue;
            }
            match node {
                Node::Open(element) => writer.open(&element),
                Node::Close(name) => writer.close(&name),
                Node::Text(text) => writer.text(&text),
            }
        }
        writer.end_block();
        writer.place_ids();
        Self { left_out: silence.left_out, ..writer.page }
    }
}

impl Writer {
    fn open(&mut self, element: &Element) {
        if self.wraps_heading(&element.name) {
            self.gap = self.gap.max(Gap::Space);
        } else if is_block(&element.name) {
            self.end_block();
            self.heading_level = heading_level(&element.name);
        }
        match element.name.as_str() {
            "main" | "article" => {
                if self.article_depth == 0 {
                    self.article_start = self.block_start;
                }
                self.article_depth += 1;
            }
            "section" => self.section_depth += 1,
            "br" => self.break_line(),
            "pre" => self.keeps_lines = true,
            "sup" | "sub" => self.is_raised = Some(element.name == "sup"),
            // A drop cap may be a picture of its letter.
            "img" if self.page.text.len() == self.block_start => {
                let is_capital = |alt: &&str| alt.chars().count() == 1 && alt.starts_with(char::is_uppercase);
                self.write(element.attribute("alt").filter(is_capital).unwrap_or_default());
            }
            _ => {}
        }
    }

    fn close(&mut self, name: &str) {
        self.keeps_lines &= name != "pre";
        self.is_raised.take_if(|_| name == "sup" || name == "sub" || is_block(name));
        self.section_depth = self.section_depth.saturating_sub(usize::from(name == "section"));
        if is_block(name) && !self.wraps_heading(name) {
            self.end_block();
            self.heading_level = None;
        }
        if ["main", "article"].contains(&name) && self.article_depth > 0 {
            self.article_depth -= 1;
            if self.article_depth == 0 && !self.has_main {
                self.has_main = name == "main";
                self.page.article =
                    (self.has_main || !self.has_article).then_some(self.article_start..self.block_start);
                self.has_article = true;
            }
        }
    }

    fn wraps_heading(&self, name: &str) -> bool {
        name == "div" && self.heading_level.is_some()
    }

    fn text(&mut self, text: &str) {
        // One that starts a block numbers a note or a verse.
        let previous = self.page.text[self.block_start..].chars().next_back();
        match (self.is_raised, previous) {
            (Some(is_raised), Some(previous)) => self.write(&script(text, is_raised, previous)),
            (Some(_), None) => self.write(&format!("{text} ")),
            (None, _) => self.write(text),
        }
    }

    fn write(&mut self, text: &str) {
        for c in text.chars().filter(|c| !INVISIBLE.contains(c)) {
            if c == '\n' && self.keeps_lines {
                self.break_line();
            } else if c.is_whitespace() {
                self.gap = self.gap.max(Gap::Space);
            } else {
                self.close_gap();
                self.place_ids();
                self.page.text.push(c);
            }
        }
    }

    fn break_line(&mut self) {
        self.gap = if self.gap >= Gap::Line { Gap::EmptyLine } else { Gap::Line };
    }

    fn close_gap(&mut self) {
        match std::mem::take(&mut self.gap) {
            _ if self.page.text.len() == self.block_start => {}
            Gap::None => {}
            Gap::Space => self.page.text.push(' '),
            Gap::Line => self.page.text.push('\n'),
            Gap::EmptyLine if self.heading_level.is_some() => self.page.text.push('\n'),
            Gap::EmptyLine => self.end_block(),
        }
    }

    fn end_block(&mut self) {
        let block = self.block_start..self.page.text.len();
        if !block.is_empty() {
            self.page.headings.extend(self.heading_level.map(|level| (level, block)));
            self.page.text.push_str("\n\n");
            self.block_start = self.page.text.len();
        }
    }

    fn place_ids(&mut self) {
        while let Some(id) = self.waiting_ids.pop() {
            self.page.anchors.entry(id).or_insert(self.block_start);
        }
    }
}

/// HTML would take such a section for a comment.
fn without_cdata(markup: &str) -> String {
    let mut parts = markup.split("<![CDATA[");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |plain, part| {
        let (text, rest) = part.split_once("]]>").unwrap_or(("", part));
        plain + &html_escape::encode_text(text) + rest
    })
}

fn heading_level(name: &str) -> Option<u8> {
    if let [b'h', digit @ b'1'..=b'6'] = name.as_bytes() { Some(digit - b'0') } else { None }
}

pub(super) fn is_block(name: &str) -> bool {
    const BLOCKS: [&str; 34] = [
        "address",
        "article",
        "aside",
        "blockquote",
        "body",
        "caption",
        "center",
        "dd",
        "details",
        "div",
        "dl",
        "dt",
        "fieldset",
        "figcaption",
        "figure",
        "footer",
        "form",
        "header",
        "hgroup",
        "hr",
        "legend",
        "li",
        "main",
        "nav",
        "ol",
        "p",
        "pre",
        "section",
        "summary",
        "table",
        "td",
        "text",
        "th",
        "ul",
    ];
    BLOCKS.contains(&name) || heading_level(name).is_some()
}
