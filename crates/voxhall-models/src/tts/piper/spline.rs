//! The inverse of a monotonic rational-quadratic spline (Durkan et al., "Neural Spline Flows", 2019).

const BINS: usize = 10;
/// Bin widths, bin heights, and the slopes at the inner knots, all before normalisation.
pub(super) const PARAMETERS: usize = 3 * BINS - 1;
/// Outside `-BOUND..BOUND` the spline is the identity.
const BOUND: f32 = 5.0;
/// The least share of a bin, and the least slope.
const FLOOR: f32 = 1e-3;

/// The `x` that the spline maps to `y`. Widths and heights are multiplied by `scale` first.
pub(super) fn invert(y: f32, parameters: &[f32; PARAMETERS], scale: f32) -> f32 {
    if !(-BOUND..=BOUND).contains(&y) {
        return y;
    }
    let (xs, ys) = (knots(&parameters[..BINS], scale), knots(&parameters[BINS..2 * BINS], scale));
    let bin = ys[1..BINS].partition_point(|&knot| knot <= y);
    let slope_at = |knot: usize| match knot {
        0 | BINS => 1.0,
        _ => FLOOR + softplus(parameters[2 * BINS + knot - 1]),
    };

    let (width, height, rise) = (xs[bin + 1] - xs[bin], ys[bin + 1] - ys[bin], y - ys[bin]);
    let (mean_slope, left_slope) = (height / width, slope_at(bin));
    let bend = rise * (left_slope + slope_at(bin + 1) - 2.0 * mean_slope);
    let (a, b, c) =
        (height * (mean_slope - left_slope) + bend, height * left_slope - bend, -mean_slope * rise);
    // This form of the quadratic formula stays accurate as `a` nears zero.
    xs[bin] + width * 2.0 * c / (-b - (b * b - 4.0 * a * c).max(0.0).sqrt())
}

fn knots(logits: &[f32], scale: f32) -> [f32; BINS + 1] {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let weights: [f32; BINS] = std::array::from_fn(|bin| ((logits[bin] - largest) * scale).exp());
    let share = (1.0 - FLOOR * BINS as f32) / weights.iter().sum::<f32>();
    let mut knots = [BOUND; BINS + 1];
    knots[0] = -BOUND;
    for bin in 0..BINS - 1 {
        knots[bin + 1] = knots[bin] + 2.0 * BOUND * (FLOOR + share * weights[bin]);
    }
    knots
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}
