//! Records attention to fixed sequences. It is paged attention in which every row stands at the last position.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use voxhall_kernels::gpu::{Attention, Buffer, Cache, Dtype, InputKind, Matrix, POSITION_WORDS, Trace};

use super::{FixedKvOps, Head, Reader};
use crate::kv::{LayerCache, PAGE};
use crate::layers::{FixedKvPool, FixedSequence, Linear};
use crate::ops::{Input, Per, Recorder};

/// For each of its positions: where it is stored, and where a row that attends to all of them stands.
pub struct Sequence {
    stores: Buffer,
    reads: Buffer,
}

pub struct Readers {
    positions: Buffer,
    have_one_sequence: bool,
}

/// For a pool whose sequences have `len` positions: a row's position, and its sequence's block table.
fn words(len: usize, sequence: &FixedSequence, position: usize) -> [u32; POSITION_WORDS] {
    let pages = len.div_ceil(PAGE) as u32;
    [position as u32, sequence.slot() * pages, pages]
}

fn attention<'a>(pool: &'a FixedKvPool, layer: usize, positions: &'a Buffer) -> Result<Attention<'a>> {
    let (pages, tables) = pool.pages.as_ref().context("these sequences are not on the GPU")?;
    let LayerCache::Cuda(pages) = &pages.layers[layer] else { bail!("this cache is not on the GPU") };
    let heads = pool.shape.key_heads;
    let cache = Cache { pages, key_heads: heads, positions, tables };
    Ok(Attention { cache, heads, rotation: None, window: pool.positions })
}

impl<B: 'static> FixedKvOps for Recorder<'_, B> {
    type Sequence = Sequence;
    type Readers = Readers;

    fn sequence(&mut self, pool: &FixedKvPool, read: impl Input<B, Arc<FixedSequence>>) -> Result<Sequence> {
        let len = pool.positions;
        let both = self.input(InputKind::Slots, Per::Stream, 2 * len * POSITION_WORDS, move |batch, _| {
            let sequence = read(batch);
            let positions = (0..len).chain(std::iter::repeat_n(sequence.len - 1, len));
            positions.flat_map(|position| words(len, &sequence, position)).collect()
        })?;
        let both = both.reshape(2 * len)?;
        Ok(Sequence { stores: both.rows(0, len)?, reads: both.rows(len, len)? })
    }

    fn readers(&mut self, pool: &FixedKvPool, read: impl Input<B, Vec<Reader>>) -> Result<Readers> {
        let len = pool.positions;
        let positions = self.input(InputKind::Slots, Per::Row, POSITION_WORDS, move |batch, _| {
            let of_reader =
                |reader: Reader| words(len, &reader.sequence, reader.sequence.len - 1).repeat(reader.rows);
            read(batch).into_iter().flat_map(of_reader).collect()
        })?;
        Ok(Readers { positions, have_one_sequence: false })
    }

    fn readers_of(&mut self, sequence: &Sequence, rows: usize) -> Result<Readers> {
        Ok(Readers { positions: sequence.reads.rows(0, rows)?, have_one_sequence: true })
    }

    fn store_fixed(
        &mut self,
        rows: &Buffer,
        sequence: &Sequence,
        (pool, layer): (&FixedKvPool, usize),
    ) -> Result<()> {
        let width = 2 * pool.width();
        let keys_and_values = rows.columns(rows.width().saturating_sub(width), width)?;
        let positions = sequence.stores.rows(0, rows.height())?;
        self.trace.store_keys(&keys_and_values, attention(pool, layer, &positions)?.cache)
    }

    fn attend_fixed(
        &mut self,
        queries: &Buffer,
        readers: &Readers,
        (pool, layer): (&FixedKvPool, usize),
        next: &Linear,
    ) -> Result<Buffer> {
        let dtype = next.matrix().map_or(Dtype::F32, Matrix::input_dtype);
        let attend = if readers.have_one_sequence { Trace::attend_together } else { Trace::attend_stored };
        attend(
            self.trace,
            &queries.columns(0, pool.width())?,
            attention(pool, layer, &readers.positions)?,
            dtype,
        )
    }

    fn attention_weights(
        &mut self,
        heads: &[Head<Buffer>],
        readers: &Readers,
        pool: &FixedKvPool,
        counts: impl Input<B, Vec<u32>>,
    ) -> Result<Buffer> {
        let (counts, len) =
            (self.input(InputKind::Indices, Per::Row, 1, move |batch, _| counts(batch))?, pool.positions);
        let all = self.trace.scratch(Dtype::F32, readers.positions.height(), heads.len() * len)?;
        for (place, head) in heads.iter().enumerate() {
            let (attention, weights) =
                (attention(pool, head.layer, &readers.positions)?, all.columns(place * len, len)?);
            self.trace.attention_weights((&head.queries, head.index), attention, &counts, &weights)?;
        }
        Ok(all)
    }
}
