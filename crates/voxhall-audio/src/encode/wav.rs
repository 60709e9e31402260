//! The RIFF header of mono 16-bit audio.

/// What players read as "until the stream ends".
const UNKNOWN_SIZE: u32 = u32::MAX;

/// A header for `samples` samples, or for a stream of unknown length.
pub(super) fn header(sample_rate: u32, samples: Option<u64>) -> Vec<u8> {
    let size = |extra: u64| samples.and_then(|n| u32::try_from(2 * n + extra).ok()).unwrap_or(UNKNOWN_SIZE);
    let (integer_samples, channels, bytes_per_sample, bits) = (1_u16, 1_u16, 2_u16, 16_u16);
    [
        &b"RIFF"[..],
        &size(36).to_le_bytes(),
        b"WAVEfmt ",
        &16_u32.to_le_bytes(),
        &integer_samples.to_le_bytes(),
        &channels.to_le_bytes(),
        &sample_rate.to_le_bytes(),
        &(2 * sample_rate).to_le_bytes(),
        &bytes_per_sample.to_le_bytes(),
        &bits.to_le_bytes(),
        b"data",
        &size(0).to_le_bytes(),
    ]
    .concat()
}
