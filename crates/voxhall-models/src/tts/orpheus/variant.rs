//! What a checkpoint was trained to do. Only its names tell.

use voxhall_engine::{Language, ModelInfo, Tags};

use super::NO_NAME;
use crate::languages;

const ENGLISH_VOICES: [(&str, &str); 8] = [
    ("tara", "Default female voice"),
    ("leah", "Female voice"),
    ("jess", "Female voice"),
    ("leo", "Male voice"),
    ("dan", "Male voice"),
    ("mia", "Female voice"),
    ("zac", "Male voice"),
    ("zoe", "Female voice"),
];
/// The voices of the makers' multilingual research release. Spanish and Italian share a checkpoint.
const RELEASE_VOICES: [(&str, &[&str]); 7] = [
    ("de", &["jana", "thomas", "max"]),
    ("es", &["javi", "sergio", "maria"]),
    ("fr", &["pierre", "amelie", "marie"]),
    ("hi", &["ऋतिका"]),
    ("it", &["pietro", "giulia", "carlo"]),
    ("ko", &["유나", "준서"]),
    ("zh", &["长乐", "白芷"]),
];
/// What a converted file's name goes on with.
const CONVERSIONS: &[&str] =
    &["q2", "q3", "q4", "q5", "q6", "q8", "i1", "iq", "4bit", "8bit", "f16", "f32", "fp16", "bf16", "gguf"];

/// `origins` are the repository or folder that holds it, and the name that its files give. They are heeded
/// if `id` names no language, as when a file was renamed.
pub(super) fn describe(id: String, origins: &[String]) -> ModelInfo {
    // A file such as `model.gguf` goes by its folder.
    let own = Name::new(origins.first().filter(|_| Name::new(&id).is_generic()).unwrap_or(&id));
    let is_english = own.is_copy_of(&["orpheus", "3b", "0", "1", "ft"]);
    let is_official = is_english || own.is_release() && own.is_copy_of(&["ft"]);
    let is_pretrained = own.is_copy_of(&["pretrained"]) || own.is_copy_of(&["pretrain"]);
    let is_foreign =
        |name: &Name| !is_english && name.languages().iter().any(|language| language.code != "en");
    let foreign = [&id].into_iter().chain(origins).map(|name| Name::new(name)).find(is_foreign);

    let mut info = ModelInfo::new(id, 0, 0);
    info.voices.clear();
    info.tags = Tags::Angled;
    info.needs_transcripts = true;
    (info.clones, info.takes_any_voice) = (!is_official, !is_official && !is_pretrained);
    // A fine-tune may have been taught another language than the checkpoint that it came from.
    info.languages =
        foreign.iter().filter(|&name| *name == own || name.is_release()).flat_map(Name::languages).collect();
    match foreign {
        _ if is_pretrained => {}
        None => ENGLISH_VOICES.iter().for_each(|(name, about)| add_voice(&mut info, name, about)),
        Some(name) if name.is_release() => {
            for (index, language) in name.languages().iter().enumerate() {
                for voice in release_voices(language) {
                    add_voice(&mut info, voice, &format!("{} voice", language.name));
                    info.voice_languages.push(index);
                }
            }
        }
        Some(_) => add_voice(&mut info, NO_NAME, "No name in the prompt"),
    }
    info
}

fn add_voice(info: &mut ModelInfo, name: &str, description: &str) {
    info.voices.push(name.to_owned());
    info.descriptions.push(description.to_owned());
}

fn release_voices(language: &Language) -> &'static [&'static str] {
    RELEASE_VOICES.iter().find(|(code, _)| *code == language.code).map_or(&[], |(_, voices)| voices)
}

/// The lower-case words of a name, without its owner.
#[derive(PartialEq)]
struct Name(Vec<String>);

impl Name {
    fn new(name: &str) -> Self {
        let last = name.trim_end_matches('/').rsplit('/').next().unwrap_or(name);
        let words = last.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        Self(words.map(str::to_lowercase).collect())
    }

    /// Whether it has these words, and goes on with no more than the release's name or a conversion's.
    fn is_copy_of(&self, official: &[&str]) -> bool {
        let Some(start) = self.0.windows(official.len()).position(|words| words == official) else {
            return false;
        };
        let mut rest = self.0[start + official.len()..].iter();
        let next = rest.find(|word| !["research", "release"].contains(&word.as_str()));
        next.is_none_or(|word| is_conversion(word))
    }

    fn is_generic(&self) -> bool {
        self.0
            .iter()
            .take_while(|word| !is_conversion(word))
            .all(|word| ["ggml", "model"].contains(&word.as_str()))
    }

    /// A code may be an ordinary word too, so it counts only where the makers put theirs, or at the end.
    fn languages(&self) -> Vec<Language> {
        let mut found = Vec::<Language>::new();
        let mut may_be_code = false;
        for (index, word) in self.0.iter().enumerate() {
            may_be_code |= self.0.get(index + 1).is_none_or(|next| is_conversion(next));
            let is_code = may_be_code && RELEASE_VOICES.iter().any(|(code, _)| code == word);
            let language = if is_code { Some(languages::of_code(word)) } else { languages::of_name(word) };
            may_be_code = language.is_some() || ["3b", "orpheus"].contains(&word.as_str());
            found.extend(language.filter(|new| found.iter().all(|old| old.code != new.code)));
        }
        found
    }

    /// Whether it has `3b-LANGUAGES-ft`, as the research release and its conversions do.
    fn is_release(&self) -> bool {
        let languages = self.languages();
        let is_framed = |words: &[String]| words[0] == "3b" && words[languages.len() + 1] == "ft";
        !languages.is_empty()
            && languages.iter().all(|language| !release_voices(language).is_empty())
            && self.0.windows(languages.len() + 2).any(is_framed)
    }
}

fn is_conversion(word: &str) -> bool {
    CONVERSIONS.iter().any(|kind| word.starts_with(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoints_names_tell_what_it_can_do() {
        for (names, wanted) in [
            ("canopylabs/orpheus-3b-0.1-ft", "8 tara"),
            ("Orpheus-3b-0.1-FT-Q8_0", "8 tara"),
            ("canopylabs/orpheus-3b-0.1-pretrained", "0 clones"),
            ("german/orpheus-3b-0.1-ft-it-is-elise", "8 tara any clones"),
            ("canopylabs/3b-de-ft-research_release", "3 jana de"),
            ("3b-es_it-ft-research_release.q8_0", "6 javi es it"),
            ("Orpheus-3b-Italian_Spanish-FT-Q8_0", "6 pietro it es"),
            ("Orpheus-3b-Chinese-FT-Q8_0", "2 长乐 zh"),
            ("canopylabs/3b-fr-pretrain-research_release", "0 fr clones"),
            ("me/3b-fr-ft-research_release-elise", "3 pierre fr any clones"),
            ("model-q4_k_m,orpheus-3b-0.1-pretrained", "0 clones"),
            ("3b-de-pretrain-research_release.i1-Q4_K_M", "0 de clones"),
            ("orpheus-3b-0.1-ft-de", "1 none de any clones"),
            ("me/orpheus-turkish", "1 none tr any clones"),
            ("model,models,3b Ko Ft Research_Release", "2 유나 ko any clones"),
            ("mine,mine,canopylabs/3b-hi-pretrain-research_release", "1 none any clones"),
        ] {
            let names: Vec<_> = names.split(',').map(str::to_owned).collect();
            let info = describe(names[0].clone(), &names[1..]);
            let mut found = vec![info.voices.len().to_string()];
            found.extend(info.voices.first().cloned());
            found.extend(info.languages.iter().map(|language| language.code.clone()));
            found.extend(info.takes_any_voice.then(|| "any".to_owned()));
            found.extend(info.clones.then(|| "clones".to_owned()));
            assert_eq!(found.join(" "), wanted, "{names:?}");
        }
    }
}
