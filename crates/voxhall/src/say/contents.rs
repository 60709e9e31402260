//! Lists a document's chapters, picks some, and says what it leaves out.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Result, ensure};
use voxhall_text::{Chapter, Document, SpeakingTime};

const MOST_MISSING_NAMED: usize = 10;

/// Chapters by their numbers, from 1.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Selection(Vec<RangeInclusive<usize>>);

impl FromStr for Selection {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let range = |item: &str| {
            let (first, last) = item.split_once(['-', '–']).unwrap_or((item, item));
            let first = first.trim().parse().ok()?;
            let last = if last.trim().is_empty() { usize::MAX } else { last.trim().parse().ok()? };
            (1..=last).contains(&first).then_some(first..=last)
        };
        let ranges = list.split(',').map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or("give chapters' numbers from 1, as in 3-5 or 1,4,7-")
    }
}

/// Each keeps its number in the whole document.
pub(super) fn select(chapters: Vec<Chapter>, only: Option<&Selection>) -> Result<Vec<(usize, Chapter)>> {
    let count = chapters.len();
    let ranges = only.map_or(&[][..], |Selection(ranges)| ranges);
    for &number in ranges.iter().flat_map(|range| [range.start(), range.end()]) {
        ensure!(number <= count || number == usize::MAX, "there is no chapter {number}; the last is {count}");
    }
    let is_picked = |number: &usize| only.is_none() || ranges.iter().any(|range| range.contains(number));
    Ok((1..).zip(chapters).filter(|(number, _)| is_picked(number)).collect())
}

pub(super) fn list(chapters: &[(usize, Chapter)], speed: f32) -> Result<()> {
    ensure!((0.25..=4.0).contains(&speed), "speed must be from 0.25 to 4");
    let mut output = io::BufWriter::new(io::stdout().lock());
    for (number, Chapter { title, text }) in chapters {
        let seconds = (SpeakingTime::of(text).usual / f64::from(speed)).round() as u64;
        let title = title.as_deref().unwrap_or("(untitled)").replace(char::is_control, "");
        writeln!(
            output,
            "{number:>3}  {}:{:02}:{:02}  {title}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        )?;
    }
    Ok(output.flush()?)
}

pub(super) fn report_omissions(Document { left_out, missing, .. }: &Document) {
    if !missing.is_empty() {
        let named = &missing[..missing.len().min(MOST_MISSING_NAMED)];
        tracing::warn!(
            "{} of its pages are missing or only pictures, such as {named:?}; the rest is read",
            missing.len()
        );
    }
    if !left_out.is_empty() {
        let parts: Vec<_> = left_out.iter().map(|(name, words)| format!("{name} ({words})")).collect();
        tracing::info!("words left out, unless you add --everything: {}", parts.join(", "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chapters_are_picked_in_their_own_order_and_a_wrong_number_is_refused() {
        let picked = |list: &str| {
            let chapters = vec![Chapter { title: None, text: String::new() }; 8];
            let picked = select(chapters, Some(&list.parse().ok()?)).ok()?;
            Some(picked.into_iter().map(|(number, _)| number).collect::<Vec<_>>())
        };
        assert_eq!(picked("7-, 1,3-4,4"), Some(vec![1, 3, 4, 7, 8]));
        for wrong in ["", "0", "5-3", "-3", "one", "9", "3-9", "9-"] {
            assert_eq!(picked(wrong), None, "{wrong}");
        }
    }
}
