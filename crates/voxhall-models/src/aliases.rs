//! The other names by which a request may ask for a loaded model. Nothing here looks at the disk or the hub.

/// The model used when none is named.
pub const DEFAULT_MODEL: &str = "en_US-ljspeech-medium";
pub const DEFAULT_RECOGNISER: &str = "whisper-base";
pub const DEFAULT_ALIGNER: &str = "qwen3-aligner";

/// Each line names one model. Any repository that a name is fetched from through this table comes last.
const SAME: &[&[&str]] = &[
    &[DEFAULT_MODEL, "piper"],
    &["kokoro", "kokoro-82m", "hexgrad/Kokoro-82M", "onnx-community/Kokoro-82M-v1.0-ONNX"],
    &["orpheus", "orpheus-3b", "canopylabs/orpheus-3b-0.1-ft"],
    &["orpheus-3b-pretrained", "canopylabs/orpheus-3b-0.1-pretrained"],
    &["fish-speech", "fish-speech-1.5", "fishaudio/fish-speech-1.5"],
    &["fish-s2-pro", "s2-pro", "fishaudio/s2-pro"],
    &["fish-agent", "fishaudio/fish-agent-v0.1-3b"],
    &["qwen3-tts-0.6b-customvoice", "qwen3-tts", "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"],
    &["qwen3-tts-0.6b-base", "Qwen/Qwen3-TTS-12Hz-0.6B-Base"],
    &["qwen3-tts-1.7b-customvoice", "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice"],
    &["qwen3-tts-1.7b-base", "Qwen/Qwen3-TTS-12Hz-1.7B-Base"],
    &["qwen3-tts-1.7b-voicedesign", "Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign"],
    &["qwen3-asr", "qwen3-asr-0.6b", "Qwen/Qwen3-ASR-0.6B"],
    &["qwen3-asr-1.7b", "Qwen/Qwen3-ASR-1.7B"],
    &[DEFAULT_ALIGNER, "qwen3-forcedaligner-0.6b", "Qwen/Qwen3-ForcedAligner-0.6B"],
];

pub(crate) fn repository_of(name: &str) -> Option<&'static str> {
    same_as(name).last()
}

pub(crate) fn same_as(name: &str) -> impl Iterator<Item = &'static str> {
    let has_it = |names: &&&[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    SAME.iter().find(has_it).into_iter().flat_map(|names| names.iter().copied())
}

/// For a model that was loaded as `name` and calls itself `id`.
pub(crate) fn of_model(name: &str, id: &str) -> Vec<String> {
    let is_it = |known: &&str| last_part(known).eq_ignore_ascii_case(last_part(id));
    let same = SAME.iter().filter(|names| names.iter().any(is_it)).flat_map(|names| names.iter().copied());
    same.chain([name, id]).flat_map(|name| [name, last_part(name)]).map(str::to_owned).collect()
}

/// The names of the recogniser that is loaded as `name`, with the usual one first.
pub fn recogniser_names(name: &str) -> Vec<String> {
    let short = last_part(name);
    let mut names = vec![short.to_owned(), name.to_owned()];
    if let Some(size) = short.strip_prefix("whisper-") {
        names.extend([format!("openai/{short}"), size.to_owned()]);
    }
    names.extend(same_as(name).map(str::to_owned));
    names
}

fn last_part(name: &str) -> &str {
    name.trim_end_matches('/').rsplit('/').next().unwrap_or(name)
}
