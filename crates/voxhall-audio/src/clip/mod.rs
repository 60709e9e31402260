//! Reads a recording of a voice, however a phone, browser or editor saved it.
//!
//! A first pass reads only the packets' lengths, so that a file over its limit is refused undecoded, and the
//! memory for the rest is known before it is taken. The second mixes down and resamples each packet as it comes.

mod codec;
mod container;
mod edit_list;
mod file;
mod mix;
mod speech;
#[cfg(feature = "aac")]
mod surround;
#[cfg(test)]
mod tests;
mod turns;
mod vorbis;

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use crate::AudioError;
use codec::Codec;
use container::Container;
use file::{File, Source};
use mix::{Mix, Mixer};

/// How a refusal ends if the file may be sound, and only its format is not supported.
pub const CONVERSION: &str = "convert it with `ffmpeg -i FILE -vn -ac 1 audio.flac`";

const SHORTEST_SECONDS: usize = 1;
const LONGEST_SECONDS: usize = 120;
/// Encoders pad a little, so a file cut at just the limit must still pass.
const PADDING_SECONDS: f64 = 0.5;
/// No model hears more than this.
const HIGHEST_KEPT_RATE: u32 = 48_000;
/// 70 dB below full scale.
const SILENT_PEAK: f32 = 3e-4;
/// A clip whose peak is in this range is left as it is.
const USUAL_PEAKS: std::ops::RangeInclusive<f32> = 0.1..=1.0;
const LEVELLED_PEAK: f32 = 0.7;
/// How long a step works for.
const STEP: Duration = Duration::from_millis(5);

/// Turns a file into mono samples, a short step at a time. The format is found from the bytes.
pub struct Decoder {
    file: File,
    purpose: Purpose,
    stage: Stage,
    /// By the packets' own account, which may be wrong or missing.
    expected_samples: usize,
    /// The seconds of silence that keep a recording in step with its picture.
    delay: f64,
}

#[non_exhaustive]
pub struct Decoded {
    pub samples: Vec<f32>,
    pub rate: u32,
    /// Whether it is a [clip](Decoder::clip) that holds only noise, hum or steady tones.
    pub lacks_speech: bool,
}

#[derive(Clone, Copy)]
enum Purpose {
    Clip,
    Recording { rate: u32, longest_seconds: usize },
}

enum Stage {
    Unopened,
    Measuring(Box<Container>),
    Measured(Box<Mix>),
    Decoding(Box<(Container, Codec, Mixer)>),
}

/// [`Decoder::recording`], all at once.
pub fn decode_recording(bytes: Vec<u8>, rate: u32, longest_seconds: usize) -> Result<Vec<f32>, AudioError> {
    Ok(Decoder::recording(bytes, rate, longest_seconds).finish()?.samples)
}

impl Decoder {
    /// For a voice to clone, which is levelled and keeps its own rate up to 48 kHz.
    pub fn clip(bytes: Vec<u8>) -> Self {
        Self::new(bytes, Purpose::Clip)
    }

    /// The same, for a clip that is already kept, which no limit on headers or expansion may lock away.
    pub fn stored_clip(bytes: Vec<u8>) -> Self {
        let mut decoder = Self::clip(bytes);
        decoder.file.is_stored = true;
        decoder
    }

    /// For samples at `rate`, however short or quiet the recording is.
    pub fn recording(bytes: Vec<u8>, rate: u32, longest_seconds: usize) -> Self {
        Self::new(bytes, Purpose::Recording { rate, longest_seconds })
    }

    /// The same, for a file that is not in memory.
    pub fn recording_on_disk(source: impl Source, rate: u32, longest_seconds: usize) -> Self {
        Self::of(File::new(source, 0), Purpose::Recording { rate, longest_seconds })
    }

    fn new(bytes: Vec<u8>, purpose: Purpose) -> Self {
        let len = bytes.len();
        Self::of(File::new(Cursor::new(bytes), len), purpose)
    }

    fn of(file: File, purpose: Purpose) -> Self {
        Self { file, purpose, stage: Stage::Unopened, expected_samples: 0, delay: 0.0 }
    }

    /// All at once, on this thread.
    pub fn finish(mut self) -> Result<Decoded, AudioError> {
        loop {
            if let Some(decoded) = self.step()? {
                return Ok(decoded);
            }
        }
    }

    /// The memory that it holds, or is about to take.
    fn bytes(&self) -> usize {
        let expected = self.expected_samples * size_of::<f32>();
        self.file.memory_bytes
            + match &self.stage {
                Stage::Unopened | Stage::Measured(_) => expected,
                Stage::Measuring(container) => container.bytes() + expected,
                Stage::Decoding(parts) => {
                    let (container, codec, mixer) = &**parts;
                    container.bytes() + codec.bytes() + mixer.bytes()
                }
            }
    }

    fn step(&mut self) -> Result<Option<Decoded>, AudioError> {
        // The parsers are not proof against every damaged file.
        catch_unwind(AssertUnwindSafe(|| self.advance())).unwrap_or_else(|_| Err(refusal("is damaged")))
    }

    fn advance(&mut self) -> Result<Option<Decoded>, AudioError> {
        let until = Instant::now() + STEP;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Unopened) {
            Stage::Unopened => {
                self.measure(Container::open(&self.file, self.purpose.longest_seconds())?.into(), until)?
            }
            Stage::Measuring(container) => self.measure(container, until)?,
            Stage::Measured(mix) => {
                let container = Container::open(&self.file, self.purpose.longest_seconds())?;
                let codec = Codec::new(&container.parameters)?;
                let mixer = Mixer::new(self.purpose, *mix, self.expected_samples, self.delay);
                Stage::Decoding((container, codec, mixer).into())
            }
            Stage::Decoding(mut parts) => {
                let (container, codec, mixer) = &mut *parts;
                while let Some((channels, rate)) = codec.decode_next(container)? {
                    mixer.push(channels, rate)?;
                    if Instant::now() > until {
                        self.stage = Stage::Decoding(parts);
                        return Ok(None);
                    }
                }
                match mixer.better_mix() {
                    Some(mix) => Stage::Measured(mix.into()),
                    None => return self.purpose.complete(parts.2).map(Some),
                }
            }
        };
        Ok(None)
    }

    fn measure(&mut self, mut container: Box<Container>, until: Instant) -> Result<Stage, AudioError> {
        let rate = self.purpose.kept_rate(container.rate());
        while container.skip_packet()? {
            self.purpose.check_not_over(container.seconds_in_packets())?;
            let seconds = container.seconds_reached().min(self.purpose.longest_seconds() as f64);
            // A file that will be refused needs no room, but its length may yet be the plainer reason.
            self.expected_samples = match container.check_expected_work() {
                Ok(()) => ((seconds + PADDING_SECONDS) * f64::from(rate)) as usize,
                Err(_) => 0,
            };
            if Instant::now() > until {
                return Ok(Stage::Measuring(container));
            }
        }
        container.check_expected_work()?;
        if let Purpose::Recording { .. } = self.purpose {
            self.delay = container.delay();
            self.purpose.check_not_over(self.delay + container.seconds_in_packets())?;
            self.expected_samples += (self.delay * f64::from(rate)) as usize;
        }
        Ok(Stage::Measured(Box::default()))
    }
}

impl Purpose {
    fn kept_rate(self, own_rate: u32) -> u32 {
        match self {
            Self::Clip => own_rate.min(HIGHEST_KEPT_RATE),
            Self::Recording { rate, .. } => rate,
        }
    }

    fn longest_seconds(self) -> usize {
        match self {
            Self::Clip => LONGEST_SECONDS,
            Self::Recording { longest_seconds, .. } => longest_seconds,
        }
    }

    fn check_not_over(self, seconds: f64) -> Result<(), AudioError> {
        let longest = self.longest_seconds();
        match self {
            Self::Clip if seconds > longest as f64 + PADDING_SECONDS => {
                Err(wrong_length(format!("over {longest} s")))
            }
            Self::Recording { .. } if seconds as usize > longest => {
                Err(refusal(format!("is longer than the limit of {} minutes", longest / 60)))
            }
            _ => Ok(()),
        }
    }

    fn complete(self, mixer: Mixer) -> Result<Decoded, AudioError> {
        let (mut samples, rate) = mixer.finish()?;
        if let Self::Recording { .. } = self {
            return Ok(Decoded { samples, rate, lacks_speech: false });
        }
        if samples.len() < SHORTEST_SECONDS * rate as usize {
            return Err(wrong_length(format!("{:.1} s", (samples.len() * 10 / rate as usize) as f64 / 10.0)));
        }
        let peak = peak(&samples)?;
        let lacks_speech = !speech::is_present(&samples, rate)?;
        if !USUAL_PEAKS.contains(&peak) {
            samples.iter_mut().for_each(|sample| *sample *= LEVELLED_PEAK / peak);
        }
        Ok(Decoded { samples, rate, lacks_speech })
    }
}

fn refusal(reason: impl std::fmt::Display) -> AudioError {
    AudioError::Clip(format!("the clip {reason}"))
}

fn unsupported(reason: &str) -> AudioError {
    refusal(format!("{reason}; {CONVERSION}"))
}

fn damaged(cause: impl std::fmt::Display) -> AudioError {
    refusal(format!("is damaged ({cause})"))
}

fn wrong_length(found: String) -> AudioError {
    refusal(format!("lasts {found}; it must last from {SHORTEST_SECONDS} to {LONGEST_SECONDS} s"))
}

fn peak(samples: &[f32]) -> Result<f32, AudioError> {
    if !samples.iter().all(|sample| sample.is_finite()) {
        return Err(refusal("has samples that are not numbers"));
    }
    let (low, high) = samples.iter().fold((f32::MAX, f32::MIN), |(low, high), &x| (low.min(x), high.max(x)));
    if high - low < 2.0 * SILENT_PEAK {
        return Err(refusal("is silent"));
    }
    Ok(high.max(-low))
}
