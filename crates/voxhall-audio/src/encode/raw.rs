//! Formats that write each sample by itself.

use audio_codec_algorithms::{encode_alaw, encode_ulaw};

use super::{Codec, Format, Metadata};
use crate::AudioError;
use crate::pcm::{to_i16, to_pcm};

/// What players read as "until the stream ends".
const UNKNOWN_SIZE: u32 = u32::MAX;

pub(super) struct Raw {
    pub format: Format,
    pub sample_rate: u32,
}

impl Codec for Raw {
    fn header(&self, samples: Option<u64>, _: &Metadata) -> Vec<u8> {
        if self.format != Format::Wav {
            return Vec::new();
        }
        let size =
            |extra: u64| samples.and_then(|n| u32::try_from(2 * n + extra).ok()).unwrap_or(UNKNOWN_SIZE);
        let (integer_samples, channels, bytes_per_sample, bits) = (1_u16, 1_u16, 2_u16, 16_u16);
        [
            &b"RIFF"[..],
            &size(36).to_le_bytes(),
            b"WAVEfmt ",
            &16_u32.to_le_bytes(),
            &integer_samples.to_le_bytes(),
            &channels.to_le_bytes(),
            &self.sample_rate.to_le_bytes(),
            &(2 * self.sample_rate).to_le_bytes(),
            &bytes_per_sample.to_le_bytes(),
            &bits.to_le_bytes(),
            b"data",
            &size(0).to_le_bytes(),
        ]
        .concat()
    }

    fn push(&mut self, samples: &[f32], bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        match self.format {
            Format::F32 => bytes.extend(samples.iter().flat_map(|sample| sample.to_le_bytes())),
            Format::MuLaw => bytes.extend(to_i16(samples).map(encode_ulaw)),
            Format::ALaw => bytes.extend(to_i16(samples).map(encode_alaw)),
            _ => bytes.extend(to_pcm(samples)),
        }
        Ok(())
    }
}
