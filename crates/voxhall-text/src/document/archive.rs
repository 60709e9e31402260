//! The files in the zip archive of a book or a Word document.

use std::collections::{HashMap, HashSet};
use std::io::{Cursor, Read};

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;
use zip::ZipArchive;

use super::xhtml::markup::elements;
use crate::DocumentError;
use crate::encoding::MOST_TEXT_BYTES;

const ENCRYPTION: &str = "META-INF/encryption.xml";
const FONT_OBFUSCATIONS: [&str; 2] = ["http://www.idpf.org/2008/embedding", "http://ns.adobe.com/pdf/enc#RC"];
/// Signs of the kinds of DRM that do not list what they have locked.
const LICENCES: [&str; 3] = ["rights.xml", "META-INF/rights.xml", "META-INF/sinf.xml"];
/// Every link in a file is joined to its path.
const MOST_PATH_BYTES: usize = 1024;
/// What any file counts as, so that empty ones cannot be read without end.
const LEAST_FILE_BYTES: u64 = 1024;

pub(super) struct Archive<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    by_loose_name: HashMap<String, usize>,
    locked: HashSet<usize>,
    /// How many more bytes may be unpacked.
    room: u64,
    encoding: &'static crate::Encoding,
}

impl<'a> Archive<'a> {
    pub fn open(bytes: &'a [u8], encoding: &'static crate::Encoding) -> Result<Self, DocumentError> {
        let zip =
            ZipArchive::new(Cursor::new(bytes)).map_err(|error| DocumentError::Damaged(error.to_string()))?;
        let named = |index| Some((loose(&zip.name_for_index(index)?.ok()?), index));
        let by_loose_name = (0..zip.len()).filter_map(named).collect();
        let mut archive =
            Self { zip, by_loose_name, locked: HashSet::new(), room: MOST_TEXT_BYTES, encoding };
        if archive.find(ENCRYPTION).is_some() {
            archive.locked = archive.locked_files()?;
        }
        Ok(archive)
    }

    /// The file's number. Books made on Windows or a Mac often spell a name in two ways.
    pub fn find(&self, path: &str) -> Option<usize> {
        if path.len() > MOST_PATH_BYTES {
            return None;
        }
        self.zip.index_for_name(path).or_else(|| self.by_loose_name.get(&loose(path)).copied())
    }

    pub fn read_bytes(&mut self, path: &str) -> Result<Vec<u8>, DocumentError> {
        let index = self.find(path).ok_or_else(|| DocumentError::Missing(path.to_owned()))?;
        if self.locked.contains(&index) {
            return Err(DocumentError::Drm);
        }
        let unreadable = |cause: String| DocumentError::Unreadable { file: path.to_owned(), cause };
        let (file, mut bytes) =
            (self.zip.by_index(index).map_err(|error| unreadable(error.to_string()))?, Vec::new());
        let packed = file.compressed_size();
        // The size that the archive states may be false.
        let len = file
            .take(self.room + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(error.to_string()))?;
        let cost = (len as u64).max(packed).max(LEAST_FILE_BYTES);
        self.room = self.room.checked_sub(cost).ok_or(DocumentError::TooLarge)?;
        Ok(bytes)
    }

    pub fn read(&mut self, path: &str) -> Result<String, DocumentError> {
        let unreadable = |cause: String| DocumentError::Unreadable { file: path.to_owned(), cause };
        crate::encoding::decode_as(&self.read_bytes(path)?, self.encoding).map_err(|cause| {
            let has_licence = LICENCES.iter().any(|path| self.find(path).is_some());
            if has_licence { DocumentError::Drm } else { unreadable(cause.to_string()) }
        })
    }

    fn locked_files(&mut self) -> Result<HashSet<usize>, DocumentError> {
        let (list, mut locked, mut is_obfuscation) = (self.read(ENCRYPTION)?, HashSet::new(), false);
        for element in elements(&list) {
            if element.name == "encryptionmethod" {
                is_obfuscation = FONT_OBFUSCATIONS.iter().any(|method| element.has("algorithm", method));
            } else if element.name == "cipherreference" && !is_obfuscation {
                locked.extend(element.attribute("uri").and_then(|link| self.find(&resolve("", link))));
            }
        }
        Ok(locked)
    }
}

fn loose(path: &str) -> String {
    path.replace('\\', "/").to_lowercase().nfc().collect()
}

/// The path that a link in the file `from` leads to.
pub(super) fn resolve(from: &str, link: &str) -> String {
    let link = unescape(link.trim().split('#').next().unwrap_or_default());
    if link.is_empty() {
        return from.to_owned();
    }
    let folder = from.rsplit_once('/').filter(|_| !link.starts_with('/')).map_or("", |(folder, _)| folder);
    let mut parts = Vec::new();
    for part in folder.split('/').chain(link.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    parts.join("/")
}

pub(super) fn unescape(link: &str) -> String {
    percent_decode_str(link).decode_utf8_lossy().into_owned()
}
