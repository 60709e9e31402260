//! A decoder that sees only its last few positions, so that a stream's memory never grows.

use anyhow::{Context, Result};
use candle_core::Tensor;

use super::{Decoder, KvPool, PAGE, Pages, Places, Shape};
use crate::checkpoint::Weights;
use crate::nn::Precision;

pub(crate) struct Windowed {
    decoder: Decoder,
    pub pool: KvPool,
    ring_pages: usize,
}

/// The pages that a stream goes around.
pub(crate) struct Ring {
    pub pages: Pages,
    pub position: usize,
}

impl Windowed {
    /// `pass` is the most rows of one stream that it will be given at once.
    pub fn load(weights: &Weights, shape: &Shape, pass: usize, streams: usize) -> Result<Self> {
        let ring_pages = ring_pages(shape, pass).context("the decoder has no window")?;
        let pool = KvPool::new(shape, weights.precision, streams * ring_pages)?;
        Ok(Self { decoder: Decoder::load(weights, shape)?, pool, ring_pages })
    }

    pub fn ring_bytes(shape: &Shape, pass: usize, precision: Precision) -> usize {
        ring_pages(shape, pass).unwrap_or(0) * KvPool::page_bytes(shape, precision)
    }

    /// How many more streams there is room for.
    pub fn vacancies(&self) -> usize {
        self.pool.free_pages() / self.ring_pages
    }

    pub fn open(&self) -> Result<Ring> {
        Ok(Ring { pages: self.pool.lease(self.ring_pages)?, position: 0 })
    }

    /// `x` has the streams' next rows, one stream after another, and each says how many are its own.
    pub fn forward(&self, x: Tensor, streams: &mut [(&mut Ring, usize)]) -> Result<Tensor> {
        let spans = streams.iter().map(|(ring, rows)| (&ring.pages[..], ring.position..ring.position + rows));
        let x = self.decoder.forward(x, &Places::new(spans)?, &self.pool)?;
        streams.iter_mut().for_each(|(ring, rows)| ring.position += *rows);
        Ok(x)
    }
}

fn ring_pages(shape: &Shape, pass: usize) -> Option<usize> {
    Some((shape.features.window? + pass - 1).div_ceil(PAGE))
}
