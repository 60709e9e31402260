//! Matches the names that callers give, and says what would have matched.

use super::Error;

const VOICES_SUGGESTED: usize = 5;
/// How much of a caller's name an error repeats.
pub(crate) const ECHOED_CHARS: usize = 64;

pub(crate) fn given(name: &Option<String>) -> Option<&str> {
    name.as_deref().map(str::trim).filter(|name| !name.is_empty())
}

/// Matches exactly, and then ignoring case.
pub(crate) fn find<'a>(mut names: impl Iterator<Item = &'a String> + Clone, wanted: &str) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let wanted = wanted.to_lowercase();
        names.position(|name| name.to_lowercase() == wanted)
    })
}

impl Error {
    /// `flag` is what loads such a model.
    pub fn unknown_model<'a>(name: &str, flag: &str, loaded: impl Iterator<Item = &'a str>) -> Self {
        let loaded = loaded.collect::<Vec<_>>().join(", ");
        let advice = format!("ask for one that is ({loaded}), or start the server with it as {flag}");
        Self::UnknownModel(format!("the model {:?} is not loaded; {advice}", echo(name)))
    }

    pub(crate) fn unreadable(scripts: &[&str]) -> Self {
        let advice = "name a voice of that language, or load one with --model";
        Self::invalid("input", format!("the voice cannot read {} script; {advice}", scripts.join(" or ")))
    }

    /// Suggests the nearest of `voices`.
    pub fn unknown_voice<'a>(name: &str, voices: impl Iterator<Item = &'a str>) -> Self {
        let name = echo(name);
        let mut voices = voices.collect::<Vec<_>>();
        voices.sort_by_cached_key(|voice| strsim::levenshtein(voice, &name));
        voices.truncate(VOICES_SUGGESTED);
        let advice = if voices.is_empty() {
            "add one with `voxhall voices add`".to_owned()
        } else {
            format!("try {}", voices.join(", "))
        };
        Self::invalid("voice", format!("there is no voice named {name:?}; {advice}"))
    }
}

pub(crate) fn echo(name: &str) -> String {
    name.chars().take(ECHOED_CHARS).collect()
}
