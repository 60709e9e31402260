//! From a model's samples to the bytes that a caller asked for.

#[cfg(feature = "aac")]
mod aac;
mod flac;
mod format;
mod metadata;
mod mp3;
#[cfg(feature = "aac")]
mod mp4;
mod opus;
mod raw;

use std::time::Duration;

use crate::resample::Resampler;
use crate::stretch::Stretcher;
use crate::{AudioError, SAMPLE_RATES};
pub use format::Format;
pub use metadata::{Cover, Metadata};

const MAX_GAIN_DB: f32 = 20.0;

/// What a caller wants done with the samples.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Encoding {
    pub format: Format,
    pub sample_rate: u32,
    /// For MP3 and Opus, in each second. `None` is one that suits speech.
    pub kilobits: Option<u32>,
    pub gain_db: f32,
    /// From 0.25 to 4, at the same pitch.
    pub speed: f32,
}

trait Codec: Send {
    /// The bytes before the first sample, for a file of this length or for a stream. Both are equally long.
    fn header(&self, _samples: Option<u64>, _metadata: &Metadata) -> Vec<u8> {
        Vec::new()
    }

    fn push(&mut self, samples: &[f32], bytes: &mut Vec<u8>) -> Result<(), AudioError>;

    fn finish(&mut self, _bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        Ok(())
    }

    /// The bytes after the last sample.
    fn trailer(&self, _metadata: &Metadata) -> Vec<u8> {
        Vec::new()
    }
}

/// Stretches, resamples and encodes one stream. Every piece it returns holds whole samples.
pub struct Encoder {
    stretcher: Option<Stretcher>,
    resampler: Option<Resampler>,
    gain: f32,
    codec: Box<dyn Codec>,
    coded_rate: u32,
    metadata: Metadata,
    /// Bytes due before the first sample.
    preamble: Vec<u8>,
    samples: u64,
}

impl Encoding {
    pub fn new(format: Format, sample_rate: u32) -> Self {
        Self { format, sample_rate, kilobits: None, gain_db: 0.0, speed: 1.0 }
    }

    pub fn check(&self) -> Result<(), AudioError> {
        let refuse = |field, allowed| Err(AudioError::Setting { field, allowed });
        match (self.format, self.kilobits) {
            _ if !SAMPLE_RATES.contains(&self.sample_rate) => {
                Err(AudioError::UnsupportedRate(self.sample_rate))
            }
            _ if !(-MAX_GAIN_DB..=MAX_GAIN_DB).contains(&self.gain_db) => {
                refuse("volume", format!("from -{MAX_GAIN_DB} to {MAX_GAIN_DB}"))
            }
            (Format::Mp3, Some(kilobits)) if mp3::bitrate(kilobits).is_none() => {
                refuse("mp3_bitrate", format!("one of {:?}", mp3::BITRATES.map(|bitrate| bitrate as u32)))
            }
            (Format::Opus, Some(kilobits)) if !opus::KILOBITS.contains(&kilobits) => {
                refuse("opus_bitrate", format!("from {} to {}", opus::KILOBITS.start(), opus::KILOBITS.end()))
            }
            _ => Ok(()),
        }
    }

    /// The most audio that an encoder may have taken without it being playable yet.
    pub fn latency(&self, input_rate: u32) -> Duration {
        let rate = self.coded_rate();
        let codec = match self.format {
            Format::Mp3 => mp3::latency(rate),
            Format::Opus => opus::LATENCY,
            Format::Flac => flac::BLOCK as f64 / f64::from(rate.max(1)),
            #[cfg(feature = "aac")]
            Format::Aac => aac::HELD as f64 / f64::from(rate.max(1)),
            _ => 0.0,
        };
        let filter = if input_rate == rate { 0.0 } else { Resampler::latency(input_rate, rate) };
        let stretch = if self.speed == 1.0 { 0.0 } else { Stretcher::latency(self.speed) };
        Duration::from_secs_f64(codec + filter + stretch)
    }

    fn coded_rate(&self) -> u32 {
        if self.format == Format::Opus { opus::coded_rate(self.sample_rate) } else { self.sample_rate }
    }
}

impl Encoder {
    pub fn new(format: Format, input_rate: u32, sample_rate: u32) -> Result<Self, AudioError> {
        Self::with(Encoding::new(format, sample_rate), input_rate)
    }

    pub fn with(encoding: Encoding, input_rate: u32) -> Result<Self, AudioError> {
        Self::tagged(encoding, input_rate, Metadata::default())
    }

    /// The metadata is kept by a format that [has tags](Format::has_tags).
    pub fn tagged(encoding: Encoding, input_rate: u32, metadata: Metadata) -> Result<Self, AudioError> {
        encoding.check()?;
        let metadata = metadata.tidied();
        let (Encoding { format, sample_rate, kilobits, gain_db, speed }, coded_rate) =
            (encoding, encoding.coded_rate());
        let codec: Box<dyn Codec> = match format {
            Format::Mp3 => Box::new(mp3::Mp3::new(sample_rate, kilobits)?),
            Format::Opus => Box::new(opus::Opus::new(sample_rate, kilobits, &metadata)?),
            Format::Flac => Box::new(flac::Flac::new(sample_rate)?),
            #[cfg(feature = "aac")]
            Format::Aac => Box::new(aac::Adts::new(sample_rate)?),
            #[cfg(feature = "aac")]
            Format::M4a | Format::M4b => Box::new(mp4::Mp4::new(format, sample_rate)?),
            _ => Box::new(raw::Raw { format, sample_rate }),
        };
        Ok(Self {
            stretcher: (speed != 1.0).then(|| Stretcher::new(input_rate, speed)).transpose()?,
            resampler: (input_rate != coded_rate)
                .then(|| Resampler::new(input_rate, coded_rate))
                .transpose()?,
            gain: 10_f32.powf(gain_db / 20.0),
            preamble: codec.header(None, &metadata),
            metadata,
            codec,
            coded_rate,
            samples: 0,
        })
    }

    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, AudioError> {
        let stretched = self.stretcher.as_mut().map(|stretcher| stretcher.push(samples));
        let samples = stretched.as_deref().unwrap_or(samples);
        let resampled = self.resampler.as_mut().map(|resampler| resampler.push(samples)).transpose()?;
        // The clamp keeps NaN as it is.
        let level = |sample: &f32| if sample.is_nan() { 0.0 } else { (sample * self.gain).clamp(-1.0, 1.0) };
        let samples: Vec<_> = resampled.as_deref().unwrap_or(samples).iter().map(level).collect();
        self.samples += samples.len() as u64;
        let mut bytes = std::mem::take(&mut self.preamble);
        self.codec.push(&samples, &mut bytes).map(|()| bytes)
    }

    /// Drains each stage through those after it. Nothing may be pushed afterwards.
    pub fn finish(&mut self) -> Result<Vec<u8>, AudioError> {
        let rest = self.stretcher.take().map(Stretcher::finish);
        let mut bytes = self.push(&rest.unwrap_or_default())?;
        let rest = self.resampler.take().map(Resampler::finish).transpose()?;
        bytes.extend(self.push(&rest.unwrap_or_default())?);
        self.codec.finish(&mut bytes)?;
        bytes.extend(self.codec.trailer(&self.metadata));
        Ok(bytes)
    }

    /// The length of the audio encoded so far.
    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.samples as f64 / f64::from(self.coded_rate))
    }

    /// Bytes to write over the start of a finished file, so that it states its true length.
    pub fn exact_header(&self) -> Vec<u8> {
        self.codec.header(Some(self.samples), &self.metadata)
    }

    /// Says when one of the metadata's chapters starts. That takes effect with [`exact_header`](Self::exact_header).
    pub fn start_chapter(&mut self, index: usize, time: Duration) {
        self.metadata.chapters.get_mut(index).into_iter().for_each(|(_, start)| *start = time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decode_mp3, tone};

    fn encode(format: Format, rate: u32, samples: &[f32], chunk: usize) -> Vec<u8> {
        let mut encoder = Encoder::new(format, 22_050, rate).unwrap();
        let mut bytes: Vec<_> =
            samples.chunks(chunk).flat_map(|chunk| encoder.push(chunk).unwrap()).collect();
        bytes.extend(encoder.finish().unwrap());
        bytes
    }

    #[test]
    fn samples_beyond_full_scale_are_clamped() {
        let wanted = [32767_i16, -32767, 32767, 0].map(i16::to_le_bytes).concat();
        assert_eq!(encode(Format::Pcm, 22_050, &[1.7, -1.7, 1.0, f32::NAN], 4), wanted);
    }

    #[test]
    fn bytes_do_not_depend_on_chunking() {
        let samples = tone(440.0, 22_050, 20_000);
        for format in Format::all() {
            let whole = encode(format, 24_000, &samples, usize::MAX);
            assert!([333, 4096].iter().all(|&chunk| encode(format, 24_000, &samples, chunk) == whole));
        }
    }

    #[test]
    fn every_format_takes_every_rate_and_any_length() {
        for (format, rate) in Format::all().flat_map(|format| SAMPLE_RATES.map(|rate| (format, rate))) {
            for len in [1, 1030, 5000] {
                assert!(
                    !encode(format, rate, &tone(440.0, 22_050, len), 999).is_empty(),
                    "{format:?} at {rate}"
                );
            }
        }
    }

    #[test]
    fn mp3_holds_back_no_more_than_it_declares_and_loses_nothing() {
        for rate in SAMPLE_RATES {
            let mut encoder = Encoder::new(Format::Mp3, 22_050, rate).unwrap();
            let (mut bytes, mut pushed) = (Vec::new(), Vec::new());
            for (index, chunk) in tone(440.0, 22_050, 22_050).chunks(441).enumerate() {
                bytes.extend(encoder.push(chunk).unwrap());
                pushed.push(((index + 1) as f64 * 0.02, bytes.len()));
            }
            let latency = Encoding::new(Format::Mp3, rate).latency(22_050).as_secs_f64();
            bytes.extend(encoder.finish().unwrap());

            let (samples, decoded_rate, frames) = decode_mp3(bytes).unwrap();
            assert_eq!(decoded_rate, rate);
            let loud = |sample: &f32| sample.abs() > 0.2;
            let heard = samples.iter().rposition(loud).unwrap() - samples.iter().position(loud).unwrap();
            assert!(heard.abs_diff(rate as usize) < rate as usize / 200, "{rate} Hz: {heard} samples");
            for (seconds, sent) in pushed {
                let playable =
                    frames.iter().rfind(|frame| frame.bytes <= sent).map_or(0, |frame| frame.samples);
                let held = seconds - playable as f64 / f64::from(rate);
                assert!(held <= latency, "{rate} Hz holds {held} s and declares {latency} s");
            }
        }
    }
}
