//! From where the decoder looked to when each token starts, by dynamic time warping.

const MEDIAN_REACH: usize = 3;

/// Each head has `[row][position]` weights. Returns the first position of each of `rows`, which must
/// leave out the first `skipped`.
pub(super) fn starts(heads: &[Vec<f32>], positions: usize, skipped: usize) -> Vec<usize> {
    let rows = heads.first().map_or(0, Vec::len) / positions;
    let mut scores = vec![0.0; (rows - skipped) * positions];
    for weights in heads {
        let (mut means, mut squares) = (vec![0.0; positions], vec![0.0; positions]);
        for row in weights.chunks(positions) {
            for ((mean, square), weight) in means.iter_mut().zip(&mut squares).zip(row) {
                *mean += weight / rows as f32;
                *square += weight * weight / rows as f32;
            }
        }
        let scales: Vec<_> = means
            .iter()
            .zip(squares)
            .map(|(mean, square)| (square - mean * mean).max(1e-20).sqrt().recip())
            .collect();
        for (row, scores) in weights.chunks(positions).skip(skipped).zip(scores.chunks_mut(positions)) {
            let standard = |at: usize| {
                let at = at.saturating_sub(MEDIAN_REACH).min(positions - 1);
                (row[at] - means[at]) * scales[at]
            };
            let padded: Vec<_> = (0..positions + 2 * MEDIAN_REACH).map(standard).collect();
            scores.iter_mut().zip(padded.array_windows()).for_each(|(score, near)| *score += median(*near));
        }
    }
    best_path(&mut scores, positions)
}

/// With no branches, so that a row of them is vectorised.
fn median(mut values: [f32; 2 * MEDIAN_REACH + 1]) -> f32 {
    for pass in 0..=MEDIAN_REACH {
        for at in 0..2 * MEDIAN_REACH - pass {
            let (a, b) = (values[at], values[at + 1]);
            (values[at], values[at + 1]) = if a < b { (a, b) } else { (b, a) };
        }
    }
    values[MEDIAN_REACH]
}

/// Where the path of the highest sum, from corner to corner, enters each row.
fn best_path(sums: &mut [f32], width: usize) -> Vec<usize> {
    let best_before = |sums: &[f32], at: usize| {
        let (has_row, has_column) = (at >= width, !at.is_multiple_of(width));
        let steps = [(has_column, 1), (has_row, width), (has_row && has_column, width + 1)];
        steps
            .into_iter()
            .filter(|step| step.0)
            .map(|step| at - step.1)
            .max_by(|&a, &b| sums[a].total_cmp(&sums[b]))
    };
    for at in 0..sums.len() {
        sums[at] += best_before(sums, at).map_or(0.0, |before| sums[before]);
    }
    let mut starts = vec![0; sums.len() / width];
    for at in std::iter::successors(sums.len().checked_sub(1), |&at| best_before(sums, at)) {
        starts[at / width] = at % width;
    }
    starts
}
