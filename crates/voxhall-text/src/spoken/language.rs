//! Guesses whether a text is English, for models that are told no language.

/// Words that only English has among the common languages.
const ENGLISH: &str = "the and you your that this with from they their there what which when where who how why it \
    its not but would could should been were she his our about please thanks thank hello yes today tomorrow \
    yesterday here these those than then them if does did can just because after before call costs only";
const FOREIGN: &str = "der das und ist nicht ein eine ich sie wir mit auf für von zu den dem im sind uhr \
    le les et est une je vous nous il elle des du dans pour avec pas que qui sur ce au sont bonjour \
    el los las una es y por para del está muy pero hola gracias tengo de la un en \
    che di è sono della gli ciao não uma você com são em obrigado \
    het een ik niet van zijn och är att jag inte det og er ikke jest się nie bir ve bu yang dan ini";
/// Common in English, but each is a word of another language too.
const SHARED: &str = "a i is in on at to of for was are has have had we he my be by as an or will";

/// `None` when the text gives no evidence, as when it is only a number.
pub(crate) fn looks_english(text: &str) -> Option<bool> {
    let is_latin = |c: char| c < '\u{250}' || ('\u{1e00}'..='\u{1eff}').contains(&c);
    let letters = || text.chars().filter(|c| c.is_alphabetic());
    // A character of another script often stands for a whole word, but one `π` or `μ` proves nothing.
    let other_script = letters().filter(|&c| !is_latin(c) && !"πμΩ".contains(c)).count();
    if 3 * other_script > letters().filter(|&c| is_latin(c)).count() {
        return Some(false);
    }

    let (mut english, mut foreign, mut shared, mut accented) = (0, 0, 0, 0);
    // The parts of an address are not words of any language.
    let chunks = text
        .split_whitespace()
        .filter(|chunk| !chunk.trim_matches(|c: char| !c.is_alphanumeric()).contains(['.', '@', '/']));
    for word in chunks.flat_map(|chunk| chunk.split(|c: char| !c.is_alphabetic())) {
        let word = word.to_lowercase();
        let count = |list: &str| usize::from(list.split_ascii_whitespace().any(|item| item == word));
        english += count(ENGLISH);
        foreign += count(FOREIGN);
        shared += count(SHARED);
        accented += usize::from(word.chars().any(|c| !c.is_ascii() && is_latin(c)));
    }
    match (english, foreign) {
        (0, 0) if shared >= 2 && shared > 2 * accented => Some(true),
        (0, 0) => (accented >= 2).then_some(false),
        (0, _) => (shared <= foreign).then_some(false),
        _ => Some(2 * english + shared > 2 * foreign),
    }
}
