//! The models that Voxhall knows by name, and those that the hub's cache holds. Nothing here downloads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use voxhall_engine::ModelKind::{self, Aligner, Chat, Recogniser, Speech};
use voxhall_engine::model::{KnownModel, LoadError, Model, NoRoom};

use crate::aliases::{self, DEFAULT_ALIGNER, DEFAULT_MODEL};
use crate::asr::{qwen3 as qwen3_asr, whisper};
use crate::memory::Needs;
use crate::options::LoadOptions;
use crate::source::hub::{self, CachedFile};
use crate::tts::{kokoro, piper};

const APACHE: &str = "Apache-2.0";
const ORPHEUS: &str = "Apache-2.0 and Llama 3.2";
const FISH: &str = "CC-BY-NC-SA-4.0";
const S2: &str = "Fish Audio Research (non-commercial)";
const PIPER: &str = "in its model card";
const QWEN3_LANGUAGES: &str = "zh en fr de it ja ko pt ru es";
const FISH_LANGUAGES: &str = "en zh ja de fr es ko ar ru nl it pl pt";

/// Each one's name, kind, languages and licence. A recogniser's languages are worked out.
const OFFICIAL: &[(&str, ModelKind, &str, &str)] = &[
    (DEFAULT_MODEL, Speech, "en", PIPER),
    ("kokoro", Speech, "en es fr hi it pt", APACHE),
    ("qwen3-tts-0.6b-customvoice", Speech, QWEN3_LANGUAGES, APACHE),
    ("qwen3-tts-0.6b-base", Speech, QWEN3_LANGUAGES, APACHE),
    ("qwen3-tts-1.7b-customvoice", Speech, QWEN3_LANGUAGES, APACHE),
    ("qwen3-tts-1.7b-base", Speech, QWEN3_LANGUAGES, APACHE),
    ("qwen3-tts-1.7b-voicedesign", Speech, QWEN3_LANGUAGES, APACHE),
    ("orpheus", Speech, "en", ORPHEUS),
    ("orpheus-3b-pretrained", Speech, "en", ORPHEUS),
    ("fish-speech", Speech, FISH_LANGUAGES, FISH),
    ("fish-s2-pro", Speech, FISH_LANGUAGES, S2),
    ("fish-agent", Chat, "", FISH),
    ("whisper-tiny", Recogniser, "", "MIT"),
    ("whisper-base", Recogniser, "", "MIT"),
    ("whisper-small", Recogniser, "", "MIT"),
    ("whisper-medium", Recogniser, "", "MIT"),
    ("whisper-large-v3", Recogniser, "", "MIT"),
    ("whisper-large-v3-turbo", Recogniser, "", "MIT"),
    ("qwen3-asr", Recogniser, "", APACHE),
    ("qwen3-asr-1.7b", Recogniser, "", APACHE),
    (DEFAULT_ALIGNER, Aligner, "", APACHE),
];

/// The official ones, and then any others that are on disk.
pub fn known_models(options: &LoadOptions) -> Vec<KnownModel> {
    let mut all: Vec<_> = OFFICIAL.iter().map(|(name, ..)| entry(name)).collect();
    for found in models_on_disk(options) {
        match all.iter_mut().find(|known| known.name == found.name) {
            Some(known) => *known = found,
            None => all.push(found),
        }
    }
    all
}

/// Those whose files are all in the cache: the official ones first, and the rest by name.
pub fn models_on_disk(options: &LoadOptions) -> Vec<KnownModel> {
    let mut found: Vec<_> = cached_names().iter().filter_map(|name| inspect(name, options)).collect();
    found.sort_by_key(|known| {
        OFFICIAL.iter().position(|(name, ..)| *name == known.name).unwrap_or(usize::MAX)
    });
    found
}

/// What would fetch the model or voice that has this name. Only the name is looked at, so any caller's will do.
pub fn model_to_pull(kind: ModelKind, name: &str) -> Option<String> {
    let name = name.trim();
    let mut official = OFFICIAL.iter().filter(|row| row.1 == kind).map(|(name, ..)| entry(name));
    let by_voice =
        || match name.split_once('-').and_then(|(locale, rest)| Some((locale.split_once('_')?, rest))) {
            _ if kind != Speech => None,
            _ if kokoro::describe_official().has_voice(name) => Some("kokoro".to_owned()),
            // The hub minds the case, though requests do not.
            Some(((language, region), rest)) => {
                Some(format!("{}_{}-{rest}", language.to_lowercase(), region.to_uppercase()))
                    .filter(|name| piper::is_published_name(name))
            }
            None => None,
        };
    official.find(|known| known.is_named(name)).map(|known| known.name).or_else(by_voice)
}

/// That of a name, a repository or a path. One that is unknown is taken to speak.
pub fn kind_of(name: &str) -> ModelKind {
    if let Some(&(_, kind, ..)) = official(name) {
        return kind;
    }
    match qwen3_asr::locate(name) {
        Some(_) if name.to_lowercase().contains("aligner") => Aligner,
        Some(_) => Recogniser,
        None if crate::loader_of_path(name).is_none() && whisper::recognises(name) => Recogniser,
        None => Speech,
    }
}

/// Loads a model with no download, and also gives about how much memory it takes. With `may_make_do`, one that a GPU
/// cannot hold is tried in int8 and on the CPU.
pub fn load_from_disk(
    name: &str,
    options: &LoadOptions,
    may_make_do: bool,
) -> Result<(Model, usize), LoadError> {
    let (kind, options) =
        (kind_of(name), LoadOptions { may_make_do, claimed_bytes: Arc::default(), ..options.clone() });
    let load = || {
        let path = crate::pull_as(kind, name, &options)?;
        // Piper and Kokoro are small enough to be let in unasked at the start. The file is in memory beside their layers.
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
            let bytes = usize::try_from(path.metadata()?.len())?;
            Needs { weights: bytes, state: bytes, graphs: 0, usual_kv: 0, kv: Some(0) }
                .fit(options.backend.host(), &options)?;
        }
        crate::load_as(kind, name, &options)
    };
    match hub::offline(load).0 {
        Ok(model) => Ok((model, options.claimed_bytes.load(Ordering::Relaxed))),
        Err(error) if hub::is_unavailable(&error) => Err(LoadError::NotOnDisk),
        Err(error) => Err(error
            .downcast::<NoRoom>()
            .map_or_else(|error| LoadError::Failed(format!("{error:#}")), LoadError::NoRoom)),
    }
}

/// Takes a model's files out of the cache, except those that another model there needs. Gives the bytes freed.
pub fn remove(name: &str, options: &LoadOptions) -> Result<u64> {
    let on_disk = models_on_disk(options);
    let known = on_disk.iter().find(|known| known.is_named(name)).map(|known| known.name.clone());
    let name = known.or(official(name).map(|(name, ..)| (*name).to_owned())).unwrap_or(name.to_owned());
    // A chat model is known by nothing but its files.
    let kind = if kind_of(&name) == Speech && crate::loader(&name).is_err() { Chat } else { kind_of(&name) };
    let (is_whole, mut files) = files_of(kind, &name, options);
    if !is_whole {
        files.extend(leftovers(&name));
    }
    let repos: BTreeSet<_> = files.iter().map(|file| file.repo.clone()).collect();
    for other in on_disk.iter().filter(|other| other.name != name) {
        files = &files - &files_of(other.kind, &other.name, options).1;
    }
    ensure!(
        !files.is_empty(),
        "{name} has no files of its own in the hub's cache; `voxhall models` lists what is there"
    );
    let of_repo =
        |repo: &String| hub::remove(repo, &Vec::from_iter(files.iter().filter(|file| file.repo == *repo)));
    repos.iter().map(of_repo).sum()
}

/// What a model that is not whole may have left. Its own files cannot be told from others' in its repository.
fn leftovers(name: &str) -> BTreeSet<CachedFile> {
    if piper::is_published_name(name) {
        let is_its =
            |file: &CachedFile| file.name().strip_prefix(name).is_some_and(|rest| rest.starts_with(".onnx"));
        return hub::cached_files(piper::REPO).into_iter().filter(is_its).collect();
    }
    let is_its =
        |repo: &&String| *repo != piper::REPO && official(repo).map_or(repo.as_str(), |row| row.0) == name;
    let is_model = official(name).is_some() || kind_of(name) != Speech || crate::loader(name).is_ok();
    hub::cached_repos()
        .iter()
        .filter(|repo| is_model && is_its(repo))
        .flat_map(|repo| hub::cached_files(repo))
        .collect()
}

fn official(name: &str) -> Option<&'static (&'static str, ModelKind, &'static str, &'static str)> {
    let own = name.strip_prefix("openai/").unwrap_or(name);
    let is_it =
        |known: &str| own.eq_ignore_ascii_case(known) || aliases::same_as(own).any(|same| same == known);
    OFFICIAL.iter().find(|(known, ..)| is_it(known))
}

/// The names of whatever might be a model.
fn cached_names() -> BTreeSet<String> {
    let names = |repo: String| match official(&repo) {
        Some((name, ..)) => vec![(*name).to_owned()],
        None if repo == piper::REPO => hub::cached_files(&repo)
            .iter()
            .filter_map(|file| Some(file.name().strip_suffix(".onnx")?.to_owned()))
            .collect(),
        // A GGUF file of any kind would pass for Orpheus.
        None if crate::loader(&repo).is_ok() && repo.to_lowercase().contains("gguf") => {
            let names = hub::cached_files(&repo).into_iter().map(|file| format!("{repo}/{}", file.name()));
            names.filter(|name| name.ends_with(".gguf")).collect()
        }
        None => vec![repo],
    };
    hub::cached_repos().into_iter().flat_map(names).collect()
}

/// What its name says.
fn entry(name: &str) -> KnownModel {
    let mut known = KnownModel::named(name, kind_of(name));
    known.licence = piper::is_published_name(name).then_some(PIPER);
    if let Some(&(_, _, languages, licence)) = official(name) {
        (known.languages, known.licence) =
            (languages.split_whitespace().map(str::to_owned).collect(), Some(licence));
    }
    known.aliases = aliases::of_model(name, name);
    if known.kind == Recogniser {
        (known.aliases, known.languages) =
            (aliases::recogniser_names(name), crate::recogniser_languages(name));
    }
    known
}

fn inspect(name: &str, options: &LoadOptions) -> Option<KnownModel> {
    let mut known = entry(name);
    let (is_whole, files) = files_of(known.kind, name, options);
    known.bytes = Some(is_whole.then(|| files.iter().map(|file| file.bytes).sum())?);
    if known.kind == Speech {
        let info = hub::offline(|| crate::describe(name, options)).0.ok()?;
        if !info.languages.is_empty() {
            known.languages = info.languages.iter().map(|language| language.code.clone()).collect();
        }
        known.info = Some(info.into());
    }
    Some(known)
}

/// Whether it is whole, and the files that were found before any that is missing.
fn files_of(kind: ModelKind, name: &str, options: &LoadOptions) -> (bool, BTreeSet<CachedFile>) {
    hub::offline(|| crate::pull_as(kind, name, options).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_to_the_model_that_has_it_and_a_path_to_none() {
        for (name, wanted) in [
            ("Kokoro-82M", "kokoro"),
            ("af_bella(2)-af_sky", "kokoro"),
            ("de_de-thorsten-low", "de_DE-thorsten-low"),
            ("Qwen/Qwen3-TTS-12Hz-1.7B-Base", "qwen3-tts-1.7b-base"),
            ("whisper-small", ""),
            ("s2-pro", "fish-s2-pro"),
            ("./kokoro", ""),
            ("/models/en_US-amy-low.onnx", ""),
            ("en_US-a;rm x-low", ""),
        ] {
            assert_eq!(model_to_pull(Speech, name).unwrap_or_default(), wanted, "{name}");
        }
        assert_eq!(
            ["openai/whisper-small", "af_sky"].map(|name| model_to_pull(Recogniser, name)),
            [Some("whisper-small".into()), None]
        );
    }
}
