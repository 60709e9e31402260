//! A Word document: its paragraphs as they stand after all tracked changes, divided at its headings.

use std::collections::HashMap;
use std::ops::Range;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::archive::Archive;
use super::xhtml::markup::field;
use super::xhtml::{CONTENTS, NOTES};
use super::{Document, DocumentError, LeftOut, Scope, TitlePage, count_words, divide_prose};
use crate::clean::script;

pub(super) const BODY: &str = "word/document.xml";
const STYLES: &str = "word/styles.xml";
const PROPERTIES: &str = "docProps/core.xml";
const NOTE_FILES: [&str; 2] = ["word/footnotes.xml", "word/endnotes.xml"];
/// Deleted and moved text, a second copy of a text box, ruby, and formatting as it was before a change.
const UNSEEN: [&str; 6] = ["del", "moveFrom", "Fallback", "rt", "pPrChange", "rPrChange"];
/// The outline level that stands for body text.
const NO_LEVEL: u8 = 9;

#[derive(Clone, Copy, Default)]
enum Role {
    #[default]
    Prose,
    Heading(u8),
    Contents,
    Hidden,
}

enum Node<'a> {
    Open(&'a str, &'a BytesStart<'a>),
    Close(&'a str),
    Text(&'a str),
}

#[derive(Default)]
struct Writer {
    scope: Scope,
    styles: HashMap<String, Role>,
    text: String,
    headings: Vec<(u8, Range<usize>)>,
    left_out: LeftOut,
    paragraph: String,
    role: Role,
    is_in_run: bool,
    is_in_text: bool,
    is_hidden: bool,
    /// In a superscript or a subscript, whether it is the first.
    is_raised: Option<bool>,
    /// The paragraphs that a text box has interrupted.
    outer: Vec<(String, Role)>,
}

pub(super) fn read(archive: &mut Archive, scope: Scope) -> Result<Document, DocumentError> {
    let mut writer = Writer { scope, styles: styles(archive)?, ..Writer::default() };
    walk(archive, BODY, |node| writer.take(node))?;
    let end = writer.text.len();
    for path in NOTE_FILES {
        if archive.find(path).is_some() {
            walk(archive, path, |node| writer.take(node))?;
        }
    }
    let Writer { mut text, mut headings, mut left_out, .. } = writer;
    if scope == Scope::Work {
        left_out.insert(NOTES, count_words(&text.split_off(end)));
        headings.retain(|(_, place)| place.start < end);
    }
    let properties = archive.read(PROPERTIES).unwrap_or_default();
    let property = |name| field(&properties, name).unwrap_or_default();
    let title_page = TitlePage::new(&property("title"), &[property("creator")]);
    // Word's language is that of its spelling checker, which few set.
    Ok(Document { chapters: divide_prose(&text, &headings), title_page, left_out, ..Document::default() })
}

/// By their ids, which Word translates. It keeps their names in English.
fn styles(archive: &mut Archive) -> Result<HashMap<String, Role>, DocumentError> {
    let (mut styles, mut id) = (HashMap::new(), String::new());
    if archive.find(STYLES).is_none() {
        return Ok(styles);
    }
    walk(archive, STYLES, |node| match node {
        Node::Open("style", element) => id = attribute(element, "styleId"),
        Node::Open("name", element) => {
            let name = attribute(element, "val").to_lowercase();
            let level = name.strip_prefix("heading ").and_then(|level| level.parse().ok());
            let role = level.map(Role::Heading).or(name.starts_with("toc ").then_some(Role::Contents));
            styles.extend(role.map(|role| (id.clone(), role)));
        }
        Node::Open("basedOn", base) => {
            if let Some(&role) = styles.get(&attribute(base, "val")) {
                styles.entry(id.clone()).or_insert(role);
            }
        }
        Node::Open("outlineLvl", element) if !matches!(styles.get(&id), Some(Role::Contents)) => {
            styles.insert(id.clone(), outlined(element));
        }
        Node::Open("vanish", flag) if is_on(flag) => {
            styles.insert(id.clone(), Role::Hidden);
        }
        _ => {}
    })?;
    Ok(styles)
}

fn is_on(flag: &BytesStart) -> bool {
    !["0", "false", "off"].contains(&&*attribute(flag, "val"))
}

fn outlined(element: &BytesStart) -> Role {
    let level = attribute(element, "val").parse::<u8>().ok().filter(|&level| level < NO_LEVEL);
    level.map_or(Role::Prose, |level| Role::Heading(level + 1))
}

impl Writer {
    fn take(&mut self, node: Node) {
        match node {
            Node::Close("p") => self.end_paragraph(),
            Node::Open("txbxContent", _) => {
                self.outer.push((std::mem::take(&mut self.paragraph), std::mem::take(&mut self.role)));
            }
            Node::Close("txbxContent") => (self.paragraph, self.role) = self.outer.pop().unwrap_or_default(),
            // The parts of an equation, which would else run together into one number.
            Node::Open("den", _) => self.paragraph.push('/'),
            Node::Open("sup", _) => self.paragraph.push('^'),
            Node::Open("f" | "sub" | "e", _) => self.paragraph.push(' '),
            Node::Open("rStyle", style) => {
                self.is_hidden = matches!(self.styles.get(&attribute(style, "val")), Some(Role::Hidden));
            }
            Node::Open("vertAlign", place) => {
                let place = attribute(place, "val");
                self.is_raised = (place != "baseline").then_some(place == "superscript");
            }
            Node::Open("pStyle", style) => {
                self.role = self.styles.get(&attribute(style, "val")).copied().unwrap_or_default();
            }
            Node::Open("outlineLvl", element) => self.role = outlined(element),
            Node::Open("r", _) => (self.is_in_run, self.is_hidden, self.is_raised) = (true, false, None),
            Node::Close("r") => self.is_in_run = false,
            Node::Open("vanish", flag) => self.is_hidden = is_on(flag),
            Node::Open("t", _) => self.is_in_text = true,
            Node::Close("t") => self.is_in_text = false,
            _ if self.is_hidden || !self.is_in_run => {}
            Node::Open("tab" | "ptab", _) => self.paragraph.push(' '),
            Node::Open("br" | "cr", _) => self.paragraph.push('\n'),
            Node::Open("noBreakHyphen", _) => self.paragraph.push('-'),
            Node::Text(text) if self.is_in_text => match self
                .is_raised
                .zip(self.paragraph.chars().next_back())
            {
                Some((is_raised, previous)) => self.paragraph.push_str(&script(text, is_raised, previous)),
                None => self.paragraph.push_str(text),
            },
            _ => {}
        }
    }

    fn end_paragraph(&mut self) {
        let (paragraph, start) = (std::mem::take(&mut self.paragraph), self.text.len());
        let paragraph = paragraph.trim();
        match std::mem::take(&mut self.role) {
            _ if paragraph.is_empty() => return,
            Role::Hidden => return,
            Role::Contents if self.scope == Scope::Work => {
                *self.left_out.entry(CONTENTS).or_default() += count_words(paragraph);
                return;
            }
            Role::Heading(level) => self.headings.push((level, start..start + paragraph.len())),
            _ => {}
        }
        self.text.extend([paragraph, "\n\n"]);
    }
}

/// Shows each node that a reader would see, by its name without a prefix.
fn walk(archive: &mut Archive, path: &str, mut take: impl FnMut(Node)) -> Result<(), DocumentError> {
    let markup = archive.read(path)?;
    let unreadable = |cause: String| DocumentError::Unreadable { file: path.to_owned(), cause };
    let (mut reader, mut depth) = (Reader::from_str(&markup), 0_usize);
    reader.config_mut().expand_empty_elements = true;
    loop {
        match reader.read_event().map_err(|error| unreadable(error.to_string()))? {
            Event::Start(element) => {
                let name = String::from_utf8_lossy(element.local_name().into_inner());
                if UNSEEN.contains(&&*name) {
                    reader.read_to_end(element.name()).map_err(|error| unreadable(error.to_string()))?;
                } else {
                    depth += 1;
                    take(Node::Open(&name, &element));
                }
            }
            Event::End(element) => {
                depth = depth.saturating_sub(1);
                take(Node::Close(&String::from_utf8_lossy(element.local_name().into_inner())));
            }
            Event::Text(text) => take(Node::Text(&String::from_utf8_lossy(&text))),
            Event::CData(text) => take(Node::Text(&String::from_utf8_lossy(&text))),
            Event::GeneralRef(name) => {
                let reference = format!("&{};", String::from_utf8_lossy(&name));
                take(Node::Text(&html_escape::decode_html_entities(&reference)));
            }
            Event::Eof if depth > 0 => return Err(unreadable("it is cut short".to_owned())),
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

fn attribute(element: &BytesStart, name: &str) -> String {
    let mut attributes = element.attributes();
    // Looking for a repeated name would take quadratic time.
    let found = attributes
        .with_checks(false)
        .flatten()
        .find(|own| own.key.local_name().into_inner() == name.as_bytes());
    found.map(|own| String::from_utf8_lossy(&own.value).into_owned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::document::epub::tests::zip;
    use crate::{Document, Scope, UTF_8};

    fn paragraph(style: &str, runs: &str) -> String {
        format!("<w:p><w:pPr><w:pStyle w:val='{style}'/><w:tabs><w:tab/></w:tabs></w:pPr>{runs}</w:p>")
    }

    fn run(text: &str) -> String {
        format!("<w:r><w:t>{text}</w:t></w:r>")
    }

    #[test]
    fn it_is_read_as_it_is_shown_and_divided_at_translated_heading_styles() {
        let changed = format!(
            "{}<w:del>{}</w:del><w:ins>{}</w:ins><w:r><w:rPr><w:vanish/></w:rPr><w:t>Secret</w:t></w:r>\
            <w:r><w:instrText>PAGE</w:instrText><w:tab/><w:t>R&amp;D&#33;</w:t></w:r>",
            run("It le"),
            run("XX"),
            run("ft.")
        );
        let body = [
            paragraph("Verzeichnis1", &run("Dawn 1")),
            paragraph("berschrift1", &run("Dawn")),
            paragraph("", &changed),
            paragraph("berschrift1", &run("Dusk")),
            format!("<w:tbl><w:tr><w:tc>{}</w:tc></w:tr></w:tbl>", paragraph("", &run("Late."))),
        ];
        let styles = "<w:styles><w:style w:styleId='berschrift1'><w:name w:val='heading 1'/></w:style>\
            <w:style w:styleId='Verzeichnis1'><w:name w:val='toc 1'/></w:style></w:styles>";
        let file = zip(&[
            ("word/document.xml", format!("<w:document>{}</w:document>", body.concat()).as_bytes()),
            ("word/styles.xml", styles.as_bytes()),
            ("word/footnotes.xml", paragraph("", &run("See the ledger.")).as_bytes()),
        ]);
        let document = Document::read(&file, UTF_8, Scope::Work).unwrap();
        let chapters: Vec<_> =
            document.chapters.iter().map(|one| (one.title.as_deref(), one.text.as_str())).collect();
        assert_eq!(
            chapters,
            [(Some("Dawn"), "Dawn\n\nIt left. R&D!\n\n"), (Some("Dusk"), "Dusk\n\nLate.\n\n")]
        );
        assert_eq!(document.left_out, [("notes", 3), ("table of contents", 2)].into());
        let everything = Document::read(&file, UTF_8, Scope::Everything).unwrap();
        assert!(everything.chapters.last().unwrap().text.ends_with("Late.\n\nSee the ledger.\n\n"));
    }

    #[test]
    fn raised_digits_fractions_and_text_boxes_join_no_neighbour() {
        let raised = "<w:r><w:rPr><w:vertAlign w:val='superscript'/></w:rPr><w:t>6</w:t></w:r>";
        let half = format!("<m:f><m:num>{}</m:num><m:den>{}</m:den></m:f>", run("1"), run("2"));
        let text_box = format!("<w:r><w:txbxContent>{}</w:txbxContent></w:r>", paragraph("", &run("Box.")));
        let body = paragraph("", &[&run("10"), raised, &run(" le"), &text_box, &run("ft"), &half].concat());
        let document = Document::read(&zip(&[("word/document.xml", body.as_bytes())]), UTF_8, Scope::Work);
        assert_eq!(document.unwrap().chapters[0].text, "Box.\n\n10⁶ left 1/2\n\n");
    }

    #[test]
    fn one_that_is_damaged_locked_empty_or_expands_hugely_is_refused_with_its_cause() {
        let of = |body: &[u8]| zip(&[("word/document.xml", body)]);
        for (file, cause) in [
            (of(b"<w:p><w:r><w:t>Hi.</w:t>"), "cut short"),
            (of(b"<w:p></w:r>"), "cannot be read"),
            (of(b"<w:p><w:r><w:drawing/></w:r></w:p>"), "no words"),
            (of(&vec![b' '; 65 << 20]), "64 MB"),
            (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".to_vec(), "password"),
        ] {
            let refusal = Document::read(&file, UTF_8, Scope::Work).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
