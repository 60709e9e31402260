//! Which files make up a book, and in what order.

use std::collections::{HashMap, HashSet};

use crate::document::archive::{Archive, resolve};
use crate::document::xhtml::markup::{Element, elements, field, fields};
use crate::{DocumentError, TitlePage};

const CONTAINER: &str = "META-INF/container.xml";
const MOST_ITEMS: usize = 1 << 16;

pub(super) struct Package {
    /// The paths of the files to be read aloud.
    pub spine: Vec<String>,
    /// The paths of the tables of contents, EPUB 3's first.
    pub contents: Vec<String>,
    pub language: Option<String>,
    pub title_page: TitlePage,
    /// The path of its picture.
    pub cover: Option<String>,
    /// The ids in the spine that name no file.
    pub unlisted: Vec<String>,
}

impl Package {
    pub fn read(archive: &mut Archive) -> Result<Self, DocumentError> {
        archive.find(CONTAINER).ok_or(DocumentError::NotEpub)?;
        let root = elements(&archive.read(CONTAINER)?)
            .find_map(|element| Some(resolve("", element.attribute("full-path")?)))
            .ok_or(DocumentError::NotEpub)?;
        let markup = archive.read(&root)?;
        let (items, references): (Vec<_>, Vec<_>) = elements(&markup)
            .filter(|element| element.name == "item" || element.name == "itemref")
            .take(MOST_ITEMS + 1)
            .partition(|element| element.name == "item");
        if items.len() + references.len() > MOST_ITEMS {
            return Err(DocumentError::TooLarge);
        }

        let path = |item: &Element| resolve(&root, item.attribute("href").unwrap_or_default());
        let by_id: HashMap<_, _> =
            items.iter().filter_map(|item| Some((item.attribute("id")?, item))).collect();
        let (mut spine, mut unlisted, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for reference in references.iter().filter(|reference| !reference.has("linear", "no")) {
            let id = reference.attribute("idref").unwrap_or_default();
            let item = by_id.get(id).filter(|item| item.attribute("href").is_some());
            let Some(item) = item else {
                unlisted.push(id.to_owned());
                continue;
            };
            if seen.insert(id) && !item.has("properties", "nav") && !is_picture(item) {
                spine.push(path(item));
            }
        }
        let contents = [("properties", "nav"), ("media-type", "application/x-dtbncx+xml")]
            .into_iter()
            .filter_map(|(attribute, word)| items.iter().find(|item| item.has(attribute, word)));
        // EPUB 2 names it in the metadata.
        let named = elements(&markup).find(|element| element.name == "meta" && element.has("name", "cover"));
        let cover = (items.iter().find(|item| item.has("properties", "cover-image")))
            .or_else(|| by_id.get(named?.attribute("content")?).copied());
        Ok(Self {
            spine,
            contents: contents.map(path).collect(),
            language: field(&markup, "language"),
            title_page: TitlePage::new(&field(&markup, "title").unwrap_or_default(), &authors(&markup)),
            cover: cover.filter(|item| is_picture(item)).map(path),
            unlisted,
        })
    }
}

/// Its creators, without those that have only other roles, such as an illustrator.
fn authors(package: &str) -> Vec<String> {
    let mut is_author = HashMap::<String, bool>::new();
    for (meta, role) in fields(package, "meta").filter(|(meta, _)| meta.has("property", "role")) {
        let id = meta.attribute("refines").unwrap_or_default().trim_start_matches('#');
        *is_author.entry(id.to_owned()).or_default() |= role.trim() == "aut";
    }
    let wrote = |creator: &Element| match creator.attribute("role") {
        Some(role) => role == "aut",
        None => creator.attribute("id").and_then(|id| is_author.get(id)) != Some(&false),
    };
    fields(package, "creator").filter(|(creator, _)| wrote(creator)).map(|(_, name)| name).collect()
}

fn is_picture(item: &Element) -> bool {
    item.attribute("media-type").is_some_and(|kind| kind.starts_with("image/"))
}
