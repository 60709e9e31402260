//! Lowers steady noise in a spectrum, by subtracting it from each band.
//!
//! Whisper takes no phase, so there is no waveform to make again, and none of the artefacts that come with one.

/// A band is quieter than its noise in one frame of so many.
const QUIET_SHARE: usize = 10;
/// The noise's mean lies above that level.
const OVERSUBTRACTION: f32 = 1.5;
/// Of power: 5 dB down. Faint consonants would go with the noise if there were no floor.
const LEAST_GAIN: f32 = 0.3;

/// `powers` are `[frames][bands]`.
pub(super) fn suppress_noise(powers: &mut [f32], bands: usize) {
    for band in 0..bands.min(powers.len()) {
        let own: Vec<_> = powers[band..].iter().step_by(bands).copied().collect();
        // A single frame of noise varies too much to be told from speech.
        let with_neighbours = |at: usize| {
            let near = &own[at.saturating_sub(1)..own.len().min(at + 2)];
            near.iter().sum::<f32>() / near.len() as f32
        };
        let levels: Vec<_> = (0..own.len()).map(with_neighbours).collect();
        let noise = OVERSUBTRACTION * quiet_level(&levels);
        for (power, level) in powers[band..].iter_mut().step_by(bands).zip(levels) {
            if level > 0.0 {
                *power *= (1.0 - noise / level).max(LEAST_GAIN);
            }
        }
    }
}

/// Digital silence, such as padding, says nothing of the noise.
fn quiet_level(levels: &[f32]) -> f32 {
    let mut heard: Vec<_> = levels.iter().copied().filter(|&level| level > 0.0).collect();
    match heard.len() {
        0 => 0.0,
        len => *heard.select_nth_unstable_by(len / QUIET_SHARE, f32::total_cmp).1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bands_steady_noise_goes_down_while_speech_and_silence_stay() {
        let frame = |at| match at {
            0..50 => [0.0; 3],
            70..90 => [1000.0, 1000.0, 0.0],
            _ => [1.0, 100.0, 0.0],
        };
        let mut powers: Vec<f32> = (0..120).flat_map(frame).collect();
        suppress_noise(&mut powers, 3);
        let rounded = |at: usize| [0, 1, 2].map(|band| (10.0 * powers[3 * at + band]).round() / 10.0);
        assert_eq!([10, 60, 80].map(rounded), [[0.0; 3], [0.3, 30.0, 0.0], [998.5, 850.0, 0.0]]);
        suppress_noise(&mut [], 3);
    }
}
