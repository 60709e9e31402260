//! Finds each written word among the phonemes of its sentence.
//!
//! eSpeak joins some words and expands others, so its spaces will not do. Instead each word is read
//! alone, and those readings are matched with that of the whole.

use std::ops::Range;

use voxhall_text::common_items;

/// For each word, its symbols among `whole`. A word that cannot be found has none, at its place.
pub(crate) fn locate(whole: &[&str], alone: &[Vec<&str>]) -> Vec<Range<usize>> {
    let is_sound = |symbol: &str| {
        !symbol.starts_with(|c: char| c.is_ascii_punctuation() || c.is_whitespace() || "—…“”".contains(c))
    };
    let expected = alone
        .iter()
        .enumerate()
        .flat_map(|(word, symbols)| symbols.iter().map(move |&symbol| (word, symbol)));
    let (owners, expected): (Vec<_>, Vec<_>) =
        expected.filter(|(_, symbol)| is_sound(symbol) && !"ˈˌ".contains(symbol)).unzip();
    let mut labels = vec![None; whole.len()];
    common_items(whole, &expected).into_iter().for_each(|(at, index)| labels[at] = Some(owners[index]));

    let mut ranges: Vec<Option<Range<usize>>> = vec![None; alone.len()];
    let mut last = None;
    for at in (0..whole.len()).filter(|&at| is_sound(whole[at])) {
        // A sound that matched nothing goes with the rest of its run, or else is the next word.
        let in_run = (at..whole.len()).take_while(|&at| is_sound(whole[at])).find_map(|at| labels[at]);
        let (follows_sound, next) = (at > 0 && is_sound(whole[at - 1]), last.map_or(0, |word| word + 1));
        let is_next_lost = labels[at..].iter().flatten().next().map_or(alone.len(), |&word| word) > next;
        last = labels[at]
            .or(last.filter(|_| follows_sound))
            .or(in_run)
            .or(is_next_lost.then_some(next))
            .or(last);
        if let Some(word) = last {
            ranges[word].get_or_insert(at..at).end = at + 1;
        }
    }
    let mut end = 0;
    let fill = |range: Option<Range<usize>>| {
        let range = range.unwrap_or(end..end);
        end = range.end;
        range
    };
    ranges.into_iter().map(fill).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_expanded_and_changed_words_are_found() {
        let symbols = |text: &'static str| text.split_inclusive(|_| true).collect::<Vec<_>>();
        let whole = symbols("ɐ θˈɜːd ʌvðə dˈɑlɚ tˈɛn.");
        let alone = ["ˈeɪ", "θˈɜːd", "ˈʌv", "ðˈə", "dˈɑlɚ tˈɛn", ""].map(symbols);
        let found: Vec<_> = locate(&whole, &alone).into_iter().map(|range| whole[range].concat()).collect();
        assert_eq!(found, ["ɐ", "θˈɜːd", "ʌv", "ðə", "dˈɑlɚ tˈɛn", ""]);
    }
}
