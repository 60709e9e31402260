//! The tags and texts of XML or HTML. Many books are not well-formed, so both are read as a browser reads HTML.

use html5gum::{StartTag, Token, Tokenizer};

const VOID: &str = "area base br col embed hr img input link meta param source track wbr";

pub(in crate::document) enum Node {
    Open(Element),
    /// Follows at once an element that closes itself.
    Close(String),
    Text(String),
}

pub(in crate::document) struct Element {
    /// In lower case, and without a namespace's prefix.
    pub name: String,
    tag: StartTag<()>,
}

impl Element {
    /// With any prefix.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let (_, value) = self.tag.attributes.iter().find(|(key, _)| unprefixed(key) == name.as_bytes())?;
        str::from_utf8(value).ok()
    }

    pub fn has_attributes(&self) -> bool {
        !self.tag.attributes.is_empty()
    }

    /// Whether an attribute that is a list of words has this one.
    pub fn has(&self, attribute: &str, word: &str) -> bool {
        self.attribute(attribute)
            .is_some_and(|words| words.split_whitespace().any(|own| own.eq_ignore_ascii_case(word)))
    }
}

pub(in crate::document) fn nodes(markup: &str) -> impl Iterator<Item = Node> {
    let name = |name: &[u8]| String::from_utf8_lossy(unprefixed(name)).into_owned();
    let mut tokens = Tokenizer::new(markup);
    let mut closing = None;
    std::iter::from_fn(move || {
        loop {
            if let Some(name) = closing.take() {
                return Some(Node::Close(name));
            }
            let Ok(token) = tokens.next()?;
            return Some(match token {
                Token::StartTag(tag) => {
                    let name = name(&tag.name);
                    let is_void = VOID.split(' ').any(|void| void == name);
                    if tag.self_closing || is_void {
                        closing = Some(name.clone());
                    } else if name == "script" || name == "style" {
                        tokens.set_state(html5gum::State::RawText);
                    }
                    Node::Open(Element { name, tag })
                }
                Token::EndTag(tag) => Node::Close(name(&tag.name)),
                Token::String(text) => Node::Text(String::from_utf8_lossy(&text).into_owned()),
                _ => continue,
            });
        }
    })
}

pub(in crate::document) fn elements(markup: &str) -> impl Iterator<Item = Element> {
    nodes(markup).filter_map(|node| if let Node::Open(element) = node { Some(element) } else { None })
}

/// Each element of this name, with the text that opens it.
pub(in crate::document) fn fields(markup: &str, name: &str) -> impl Iterator<Item = (Element, String)> {
    let mut open = None;
    nodes(markup).filter_map(move |node| match (open.take(), node) {
        (_, Node::Open(element)) if element.name == name => {
            open = Some(element);
            None
        }
        // In a package it has text, unlike HTML's.
        (element, Node::Close(_)) if name == "meta" => {
            open = element;
            None
        }
        (Some(element), Node::Text(text)) => Some((element, text)),
        _ => None,
    })
}

/// The text of the first.
pub(in crate::document) fn field(markup: &str, name: &str) -> Option<String> {
    fields(markup, name).next().map(|(_, text)| text)
}

fn unprefixed(name: &[u8]) -> &[u8] {
    name.rsplit(|&byte| byte == b':').next().unwrap_or(name)
}
