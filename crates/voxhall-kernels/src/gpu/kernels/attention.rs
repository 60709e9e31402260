//! See `paged_kv.cuh`, `attention.cuh`, `frame_attention.cuh`, `tiled_attention.cuh` and `attention_weights.cuh`.

use anyhow::{Result, ensure};

use super::{FLOATS, expect, expect_settled};
use crate::gpu::launch::{Arguments, Grid, Work};
use crate::gpu::{Buffer, Dtype, Trace};
use crate::{HEAD_STEP, PAGE};

/// A row's position, and the start and length of its block table.
pub const POSITION_WORDS: usize = 3;

const WIDEST_HEAD: usize = 256;
const WARPS: usize = 4;
const THREADS: usize = 32 * WARPS;
const MOST_FRAME_WARPS: usize = 16;
/// In a tile.
const QUERIES: usize = 16;
const LEAST_SPLIT_POSITIONS: usize = 2 * WARPS * PAGE;
const MOST_SPLITS: usize = 8;
/// Of shared memory, for a page and its queries.
const MOST_FRAME_BYTES: usize = 48 << 10;

/// A paged KV cache, and the place of each of a batch's rows in it.
#[derive(Clone, Copy)]
pub struct Cache<'a> {
    /// A row for each `[page][key head][keys, values][position]`.
    pub pages: &'a Buffer,
    pub key_heads: usize,
    pub positions: &'a Buffer,
    pub tables: &'a Buffer,
}

/// What is done to queries and keys.
#[derive(Clone, Copy)]
pub struct Rotation<'a> {
    /// The radians by which each pair of channels turns for each position.
    pub frequencies: &'a Buffer,
    /// Whether sines and cosines are rounded to bf16.
    pub is_rounded: bool,
    /// The scales of the RMS norms that come first.
    pub norms: Option<[&'a Buffer; 2]>,
    pub epsilon: f32,
}

/// See [`PagedAttention`](crate::PagedAttention). Scores are divided by the root of a head's width.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub cache: Cache<'a>,
    pub heads: usize,
    pub rotation: Option<Rotation<'a>>,
    /// The most positions that a row sees, up to and including its own.
    pub window: usize,
}

/// The fields that only some of the kernels have.
#[derive(Default)]
struct Extras<'a> {
    output: Option<&'a Buffer>,
    partials: Option<&'a Buffer>,
    counters: Option<&'a Buffer>,
    takers: usize,
    splits: usize,
}

impl Attention<'_> {
    /// `input` has the queries, and with `has_keys` then the keys and the values.
    fn arguments(&self, input: &Buffer, has_keys: bool, extras: Extras) -> Result<Arguments> {
        let Self { cache: Cache { pages, key_heads, positions, tables }, heads, rotation, window } = *self;
        let (rows, width) = (input.rows, pages.width);
        ensure!(width <= WIDEST_HEAD, "head_dim is {width}, and on a GPU the limit is {WIDEST_HEAD}");
        let is_aligned = width.is_multiple_of(HEAD_STEP)
            && pages.is_packed()
            && (pages.address | input.address).is_multiple_of(16)
            && input.stride.is_multiple_of(4);
        let is_whole = key_heads > 0 && pages.rows.is_multiple_of(key_heads * 2 * PAGE);
        ensure!(
            is_aligned && is_whole && heads.is_multiple_of(key_heads),
            "{input:?} does not suit {pages:?}"
        );
        let frequencies = rotation.map(|rotation| rotation.frequencies);
        let norms = rotation.and_then(|rotation| rotation.norms).map_or([None; 2], |both| both.map(Some));
        expect(
            &[Some(input)],
            &[Dtype::F32],
            rows,
            (heads + if has_keys { 2 * key_heads } else { 0 }) * width,
        )?;
        expect(&[extras.output], FLOATS, rows, heads * width)?;
        expect(&[Some(pages)], &[Dtype::F32, Dtype::Bf16], pages.rows, width)?;
        expect(&[Some(positions)], &[Dtype::U32], rows, POSITION_WORDS)?;
        expect(&[Some(tables)], &[Dtype::U32], 1, tables.width)?;
        expect(&[frequencies], FLOATS, 1, width / 2)?;
        expect(&norms, FLOATS, 1, width)?;
        expect_settled(&[Some(positions), Some(tables), frequencies, norms[0], norms[1]])?;
        let (is_rounded, epsilon) =
            rotation.map_or((false, 0.0), |rotation| (rotation.is_rounded, rotation.epsilon));
        Ok(Arguments::default()
            .views([extras.output, Some(input), Some(pages), Some(positions), Some(tables), frequencies])
            .views(norms)
            .views([extras.partials, extras.counters])
            .counts([heads, key_heads, window.clamp(1, u32::MAX as usize)])
            .words([is_rounded.into(), epsilon.to_bits()])
            .counts([extras.takers, extras.splits]))
    }

    /// The keys and values of one position, for each of so many rows.
    fn kv_bytes(&self, rows: usize) -> usize {
        let Cache { pages, key_heads, .. } = self.cache;
        rows * 2 * key_heads * pages.width * pages.dtype.bytes()
    }

    fn count_reading(&self, rows: usize, work: &mut Work) {
        match self.window {
            usize::MAX => work.kv_bytes_per_position = self.kv_bytes(rows),
            window => work.activation_bytes += window * self.kv_bytes(rows),
        }
    }
}

impl Trace {
    /// `input` is `[row][queries, keys, values][head][channel]`, and is overwritten.
    pub fn attend(&mut self, input: &Buffer, attention: Attention, dtype: Dtype) -> Result<Buffer> {
        self.rotate_and_store(input, attention)?;
        self.attend_stored(
            &input.columns(0, attention.heads * attention.cache.pages.width)?,
            attention,
            dtype,
        )
    }

    /// The same in one launch, for contexts of one page. A stream's rows must lie `streams` apart, and have positions
    /// that follow each other.
    pub fn attend_frame(
        &mut self,
        input: &Buffer,
        attention: Attention,
        streams: usize,
        dtype: Dtype,
    ) -> Result<Buffer> {
        ensure!(input.rows.is_multiple_of(streams), "{input:?} is not from {streams} streams");
        let Attention { cache: Cache { pages, key_heads, .. }, heads, .. } = attention;
        let (rows, group) = (input.rows / streams, heads / key_heads.max(1));
        let shared_bytes = (2 * PAGE + rows * group) * (pages.width + 8) * size_of::<f32>();
        if rows > PAGE || shared_bytes > MOST_FRAME_BYTES {
            return self.attend(input, attention, dtype);
        }
        let output = self.scratch(dtype, input.rows, heads * pages.width)?;
        let arguments =
            attention.arguments(input, true, Extras { output: Some(&output), ..Extras::default() })?;
        // A warp for each head, while the card has room.
        let blocks = streams * key_heads;
        let warps =
            (rows * (group + 2)).min(16 * self.enough_blocks() / blocks).clamp(WARPS, MOST_FRAME_WARPS);
        let grid = Grid { blocks, threads: 32 * warps, shared_bytes };
        attention.count_reading(streams, self.launch("attend_frame", grid, arguments)?);
        Ok(output)
    }

    /// Puts `[row][keys, values][head][channel]` in the cache as they are.
    pub fn store_keys(&mut self, input: &Buffer, cache: Cache) -> Result<()> {
        self.rotate_and_store(input, Attention { cache, heads: 0, rotation: None, window: usize::MAX })
    }

    fn rotate_and_store(&mut self, input: &Buffer, attention: Attention) -> Result<()> {
        let arguments = attention.arguments(input, true, Extras::default())?;
        let warps = input.rows * (attention.heads + 2 * attention.cache.key_heads);
        let work = self.launch("rope_and_store", Grid::new(warps.div_ceil(WARPS), THREADS), arguments)?;
        work.activation_bytes += attention.kv_bytes(input.rows);
        Ok(())
    }

    /// Each row's queries, as they are, attend to what the cache has up to the row's position.
    pub fn attend_stored(&mut self, queries: &Buffer, attention: Attention, dtype: Dtype) -> Result<Buffer> {
        self.attend_streams(queries, attention, queries.rows, dtype)
    }

    /// The rows are from at most so many streams.
    fn attend_streams(
        &mut self,
        queries: &Buffer,
        attention: Attention,
        streams: usize,
        dtype: Dtype,
    ) -> Result<Buffer> {
        let Attention { cache: Cache { pages, key_heads, .. }, heads, window, .. } = attention;
        let (rows, output) = (queries.rows, self.scratch(dtype, queries.rows, queries.width)?);
        ensure!(key_heads > 0 && heads >= key_heads, "{heads} heads cannot share {key_heads}");
        let span = QUERIES / (heads / key_heads);
        let kernel = match (pages.dtype, pages.width, span) {
            (Dtype::Bf16, 64, 1..) => "attend_64",
            (Dtype::Bf16, 128, 1..) => "attend_128",
            _ => {
                let extras = Extras { output: Some(&output), ..Extras::default() };
                let grid = Grid::new((rows * heads).div_ceil(WARPS), THREADS);
                let arguments = attention.arguments(queries, false, extras)?;
                attention.count_reading(rows, self.launch("attend", grid, arguments)?);
                return Ok(output);
            }
        };
        // If every row is from another stream, each wants a block. In a prefill most of those would have nothing to do.
        let spans = rows.div_ceil(span) * key_heads;
        let takers = (8 * self.enough_blocks() / spans).clamp(1, span.min(streams));
        let splits = (self.enough_blocks() / (rows * key_heads))
            .min(window / LEAST_SPLIT_POSITIONS)
            .clamp(1, MOST_SPLITS);
        let [partials, counters] = self.partials(splits, rows * heads, pages.width + 4)?;
        let (partials, counters) = (partials.as_ref(), counters.as_ref());
        let extras = Extras { output: Some(&output), partials, counters, takers, splits };
        let arguments = attention.arguments(queries, false, extras)?;
        // Warps that share a tile must wait for each other, which pays only while the card has room for them all.
        let blocks = spans * takers * splits;
        let room = if pages.width == 64 { 8 } else { 4 } * self.enough_blocks();
        let warps = 1 << (room / blocks).clamp(1, WARPS).ilog2();
        let shared_bytes = warps * QUERIES * (pages.width + 4) * size_of::<f32>();
        let work = self.launch(kernel, Grid { blocks, threads: 32 * warps, shared_bytes }, arguments)?;
        attention.count_reading(rows, work);
        Ok(output)
    }

    /// The same for rows that all see the whole window of one stream, as in an encoder.
    pub fn attend_together(
        &mut self,
        queries: &Buffer,
        attention: Attention,
        dtype: Dtype,
    ) -> Result<Buffer> {
        let output = self.attend_streams(queries, attention, 1, dtype)?;
        let reading = attention.window * attention.kv_bytes(queries.rows.div_ceil(QUERIES));
        if let Some(launch) = self.launches.last_mut() {
            launch.work = Work {
                activation_bytes: queries.bytes() + output.bytes() + reading,
                multiply_adds: 2 * queries.rows * queries.width * attention.window,
                dtype: attention.cache.pages.dtype,
                ..Work::default()
            };
        }
        Ok(output)
    }

    /// How one head of each row's queries divides its attention among the first positions, of which `counts` has the
    /// number. The rest of each row of `weights` is zeros.
    pub fn attention_weights(
        &mut self,
        (queries, head): (&Buffer, usize),
        attention: Attention,
        counts: &Buffer,
        weights: &Buffer,
    ) -> Result<()> {
        ensure!(head < attention.heads, "there is no head {head} among {}", attention.heads);
        expect(&[Some(counts)], &[Dtype::U32], queries.rows, 1)?;
        expect(&[Some(weights)], &[Dtype::F32], queries.rows, weights.width)?;
        let arguments = attention
            .arguments(queries, false, Extras::default())?
            .views([Some(weights), Some(counts)])
            .counts([head]);
        self.launch("attention_weights", Grid::new(queries.rows, 2 * THREADS), arguments).map(drop)
    }
}
