//! MP3 through LAME, at a constant bit rate so that a stream's size gives its duration.

use std::num::NonZeroU32;
use std::time::Duration;

use mp3lame_encoder::{Bitrate, Builder, FlushGap, MonoPcm, Quality, max_required_buffer_size};

use super::{Codec, Metadata};
use crate::AudioError;
use crate::pcm::to_i16;

/// Below 32 kHz, LAME takes the nearest that the rate allows.
pub(super) const BITRATES: [Bitrate; 8] = {
    use Bitrate::*;
    [Kbps32, Kbps48, Kbps64, Kbps96, Kbps128, Kbps192, Kbps256, Kbps320]
};

pub(super) fn bitrate(kilobits: u32) -> Option<Bitrate> {
    BITRATES.into_iter().find(|&bitrate| bitrate as u32 == kilobits)
}

pub(super) struct Mp3(mp3lame_encoder::Encoder);

/// The most seconds of audio inside LAME: its lookahead, a frame being filled and the bit reservoir.
pub(super) fn latency(sample_rate: u32) -> f64 {
    let frame = if sample_rate < 32_000 { 576 } else { 1152 };
    f64::from(3 * frame + 576) / f64::from(sample_rate.max(1))
}

impl Mp3 {
    pub fn new(sample_rate: u32, kilobits: Option<u32>) -> Result<Self, AudioError> {
        let bitrate = kilobits.and_then(bitrate).unwrap_or(match sample_rate {
            ..16_000 => Bitrate::Kbps48,
            16_000..32_000 => Bitrate::Kbps96,
            _ => Bitrate::Kbps128,
        });
        let builder = Builder::new().ok_or_else(|| AudioError::codec("LAME is out of memory"))?;
        let configure = || {
            builder
                .with_num_channels(1)?
                .with_sample_rate(sample_rate)?
                .with_output_sample_rate(NonZeroU32::new(sample_rate))?
                .with_brate(bitrate)?
                .with_quality(Quality::Ok)?
                // The tag is a first frame to be filled in afterwards, which a stream cannot do.
                .with_to_write_vbr_tag(false)?
                .build()
        };
        configure().map(Self).map_err(AudioError::codec)
    }
}

impl Codec for Mp3 {
    fn header(&self, samples: Option<u64>, metadata: &Metadata) -> Vec<u8> {
        let length = Duration::from_secs(samples.unwrap_or(0)) / self.0.sample_rate();
        if metadata.is_empty() { Vec::new() } else { metadata.id3(length) }
    }

    fn push(&mut self, samples: &[f32], bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        bytes.reserve(max_required_buffer_size(samples.len()));
        self.0
            .encode_to_vec(MonoPcm(&to_i16(samples).collect::<Vec<_>>()), bytes)
            .map(drop)
            .map_err(AudioError::codec)
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        bytes.reserve(max_required_buffer_size(0));
        self.0.flush_to_vec::<FlushGap>(bytes).map(drop).map_err(AudioError::codec)
    }
}
