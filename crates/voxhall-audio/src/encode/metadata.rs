//! What a file says of itself, as an ID3 tag or as Vorbis comments.
//!
//! Neither's length depends on the chapters' times, so those can be written over the first ones at the end.

use std::sync::Arc;
use std::time::Duration;

use id3::frame::{Picture, PictureType, TableOfContents};
use id3::{Frame, TagLike, Version};

use crate::AudioError;

const VENDOR: &str = "Voxhall";
const GENRE: &str = "Audiobook";
/// The most that one byte can state, as MP4's list of chapters does.
const MOST_TEXT_BYTES: usize = 255;
/// The hours of a Vorbis chapter have two digits.
const LATEST_START: Duration = Duration::from_secs(100 * 3600 - 1);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub title: Option<String>,
    pub author: Option<String>,
    /// The book's title.
    pub album: Option<String>,
    /// Its number from 1, and how many there are.
    pub track: Option<(u16, u16)>,
    pub cover: Option<Cover>,
    /// Each one's title and start.
    pub chapters: Vec<(String, Duration)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cover {
    pub(super) is_png: bool,
    pub(super) bytes: Arc<[u8]>,
}

impl Cover {
    /// A block of FLAC's holds less than 16 MB.
    pub const MOST_BYTES: usize = 15 << 20;

    pub fn new(bytes: &[u8]) -> Result<Self, AudioError> {
        let is_png = bytes.starts_with(b"\x89PNG");
        if bytes.len() > Self::MOST_BYTES || !is_png && !bytes.starts_with(&[0xff, 0xd8, 0xff]) {
            let allowed = format!("a JPEG or PNG of up to {} MB", Self::MOST_BYTES >> 20);
            return Err(AudioError::Setting { field: "the cover", allowed });
        }
        Ok(Self { is_png, bytes: bytes.into() })
    }

    fn media_type(&self) -> &'static str {
        if self.is_png { "image/png" } else { "image/jpeg" }
    }

    /// FLAC's picture block, which Opus has too.
    pub(super) fn block(&self) -> Vec<u8> {
        let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let (front_cover, unstated_size_and_colours) = (3_u32.to_be_bytes(), [0; 16]);
        let (kind, description) = (sized(self.media_type().as_bytes()), sized(b""));
        [&front_cover[..], &kind, &description, &unstated_size_and_colours, &sized(&self.bytes)].concat()
    }
}

impl Metadata {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// With each text on one short line, since a NUL would end an ID3 field.
    pub(super) fn tidied(mut self) -> Self {
        let names = [&mut self.title, &mut self.author, &mut self.album].into_iter().flatten();
        for text in names.chain(self.chapters.iter_mut().map(|(title, _)| title)) {
            *text = text[..text.floor_char_boundary(MOST_TEXT_BYTES)].replace(char::is_control, " ");
        }
        self
    }

    /// Each with its ID3 frame and its Vorbis field.
    fn texts(&self) -> impl Iterator<Item = (&'static str, &'static str, &str)> {
        let texts = [
            ("TIT2", "TITLE", self.title.as_deref()),
            ("TPE1", "ARTIST", self.author.as_deref()),
            ("TALB", "ALBUM", self.album.as_deref()),
            ("TCON", "GENRE", self.genre()),
        ];
        texts.into_iter().filter_map(|(frame, field, text)| Some((frame, field, text?)))
    }

    pub(super) fn genre(&self) -> Option<&'static str> {
        (self.track.is_some() || !self.chapters.is_empty()).then_some(GENRE)
    }

    /// In version 2.3, which more players read than 2.4. The last chapter ends at `length`.
    pub(super) fn id3(&self, length: Duration) -> Vec<u8> {
        let mut tag = id3::Tag::new();
        self.texts().for_each(|(frame, _, text)| tag.set_text(frame, text));
        if let Some((number, count)) = self.track {
            tag.set_text("TRCK", format!("{number}/{count}"));
        }
        if let Some(cover) = &self.cover {
            tag.add_frame(Picture {
                mime_type: cover.media_type().to_owned(),
                picture_type: PictureType::CoverFront,
                description: String::new(),
                data: cover.bytes.to_vec(),
            });
        }
        let (id, unstated) = (|index: usize| format!("ch{index}"), u32::MAX);
        let ends = self.chapters.iter().skip(1).map(|(_, start)| *start).chain([length]);
        for (index, ((title, start), end)) in self.chapters.iter().zip(ends).enumerate() {
            tag.add_frame(id3::frame::Chapter {
                element_id: id(index),
                start_time: start.as_millis() as u32,
                end_time: end.as_millis() as u32,
                start_offset: unstated,
                end_offset: unstated,
                frames: vec![Frame::text("TIT2", title)],
            });
        }
        // A table counts its entries in one byte. Players find the chapters without one.
        if (1..=usize::from(u8::MAX)).contains(&self.chapters.len()) {
            tag.add_frame(TableOfContents {
                element_id: "toc".to_owned(),
                top_level: true,
                ordered: true,
                elements: (0..self.chapters.len()).map(id).collect(),
                frames: Vec::new(),
            });
        }
        let mut bytes = Vec::new();
        tag.write_to(&mut bytes, Version::Id3v23).expect("the frames are of that version, and go to memory");
        bytes
    }

    pub(super) fn vorbis_comments(&self, extra: Option<String>) -> Vec<u8> {
        let mut fields: Vec<_> = self.texts().map(|(_, field, text)| format!("{field}={text}")).collect();
        if let Some((number, count)) = self.track {
            fields.extend([format!("TRACKNUMBER={number}"), format!("TRACKTOTAL={count}")]);
        }
        for (index, (title, start)) in self.chapters.iter().enumerate() {
            let ms = LATEST_START.min(*start).as_millis();
            let time = format!(
                "{:02}:{:02}:{:02}.{:03}",
                ms / 3_600_000,
                ms / 60_000 % 60,
                ms / 1000 % 60,
                ms % 1000
            );
            fields.extend([format!("CHAPTER{index:03}={time}"), format!("CHAPTER{index:03}NAME={title}")]);
        }
        fields.extend(extra);
        let sized = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
        let mut bytes = [sized(VENDOR), (fields.len() as u32).to_le_bytes().into()].concat();
        bytes.extend(fields.iter().flat_map(|field| sized(field)));
        bytes
    }
}
