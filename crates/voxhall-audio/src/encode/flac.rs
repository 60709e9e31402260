//! FLAC, in blocks short enough to stream.

use flacenc::bitsink::ByteSink;
use flacenc::component::{BitRepr, StreamInfo};
use flacenc::config;
use flacenc::error::{Verified, Verify};
use flacenc::source::{Fill, FrameBuf};

use super::{Codec, Metadata};
use crate::AudioError;
use crate::pcm::to_i16;

pub(super) const BLOCK: usize = 1024;
/// The encoder takes no shorter block, so the last is padded to this.
const SHORTEST_BLOCK: u64 = 64;
const BITS: u64 = 16;
/// The kinds of metadata block.
const STREAM_INFO: u32 = 0;
const COMMENTS: u32 = 4;
const PICTURE: u32 = 6;

pub(super) struct Flac {
    settings: Verified<config::Encoder>,
    info: StreamInfo,
    waiting: Vec<i32>,
    blocks: usize,
}

impl Flac {
    pub fn new(sample_rate: u32) -> Result<Self, AudioError> {
        Ok(Self {
            settings: config::Encoder::default()
                .into_verified()
                .map_err(|(_, error)| AudioError::codec(error))?,
            info: StreamInfo::new(sample_rate as usize, 1, BITS as usize).map_err(AudioError::codec)?,
            waiting: Vec::new(),
            blocks: 0,
        })
    }

    fn encode(&mut self, block: &[i32], bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        let (mut buffer, mut sink) =
            (FrameBuf::with_size(1, block.len()).map_err(AudioError::codec)?, ByteSink::new());
        buffer.fill_interleaved(block).map_err(AudioError::codec)?;
        let frame = flacenc::encode_fixed_size_frame(&self.settings, &buffer, self.blocks, &self.info);
        frame.map_err(AudioError::codec)?.write(&mut sink).map_err(AudioError::codec)?;
        self.blocks += 1;
        bytes.extend_from_slice(sink.as_slice());
        Ok(())
    }
}

impl Codec for Flac {
    /// Zero stands for an unknown length, frame size or checksum.
    fn header(&self, samples: Option<u64>, metadata: &Metadata) -> Vec<u8> {
        let padded = |samples: u64| match samples % BLOCK as u64 {
            rest @ 1..SHORTEST_BLOCK => samples - rest + SHORTEST_BLOCK,
            _ => samples,
        };
        let facts = (self.info.sample_rate() as u64) << 44 | (BITS - 1) << 36 | samples.map_or(0, padded);
        let block = (BLOCK as u16).to_be_bytes();
        let mut parts =
            vec![(STREAM_INFO, [&block[..], &block, &[0; 6], &facts.to_be_bytes(), &[0; 16]].concat())];
        parts.extend((!metadata.is_empty()).then(|| (COMMENTS, metadata.vorbis_comments(None))));
        parts.extend(metadata.cover.as_ref().map(|cover| (PICTURE, cover.block())));
        let mut header = b"fLaC".to_vec();
        for (index, (kind, part)) in parts.iter().enumerate() {
            let is_last = u32::from(index + 1 == parts.len());
            header.extend((is_last << 31 | kind << 24 | part.len() as u32).to_be_bytes());
            header.extend(part);
        }
        header
    }

    fn push(&mut self, samples: &[f32], bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        self.waiting.extend(to_i16(samples).map(i32::from));
        let rest = self.waiting.split_off(self.waiting.len() / BLOCK * BLOCK);
        std::mem::replace(&mut self.waiting, rest)
            .chunks(BLOCK)
            .try_for_each(|block| self.encode(block, bytes))
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        let mut last = std::mem::take(&mut self.waiting);
        if last.is_empty() {
            return Ok(());
        }
        last.resize(last.len().max(SHORTEST_BLOCK as usize), 0);
        self.encode(&last, bytes)
    }
}
