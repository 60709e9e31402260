//! Which parts of a page are not read aloud.

use std::collections::HashMap;

use super::apparatus::{MENUS, Omit, Place, VAGUE};
use super::markup::{Element, Node};
use super::page::is_block;
use crate::document::{LeftOut, count_words};

const UNSEEN: [&str; 9] =
    ["head", "title", "script", "style", "template", "desc", "annotation", "annotation-xml", "rtc"];
const MARKERS: [(&str, &str); 11] = [
    ("type", "pagebreak"),
    ("type", "noteref"),
    ("type", "backlink"),
    ("role", "doc-pagebreak"),
    ("role", "doc-noteref"),
    ("role", "doc-backlink"),
    ("class", "pagenum"),
    ("class", "lnum"),
    ("class", "linenum"),
    ("class", "noteref"),
    ("class", "fnanchor"),
];
/// Elements that the next of their group ends, unless that is within a parent of its own.
const SIBLINGS: [(&[&str], &[&str]); 4] =
    [(&["li"], &["ol", "ul"]), (&["dt", "dd"], &["dl"]), (&["tr"], &["table"]), (&["td", "th"], &["table"])];
/// More than this is the book's own text, in a marker that was never closed.
const MOST_MARKER_CHARS: usize = 16;

#[derive(Default)]
pub(super) struct Silence {
    pub left_out: LeftOut,
    omit: Omit,
    within: Option<Silent>,
    is_in_link: bool,
    is_raised: bool,
}

struct Silent {
    name: String,
    /// How many elements of that name are open.
    depth: usize,
    kind: Kind,
    /// How many blocks of each other name are open within it.
    inner: HashMap<String, usize>,
}

#[derive(PartialEq)]
enum Kind {
    Unseen,
    Ruby,
    Marker,
    Apparatus(&'static str),
}

impl Silence {
    pub fn new(omit: Omit) -> Self {
        Self { omit, ..Self::default() }
    }

    pub fn is_in_apparatus(&self) -> bool {
        matches!(self.within, Some(Silent { kind: Kind::Apparatus(_), .. }))
    }

    /// Must be shown every node of a page, in order.
    pub fn covers(&mut self, node: &Node, place: Place) -> bool {
        self.within.take_if(|silent| silent.was_left_open(node));
        match (node, &mut self.within) {
            (Node::Open(element), Some(silent)) => {
                silent.count(&element.name, 1);
                if matches!(silent.kind, Kind::Apparatus(name) if VAGUE.contains(&name))
                    && let Some(name) = self.omit.name_of(element, place)
                    && silent.inner.values().sum::<usize>() + silent.depth == 2
                {
                    silent.kind = Kind::Apparatus(name);
                }
            }
            (Node::Close(name), Some(silent)) => silent.count(name, -1),
            (Node::Text(text), Some(Silent { kind: Kind::Apparatus(name), .. })) => {
                *self.left_out.entry(name).or_default() += count_words(text);
            }
            (Node::Text(_), Some(_)) => {}
            (Node::Open(element), None) => {
                let kind = kind(element).or_else(|| self.omit.name_of(element, place).map(Kind::Apparatus));
                self.within = kind.map(|kind| Silent {
                    name: element.name.clone(),
                    depth: 1,
                    kind,
                    inner: HashMap::new(),
                });
                if let Some(Silent { kind: Kind::Apparatus(name), .. }) = self.within {
                    self.left_out.entry(name).or_default();
                }
                if self.within.is_none() {
                    self.is_in_link |= element.name == "a" && element.attribute("href").is_some();
                    self.is_raised |= element.name == "sup";
                }
                return self.within.as_ref().is_some_and(|silent| silent.kind != Kind::Marker);
            }
            (Node::Close(name), None) => {
                self.is_in_link &= name != "a" && !is_block(name);
                self.is_raised &= name != "sup" && !is_block(name);
                return false;
            }
            (Node::Text(text), None) => return self.is_note_reference(text.trim()),
        }
        self.within.take_if(|silent| silent.depth == 0);
        true
    }

    /// EPUB 2 has no way to mark one, so it is known by its look.
    fn is_note_reference(&self, text: &str) -> bool {
        if !self.is_in_link || text.is_empty() || text.chars().nth(5).is_some() {
            return false;
        }
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        self.is_raised
            || bracketed.is_some_and(|number| !number.is_empty() && number.chars().all(char::is_numeric))
            || text.chars().all(|c| "*†‡↩\u{fe0e}".contains(c))
    }
}

impl Silent {
    fn count(&mut self, name: &str, change: isize) {
        if name == self.name {
            self.depth = self.depth.saturating_add_signed(change);
        } else if is_block(name) {
            let open = self.inner.entry(name.to_owned()).or_default();
            *open = open.saturating_add_signed(change);
        }
    }

    /// HTML lets the next block end a paragraph, the next item an item, and the end of their parent either.
    fn ends_unmarked(&self, node: &Node) -> bool {
        let is_open = |name: &str| self.inner.get(name).is_some_and(|&open| open > 0);
        match node {
            Node::Open(Element { name, .. }) if self.name == "p" => is_block(name),
            Node::Open(Element { name, .. }) => SIBLINGS.iter().any(|(items, parents)| {
                items.contains(&name.as_str())
                    && items.contains(&self.name.as_str())
                    && !parents.iter().any(|parent| is_open(parent))
            }),
            Node::Close(name) => *name != self.name && name != "p" && is_block(name) && !is_open(name),
            Node::Text(_) => false,
        }
    }

    fn was_left_open(&self, node: &Node) -> bool {
        match node {
            _ if self.ends_unmarked(node) => true,
            Node::Text(text) => {
                self.kind == Kind::Marker && text.trim().chars().nth(MOST_MARKER_CHARS).is_some()
            }
            Node::Open(Element { name, .. }) | Node::Close(name) => match self.kind {
                Kind::Unseen => {
                    name == "body" || ["head", "title"].contains(&self.name.as_str()) && is_block(name)
                }
                // A class such as `sidebar` may describe the layout of the whole page.
                Kind::Apparatus(kind) => {
                    kind == MENUS && self.name == "div" && (name == "h1" || name == "main")
                }
                Kind::Ruby => name == "ruby" || name == "rb" || is_block(name),
                Kind::Marker => is_block(name) && !is_block(&self.name),
            },
        }
    }
}

fn kind(element: &Element) -> Option<Kind> {
    let name = element.name.as_str();
    if name == "rt" || name == "rp" {
        Some(Kind::Ruby)
    } else if UNSEEN.contains(&name) || is_hidden(element) {
        Some(Kind::Unseen)
    } else {
        MARKERS.iter().any(|(attribute, word)| element.has(attribute, word)).then_some(Kind::Marker)
    }
}

fn is_hidden(element: &Element) -> bool {
    let style = element.attribute("style").unwrap_or_default().replace(' ', "");
    // A script shows a page whose body starts hidden.
    element.attribute("hidden").is_some_and(|how| how != "until-found")
        || style.contains("display:none") && element.name != "body"
}
