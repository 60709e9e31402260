//! The formats that audio can be asked for in.

use std::str::FromStr;

use crate::AudioError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Mp3,
    /// 16-bit samples after a RIFF header.
    Wav,
    /// Bare 16-bit little-endian samples.
    Pcm,
    /// Bare little-endian floats.
    F32,
    /// In Ogg.
    Opus,
    Flac,
    /// In ADTS.
    #[cfg(feature = "aac")]
    Aac,
    /// Bare G.711.
    MuLaw,
    ALaw,
    /// AAC in MP4.
    #[cfg(feature = "aac")]
    M4a,
    /// The same, marked as an audiobook.
    #[cfg(feature = "aac")]
    M4b,
}

type Entry = (Format, &'static str, &'static [&'static str]);

/// Each format's media type and names, the usual one first.
const FORMATS: &[Entry] = &[
    (Format::Mp3, "audio/mpeg", &["mp3"]),
    (Format::Wav, "audio/wav", &["wav"]),
    (Format::Pcm, "audio/pcm", &["pcm", "pcm_s16le"]),
    (Format::F32, "application/octet-stream", &["f32", "pcm_f32le"]),
    (Format::Opus, "audio/ogg", &["opus", "ogg"]),
    (Format::Flac, "audio/flac", &["flac"]),
    #[cfg(feature = "aac")]
    (Format::Aac, "audio/aac", &["aac"]),
    (Format::MuLaw, "audio/pcmu", &["mulaw", "ulaw", "mu-law", "pcmu", "g711_ulaw"]),
    (Format::ALaw, "audio/pcma", &["alaw", "a-law", "pcma", "g711_alaw"]),
];
/// Those that cannot be streamed, since their start is written last.
const FILE_FORMATS: &[Entry] = &[
    #[cfg(feature = "aac")]
    (Format::M4a, "audio/mp4", &["m4a"]),
    #[cfg(feature = "aac")]
    (Format::M4b, "audio/mp4", &["m4b"]),
];

impl Format {
    /// Parsing a name gives only those that can be streamed.
    pub fn of_file(name: &str) -> Result<Self, AudioError> {
        named(name, &[FORMATS, FILE_FORMATS].concat())
    }

    pub fn needs_file(self) -> bool {
        FILE_FORMATS.iter().any(|(format, ..)| *format == self)
    }

    pub fn has_tags(self) -> bool {
        matches!(self, Self::Mp3 | Self::Opus | Self::Flac) || self.needs_file()
    }

    /// Those that can be streamed.
    pub fn all() -> impl Iterator<Item = Self> {
        FORMATS.iter().map(|(format, ..)| *format)
    }

    pub fn name(self) -> &'static str {
        self.entry().2[0]
    }

    pub fn media_type(self) -> &'static str {
        self.entry().1
    }

    /// The rate that a player must assume, since the format neither states one nor is used at any other.
    pub fn customary_rate(self) -> Option<u32> {
        matches!(self, Self::MuLaw | Self::ALaw).then_some(8000)
    }

    fn entry(self) -> &'static Entry {
        FORMATS
            .iter()
            .chain(FILE_FORMATS)
            .find(|(format, ..)| *format == self)
            .expect("every format is listed")
    }
}

impl FromStr for Format {
    type Err = AudioError;

    fn from_str(name: &str) -> Result<Self, AudioError> {
        named(name, FORMATS)
    }
}

fn named(name: &str, formats: &[Entry]) -> Result<Format, AudioError> {
    let found = formats.iter().find(|(.., names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
    found.map(|(format, ..)| *format).ok_or_else(|| AudioError::UnknownFormat {
        name: name.chars().take(32).collect(),
        known: formats.iter().map(|(.., names)| names[0]).collect::<Vec<_>>().join(", "),
    })
}
