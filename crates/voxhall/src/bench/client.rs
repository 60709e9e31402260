//! One request to an OpenAI-style server, judged as its listener would hear it.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use voxhall_audio::{AUDIBLE, Arrival, Format, decode_mp3, from_pcm};
use voxhall_engine::Delivery;

/// A player that runs dry for longer than this has a gap.
const GAP_SECONDS: f64 = 0.02;
const OPENAI_RATE: u32 = 24_000;
/// Far more than one sentence, in case the server never stops.
const MAX_REPLY_BYTES: u64 = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Client {
    pub connections: reqwest::blocking::Client,
    pub url: String,
    pub model: String,
    pub voice: String,
    pub format: Format,
}

/// A reply's bytes, and for each read: the seconds since the request was sent, and the bytes so far.
pub struct Capture {
    bytes: Vec<u8>,
    reads: Vec<(f64, usize)>,
    sample_rate: u32,
}

/// Times are in seconds since the request was sent.
#[derive(Debug, PartialEq)]
pub struct Measurement {
    pub audio_seconds: f64,
    /// When a player that starts at the first sample reaches an audible one.
    pub first_audio: f64,
    pub has_gap: bool,
    pub playback_ends: f64,
}

impl Client {
    /// It keeps a connection for each caller, and uses no proxy, which would be measured too.
    pub fn connections() -> Result<reqwest::blocking::Client> {
        Ok(reqwest::blocking::Client::builder().no_proxy().timeout(TIMEOUT).build()?)
    }

    pub fn record(&self, text: &str, delivery: Delivery) -> Result<Capture> {
        let mut body = json!({"model": self.model, "voice": self.voice, "input": text, "response_format": self.format.name()});
        if delivery == Delivery::Whole {
            body["stream"] = false.into();
        }
        let sent = Instant::now();
        let request = self.connections.post(&self.url).header(CONTENT_TYPE, "application/json");
        let response = request.body(body.to_string()).send()?;
        if !response.status().is_success() {
            let status = response.status().as_u16();
            let body: Value = serde_json::from_reader(response.take(MAX_REPLY_BYTES)).unwrap_or_default();
            bail!("status {status}: {}", body["error"]["message"].as_str().unwrap_or("no message"));
        }
        let stated_rate =
            response.headers().get("x-audio-sample-rate").and_then(|rate| rate.to_str().ok()?.parse().ok());
        let sample_rate = stated_rate.filter(|&rate| rate > 0).unwrap_or(OPENAI_RATE);

        let mut capture = Capture { bytes: Vec::new(), reads: Vec::new(), sample_rate };
        let (mut reader, mut buffer) = (response.take(MAX_REPLY_BYTES), vec![0; 64 << 10]);
        while let count @ 1.. = reader.read(&mut buffer)? {
            capture.bytes.extend_from_slice(&buffer[..count]);
            capture.reads.push((sent.elapsed().as_secs_f64(), capture.bytes.len()));
        }
        Ok(capture)
    }
}

impl Capture {
    /// Puts off decoding MP3, which is slow. PCM, which is large, is judged at once.
    pub fn defer(self, format: Format) -> Box<dyn FnOnce() -> Result<Measurement> + Send> {
        if format == Format::Mp3 {
            return Box::new(move || self.measure(format));
        }
        let measurement = self.measure(format);
        Box::new(move || measurement)
    }

    pub fn measure(self, format: Format) -> Result<Measurement> {
        let (samples, rate, arrivals) = match format {
            Format::Mp3 => decode_mp3(self.bytes)?,
            _ => {
                let arrivals = self.reads.iter().map(|&(_, bytes)| Arrival { bytes, samples: bytes / 2 });
                (from_pcm(&self.bytes), self.sample_rate, arrivals.collect())
            }
        };
        let seconds = |samples: usize| samples as f64 / f64::from(rate);
        let audible =
            samples.iter().position(|sample| sample.abs() >= AUDIBLE).context("the audio is silent")?;

        let (mut played, mut dry_at, mut first_audio, mut has_gap) = (0, None::<f64>, 0.0, false);
        for (time, bytes) in self.reads {
            let complete = arrivals.partition_point(|arrival| arrival.bytes <= bytes);
            let playable = arrivals[..complete].last().map_or(0, |arrival| arrival.samples);
            if playable > played {
                has_gap |= dry_at.is_some_and(|dry| time - dry > GAP_SECONDS);
                let starts = dry_at.map_or(time, |dry| dry.max(time));
                if (played..playable).contains(&audible) {
                    first_audio = starts + seconds(audible - played);
                }
                (played, dry_at) = (playable, Some(starts + seconds(playable - played)));
            }
        }
        Ok(Measurement {
            audio_seconds: seconds(samples.len()),
            first_audio,
            has_gap,
            playback_ends: dry_at.unwrap_or(0.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A quarter of a second of silence, then three quarters of sound, read in two halves.
    fn measure(first_read: f64, second_read: f64) -> Measurement {
        let bytes = [vec![0; 500], vec![0x20; 1500]].concat();
        Capture { bytes, reads: vec![(first_read, 1000), (second_read, 2000)], sample_rate: 1000 }
            .measure(Format::Pcm)
            .unwrap()
    }

    #[test]
    fn leading_silence_counts_towards_first_audio() {
        assert_eq!(
            measure(0.125, 0.25),
            Measurement { audio_seconds: 1.0, first_audio: 0.375, has_gap: false, playback_ends: 1.125 }
        );
    }

    #[test]
    fn a_gap_is_running_dry_for_more_than_twenty_milliseconds() {
        assert!(!measure(0.0, 0.519).has_gap);
        assert!(measure(0.0, 0.521).has_gap);
    }
}
