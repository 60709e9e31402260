//! Has each product of a step bring the weights that come next into the L2 cache.
//!
//! Most launches of a decoding step last a few microseconds, and alone would leave the memory idle for most of that.

use std::ops::Range;

use super::{Card, Dtype, Launch};

/// A product's last arguments.
pub(super) const UPCOMING_VIEWS: usize = 2;
const VIEW_WORDS: usize = 6;

/// On an H100, twice this already holds up the loads that a launch is waiting for.
pub(super) fn lead(card: &Card) -> u64 {
    u64::from(card.cache_bytes) / 12
}

/// When a product has read its own weights, the next `lead` bytes of the step's have been asked for.
pub(super) fn plan(launches: &mut [Launch], lead: u64) {
    let weights: Vec<_> = launches.iter().filter_map(|launch| launch.weights.clone()).collect();
    let products = launches.iter_mut().filter(|launch| launch.weights.is_some());
    for (launch, upcoming) in products.zip(upcoming(&weights, lead)) {
        let first = launch.arguments.len() - UPCOMING_VIEWS * VIEW_WORDS;
        for (words, Range { start, end }) in launch.arguments[first..].chunks_mut(VIEW_WORDS).zip(upcoming) {
            let ([low, high], bytes) = (bytemuck::cast(start), (end - start) as u32);
            let share = bytes.div_ceil(launch.blocks).next_multiple_of(128);
            words.copy_from_slice(&[low, high, 1, bytes, share, Dtype::I8 as u32]);
        }
    }
}

/// What each product asks for.
fn upcoming(weights: &[Range<u64>], lead: u64) -> Vec<Vec<Range<u64>>> {
    let mut unasked = weights.to_vec();
    let ask = |product: usize| {
        let (mut parts, mut room) = (Vec::new(), lead / 128 * 128);
        for (whole, rest) in weights.iter().zip(&mut unasked).skip(product + 1) {
            let end = whole.end.min(whole.start + room);
            if rest.start < end {
                parts.push(rest.start..end);
                rest.start = end;
            }
            room -= end - whole.start;
            if room == 0 || parts.len() == UPCOMING_VIEWS {
                break;
            }
        }
        parts
    };
    (0..weights.len()).map(ask).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_asked_for_once_and_no_more_than_the_lead_ahead() {
        let weights = [0..256, 1024..1152, 2048..2176, 3072..3200, 4096..5120, 0..256];
        let found: Vec<Vec<_>> = upcoming(&weights, 512)
            .iter()
            .map(|parts| parts.iter().map(|part| (part.start, part.end)).collect())
            .collect();
        let wanted: [&[_]; 6] = [
            &[(1024, 1152), (2048, 2176)],
            &[(3072, 3200), (4096, 4352)],
            &[(4352, 4480)],
            &[(4480, 4608)],
            &[(0, 256)],
            &[],
        ];
        assert_eq!(found, wanted);
    }
}
