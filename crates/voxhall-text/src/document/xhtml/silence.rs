//! Which parts of a page are not read aloud.

use super::markup::{Element, Node};
use super::page::is_block;

const UNSEEN: [&str; 9] =
    ["head", "title", "script", "style", "template", "desc", "annotation", "annotation-xml", "rtc"];
const MARKERS: [(&str, &str); 9] = [
    ("type", "pagebreak"),
    ("type", "noteref"),
    ("type", "backlink"),
    ("role", "doc-pagebreak"),
    ("role", "doc-noteref"),
    ("role", "doc-backlink"),
    ("class", "pagenum"),
    ("class", "noteref"),
    ("class", "fnanchor"),
];
/// More than this is the book's own text, in a marker that was never closed.
const MOST_MARKER_CHARS: usize = 16;

#[derive(Default)]
pub(super) struct Silence {
    within: Option<Silent>,
    is_in_link: bool,
    is_raised: bool,
}

struct Silent {
    name: String,
    /// How many elements of that name are open.
    depth: usize,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Unseen,
    Ruby,
    Marker,
}

impl Silence {
    /// Must be shown every node of a page, in order.
    pub fn covers(&mut self, node: &Node) -> bool {
        self.within.take_if(|silent| silent.was_left_open(node));
        match (node, &mut self.within) {
            (Node::Open(element), Some(silent)) => silent.depth += usize::from(element.name == silent.name),
            (Node::Close(name), Some(silent)) => silent.depth -= usize::from(*name == silent.name),
            (Node::Text(_), Some(_)) => {}
            (Node::Open(element), None) => {
                self.within = kind(element).map(|kind| Silent { name: element.name.clone(), depth: 1, kind });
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
            || bracketed.is_some_and(|number| number.chars().all(char::is_numeric))
            || text.chars().all(|c| "*†‡↩\u{fe0e}".contains(c))
    }
}

impl Silent {
    fn was_left_open(&self, node: &Node) -> bool {
        match node {
            Node::Text(text) => {
                self.kind == Kind::Marker && text.trim().chars().nth(MOST_MARKER_CHARS).is_some()
            }
            Node::Open(Element { name, .. }) | Node::Close(name) => match self.kind {
                Kind::Unseen => {
                    name == "body" || ["head", "title"].contains(&self.name.as_str()) && is_block(name)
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
    } else if UNSEEN.contains(&name) || element.attribute("hidden").is_some() {
        Some(Kind::Unseen)
    } else {
        MARKERS.iter().any(|(attribute, word)| element.has(attribute, word)).then_some(Kind::Marker)
    }
}
