//! AAC-LC, at a constant bit rate so that a stream's size gives its duration.

use fdk_aac::enc::{AudioObjectType, BitRate, ChannelMode, Encoder, EncoderParams, Transport};

use super::Codec;
use crate::AudioError;
use crate::pcm::to_i16;

pub(super) const FRAME: usize = 1024;
const LARGEST_FRAME_BYTES: usize = 2048;
/// The most samples inside the encoder: its delay, and a frame being filled.
pub(super) const HELD: usize = 3 * FRAME;

pub(super) fn bit_rate(sample_rate: u32) -> u32 {
    (3 * sample_rate).min(96_000)
}

pub(super) struct Frames {
    encoder: Encoder,
    /// In samples.
    pub delay: usize,
    waiting: Vec<i16>,
}

impl Frames {
    pub fn new(sample_rate: u32, transport: Transport) -> Result<Self, AudioError> {
        let encoder = Encoder::new(EncoderParams {
            bit_rate: BitRate::Cbr(bit_rate(sample_rate)),
            sample_rate,
            transport,
            channels: ChannelMode::Mono,
            audio_object_type: AudioObjectType::Mpeg4LowComplexity,
        });
        let encoder = encoder.map_err(AudioError::codec)?;
        let delay = encoder.info().map_err(AudioError::codec)?.nDelay as usize;
        Ok(Self { encoder, delay, waiting: Vec::new() })
    }

    pub fn push(&mut self, samples: &[f32], mut take: impl FnMut(&[u8])) -> Result<(), AudioError> {
        self.waiting.extend(to_i16(samples));
        let (mut taken, mut frame) = (0, [0; LARGEST_FRAME_BYTES]);
        while self.waiting.len() - taken >= FRAME {
            let done = self.encoder.encode(&self.waiting[taken..], &mut frame).map_err(AudioError::codec)?;
            if done.input_consumed + done.output_size == 0 {
                return Err(AudioError::codec("the AAC encoder is stuck"));
            }
            if done.output_size > 0 {
                take(&frame[..done.output_size]);
            }
            taken += done.input_consumed;
        }
        self.waiting.drain(..taken);
        Ok(())
    }

    /// The silence that pushes the last samples through.
    pub fn padding(&self) -> Vec<f32> {
        vec![0.0; (self.waiting.len() + self.delay).next_multiple_of(FRAME) - self.waiting.len()]
    }
}

pub(super) struct Adts {
    frames: Frames,
    has_begun: bool,
}

impl Adts {
    pub fn new(sample_rate: u32) -> Result<Self, AudioError> {
        Ok(Self { frames: Frames::new(sample_rate, Transport::Adts)?, has_begun: false })
    }
}

impl Codec for Adts {
    fn push(&mut self, samples: &[f32], bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        // ADTS cannot tell a player to skip the delay, so its first frame, which is silent, is left out.
        self.frames.push(samples, |frame| {
            if std::mem::replace(&mut self.has_begun, true) {
                bytes.extend_from_slice(frame);
            }
        })
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        self.push(&self.frames.padding(), bytes)
    }
}
