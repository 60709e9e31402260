//! AAC in MP4 (ISO 14496-12 and 14), with iTunes' tags. The chapters' titles and the index follow the audio.

use std::time::Duration;

use fdk_aac::enc::Transport;

use super::aac::{self, FRAME, Frames};
use super::{Codec, Format, Metadata};
use crate::AudioError;

/// The movie's clock, which times the chapters too.
const TICKS_PER_SECOND: u32 = 1000;
const FRAMES_PER_CHUNK: usize = 64;
/// MPEG-4 audio names a rate by its place here.
const RATES: [u32; 12] =
    [96_000, 88_200, 64_000, 48_000, 44_100, 32_000, 24_000, 22_050, 16_000, 12_000, 11_025, 8000];
/// After `ftyp`, and `mdat`'s header with a length of 64 bits.
const FIRST_FRAME: u64 = 24 + 16;
const AUDIO_TRACK: u32 = 1;
const CHAPTER_TRACK: u32 = 2;
/// In 16.16 bits.
const ONE: u32 = 1 << 16;
const IDENTITY: [u32; 9] = [ONE, 0, 0, 0, ONE, 0, 0, 0, 1 << 30];
/// Reserved bytes, and then that the samples are in this file.
const SAMPLE_ENTRY: [u8; 8] = [0, 0, 0, 0, 0, 0, 0, 1];

pub(super) struct Mp4 {
    frames: Frames,
    is_book: bool,
    sample_rate: u32,
    samples: u64,
    /// Of each frame.
    sizes: Vec<u32>,
}

/// A track's samples, which lie one after another from `offset`.
struct Media<'a> {
    handler: &'a [u8; 4],
    timescale: u32,
    header: Vec<u8>,
    description: Vec<u8>,
    /// Each run's count of samples, and their duration.
    times: Vec<[u32; 2]>,
    sizes: &'a [u32],
    offset: u64,
}

fn boxed(kind: &[u8; 4], parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(8 + body.len() as u32).to_be_bytes()[..], kind, &body].concat()
}

/// A box's version and flags are one word.
fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

fn total(sizes: &[u32]) -> u64 {
    sizes.iter().copied().map(u64::from).sum()
}

fn ticks(time: Duration) -> u32 {
    time.as_millis() as u32
}

impl Media<'_> {
    fn boxed(&self) -> Vec<u8> {
        let (mut offsets, mut runs, mut offset) = (Vec::new(), Vec::new(), self.offset);
        for (number, chunk) in (1..).zip(self.sizes.chunks(FRAMES_PER_CHUNK)) {
            offsets.extend(offset.to_be_bytes());
            offset += total(chunk);
            runs.push([number, chunk.len() as u32, 1]);
        }
        runs.dedup_by_key(|[_, samples, _]| *samples);
        let table = |kind, count: usize, entries: &[u8]| boxed(kind, &[&words(&[0, count as u32]), entries]);
        let samples = [
            table(b"stsd", 1, &self.description),
            table(b"stts", self.times.len(), &words(self.times.as_flattened())),
            table(b"stsc", runs.len(), &words(runs.as_flattened())),
            boxed(b"stsz", &[&words(&[0, 0, self.sizes.len() as u32]), &words(self.sizes)]),
            table(b"co64", offsets.len() / 8, &offsets),
        ];
        let is_in_this_file = boxed(b"dinf", &[&table(b"dref", 1, &boxed(b"url ", &[&words(&[1])]))]);
        // Version 1, since 32 bits count only a day's samples.
        let duration: u64 = self.times.iter().map(|&[count, each]| u64::from(count) * u64::from(each)).sum();
        let (start, unknown_language) =
            (words(&[1 << 24, 0, 0, 0, 0, self.timescale]), words(&[0x55c4 << 16]));
        let parts = [
            boxed(b"mdhd", &[&start, &duration.to_be_bytes(), &unknown_language]),
            boxed(b"hdlr", &[&[0; 8], self.handler, &[0; 13]]),
            boxed(b"minf", &[&self.header, &is_in_this_file, &boxed(b"stbl", &[&samples.concat()])]),
        ];
        boxed(b"mdia", &[&parts.concat()])
    }
}

impl Mp4 {
    pub fn new(format: Format, sample_rate: u32) -> Result<Self, AudioError> {
        let frames = Frames::new(sample_rate, Transport::Raw)?;
        Ok(Self { frames, is_book: format == Format::M4b, sample_rate, samples: 0, sizes: Vec::new() })
    }

    fn duration(&self) -> u32 {
        ticks(Duration::from_secs(self.samples) / self.sample_rate)
    }

    /// Only the audio is played.
    fn track_header(&self, id: u32) -> Vec<u8> {
        let (flags, volume) = if id == AUDIO_TRACK { (3, 1 << 24) } else { (2, 0) };
        boxed(
            b"tkhd",
            &[&words(&[flags, 0, 0, id, 0, self.duration(), 0, 0, 0, volume]), &words(&IDENTITY), &[0; 8]],
        )
    }

    fn audio_track(&self, has_chapters: bool) -> Vec<u8> {
        let descriptor =
            |tag: u8, parts: &[&[u8]]| [vec![tag, parts.concat().len() as u8], parts.concat()].concat();
        let (mpeg4_audio_stream, low_complexity, channels) = ([0x40, 0x15, 0, 0, 0], 2, 1);
        let rate = RATES.iter().take_while(|&&rate| rate != self.sample_rate).count() as u16;
        let setup = descriptor(5, &[&(low_complexity << 11 | rate << 7 | channels << 3).to_be_bytes()]);
        let decoder =
            descriptor(4, &[&mpeg4_audio_stream, &words(&[aac::bit_rate(self.sample_rate); 2]), &setup]);
        let stream =
            boxed(b"esds", &[&[0; 4], &descriptor(3, &[&[0; 3], &decoder, &descriptor(6, &[&[2]])])]);
        let mono_in_16_bits = words(&[0, 0, 1 << 16 | 16, 0, self.sample_rate << 16]);
        let media = Media {
            handler: b"soun",
            timescale: self.sample_rate,
            header: boxed(b"smhd", &[&[0; 8]]),
            description: boxed(b"mp4a", &[&SAMPLE_ENTRY, &mono_in_16_bits, &stream]),
            times: vec![[self.sizes.len() as u32, FRAME as u32]],
            sizes: &self.sizes,
            offset: FIRST_FRAME,
        };
        // A player starts after the encoder's delay.
        let edit = boxed(b"elst", &[&words(&[0, 1, self.duration(), self.frames.delay as u32, ONE])]);
        let link = has_chapters.then(|| boxed(b"tref", &[&boxed(b"chap", &[&words(&[CHAPTER_TRACK])])]));
        boxed(
            b"trak",
            &[
                &self.track_header(AUDIO_TRACK),
                &boxed(b"edts", &[&edit]),
                &link.unwrap_or_default(),
                &media.boxed(),
            ],
        )
    }

    /// QuickTime's, which Apple's players read.
    fn chapter_track(&self, metadata: &Metadata) -> Vec<u8> {
        let starts: Vec<_> =
            metadata.chapters.iter().map(|(_, start)| ticks(*start)).chain([self.duration()]).collect();
        let (dithered, grey) = (0x40, 0x8000);
        let graphics = boxed(b"gmin", &[&words(&[0, dithered << 16 | grey, grey << 16 | grey, 0])]);
        // It is never shown, but must name a font.
        let (flags_and_place, style) = ([&words(&[1])[..], &[0; 14]].concat(), words(&[0, 1 << 16, 0]));
        let fonts = boxed(b"ftab", &[&[0, 1, 0, 1, 0]]);
        let media = Media {
            handler: b"text",
            timescale: TICKS_PER_SECOND,
            header: boxed(b"gmhd", &[&graphics, &boxed(b"text", &[&words(&IDENTITY)])]),
            description: boxed(b"text", &[&SAMPLE_ENTRY, &flags_and_place, &style, &fonts]),
            times: starts.windows(2).map(|pair| [1, pair[1].saturating_sub(pair[0])]).collect(),
            sizes: &titles(metadata).iter().map(|title| title.len() as u32).collect::<Vec<_>>(),
            offset: FIRST_FRAME + total(&self.sizes),
        };
        boxed(b"trak", &[&self.track_header(CHAPTER_TRACK), &media.boxed()])
    }

    fn tags(&self, metadata: &Metadata) -> Vec<u8> {
        let (binary, utf8, jpeg, png, integer) = (0, 1, 13, 14, 21);
        let item = |name, kind, value: &[u8]| boxed(name, &[&boxed(b"data", &[&words(&[kind, 0]), value])]);
        let texts = [
            (b"\xa9nam", metadata.title.as_deref()),
            (b"\xa9ART", metadata.author.as_deref()),
            (b"\xa9alb", metadata.album.as_deref()),
            (b"\xa9gen", metadata.genre()),
        ];
        let mut items: Vec<_> =
            texts.iter().filter_map(|&(name, text)| Some(item(name, utf8, text?.as_bytes()))).collect();
        items.extend(
            metadata.track.map(|(number, count)| {
                item(b"trkn", binary, &words(&[number.into(), u32::from(count) << 16]))
            }),
        );
        items.extend(
            metadata
                .cover
                .as_ref()
                .map(|cover| item(b"covr", if cover.is_png { png } else { jpeg }, &cover.bytes)),
        );
        let audiobook = [2];
        items.extend(self.is_book.then(|| item(b"stik", integer, &audiobook)));
        let handler = boxed(b"hdlr", &[&[0; 8], b"mdirappl", &[0; 9]]);
        boxed(b"meta", &[&[0; 4], &handler, &boxed(b"ilst", &[&items.concat()])])
    }
}

/// The samples of the chapters' track.
fn titles(metadata: &Metadata) -> Vec<Vec<u8>> {
    let in_utf8 = boxed(b"encd", &[&words(&[0x100])]);
    let sample =
        |title: &String| [&(title.len() as u16).to_be_bytes()[..], title.as_bytes(), &in_utf8].concat();
    metadata.chapters.iter().map(|(title, _)| sample(title)).collect()
}

/// Nero's, which some players read instead of the track. It counts its entries in one byte.
fn chapter_list(metadata: &Metadata) -> Option<Vec<u8>> {
    let count = u8::try_from(metadata.chapters.len()).ok().filter(|&count| count > 0)?;
    let entry = |(title, start): &(String, Duration)| {
        [&(u64::from(ticks(*start)) * 10_000).to_be_bytes()[..], &[title.len() as u8], title.as_bytes()]
            .concat()
    };
    Some(boxed(
        b"chpl",
        &[&words(&[1 << 24, 0]), &[count], &metadata.chapters.iter().flat_map(entry).collect::<Vec<_>>()],
    ))
}

impl Codec for Mp4 {
    fn header(&self, _: Option<u64>, metadata: &Metadata) -> Vec<u8> {
        let brand = if self.is_book { b"M4B " } else { b"M4A " };
        let length = 16 + total(&self.sizes) + titles(metadata).concat().len() as u64;
        let length_follows = words(&[1]);
        [
            &boxed(b"ftyp", &[brand, &[0; 4], brand, b"isom"])[..],
            &length_follows,
            b"mdat",
            &length.to_be_bytes(),
        ]
        .concat()
    }

    fn push(&mut self, samples: &[f32], bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        self.samples += samples.len() as u64;
        self.frames.push(samples, |frame| {
            self.sizes.push(frame.len() as u32);
            bytes.extend_from_slice(frame);
        })
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        let samples = self.samples;
        self.push(&self.frames.padding(), bytes)?;
        self.samples = samples;
        Ok(())
    }

    fn trailer(&self, metadata: &Metadata) -> Vec<u8> {
        let (has_chapters, full_volume) = (!metadata.chapters.is_empty(), 1 << 24);
        let clock = words(&[0, 0, 0, TICKS_PER_SECOND, self.duration(), ONE, full_volume, 0, 0]);
        let parts = [
            boxed(b"mvhd", &[&clock, &words(&IDENTITY), &[0; 24], &words(&[CHAPTER_TRACK + 1])]),
            self.audio_track(has_chapters),
            if has_chapters { self.chapter_track(metadata) } else { Vec::new() },
            boxed(b"udta", &[&self.tags(metadata), &chapter_list(metadata).unwrap_or_default()]),
        ];
        [titles(metadata).concat(), boxed(b"moov", &[&parts.concat()])].concat()
    }
}
