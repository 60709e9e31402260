//! Encodes speech to where it is wanted.

use std::io::{Seek, Stdout, Write};
use std::path::Path;

use anyhow::Result;
use voxhall_audio::{Encoder, Encoding, Format};
use voxhall_text::{Subtitles, Word};

use super::player::Player;
use crate::output::{self, Replacement};

/// The form of what is written.
pub struct OutputFormat {
    pub format: Format,
    pub sample_rate: Option<u32>,
    pub subtitles: Option<Subtitles>,
}

pub enum Destination {
    File(Replacement),
    Pipe(Stdout),
    Player(Player),
}

pub struct Recorder {
    destination: Destination,
    encoder: Encoder,
    subtitles: Option<Subtitles>,
    pub words: Vec<Word>,
    /// Those pushed, and how many of them are played in a second.
    samples: usize,
    rate: f64,
}

impl Recorder {
    pub fn begin(
        destination: Destination,
        form: &OutputFormat,
        sample_rate: u32,
        stretch: f32,
    ) -> Result<Self> {
        let mut encoding = Encoding::new(
            form.format,
            form.sample_rate.or(form.format.customary_rate()).unwrap_or(sample_rate),
        );
        encoding.speed = stretch;
        let (encoder, rate) =
            (Encoder::with(encoding, sample_rate)?, f64::from(sample_rate) * f64::from(stretch));
        Ok(Self { destination, encoder, subtitles: form.subtitles, words: Vec::new(), samples: 0, rate })
    }

    pub fn seconds(&self) -> f64 {
        self.samples as f64 / self.rate
    }

    pub fn push(&mut self, samples: &[f32]) -> Result<()> {
        self.samples += samples.len();
        let bytes = self.encoder.push(samples)?;
        self.write(&bytes)
    }

    pub fn finish(mut self, text: &str, subtitles: Option<&Path>) -> Result<()> {
        let bytes = self.encoder.finish()?;
        self.write(&bytes)?;
        match self.destination {
            Destination::File(mut replacement) => {
                if replacement.file.metadata()?.is_file() {
                    replacement.file.rewind()?;
                    replacement.file.write_all(&self.encoder.exact_header())?;
                }
                replacement.finish()?;
            }
            Destination::Pipe(_) => {}
            Destination::Player(player) => player.finish()?,
        }
        let Some((path, kind)) = subtitles.zip(self.subtitles) else { return Ok(()) };
        output::replace(path, |file| Ok(file.write_all(kind.write_spoken(text, &self.words).as_bytes())?))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let output: &mut dyn Write = match &mut self.destination {
            Destination::File(replacement) => &mut replacement.file,
            Destination::Pipe(pipe) => pipe,
            Destination::Player(player) => player,
        };
        Ok(output.write_all(bytes).and_then(|()| output.flush())?)
    }
}
