//! Whisper's log-mel spectrum, which Qwen3-ASR takes too.

use anyhow::Result;
use voxhall_engine::TranscriptionRequest;
use voxhall_nn::mel::Mel;

use super::speech::HOP;

/// The samples under a frame's window.
pub(super) const TAPER: usize = 400;
/// The spectrum is cut off this many powers of ten below its peak.
const RANGE: f32 = 8.0;
/// A recogniser takes a faint voice for silence, so a passage with a lower peak is brought up to this.
const LEAST_PEAK: f32 = 0.25;

pub(super) fn levelled(samples: &[f32]) -> impl Iterator<Item = f32> {
    let peak = samples.iter().fold(f32::MIN_POSITIVE, |peak, x| peak.max(x.abs()));
    let gain = (LEAST_PEAK / peak).max(1.0);
    samples.iter().map(move |x| x * gain)
}

/// `[frames][bands]`.
pub(super) fn mel_powers(samples: &[f32], bands: usize) -> Result<Vec<f32>> {
    let mel = Mel { sample_rate: TranscriptionRequest::RATE, window: TAPER, hop: HOP, bands };
    let mut spectrum = mel.filter(samples, TAPER / 2, |power| power)?;
    spectrum.truncate(samples.len() / HOP * bands);
    spectrum.shrink_to_fit();
    Ok(spectrum)
}

/// Those powers as a recogniser takes them, and the value that silence has there.
pub(super) fn log_mel(mut spectrum: Vec<f32>) -> (Vec<f32>, f32) {
    spectrum.iter_mut().for_each(|power| *power = power.max(1e-10).log10());
    let floor = spectrum.iter().fold(-10.0 + RANGE, |peak: f32, &x| peak.max(x)) - RANGE;
    let level = |x: f32| (x.max(floor) + 4.0) / 4.0;
    spectrum.iter_mut().for_each(|x| *x = level(*x));
    (spectrum, level(floor))
}
