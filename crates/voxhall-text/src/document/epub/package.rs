//! Which files make up a book, and in what order.

use std::collections::{HashMap, HashSet};

use super::archive::{Archive, resolve};
use super::markup::{Element, elements};
use crate::DocumentError;

const CONTAINER: &str = "META-INF/container.xml";
const MOST_ITEMS: usize = 1 << 16;

pub(super) struct Package {
    /// The paths of the files to be read aloud.
    pub spine: Vec<String>,
    /// The paths of the tables of contents, EPUB 3's first.
    pub contents: Vec<String>,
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
        let (mut spine, mut seen) = (Vec::new(), HashSet::new());
        for reference in references.iter().filter(|reference| !reference.has("linear", "no")) {
            let id = reference.attribute("idref").unwrap_or_default();
            let item = by_id.get(id).filter(|item| item.attribute("href").is_some());
            let item = item.ok_or_else(|| DocumentError::Missing(id.to_owned()))?;
            if seen.insert(id) && !item.has("properties", "nav") && !is_picture(item) {
                spine.push(path(item));
            }
        }
        let contents = [("properties", "nav"), ("media-type", "application/x-dtbncx+xml")]
            .into_iter()
            .filter_map(|(attribute, word)| items.iter().find(|item| item.has(attribute, word)));
        Ok(Self { spine, contents: contents.map(path).collect() })
    }
}

fn is_picture(item: &Element) -> bool {
    item.attribute("media-type").is_some_and(|kind| kind.starts_with("image/"))
}
