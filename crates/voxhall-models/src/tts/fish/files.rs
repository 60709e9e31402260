//! Finds a checkpoint and its codec, on disk or on the hub, and knows what their tensors are called there.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use voxhall_nn::weights::{Gguf, Listing};

use super::config::{Config, GGUF_ARCHITECTURE, TYPES};
pub(super) use crate::llm::llama::{SETTINGS, VOCABULARY, WEIGHTS};
use crate::options::LoadOptions;
use crate::source::files::{Files, Location, folder_of, index_of};

pub(super) const PICKLE: &str = "model.pth";
pub(super) const RANKS: &str = "tokenizer.tiktoken";
pub(super) const FIREFLY: &str = "firefly-gan-vq-fsq-8x1024-21hz-generator.pth";
pub(super) const DAC: &str = "codec.pth";
/// In a GGUF file, the names of the codec's tensors start with this.
pub(super) const GGUF_CODEC: &str = "c.";

pub(super) const ONE_FIVE: &str = "fishaudio/fish-speech-1.5";
pub(super) const S2: &str = "fishaudio/s2-pro";
const AGENT: &str = "fishaudio/fish-agent-v0.1-3b";
/// It has the agent's codec.
const ONE_FOUR: &str = "fishaudio/fish-speech-1.4";
const S2_GGUF: &str = "rodrigomt/s2-pro-gguf";
const QUANTISATIONS: [&str; 7] = ["f16", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q3_k", "q2_k"];

pub(super) fn locate(name: &str) -> Option<Location> {
    let path = Path::new(name);
    // A folder with only a codec, as fine-tunes have beside them, hides no short name.
    let is_whole =
        |location: &Location| location.gguf.is_some() || name.contains('/') || path.join(SETTINGS).is_file();
    match locate_on_disk(path) {
        Some(location) if is_whole(&location) => Some(location),
        partial => locate_on_hub(name).or(partial),
    }
}

fn locate_on_hub(name: &str) -> Option<Location> {
    let lower = name.to_lowercase();
    let hub = |repo: &str, gguf| Some(Location { files: Files::Hub(repo.to_owned()), gguf });
    match lower.as_str() {
        "fish-speech" | "fish-speech-1.5" => hub(ONE_FIVE, None),
        "s2-pro" | "fish-s2-pro" => hub(S2, None),
        "fish-agent" | "fish-agent-v0.1-3b" => hub(AGENT, None),
        _ if lower.strip_prefix("s2-pro-").is_some_and(|kind| QUANTISATIONS.contains(&kind)) => {
            hub(S2_GGUF, Some(format!("{lower}.gguf")))
        }
        _ if !["s2-pro", "fish-speech", "fish-agent"].iter().any(|family| lower.contains(family)) => None,
        _ => match name.rsplit_once('/').filter(|_| lower.ends_with(".gguf")) {
            Some((repo, file)) => Some(Location { files: Files::repo(repo)?, gguf: Some(file.to_owned()) }),
            None => Some(Location { files: Files::repo(name)?, gguf: None }),
        },
    }
}

fn locate_on_disk(path: &Path) -> Option<Location> {
    let folder = if path.metadata().ok()?.is_dir() { path.to_owned() } else { path.with_file_name(".") };
    let location = |gguf: Option<&Path>| {
        let gguf = gguf.and_then(|file| Some(file.file_name()?.to_str()?.to_owned()));
        Some(Location { files: Files::Folder(folder.clone()), gguf })
    };
    if path.is_file() && ![PICKLE, WEIGHTS].iter().any(|file| path.ends_with(file)) {
        return location(Some(path)).filter(|_| is_our_gguf(path));
    }
    let names: Vec<_> = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
    let has_weights = names
        .iter()
        .filter_map(|file| file.file_name()?.to_str())
        .any(|name| name == PICKLE || name.starts_with(WEIGHTS));
    let ggufs: Vec<_> = names.iter().filter(|file| !has_weights && is_our_gguf(file)).collect();
    let settings = std::fs::read_to_string(folder.join(SETTINGS)).unwrap_or_default();
    // A folder with damaged or missing settings is still ours, so that the error can name them.
    let is_ours = TYPES.iter().any(|kind| settings.contains(&format!("\"{kind}\"")))
        || [RANKS, FIREFLY, DAC].iter().any(|file| folder.join(file).is_file());
    match ggufs[..] {
        [only] => location(Some(only)),
        _ => location(None).filter(|_| is_ours || !ggufs.is_empty()),
    }
}

/// A file's architecture comes first in its header.
fn is_our_gguf(path: &Path) -> bool {
    let mut start = Vec::new();
    let is_read =
        path.is_file() && File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start)).is_ok();
    is_read
        && start.starts_with(b"GGUF")
        && start.windows(GGUF_ARCHITECTURE.len()).any(|bytes| bytes == GGUF_ARCHITECTURE.as_bytes())
}

pub(super) fn settings(location: &Location) -> Result<Config> {
    let has_ggufs = match &location.files {
        Files::Hub(repo) => repo.to_lowercase().ends_with("-gguf"),
        Files::Folder(folder) => {
            !folder.join(SETTINGS).exists()
                && folder.read_dir()?.flatten().any(|entry| is_our_gguf(&entry.path()))
        }
    };
    ensure!(!has_ggufs, "it has several GGUF files; name one of them");
    Config::from_json(&location.files.json(SETTINGS)?).with_context(|| format!("its {SETTINGS} is wrong"))
}

pub(super) fn weights(location: &Location, config: &Config) -> Result<Vec<PathBuf>> {
    let [usual, other] = if config.is_s2 { [WEIGHTS, PICKLE] } else { [PICKLE, WEIGHTS] };
    let found = location.files.any(&[usual, other, &index_of(WEIGHTS)])?;
    if found.ends_with(PICKLE) { Ok(vec![found]) } else { location.files.shards(WEIGHTS) }
}

/// Either of its two kinds.
pub(super) fn vocabulary(location: &Location, is_s2: bool, options: &LoadOptions) -> Result<PathBuf> {
    match (&options.tokenizer, &location.gguf, &location.files) {
        (Some(path), Some(_), _) => Ok(path.clone()),
        (None, Some(_), Files::Hub(_)) => {
            location.files.optional(VOCABULARY)?.map_or_else(|| Files::Hub(S2.to_owned()).get(VOCABULARY), Ok)
        }
        (None, Some(_), _) => location
            .files
            .get(VOCABULARY)
            .context("a GGUF file holds no vocabulary; put one beside it, or give --tokenizer"),
        _ if is_s2 => location.files.get(VOCABULARY),
        _ => location.files.any(&[RANKS, VOCABULARY]),
    }
}

/// The one that `--codec` names, or else the model's own. The agent and merged fine-tunes come with none,
/// and take the official one: from beside their folder, as the makers lay them out, or from the hub.
pub(super) fn codec(
    location: &Location,
    is_s2: bool,
    is_agent: bool,
    options: &LoadOptions,
) -> Result<PathBuf> {
    let (file, official) = match (is_s2, is_agent) {
        (true, _) => (DAC, S2),
        (false, true) => (FIREFLY, ONE_FOUR),
        (false, false) => (FIREFLY, ONE_FIVE),
    };
    let beside = || {
        let Files::Folder(folder) = &location.files else { return None };
        Some(folder.join("..").join(official.split_once('/')?.1).join(file)).filter(|path| path.is_file())
    };
    let find = || match options.codec.as_deref() {
        Some(name) if Path::new(name).is_file() => Ok(name.into()),
        Some(name) => {
            Files::locate(name, name, &[file]).with_context(|| format!("{name} does not exist"))?.get(file)
        }
        None if location.gguf.is_some() => location.files.get(file),
        None if is_agent && matches!(location.files, Files::Hub(_)) => {
            Files::Hub(official.to_owned()).get(file)
        }
        None => match location.files.optional(file)?.or_else(beside) {
            Some(path) => Ok(path),
            None => Files::Hub(official.to_owned()).get(file),
        },
    };
    find().context("cannot get its codec; --codec names another")
}

/// Returns the folder, or the GGUF file. The small files go first, so that a wrong name fails quickly.
pub(super) fn fetch(name: &str, options: &LoadOptions) -> Result<PathBuf> {
    let location = locate(name).context("it is no longer there")?;
    if let Some(file) = &location.gguf {
        vocabulary(&location, true, options)?;
        if options.codec.is_some() {
            codec(&location, true, false, options)?;
        }
        return location.files.get(file);
    }
    let config = settings(&location)?;
    let is_agent = vocabulary(&location, config.is_s2, options)?.ends_with(VOCABULARY) && !config.is_s2;
    codec(&location, config.is_s2, is_agent, options)?;
    folder_of(&weights(&location, &config)?)
}

/// A tensor's name in the manifest, without what training or S2's export put before it.
pub(super) fn model_name(name: &str) -> Option<String> {
    Some(match name.strip_prefix("audio_decoder.") {
        Some(rest) if rest.starts_with("codebook_") => rest.to_owned(),
        Some(rest) => format!("fast_{rest}"),
        None => name.trim_start_matches("text_model.").trim_start_matches("model.").to_owned(),
    })
}

/// Leaves out masks and tables that are worked out anyway, and the parts that only training needs.
pub(super) fn codec_name(name: &str) -> Option<String> {
    let name = name.trim_start_matches(GGUF_CODEC).trim_start_matches("generator.");
    let is_part = ["backbone.", "head.", "quantizer.", "encoder.", "decoder."]
        .iter()
        .any(|part| name.starts_with(part));
    (is_part && !name.ends_with("causal_mask") && !name.ends_with("freqs_cis")).then(|| name.to_owned())
}

pub(super) fn list_codec(path: &Path) -> Result<Listing> {
    if is_our_gguf(path) {
        Gguf::open(path)?.list(codec_name)
    } else {
        Listing::of_files(&[path.to_owned()], codec_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_map_to_repositories_and_their_files() {
        let found = |name| {
            locate(name)
                .map(|location| [location.files.name(), location.name()].join(" "))
                .unwrap_or_default()
        };
        assert_eq!(
            ["Fish-Speech", "s2-pro", "fish-agent"].map(found),
            [ONE_FIVE, S2, AGENT].map(|repo| [repo; 2].join(" "))
        );
        for name in ["s2-pro-q6_k", "rodrigomt/s2-pro-gguf/s2-pro-q6_k.gguf"] {
            assert_eq!(found(name), "rodrigomt/s2-pro-gguf s2-pro-q6_k");
        }
        assert_eq!(
            ["s2-pro-q7", "../s2-pro", "someone/orpheus.gguf", "/weights/s2-pro.gguf"].map(found),
            [""; 4]
        );
    }
}
