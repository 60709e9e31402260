//! A function for each kernel in `cuda/`, which checks the shapes that keep it within its buffers.

use anyhow::{Result, ensure};

use super::{Buffer, Command, Dtype, Trace};
use crate::{Activation, HEAD_STEP, PAGE};

/// A row's position, and the start and length of its block table.
pub const POSITION_WORDS: usize = 3;
/// The start of a row's listed tokens, and how many are repeated and how many barred.
pub const MASK_WORDS: usize = 3;
/// The words of `Unit` in `stream.cuh`.
pub const UNIT_WORDS: usize = 7;

const WARP: usize = 32;
const ITEM_THREADS: usize = 256;
/// Enough to fill the largest card several times over.
const MOST_BLOCKS: usize = 4096;
const WIDEST_HEAD: usize = 256;
const QUERIES: usize = 4;
const FLOATS: &[Dtype] = &[Dtype::F32, Dtype::Bf16];

/// What is done to each value, in this order. Buffers of one row apply to every row.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub row_scales: Option<&'a Buffer>,
    pub column_scales: Option<&'a Buffer>,
    pub bias: Option<&'a Buffer>,
    pub activation: Activation,
    /// The frequency and the depth.
    pub snake: Option<[&'a Buffer; 2]>,
    /// A factor for each value, for each row, or for all.
    pub times: Option<&'a Buffer>,
    pub residuals: [Option<&'a Buffer>; 2],
}

/// See [`PagedAttention`](crate::PagedAttention).
pub struct Attention<'a> {
    pub heads: usize,
    pub key_heads: usize,
    /// A row for each `[page][key head][keys, values][position]`.
    pub cache: &'a Buffer,
    pub positions: &'a Buffer,
    pub tables: &'a Buffer,
    /// The radians by which each pair of channels turns for each position.
    pub frequencies: &'a Buffer,
    /// Whether sines and cosines are rounded to bf16.
    pub rounds_rope: bool,
    pub norms: Option<[&'a Buffer; 2]>,
    pub epsilon: f32,
    /// The most positions that a row sees.
    pub window: usize,
}

/// See `sample.cuh`.
#[derive(Clone, Copy)]
pub struct Sampling<'a> {
    pub settings: &'a Buffer,
    pub masks: &'a Buffer,
    pub list: &'a Buffer,
    pub earlier: Option<&'a Buffer>,
    pub cuts_first: bool,
}

/// See `stream.cuh`.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub units: &'a Buffer,
    /// Needed unless `reach` is 0.
    pub history: Option<&'a Buffer>,
    pub taps: usize,
    pub dilation: usize,
    pub reach: usize,
    pub delay: usize,
}

pub struct Filters<'a> {
    /// `[taps, channels]`.
    pub weights: &'a Buffer,
    pub bias: &'a Buffer,
}

/// Checks each buffer that is given.
fn expect(buffers: &[Option<&Buffer>], dtypes: &[Dtype], rows: usize, width: usize) -> Result<()> {
    for buffer in buffers.iter().flatten() {
        let is_right = dtypes.contains(&buffer.dtype) && (buffer.rows, buffer.width) == (rows, width);
        ensure!(is_right, "a kernel wanted {rows}x{width} of {dtypes:?}, and was given {buffer:?}");
    }
    Ok(())
}

/// The blocks and threads for a kernel that strides over items.
fn for_items(items: usize) -> (usize, usize) {
    (items.div_ceil(ITEM_THREADS).min(MOST_BLOCKS), ITEM_THREADS)
}

/// The threads for a block that works on one row.
fn for_row(width: usize) -> usize {
    (width / 8).next_power_of_two().clamp(WARP, 1024)
}

impl Trace {
    fn launch(
        &mut self,
        name: &'static str,
        (blocks, threads): (usize, usize),
        views: &[Option<&Buffer>],
        words: &[u32],
    ) -> Result<()> {
        let mut arguments = Vec::new();
        for view in views {
            let Some(view) = view else {
                arguments.extend([0; 6]);
                continue;
            };
            arguments.extend(bytemuck::cast::<u64, [u32; 2]>(self.address(view)?));
            arguments
                .extend([view.rows, view.width, view.stride, view.dtype as usize].map(|word| word as u32));
        }
        arguments.extend(words);
        arguments.resize(arguments.len().next_multiple_of(2), 0);
        self.commands.push(Command::Kernel {
            name,
            blocks: blocks.try_into()?,
            threads: threads as u32,
            arguments,
        });
        Ok(())
    }

    pub fn pointwise(&mut self, input: &Buffer, epilogue: Epilogue, dtype: Dtype) -> Result<Buffer> {
        let output = self.scratch(dtype, input.rows, input.width)?;
        self.pointwise_into(input, epilogue, &output).map(|()| output)
    }

    pub fn pointwise_into(&mut self, input: &Buffer, epilogue: Epilogue, output: &Buffer) -> Result<()> {
        let Epilogue { row_scales, column_scales, bias, times, residuals: [first, second], .. } = epilogue;
        let ([frequency, depth], rows, width) =
            (epilogue.snake.map_or([None; 2], |both| both.map(Some)), input.rows, input.width);
        expect(&[Some(input)], &[Dtype::F32, Dtype::Bf16, Dtype::I32], rows, width)?;
        expect(&[Some(output), first, second], FLOATS, rows, width)?;
        expect(&[column_scales, bias, frequency, depth], FLOATS, 1, width)?;
        expect(&[row_scales], FLOATS, rows, 1)?;
        if let Some(factors) = times {
            let or_one = |own, full| if own == 1 { 1 } else { full };
            expect(&[times], FLOATS, or_one(factors.rows, rows), or_one(factors.width, width))?;
        }
        let (activation, slope) = match epilogue.activation {
            Activation::Identity => (0, 0.0),
            Activation::LeakyRelu(slope) => (1, slope),
            Activation::Tanh => (2, 0.0),
            Activation::Gelu => (3, 0.0),
            Activation::Silu => (4, 0.0),
            Activation::Elu => (5, 0.0),
            Activation::TanhGelu => anyhow::bail!("no kernel has this activation"),
        };
        let views = [
            Some(output),
            Some(input),
            row_scales,
            column_scales,
            bias,
            frequency,
            depth,
            times,
            first,
            second,
        ];
        self.launch("pointwise", for_items(rows * width), &views, &[activation, f32::to_bits(slope)])
    }

    /// Writes `scale` times the sum of each row's vectors, plus `residual`. With no `starts`, each code is a row
    /// of the whole table. A code that is out of range adds nothing.
    pub fn gather(
        &mut self,
        (table, starts): (&Buffer, Option<&Buffer>),
        codes: &Buffer,
        (scale, residual): (f32, Option<&Buffer>),
        output: &Buffer,
    ) -> Result<()> {
        let (rows, width) = (codes.rows, table.width);
        expect(&[Some(output), residual], FLOATS, rows, width)?;
        expect(&[Some(table)], FLOATS, table.rows, width)?;
        expect(&[Some(codes)], &[Dtype::U32], rows, codes.width)?;
        expect(&[starts], &[Dtype::U32], 1, codes.width + 1)?;
        let views = [Some(output), Some(table), Some(codes), starts, residual];
        self.launch("gather", for_items(rows * width), &views, &[scale.to_bits()])
    }

    /// The rows that `indices` names.
    pub fn select(&mut self, input: &Buffer, indices: &Buffer) -> Result<Buffer> {
        let output = self.scratch(input.dtype, indices.rows, input.width)?;
        self.gather((input, None), indices, (1.0, None), &output).map(|()| output)
    }

    /// An RMS norm, or with `shift` a layer norm.
    pub fn normalise(
        &mut self,
        input: &Buffer,
        (scale, shift): (&Buffer, Option<&Buffer>),
        epsilon: f32,
        dtype: Dtype,
    ) -> Result<Buffer> {
        let (output, rows, width) = (self.scratch(dtype, input.rows, input.width)?, input.rows, input.width);
        expect(&[Some(input), Some(&output)], FLOATS, rows, width)?;
        expect(&[Some(scale), shift], FLOATS, 1, width)?;
        let views = [Some(&output), Some(input), Some(scale), shift];
        self.launch("normalise", (rows, for_row(2 * width)), &views, &[epsilon.to_bits()]).map(|()| output)
    }

    /// `run` channels at a time are mixed.
    pub(super) fn quantise(
        &mut self,
        input: &Buffer,
        run: usize,
        bytes: &Buffer,
        scales: &Buffer,
    ) -> Result<()> {
        let (rows, width) = (input.rows, input.width.next_multiple_of(run));
        expect(&[Some(input)], FLOATS, rows, input.width)?;
        expect(&[Some(bytes)], &[Dtype::I8], rows, width)?;
        expect(&[Some(scales)], FLOATS, rows, 1)?;
        let rotated = self.scratch(Dtype::F32, rows, width)?;
        let views = [Some(bytes), Some(scales), Some(&rotated), Some(input)];
        self.launch("quantise", (rows, for_row(2 * width)), &views, &[run as u32])
    }

    /// `input` is `[row][queries, keys, values][head][channel]`, and is overwritten.
    pub fn attend(&mut self, input: &Buffer, attention: &Attention, dtype: Dtype) -> Result<Buffer> {
        let Attention { heads, key_heads, cache, positions, tables, frequencies, .. } = *attention;
        let (rows, width, all) = (input.rows, cache.width, heads + 2 * key_heads);
        ensure!(width <= WIDEST_HEAD, "head_dim is {width}, and on a GPU the limit is {WIDEST_HEAD}");
        let is_aligned =
            width.is_multiple_of(HEAD_STEP) && cache.is_packed() && cache.address.is_multiple_of(16);
        let is_whole = key_heads > 0 && cache.rows.is_multiple_of(key_heads * 2 * PAGE);
        ensure!(
            is_aligned && is_whole && heads.is_multiple_of(key_heads),
            "{cache:?} does not hold whole pages"
        );
        let [query_scale, key_scale] = attention.norms.map_or([None; 2], |both| both.map(Some));
        let output = self.scratch(dtype, rows, heads * width)?;
        expect(&[Some(&output)], FLOATS, rows, heads * width)?;
        expect(&[Some(input)], &[Dtype::F32], rows, all * width)?;
        expect(&[Some(cache)], FLOATS, cache.rows, width)?;
        expect(&[Some(positions)], &[Dtype::U32], rows, POSITION_WORDS)?;
        expect(&[Some(tables)], &[Dtype::U32], 1, tables.width)?;
        expect(&[Some(frequencies)], FLOATS, 1, width / 2)?;
        expect(&[query_scale, key_scale], FLOATS, 1, width)?;

        let given = [&output, input, cache, positions, tables, frequencies].map(Some);
        let views = [&given[..], &[query_scale, key_scale]].concat();
        let window = attention.window.clamp(1, u32::MAX as usize);
        let [heads_word, key_word, window_word] = [heads, key_heads, window].map(|count| count as u32);
        let words =
            [heads_word, key_word, window_word, attention.rounds_rope.into(), attention.epsilon.to_bits()];
        self.launch("rope_and_store", (rows * all, (width / 2).next_multiple_of(WARP)), &views, &words)?;
        let blocks = rows * key_heads * (heads / key_heads).div_ceil(QUERIES);
        let threads = window.min(ITEM_THREADS).next_power_of_two().max(2 * WARP);
        self.launch("attend", (blocks, threads), &views, &words).map(|()| output)
    }

    pub fn sample(&mut self, logits: &Buffer, sampling: Sampling, picks: &Buffer) -> Result<()> {
        let Sampling { settings, masks, list, earlier, cuts_first } = sampling;
        let (rows, tokens) = (logits.rows, logits.width);
        expect(&[Some(logits)], FLOATS, rows, tokens)?;
        expect(&[Some(picks), earlier], &[Dtype::U32], rows, 1)?;
        expect(&[Some(settings)], FLOATS, rows, 5)?;
        expect(&[Some(masks)], &[Dtype::U32], rows, MASK_WORDS)?;
        expect(&[Some(list)], &[Dtype::U32], 1, list.width)?;
        let gaps = self.scratch(Dtype::F32, rows, tokens)?;
        let views =
            [Some(picks), Some(&gaps), Some(logits), Some(settings), Some(masks), Some(list), earlier];
        self.launch("sample", (rows, for_row(tokens)), &views, &[cuts_first.into()])
    }

    /// Each row's taps side by side, or with `filters` their sum for each channel.
    pub fn window(
        &mut self,
        input: &Buffer,
        window: Window,
        filters: Option<Filters>,
        dtype: Dtype,
    ) -> Result<Buffer> {
        let (Window { units, history, taps, dilation, reach, delay }, channels) = (window, input.width);
        let is_causal = taps > 0 && (taps - 1) * dilation <= reach && history.is_some() == (reach > 0);
        ensure!(is_causal && input.rows.is_multiple_of(units.rows), "{input:?} does not suit its window");
        let (weights, bias) = filters.map(|filters| (filters.weights, filters.bias)).unzip();
        let output =
            self.scratch(dtype, input.rows, if weights.is_some() { channels } else { taps * channels })?;
        expect(&[Some(input)], FLOATS, input.rows, channels)?;
        expect(&[Some(&output)], FLOATS, input.rows, output.width)?;
        expect(&[Some(units)], &[Dtype::U32], units.rows, UNIT_WORDS)?;
        expect(&[history], FLOATS, history.map_or(0, |history| history.rows), reach * channels)?;
        expect(&[weights], FLOATS, taps, channels)?;
        expect(&[bias], FLOATS, 1, channels)?;
        let views = [Some(&output), Some(input), Some(units), history, weights, bias];
        let words = [taps, dilation, reach, delay].map(|count| count as u32);
        let items = input.rows.max(units.rows * reach) * channels;
        self.launch("window", for_items(items), &views, &words).map(|()| output)
    }

    /// A normal random number for each of so many rows, from each stream's source with this index.
    pub fn noise(&mut self, units: &Buffer, rows: usize, source: u32, delay: usize) -> Result<Buffer> {
        ensure!(rows.is_multiple_of(units.rows), "{rows} rows do not suit {units:?}");
        expect(&[Some(units)], &[Dtype::U32], units.rows, UNIT_WORDS)?;
        let output = self.scratch(Dtype::F32, rows, 1)?;
        self.launch("noise", for_items(rows), &[Some(&output), Some(units)], &[source, delay as u32])
            .map(|()| output)
    }
}
