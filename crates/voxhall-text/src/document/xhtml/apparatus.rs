//! What surrounds a work and is not part of it: front and back matter, notes, and a web page's menus.

use super::markup::Element;

pub(in crate::document) const MENUS: &str = "menus and margins";
pub(in crate::document) const NOTES: &str = "notes";
pub(in crate::document) const CONTENTS: &str = "table of contents";
pub(super) const VAGUE: [&str; 2] = ["front matter", "back matter"];

/// The names in `epub:type`, and in `role` after `doc-`, with what they are called.
const SEMANTICS: [(&str, &str); 13] = [
    ("cover titlepage halftitlepage", "title pages"),
    ("imprint", "imprint"),
    ("copyright-page", "copyright page"),
    ("colophon", "colophon"),
    ("toc landmarks page-list pagelist", CONTENTS),
    ("loi", "list of illustrations"),
    ("lot", "list of tables"),
    ("index", "index"),
    ("bibliography", "bibliography"),
    ("acknowledgments", "acknowledgments"),
    ("footnote footnotes endnote endnotes rearnote rearnotes", NOTES),
    ("frontmatter", VAGUE[0]),
    ("backmatter", VAGUE[1]),
];
const CLASSES: [(&str, &str); 2] =
    [("pg-boilerplate", "Project Gutenberg's notices"), ("footnote footnotes reflist references", NOTES)];
const MENU_ELEMENTS: &str = "nav footer aside menu dialog button select noscript iframe svg video audio";
const MENU_ROLES: &str = "navigation banner contentinfo complementary search dialog";
const MENU_CLASSES: &str = "nav navbar navigation menu sidebar breadcrumb breadcrumbs footer cookie-banner \
    skip-link skip-to-content sr-only screen-reader-text visually-hidden noprint katex-html navbox mw-editsection headerlink";

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::document) enum Omit {
    #[default]
    Nothing,
    Apparatus,
    /// In a book, the elements that make these hold its own text.
    ApparatusAndMenus,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    /// Or in an article.
    pub is_in_section: bool,
    pub is_in_heading: bool,
}

impl Omit {
    /// What the element is, if it is left out.
    pub(super) fn name_of(self, element: &Element, place: Place) -> Option<&'static str> {
        let has_any = |attribute, words: &str| words.split(' ').any(|word| element.has(attribute, word));
        let is_meant = |words: &str| {
            has_any("type", words) || words.split(' ').any(|word| element.has("role", &format!("doc-{word}")))
        };
        // A class on a link or a span styles a note's mark, and one on the body describes the layout.
        let is_box = ["div", "section", "aside", "p", "ol", "ul", "table"].contains(&element.name.as_str());
        let is_menu = || match element.name.as_str() {
            "header" => !place.is_in_section,
            // One that unfolds its section.
            "button" if place.is_in_heading => false,
            name => {
                MENU_ELEMENTS.split(' ').any(|known| known == name)
                    || has_any("role", MENU_ROLES)
                    || (is_box || ["a", "span", "sup"].contains(&name)) && has_any("class", MENU_CLASSES)
                    // The id of a section is made from its heading.
                    || ["div", "ul"].contains(&name) && has_any("id", "nav navbar menu sidebar footer")
            }
        };
        if self == Self::Nothing || !element.has_attributes() && self == Self::Apparatus {
            return None;
        }
        let found = SEMANTICS.iter().find(|(words, _)| is_meant(words));
        let found = found.or_else(|| CLASSES.iter().find(|(words, _)| is_box && has_any("class", words)));
        found.map(|(_, name)| *name).or((self == Self::ApparatusAndMenus && is_menu()).then_some(MENUS))
    }
}
