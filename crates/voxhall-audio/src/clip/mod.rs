//! Reads a recording of a voice, however a phone, browser or editor saved it.

#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};

use symphonia::core::codecs::audio::AudioDecoderOptions;
use symphonia::core::codecs::audio::well_known::CODEC_ID_OPUS;
use symphonia::core::errors::Error;

use crate::decode::open;
use crate::resample::Resampler;
use crate::{AudioError, resample};

const SHORTEST_SECONDS: usize = 1;
const LONGEST_SECONDS: usize = 120;
const RATES: std::ops::RangeInclusive<u32> = 4000..=192_000;
/// No model hears more than this.
const HIGHEST_KEPT_RATE: u32 = 48_000;
const MAX_CHANNELS: usize = 8;
const OPUS_RATE: u32 = 48_000;
const LONGEST_OPUS_PACKET: usize = 5760;
/// 70 dB below full scale.
const SILENT_PEAK: f32 = 3e-4;
/// A clip whose peak is in this range is left as it is.
const USUAL_PEAKS: std::ops::RangeInclusive<f32> = 0.1..=1.0;
const LEVELLED_PEAK: f32 = 0.7;

/// Returns mono samples and their rate. The format is found from the bytes.
pub fn decode_clip(bytes: Vec<u8>) -> Result<(Vec<f32>, u32), AudioError> {
    let mut channels = Vec::<Vec<f32>>::new();
    let rate = decode(bytes, &mut |frames, rate, count| {
        channels.resize(count, Vec::new());
        for (index, channel) in channels.iter_mut().enumerate() {
            channel.extend(frames.iter().skip(index).step_by(count));
        }
        // Encoders pad a little, so a clip cut at just the limit must still pass.
        match channels[0].len() > LONGEST_SECONDS * rate as usize + rate as usize / 2 {
            true => Err(wrong_length(format!("over {LONGEST_SECONDS} s"))),
            false => Ok(()),
        }
    })?;
    let mut samples = mix_down(channels);
    if samples.len() < SHORTEST_SECONDS * rate as usize {
        return Err(wrong_length(format!("{:.1} s", (samples.len() * 10 / rate as usize) as f64 / 10.0)));
    }
    level(&mut samples)?;
    let kept_rate = rate.min(HIGHEST_KEPT_RATE);
    Ok((resample(&samples, rate, kept_rate)?, kept_rate))
}

/// Returns the mean of the channels at the rate wanted, however long, short or quiet the recording is.
pub fn decode_recording(
    bytes: Vec<u8>,
    wanted_rate: u32,
    longest_seconds: usize,
) -> Result<Vec<f32>, AudioError> {
    let (mut samples, mut resampler) = (Vec::new(), None);
    decode(bytes, &mut |frames, rate, count| {
        let mean = |frame: &[f32]| {
            Some(frame.iter().sum::<f32>() / count as f32).filter(|x| x.is_finite()).unwrap_or(0.0)
        };
        let mut mono: Vec<_> = frames.chunks(count).map(|frame| mean(frame).clamp(-4.0, 4.0)).collect();
        if rate != wanted_rate {
            let filter = resampler.take().map_or_else(|| Resampler::new(rate, wanted_rate), Ok)?;
            mono = resampler.insert(filter).push(&mono)?;
        }
        samples.extend(mono);
        match samples.len() / wanted_rate as usize > longest_seconds {
            true => Err(refusal(format!("is longer than the limit of {} minutes", longest_seconds / 60))),
            false => Ok(()),
        }
    })?;
    samples.extend(resampler.map_or(Ok(Vec::new()), Resampler::finish)?);
    Ok(samples)
}

fn refusal(reason: impl std::fmt::Display) -> AudioError {
    AudioError::Clip(format!("the clip {reason}"))
}

fn wrong_length(found: String) -> AudioError {
    refusal(format!("lasts {found}; it must last from {SHORTEST_SECONDS} to {LONGEST_SECONDS} s"))
}

/// A WAV that was streamed has sizes of zero or of more than there is. Marks them as unknown.
fn open_wav_sizes(bytes: &mut [u8]) {
    if !bytes.starts_with(b"RIFF") || bytes.get(8..12) != Some(b"WAVE") {
        return;
    }
    bytes[4..8].fill(0xff);
    let mut rest = &mut bytes[12..];
    while let Some(([name @ .., a, b, c, d], body)) = rest.split_first_chunk_mut::<8>() {
        let size = u32::from_le_bytes([*a, *b, *c, *d]) as usize;
        if name == b"data" && (size == 0 || size > body.len()) {
            [*a, *b, *c, *d] = [0xff; 4];
        }
        rest = body.get_mut(size.saturating_add(size % 2)..).filter(|_| name != b"data").unwrap_or_default();
    }
}

/// Takes some interleaved samples, their rate and the number of channels.
type Sink<'a> = &'a mut dyn FnMut(&[f32], u32, usize) -> Result<(), AudioError>;

/// Returns the rate.
fn decode(mut bytes: Vec<u8>, sink: Sink) -> Result<u32, AudioError> {
    open_wav_sizes(&mut bytes);
    // The parsers are not proof against every damaged file.
    catch_unwind(AssertUnwindSafe(|| decode_packets(bytes, sink)))
        .unwrap_or_else(|_| Err(refusal("is damaged")))
}

fn decode_packets(bytes: Vec<u8>, sink: Sink) -> Result<u32, AudioError> {
    let unknown = |_| refusal("is not WAV, MP3, FLAC, Ogg, MP4, WebM, AIFF or CAF audio, or is damaged");
    let (mut reader, track, parameters) = open(bytes).map_err(unknown)?;
    let unsupported = || refusal("has a codec that is not supported; convert it to WAV");
    let (mut opus, mut decoder) = (None, None);
    if parameters.codec == CODEC_ID_OPUS {
        // The count is the tenth byte of its header.
        if parameters
            .extra_data
            .as_ref()
            .and_then(|header| header.get(9))
            .is_some_and(|&channels| channels > 2)
        {
            return Err(refusal("is Opus with more than two channels; convert it to WAV"));
        }
        opus = Some(opus_rs::OpusDecoder::new(OPUS_RATE as i32, 2).map_err(|_| unsupported())?);
    } else {
        let made =
            symphonia::default::get_codecs().make_audio_decoder(&parameters, &AudioDecoderOptions::default());
        decoder = Some(made.map_err(|_| unsupported())?);
    }

    let (mut format, mut frame) = (None, Vec::<f32>::new());
    loop {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) if packet.track_id != track => continue,
            Ok(Some(packet)) => packet,
            // Recorders that stream leave no proper end.
            Ok(None) | Err(Error::IoError(_)) => break,
            Err(error) => return Err(refusal(format!("is damaged ({error})"))),
        };
        let (rate, count) = match (&mut opus, &mut decoder) {
            (Some(opus), _) => {
                frame.resize(2 * LONGEST_OPUS_PACKET, 0.0);
                let len = opus.decode(&packet.data, LONGEST_OPUS_PACKET, &mut frame);
                frame.truncate(2 * len.map_err(|error| refusal(format!("is damaged ({error})")))?);
                (OPUS_RATE, 2)
            }
            (_, decoder) => match decoder.as_mut().ok_or_else(unsupported)?.decode(&packet) {
                Ok(decoded) => {
                    decoded.copy_to_vec_interleaved(&mut frame);
                    (decoded.spec().rate(), decoded.spec().channels().count())
                }
                // As a player would, for the first frame of an MP3 that was cut from a longer one.
                Err(Error::DecodeError(_) | Error::IoError(_)) if format.is_none() => continue,
                Err(_) if !matches!(reader.next_packet(), Ok(Some(_))) => break,
                Err(error) => return Err(refusal(format!("is damaged ({error})"))),
            },
        };
        if !RATES.contains(&rate) || !(1..=MAX_CHANNELS).contains(&count) {
            return Err(refusal(format!("has {count} channels at {rate} Hz, which is not supported")));
        }
        if *format.get_or_insert((rate, count)) != (rate, count) {
            return Err(refusal("changes its rate or channels part of the way through"));
        }
        sink(&frame, rate, count)?;
    }
    Ok(format.ok_or_else(|| refusal("holds no audio"))?.0)
}

/// The mean of the channels, or the loudest one if the mean would lose much of it, as it would with one
/// side silent or in opposite phase.
fn mix_down(channels: Vec<Vec<f32>>) -> Vec<f32> {
    let power = |samples: &[f32]| samples.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>();
    let mean = |at: usize| channels.iter().map(|channel| channel[at]).sum::<f32>() / channels.len() as f32;
    let mean: Vec<_> = (0..channels[0].len()).map(mean).collect();
    let loudest = channels.into_iter().max_by(|a, b| power(a).total_cmp(&power(b))).unwrap_or_default();
    if power(&mean) < power(&loudest) / 2.0 { loudest } else { mean }
}

fn level(samples: &mut [f32]) -> Result<(), AudioError> {
    if !samples.iter().all(|sample| sample.is_finite()) {
        return Err(refusal("has samples that are not numbers"));
    }
    let (low, high) = samples.iter().fold((f32::MAX, f32::MIN), |(low, high), &x| (low.min(x), high.max(x)));
    if high - low < 2.0 * SILENT_PEAK {
        return Err(refusal("is silent"));
    }
    let peak = high.max(-low);
    if !USUAL_PEAKS.contains(&peak) {
        samples.iter_mut().for_each(|sample| *sample *= LEVELLED_PEAK / peak);
    }
    Ok(())
}
