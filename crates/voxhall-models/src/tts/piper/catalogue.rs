//! The list of the voices that Piper's repository has.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use super::files::{REPO, is_published_name};
use crate::source::files::read_json;
use crate::source::hub;

#[non_exhaustive]
pub struct PublishedVoice {
    pub name: String,
    /// Such as `German (Germany)`.
    pub language: String,
    pub speakers: usize,
    pub bytes: u64,
}

#[derive(Deserialize)]
struct Entry {
    language: Locale,
    num_speakers: usize,
    files: BTreeMap<String, File>,
}

#[derive(Deserialize)]
struct Locale {
    code: String,
    family: String,
    name_native: String,
    name_english: String,
    country_english: String,
}

#[derive(Deserialize)]
struct File {
    size_bytes: u64,
}

/// Those of a language, which is given as `de`, `pt-BR`, `German` or `Deutsch`.
pub fn search_piper(language: &str) -> Result<Vec<PublishedVoice>> {
    let entries: BTreeMap<String, Entry> = read_json(&hub::fetch_latest(REPO, "voices.json")?)?;
    let wanted = language.trim().replace('-', "_").to_lowercase();
    let matches = |Locale { code, family, name_native, name_english, .. }: &Locale| {
        [code, family, name_native, name_english].iter().any(|name| name.to_lowercase() == wanted)
    };
    let found =
        entries.into_iter().filter(|(name, entry)| is_published_name(name) && matches(&entry.language));
    let voice = |(name, Entry { language, num_speakers, files }): (String, Entry)| PublishedVoice {
        name,
        language: format!("{} ({})", language.name_english, language.country_english),
        speakers: num_speakers,
        bytes: files.values().map(|file| file.size_bytes).fold(0, u64::saturating_add),
    };
    Ok(found.map(voice).collect())
}
