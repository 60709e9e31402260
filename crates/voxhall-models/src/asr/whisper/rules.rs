//! Which token comes next, and how much of a window counts as heard. The rules are those of transformers.

use super::config::Generation;

/// The first timestamp is within a second.
const LATEST_FIRST_STAMP: usize = 50;
/// An ending that repeats this often, and for this many tokens, would never stop.
const LOOP_REPEATS: usize = 6;
const LOOP_TOKENS: usize = 36;

/// `ln Σ exp`.
pub(super) fn log_total(logits: &[f32]) -> f32 {
    let peak = highest(logits).1;
    peak + logits
        .iter()
        .filter(|&&logit| logit > peak - 20.0)
        .map(|logit| (logit - peak).exp())
        .sum::<f32>()
        .ln()
}

fn highest(logits: &[f32]) -> (usize, f32) {
    logits
        .iter()
        .enumerate()
        .fold((0, f32::NEG_INFINITY), |best, (at, &logit)| if logit > best.1 { (at, logit) } else { best })
}

impl Generation {
    fn is_stamp(&self, token: u32) -> bool {
        token > self.no_timestamps
    }

    /// The likeliest token that may follow `said`, and the logarithm of its probability.
    pub fn pick(&self, logits: &mut [f32], said: &[u32], has_stamps: bool) -> (u32, f32) {
        let at_start = self.begin_suppress_tokens.iter().filter(|_| said.is_empty());
        self.suppress_tokens
            .iter()
            .chain(at_start)
            .for_each(|&token| logits[token as usize] = f32::NEG_INFINITY);
        if has_stamps {
            self.bar_misplaced_stamps(logits, said);
        }
        let (token, logit) = highest(logits);
        (token as u32, logit - log_total(logits))
    }

    /// Timestamps rise, and come in pairs between stretches of text.
    fn bar_misplaced_stamps(&self, logits: &mut [f32], said: &[u32]) {
        let (others, stamps) = logits.split_at_mut(self.no_timestamps as usize + 1);
        let bar = |logits: &mut [f32]| logits.fill(f32::NEG_INFINITY);
        bar(&mut others[self.no_timestamps as usize..]);
        let last_stamp = said
            .iter()
            .rfind(|&&token| self.is_stamp(token))
            .map(|token| (token - self.no_timestamps) as usize);
        match *said {
            [] => {
                bar(others);
                bar(&mut stamps[LATEST_FIRST_STAMP + 1..]);
            }
            [.., text, last] if self.is_stamp(last) && !self.is_stamp(text) => {
                bar(&mut others[..self.end as usize]);
                bar(&mut stamps[..last_stamp.unwrap_or(1) - 1]);
            }
            [.., last] if self.is_stamp(last) => bar(stamps),
            _ => bar(&mut stamps[..last_stamp.unwrap_or(0)]),
        }
        if log_total(stamps) > highest(others).1 {
            bar(others);
        }
    }

    /// If a window's speech ran on past its last whole stretch: the tokens to keep, and the frames they cover.
    pub fn unfinished(&self, said: &[u32]) -> Option<(usize, usize)> {
        if matches!(*said, [.., text, last] if self.is_stamp(last) && !self.is_stamp(text)) {
            return None;
        }
        let at = said.windows(2).rposition(|pair| pair.iter().all(|&token| self.is_stamp(token)))?;
        Some((at, 2 * (said[at] - self.no_timestamps - 1) as usize)).filter(|&(_, frames)| frames > 0)
    }
}

pub(super) fn is_looping(said: &[u32]) -> bool {
    let repeats = |period: usize| {
        let start = said.len().checked_sub((LOOP_REPEATS * period).max(LOOP_TOKENS));
        start.is_some_and(|start| said[start..].iter().zip(&said[start + period..]).all(|(a, b)| a == b))
    };
    (1..=LOOP_TOKENS).any(repeats)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_long_repetition_is_a_loop() {
        let said = |ending: &[u32], times| [&[9, 8][..], &ending.repeat(times)].concat();
        assert_eq!(
            [said(&[1], 10), said(&[1], 36), said(&[1, 2, 3, 4, 5, 6, 7], 6)]
                .map(|said| super::is_looping(&said)),
            [false, true, true]
        );
    }
}
