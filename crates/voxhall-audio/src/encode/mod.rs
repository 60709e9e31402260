//! From a model's samples to the bytes that a caller asked for.

mod mp3;
mod wav;

use std::str::FromStr;
use std::time::Duration;

use crate::resample::Resampler;
use crate::{AudioError, SAMPLE_RATES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Mp3,
    /// 16-bit samples after a RIFF header.
    Wav,
    /// Bare 16-bit little-endian samples.
    Pcm,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mp3 => "mp3",
            Self::Wav => "wav",
            Self::Pcm => "pcm",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Mp3 => "audio/mpeg",
            Self::Wav => "audio/wav",
            Self::Pcm => "audio/pcm",
        }
    }
}

impl FromStr for Format {
    type Err = AudioError;

    fn from_str(name: &str) -> Result<Self, AudioError> {
        let found =
            [Self::Mp3, Self::Wav, Self::Pcm].into_iter().find(|f| f.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| AudioError::UnknownFormat(name.chars().take(32).collect()))
    }
}

/// Resamples and encodes one stream. Every piece it returns holds whole samples.
pub struct Encoder {
    format: Format,
    sample_rate: u32,
    resampler: Option<Resampler>,
    mp3: Option<mp3::Mp3>,
    /// Bytes due before the first sample.
    preamble: Vec<u8>,
    samples: u64,
}

impl Encoder {
    pub fn new(format: Format, input_rate: u32, sample_rate: u32) -> Result<Self, AudioError> {
        Self::check_rate(sample_rate)?;
        Ok(Self {
            format,
            sample_rate,
            resampler: (input_rate != sample_rate)
                .then(|| Resampler::new(input_rate, sample_rate))
                .transpose()?,
            mp3: (format == Format::Mp3).then(|| mp3::Mp3::new(sample_rate)).transpose()?,
            preamble: if format == Format::Wav { wav::header(sample_rate, None) } else { Vec::new() },
            samples: 0,
        })
    }

    pub fn check_rate(sample_rate: u32) -> Result<(), AudioError> {
        if SAMPLE_RATES.contains(&sample_rate) {
            Ok(())
        } else {
            Err(AudioError::UnsupportedRate(sample_rate))
        }
    }

    /// The most audio that such an encoder may have taken without it being playable yet.
    pub fn latency(format: Format, input_rate: u32, sample_rate: u32) -> Duration {
        let codec = if format == Format::Mp3 { mp3::latency(sample_rate) } else { 0.0 };
        let filter =
            if input_rate == sample_rate { 0.0 } else { Resampler::latency(input_rate, sample_rate) };
        Duration::from_secs_f64(codec + filter)
    }

    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, AudioError> {
        match self.resampler.as_mut().map(|resampler| resampler.push(samples)) {
            Some(resampled) => self.encode(&resampled?),
            None => self.encode(samples),
        }
    }

    /// Drains the filter and the codec. Nothing may be pushed afterwards.
    pub fn finish(&mut self) -> Result<Vec<u8>, AudioError> {
        let rest = self.resampler.take().map(Resampler::finish).transpose()?;
        let mut bytes = self.encode(&rest.unwrap_or_default())?;
        if let Some(mp3) = &mut self.mp3 {
            mp3.finish(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// The length of the audio encoded so far.
    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.samples as f64 / f64::from(self.sample_rate))
    }

    /// Bytes to write over the start of a finished file, so that it states its true length.
    pub fn exact_header(&self) -> Vec<u8> {
        if self.format == Format::Wav {
            wav::header(self.sample_rate, Some(self.samples))
        } else {
            Vec::new()
        }
    }

    fn encode(&mut self, samples: &[f32]) -> Result<Vec<u8>, AudioError> {
        self.samples += samples.len() as u64;
        let quantised = samples.iter().map(|sample| (sample.clamp(-1.0, 1.0) * 32767.0).round() as i16);
        let mut bytes = std::mem::take(&mut self.preamble);
        match &mut self.mp3 {
            Some(mp3) => mp3.push(&quantised.collect::<Vec<_>>(), &mut bytes)?,
            None => bytes.extend(quantised.flat_map(i16::to_le_bytes)),
        }
        Ok(bytes)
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
        for format in [Format::Mp3, Format::Wav, Format::Pcm] {
            let whole = encode(format, 24_000, &samples, usize::MAX);
            assert!([333, 4096].iter().all(|&chunk| encode(format, 24_000, &samples, chunk) == whole));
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
            let latency = Encoder::latency(Format::Mp3, 22_050, rate).as_secs_f64();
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
