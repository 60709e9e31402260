//! AAC in MP4. The index follows the audio, and the tags and chapters are added to the finished file.

use std::fs::File;

use fdk_aac::enc::Transport;
use mp4_atom::esds::{DecoderConfig, DecoderSpecific, EsDescriptor};
use mp4_atom::{
    Audio, Co64, Dinf, Dref, DrefEntry, Edts, Elst, ElstEntry, Encode, Esds, FixedPoint, Hdlr, Mdhd, Mdia,
    Minf, Moov, Mp4a, Mvhd, Stbl, Stsc, StscEntry, Stsd, Stsz, StszSamples, Stts, SttsEntry, Tkhd, Trak,
};
use mp4ameta::{Chapter, Img, MediaType, Userdata};

use super::aac::{self, FRAME, Frames};
use super::{Codec, Format, Metadata};
use crate::AudioError;

/// The movie's clock, which times the chapters.
const TICKS_PER_SECOND: u32 = 1000;
const FRAMES_PER_CHUNK: usize = 64;
/// MPEG-4 audio names a rate by its place here.
const RATES: [u32; 12] =
    [96_000, 88_200, 64_000, 48_000, 44_100, 32_000, 24_000, 22_050, 16_000, 12_000, 11_025, 8000];
const FTYP_BYTES: u32 = 24;
/// With a length of 64 bits.
const MDAT_HEADER_BYTES: u64 = 16;

pub(super) struct Mp4 {
    frames: Frames,
    is_book: bool,
    sample_rate: u32,
    samples: u64,
    /// Of each frame.
    sizes: Vec<u32>,
}

impl Mp4 {
    pub fn new(format: Format, sample_rate: u32) -> Result<Self, AudioError> {
        let frames = Frames::new(sample_rate, Transport::Raw)?;
        Ok(Self { frames, is_book: format == Format::M4b, sample_rate, samples: 0, sizes: Vec::new() })
    }

    fn index(&self) -> Moov {
        let duration = self.samples * u64::from(TICKS_PER_SECOND) / u64::from(self.sample_rate);
        let whole = FixedPoint::new(1, 0);
        // A player starts after the encoder's delay.
        let edit = ElstEntry {
            segment_duration: duration,
            media_time: Some(self.frames.delay as u64),
            media_rate: FixedPoint::new(1, 0),
        };
        let mdia = Mdia {
            mdhd: Mdhd {
                timescale: self.sample_rate,
                duration: (self.sizes.len() * FRAME) as u64,
                language: "und".to_owned(),
                ..Mdhd::default()
            },
            hdlr: Hdlr { handler: b"soun".into(), name: String::new() },
            minf: Minf {
                smhd: Some(Default::default()),
                dinf: Dinf { dref: Dref { entries: vec![DrefEntry::Url(Default::default())] } },
                stbl: self.sample_table(),
                ..Minf::default()
            },
        };
        let track = Trak {
            tkhd: Tkhd {
                track_id: 1,
                duration,
                enabled: true,
                in_movie: true,
                volume: whole,
                ..Tkhd::default()
            },
            edts: Some(Edts { elst: Some(Elst { entries: vec![edit] }) }),
            mdia,
            ..Trak::default()
        };
        let mvhd = Mvhd {
            timescale: TICKS_PER_SECOND,
            duration,
            rate: FixedPoint::new(1, 0),
            volume: whole,
            // The second is that of the chapters.
            next_track_id: 3,
            ..Mvhd::default()
        };
        Moov { mvhd, trak: vec![track], ..Moov::default() }
    }

    fn sample_table(&self) -> Stbl {
        let (mut offsets, mut runs) = (Vec::new(), Vec::new());
        let mut offset = u64::from(FTYP_BYTES) + MDAT_HEADER_BYTES;
        for (first_chunk, chunk) in (1..).zip(self.sizes.chunks(FRAMES_PER_CHUNK)) {
            offsets.push(offset);
            offset += total(chunk);
            runs.push(StscEntry {
                first_chunk,
                samples_per_chunk: chunk.len() as u32,
                sample_description_index: 1,
            });
        }
        runs.dedup_by_key(|run| run.samples_per_chunk);
        let times = SttsEntry { sample_count: self.sizes.len() as u32, sample_delta: FRAME as u32 };
        Stbl {
            stsd: Stsd { codecs: vec![self.description().into()] },
            stts: Stts { entries: vec![times] },
            stsc: Stsc { entries: runs },
            stsz: Stsz { samples: StszSamples::Different { sizes: self.sizes.clone() } },
            co64: Some(Co64 { entries: offsets }),
            ..Stbl::default()
        }
    }

    fn description(&self) -> Mp4a {
        let (mpeg4_audio, audio_stream, low_complexity) = (0x40, 5, 2);
        let freq_index = RATES.iter().take_while(|&&rate| rate != self.sample_rate).count() as u8;
        let dec_config = DecoderConfig {
            object_type_indication: mpeg4_audio,
            stream_type: audio_stream,
            max_bitrate: aac::bit_rate(self.sample_rate),
            avg_bitrate: aac::bit_rate(self.sample_rate),
            dec_specific: Some(DecoderSpecific {
                profile: low_complexity,
                freq_index,
                chan_conf: 1,
                raw: Vec::new(),
            }),
            ..DecoderConfig::default()
        };
        let sample_rate = FixedPoint::new(self.sample_rate as u16, 0);
        Mp4a {
            audio: Audio { data_reference_index: 1, channel_count: 1, sample_size: 16, sample_rate },
            esds: Esds { es_desc: EsDescriptor { dec_config, ..EsDescriptor::default() } },
            btrt: None,
            taic: None,
        }
    }
}

fn total(sizes: &[u32]) -> u64 {
    sizes.iter().copied().map(u64::from).sum()
}

impl Codec for Mp4 {
    fn header(&self, _: Option<u64>, _: &Metadata) -> Vec<u8> {
        let brand = if self.is_book { b"M4B " } else { b"M4A " };
        let (version, length_follows) = ([0; 4], 1_u32.to_be_bytes());
        let length = (MDAT_HEADER_BYTES + total(&self.sizes)).to_be_bytes();
        let ftyp = [&FTYP_BYTES.to_be_bytes()[..], b"ftyp", brand, &version, brand, b"isom"].concat();
        [&ftyp[..], &length_follows, b"mdat", &length].concat()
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
        self.index().encode(bytes).map_err(AudioError::codec)
    }

    fn add_tags(&self, file: &mut File, metadata: &Metadata) -> Result<(), AudioError> {
        let mut tags = Userdata::default();
        metadata.title.iter().for_each(|title| tags.set_title(title));
        metadata.author.iter().for_each(|author| tags.set_artist(author));
        metadata.album.iter().for_each(|album| tags.set_album(album));
        metadata.genre().into_iter().for_each(|genre| tags.set_genre(genre));
        metadata.track.into_iter().for_each(|(number, count)| tags.set_track(number, count));
        if let Some(cover) = &metadata.cover {
            tags.set_artwork(if cover.is_png { Img::png } else { Img::jpeg }(cover.bytes.to_vec()));
        }
        if self.is_book {
            tags.set_media_type(MediaType::AudioBook);
        }
        // Apple's players read the track. Others read only Nero's list, which counts its entries in one byte.
        let chapters = || metadata.chapters.iter().map(|(title, start)| Chapter::new(*start, title));
        tags.chapter_track_mut().extend(chapters());
        if metadata.chapters.len() <= usize::from(u8::MAX) {
            tags.chapter_list_mut().extend(chapters());
        }
        tags.write_to(file).map_err(AudioError::codec)
    }
}
