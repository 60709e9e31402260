//! A book's table of contents: EPUB 3's navigation document, or EPUB 2's NCX.

use crate::document::xhtml::markup::{Node, nodes};

const MOST_ENTRIES: usize = 1 << 16;

pub(super) struct Entry {
    pub depth: usize,
    pub link: String,
    pub label: String,
}

pub(super) fn entries(markup: &str) -> Vec<Entry> {
    let (mut entries, mut depth, mut label) = (Vec::new(), 0_usize, String::new());
    let (mut is_in_table, mut is_in_label, mut link) = (false, false, None);
    // Whether each open list adds to the depth, as one under a label that is no link does not.
    let (mut lists, mut is_linked) = (Vec::new(), true);
    for node in nodes(markup) {
        match node {
            Node::Open(element) => match element.name.as_str() {
                "navmap" => is_in_table = true,
                // Lists of pages and of landmarks have the same form.
                "nav" => is_in_table = element.has("type", "toc") || element.attribute("type").is_none(),
                "navpoint" => depth += 1,
                "li" => is_linked = false,
                "ol" | "ul" => {
                    let is_level = is_linked || lists.is_empty();
                    lists.push(is_level);
                    depth += usize::from(is_level);
                }
                "a" | "navlabel" => {
                    (is_in_label, link) = (true, element.attribute("href").map(str::to_owned));
                    is_linked = link.is_some();
                    label.clear();
                }
                "content" => link = element.attribute("src").map(str::to_owned),
                "rt" | "rp" => is_in_label = false,
                "br" => label.push(' '),
                _ => {}
            },
            Node::Text(text) if is_in_label => label.push_str(&text),
            Node::Text(_) => {}
            Node::Close(name) => {
                if !matches!(name.as_str(), "a" | "content" | "li" | "navpoint") {
                    is_in_label |= name == "ruby";
                } else if let Some(link) = link.take().filter(|_| is_in_table) {
                    entries.push(Entry { depth, link, label: std::mem::take(&mut label) });
                }
                match name.as_str() {
                    "nav" | "navmap" if !entries.is_empty() => break,
                    "navpoint" => depth = depth.saturating_sub(1),
                    "ol" | "ul" => depth = depth.saturating_sub(usize::from(lists.pop() == Some(true))),
                    "a" | "navlabel" => is_in_label = false,
                    _ => {}
                }
            }
        }
        if entries.len() == MOST_ENTRIES {
            break;
        }
    }
    entries
}
