//! Encodes speech to where it is wanted.

use std::io::{self, IsTerminal, Seek, Stdout, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use voxhall_audio::{Encoder, Encoding, Format, Metadata};
use voxhall_text::{Subtitles, Word};

use super::player::Player;
use crate::output::{self, Replacement};

/// The name that stands for standard output, or for the player if that is a terminal.
pub const STANDARD_OUTPUT: &str = "-";

/// The form of what is written.
pub struct OutputFormat {
    pub format: Format,
    pub sample_rate: Option<u32>,
    pub subtitles: Option<Subtitles>,
    /// Whether it goes to plain files, and not to a pipe, a device or a player.
    pub is_file: bool,
}

pub enum Destination {
    File(Replacement),
    Pipe(Stdout),
    Player(Player),
}

impl Destination {
    /// A player changes the form to its own.
    pub fn open(output: &Path, form: &mut OutputFormat, sample_rate: u32) -> Result<Self> {
        if output != Path::new(STANDARD_OUTPUT) {
            return Replacement::begin(output, None).map(Self::File);
        }
        if !io::stdout().is_terminal() {
            return Ok(Self::Pipe(io::stdout()));
        }
        form.format = Format::Pcm;
        Player::open(*form.sample_rate.get_or_insert(sample_rate)).map(Self::Player)
    }
}

pub struct Recorder {
    destination: Destination,
    is_file: bool,
    encoder: Encoder,
    subtitles: Option<Subtitles>,
    pub words: Vec<Word>,
    /// That of the samples that it is given.
    pub sample_rate: u32,
    /// Those pushed, and how many of them are played in a second.
    samples: usize,
    rate: f64,
}

impl Recorder {
    pub fn begin(
        destination: Destination,
        form: &OutputFormat,
        metadata: &Metadata,
        sample_rate: u32,
        stretch: f32,
    ) -> Result<Self> {
        let mut encoding = Encoding::new(
            form.format,
            form.sample_rate.or(form.format.customary_rate()).unwrap_or(sample_rate),
        );
        encoding.speed = stretch;
        Ok(Self {
            destination,
            is_file: form.is_file,
            encoder: Encoder::tagged(encoding, sample_rate, metadata.clone())?,
            subtitles: form.subtitles,
            words: Vec::new(),
            sample_rate,
            samples: 0,
            rate: f64::from(sample_rate) * f64::from(stretch),
        })
    }

    pub fn seconds(&self) -> f64 {
        self.seconds_of(self.samples)
    }

    /// How long so many samples take to play.
    pub fn seconds_of(&self, samples: usize) -> f64 {
        samples as f64 / self.rate
    }

    /// The chapter of this index starts here.
    pub fn mark_chapter(&mut self, index: usize) {
        self.encoder.start_chapter(index, Duration::from_secs_f64(self.seconds()));
    }

    /// A negative length adds nothing.
    pub fn pause(&mut self, seconds: f64) -> Result<()> {
        let (silence, samples) = ([0.0; 4096], (seconds * self.rate).round() as usize);
        let mut starts = (0..samples).step_by(silence.len());
        starts.try_for_each(|start| self.push(&silence[..silence.len().min(samples - start)]))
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
                if self.is_file {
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
