//! Opus in Ogg (RFC 7845).

use base64::prelude::{BASE64_STANDARD, Engine};
use ogg::{PacketWriteEndInfo, PacketWriter};
use opus_rs::{Application, OpusEncoder};

use super::{Codec, Metadata};
use crate::AudioError;

const RATES: [u32; 5] = [8000, 12_000, 16_000, 24_000, 48_000];
/// Positions in Ogg count samples at this rate, whatever is encoded.
const CLOCK: u64 = 48_000;
/// The encoder's delay, which a player drops.
const PRE_SKIP: u64 = 312;
const PACKETS_PER_SECOND: u64 = 50;
/// A page cannot be played until it is complete.
const PACKETS_PER_PAGE: u64 = 2;
const LARGEST_PACKET: usize = 1275;
/// Fixed, so that a seed repeats the same bytes.
const SERIAL: u32 = u32::from_le_bytes(*b"voxh");
pub(super) const KILOBITS: std::ops::RangeInclusive<u32> = 6..=256;
const USUAL_KILOBITS: u32 = 48;
pub(super) const LATENCY: f64 =
    PACKETS_PER_PAGE as f64 / PACKETS_PER_SECOND as f64 + PRE_SKIP as f64 / CLOCK as f64;

pub(super) struct Opus {
    encoder: Box<OpusEncoder>,
    pages: PacketWriter<'static, Vec<u8>>,
    stated_rate: u32,
    rate: u64,
    waiting: Vec<f32>,
    packets: u64,
}

/// The rate to encode at, for audio that is wanted at `rate`.
pub(super) fn coded_rate(rate: u32) -> u32 {
    RATES.into_iter().find(|&coded| coded >= rate).unwrap_or(CLOCK as u32)
}

/// A writer that holds the pages before the audio.
fn opening(stated_rate: u32, metadata: &Metadata) -> PacketWriter<'static, Vec<u8>> {
    let (version, channels, gain_and_mapping) = (1, 1, [0; 3]);
    let head = [
        &b"OpusHead"[..],
        &[version, channels],
        &(PRE_SKIP as u16).to_le_bytes(),
        &stated_rate.to_le_bytes(),
        &gain_and_mapping,
    ];
    let cover = metadata.cover.as_ref().map(|cover| BASE64_STANDARD.encode(cover.block()));
    let comments = metadata.vorbis_comments(cover.map(|cover| format!("METADATA_BLOCK_PICTURE={cover}")));
    let mut pages = PacketWriter::new(Vec::new());
    for packet in [head.concat(), [&b"OpusTags"[..], &comments].concat()] {
        pages.write_packet(packet, SERIAL, PacketWriteEndInfo::EndPage, 0).expect("it writes to memory");
    }
    pages
}

impl Opus {
    pub fn new(stated_rate: u32, kilobits: Option<u32>, metadata: &Metadata) -> Result<Self, AudioError> {
        let rate = coded_rate(stated_rate);
        let mut encoder =
            Box::new(OpusEncoder::new(rate as i32, 1, Application::Audio).map_err(AudioError::codec)?);
        encoder.bitrate_bps = 1000 * kilobits.unwrap_or(USUAL_KILOBITS) as i32;
        // Those pages are the header, and the audio's are numbered after them.
        let mut pages = opening(stated_rate, metadata);
        std::mem::take(pages.inner_mut());
        Ok(Self { encoder, pages, stated_rate, rate: rate.into(), waiting: Vec::new(), packets: 0 })
    }

    fn packet_len(&self) -> usize {
        (self.rate / PACKETS_PER_SECOND) as usize
    }

    /// Encodes every whole packet. With `end`, the last closes the stream at that position.
    fn encode(&mut self, end: Option<u64>, bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        let len = self.packet_len();
        let count = self.waiting.len() / len;
        for (index, samples) in self.waiting.chunks_exact(len).enumerate() {
            let mut packet = vec![0; LARGEST_PACKET];
            let size = self.encoder.encode(samples, len, &mut packet).map_err(AudioError::codec)?;
            packet.truncate(size);
            self.packets += 1;
            let position = self.packets * CLOCK / PACKETS_PER_SECOND;
            let (kind, position) = match end {
                Some(end) if index + 1 == count => (PacketWriteEndInfo::EndStream, end),
                None if self.packets.is_multiple_of(PACKETS_PER_PAGE) => {
                    (PacketWriteEndInfo::EndPage, position)
                }
                _ => (PacketWriteEndInfo::NormalPacket, position),
            };
            self.pages.write_packet(packet, SERIAL, kind, position).map_err(AudioError::codec)?;
        }
        self.waiting.drain(..count * len);
        bytes.append(self.pages.inner_mut());
        Ok(())
    }
}

impl Codec for Opus {
    fn header(&self, _: Option<u64>, metadata: &Metadata) -> Vec<u8> {
        opening(self.stated_rate, metadata).into_inner()
    }

    fn push(&mut self, samples: &[f32], bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        self.waiting.extend_from_slice(samples);
        self.encode(None, bytes)
    }

    fn finish(&mut self, bytes: &mut Vec<u8>) -> Result<(), AudioError> {
        let samples = self.packets * self.packet_len() as u64 + self.waiting.len() as u64;
        let padded = self.waiting.len() + (PRE_SKIP * self.rate / CLOCK) as usize;
        self.waiting.resize(padded.next_multiple_of(self.packet_len()), 0.0);
        self.encode(Some(PRE_SKIP + samples * CLOCK / self.rate), bytes)
    }
}
