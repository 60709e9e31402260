//! Finds Kokoro's weights, vocabulary and voices, on disk or on the hub.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::voices::name_of;
use crate::options::LoadOptions;
use crate::source::files::{Files, read_json};

const REPO: &str = "onnx-community/Kokoro-82M-v1.0-ONNX";
pub(super) const ID: &str = "kokoro";
const WEIGHTS: &str = "onnx/model.onnx";
const VOCABULARY: &str = "tokenizer.json";
const VOICE_FOLDER: &str = "voices";
/// Those of the repository in the languages that Voxhall can read.
pub(super) const VOICES: &str = "af_heart af_alloy af_aoede af_bella af_jessica af_kore af_nicole af_nova af_river af_sarah af_sky \
    am_adam am_echo am_eric am_fenrir am_liam am_michael am_onyx am_puck am_santa bf_alice bf_emma bf_isabella bf_lily \
    bm_daniel bm_fable bm_george bm_lewis ef_dora em_alex em_santa ff_siwis hf_alpha hf_beta hm_omega hm_psi if_sara \
    im_nicola pf_dora pm_alex pm_santa";
/// Japanese and Mandarin need phonemizers that Voxhall lacks.
const UNREADABLE: [&str; 4] = ["jf_", "jm_", "zf_", "zm_"];
const NO_VOICES: &str = "it has no voices; --kokoro-voices names a folder of their .bin files";

pub(super) struct Found {
    pub id: String,
    pub weights: PathBuf,
    pub vocabulary: PathBuf,
    pub voices: Vec<PathBuf>,
}

/// A short name, the repository, a copy of it, or the weights within one.
pub(super) fn locate(name: &str) -> Option<Files> {
    let path = Path::new(name);
    let folder = if path.ends_with(WEIGHTS) { path.ancestors().nth(2)? } else { path };
    let settings = read_json::<serde_json::Value>(&folder.join("config.json"));
    if settings.is_ok_and(|settings| settings["model_type"] == "style_text_to_speech_2") {
        return Some(Files::Folder(folder.join(".")));
    }
    [ID, "kokoro-82m", REPO]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(name))
        .then(|| Files::Hub(REPO.to_owned()))
}

/// The small files go first, so that a mistake shows before the long download.
pub(super) fn fetch(name: &str, options: &LoadOptions) -> Result<Found> {
    let files = locate(name).context("it is no longer there")?;
    files.get("config.json")?;
    let vocabulary = files.get(VOCABULARY)?;
    let from_hub =
        || VOICES.split(' ').map(|voice| files.get(&format!("{VOICE_FOLDER}/{voice}.bin"))).collect();
    let voices = own_voices(&files, options).unwrap_or_else(from_hub).context(NO_VOICES)?;
    Ok(Found { id: id_of(&files), weights: files.get(WEIGHTS)?, vocabulary, voices })
}

/// It downloads nothing.
pub(super) fn id_and_voices(name: &str, options: &LoadOptions) -> Result<(String, Vec<String>)> {
    let files = locate(name).context("it is no longer there")?;
    let names = match own_voices(&files, options).transpose().context(NO_VOICES)? {
        Some(paths) => paths.iter().map(|path| name_of(path)).collect(),
        None => VOICES.split(' ').map(str::to_owned).collect(),
    };
    Ok((id_of(&files), names))
}

fn id_of(files: &Files) -> String {
    Some(files.name()).filter(|name| name != REPO).unwrap_or(ID.to_owned())
}

/// `None` if they come from the hub.
fn own_voices(files: &Files, options: &LoadOptions) -> Option<Result<Vec<PathBuf>>> {
    match (&options.kokoro_voices, files) {
        (Some(folder), _) => Some(list(folder)),
        (None, Files::Folder(folder)) => Some(list(&folder.join(VOICE_FOLDER))),
        (None, Files::Hub(_)) => None,
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_voice = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".bin")
            && !name.starts_with('.')
            && !UNREADABLE.iter().any(|start| name.starts_with(start))
    };
    let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
    let mut voices: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(is_voice).collect();
    ensure!(!voices.is_empty(), "{} has no .bin file in a language that Voxhall reads", folder.display());
    voices.sort();
    Ok(voices)
}
