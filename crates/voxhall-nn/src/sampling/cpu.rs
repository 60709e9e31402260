//! Sampling on the CPU, which sorts only the tokens that could be picked.

use super::{Draw, FilterOrder};

/// A token this far below the likeliest, in logarithms, would not change a sum in 32 bits.
const NEGLIGIBLE: f32 = 18.0;

pub(super) fn sample(logits: &[f32], draw: &Draw, order: FilterOrder) -> u32 {
    let [temperature, top_k, mut top_p, penalty, chance] = draw.settings();
    let mut scores = logits.to_vec();
    for &token in &draw.repeated {
        let logit = logits[token as usize];
        scores[token as usize] = if logit < 0.0 { logit * penalty } else { logit / penalty };
    }
    draw.barred.iter().for_each(|&token| scores[token as usize] = f32::NEG_INFINITY);
    let peak = scores.iter().fold(f32::MIN, |best, &score| if score > best { score } else { best });
    let count = (top_k as usize).min(scores.len());
    let likeliest = match order {
        FilterOrder::TemperatureFirst => likeliest(&scores, count, peak - NEGLIGIBLE * temperature),
        FilterOrder::TemperatureLast => nucleus(&scores, peak, count, std::mem::replace(&mut top_p, 1.0)),
    };
    let Some(&(best, best_token)) = likeliest.first() else { return 0 };
    let mut total = 0.0;
    let accumulate = |&(score, _): &(f32, u32)| {
        total += ((score - best) / temperature).exp();
        total
    };
    let running: Vec<_> = likeliest.iter().map(accumulate).collect();
    // The token that crosses the threshold is kept.
    let last = running.partition_point(|&sum| sum < top_p * total).min(running.len() - 1);
    let pick = running[..last].partition_point(|&sum| sum <= chance * running[last]);
    if total.is_finite() { likeliest[pick].1 } else { best_token }
}

/// Of the `count` likeliest tokens, the first and any others that stay within `top_p` of all.
fn nucleus(scores: &[f32], peak: f32, count: usize, top_p: f32) -> Vec<(f32, u32)> {
    let odds = |score: f32| f64::from((score - peak).exp());
    let total: f64 = scores.iter().map(|&score| odds(score)).sum();
    // Tokens below this could not fill the share that is left out, even if all were so likely.
    let least = peak + (total * f64::from(1.0 - top_p) / scores.len() as f64).ln().clamp(-1e30, 0.0) as f32;
    let (mut found, mut sum) = (likeliest(scores, count, least), 0.0);
    let outside = found.iter().position(|&(score, _)| {
        sum += odds(score);
        sum > total * f64::from(top_p)
    });
    found.truncate(outside.unwrap_or(count).max(1));
    found
}

/// The `count` highest scores and their tokens, highest first, leaving out any below `least`.
pub(super) fn likeliest(scores: &[f32], count: usize, least: f32) -> Vec<(f32, u32)> {
    // Each of `count` columns has a score at least as high as this, which rules out most others unsorted.
    let mut peaks = scores[..count].to_vec();
    for row in scores.chunks(count) {
        peaks.iter_mut().zip(row).for_each(|(peak, &score)| *peak = peak.max(score));
    }
    let floor = peaks.into_iter().fold(f32::INFINITY, f32::min).max(least);
    // Whole numbers sort several times faster. Above the token is the score, in bits that fall as it rises.
    let key = |(score, token): (f32, u64)| {
        let bits = score.to_bits();
        u64::from(if score.is_sign_negative() { bits } else { bits ^ (u32::MAX >> 1) }) << 32 | token
    };
    let mut found: Vec<_> =
        scores.iter().copied().zip(0..).filter(|&(score, _)| score >= floor).map(key).collect();
    if count < found.len() {
        found.select_nth_unstable(count);
        found.truncate(count);
    }
    found.sort_unstable();
    found.into_iter().map(|key| (scores[key as u32 as usize], key as u32)).collect()
}
