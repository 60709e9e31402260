//! Gives stock names, which clients send whatever the server offers, to a model's own voices.

use crate::api::{ModelInfo, StockVoice};

/// Among the voices that speak the language of `default`: a namesake such as `am_onyx`, or else the least used,
/// described as wanted if any is.
pub(crate) fn voice_for(name: &str, names: &[StockVoice], model: &ModelInfo, default: usize) -> usize {
    let is_other = |&voice: &usize| {
        voice != default && model.voice_languages.get(voice) == model.voice_languages.get(default)
    };
    let voices: Vec<_> = [default].into_iter().chain((0..model.voices.len()).filter(is_other)).collect();
    let namesake = |stock: &str| {
        let is_named =
            |voice: &usize| model.voices.get(*voice).is_some_and(|own| own.ends_with(&format!("_{stock}")));
        voices.iter().copied().find(is_named)
    };
    let mut given: Vec<_> = names.iter().filter_map(|stock| namesake(stock.name)).collect();
    for &StockVoice { name: stock, described_as } in names {
        let is_unlike = |voice: usize| {
            let description = model.descriptions.get(voice).map_or("", String::as_str);
            described_as
                .is_some_and(|wanted| !description.split(' ').any(|word| word.eq_ignore_ascii_case(wanted)))
        };
        let uses = |voice: usize| given.iter().filter(|&&other| other == voice).count();
        let least_used = voices.iter().copied().min_by_key(|&voice| (uses(voice), is_unlike(voice)));
        let voice = namesake(stock).or(least_used).unwrap_or(default);
        if stock.eq_ignore_ascii_case(name) {
            return voice;
        }
        given.extend(namesake(stock).is_none().then_some(voice));
    }
    default
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const NAMES: &[StockVoice] = &[
        StockVoice { name: "alloy", described_as: None },
        StockVoice { name: "onyx", described_as: Some("Male") },
        StockVoice { name: "nova", described_as: Some("Female") },
        StockVoice { name: "echo", described_as: Some("Male") },
        StockVoice { name: "shimmer", described_as: Some("Female") },
    ];

    #[test]
    fn names_go_to_namesakes_and_then_to_distinct_voices_of_one_language() {
        let mut model = ModelInfo::new("many", 24_000, 600);
        model.voices = ["af_ann", "af_nova", "af_sky", "am_al", "am_bo", "ef_eva"].map(Into::into).into();
        model.descriptions = ["Female", "Female", "Female", "Male", "Male", "Female"].map(Into::into).into();
        model.voice_languages = vec![0, 0, 0, 0, 0, 1];
        let names = ["alloy", "ONYX", "nova", "echo", "shimmer"];
        assert_eq!(names.map(|name| voice_for(name, NAMES, &model, 0)), [0, 3, 1, 4, 2]);
        assert_eq!(names.map(|name| voice_for(name, NAMES, &model, 5)), [5; 5]);
    }
}
