//! Records each operation as launches of the CUDA kernels.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use candle_core::{D, Tensor, TensorId};
use voxhall_kernels::gpu::{
    self, Buffer, Cache, DRAW_WORDS, Dtype, Epilogue, InputKind, Matrix, NONE, Norm, POSITION_WORDS,
    Rotation, SETTING_WORDS, Taps, Trace,
};

use super::{Gather, Input, Ops, Per};
use crate::backend::Values;
use crate::kv::{KvPool, LayerCache, Positions};
use crate::layers::{
    Activation, Conv, Embedding, Function, GroupedLinear, Linear, PagedAttention, Rope, RowFunction, Snake,
};
use crate::sampling::{Draw, FilterOrder};

/// Gives an input's words, and adds any of varying length to the step's list.
pub(super) type Feed<B> = Box<dyn Fn(&B, &mut Vec<u32>) -> Vec<u32> + Send + Sync>;

pub struct Recorder<'a, B> {
    pub(crate) trace: &'a mut Trace,
    pub(super) constants: &'a mut HashMap<TensorId, Buffer>,
    pub(super) feeds: &'a mut Vec<Feed<B>>,
    pub(super) rows: usize,
    pub(super) streams: usize,
}

pub struct Rows {
    positions: Buffer,
    tables: Buffer,
    frequencies: Buffer,
    rounds_rope: bool,
    /// No row has more positions.
    longest: usize,
    /// Only if each context is one page, and a stream's rows lie this far apart.
    frame_streams: Option<usize>,
}

pub struct Picks {
    tokens: Buffer,
    filled: usize,
}

impl<B> Recorder<'_, B> {
    pub(crate) fn input(
        &mut self,
        kind: InputKind,
        per: Per,
        width: usize,
        feed: impl Fn(&B, &mut Vec<u32>) -> Vec<u32> + Send + Sync + 'static,
    ) -> Result<Buffer> {
        self.feeds.push(Box::new(feed));
        self.trace.input(kind, if matches!(per, Per::Row) { self.rows } else { self.streams }, width)
    }

    /// A layer's small tensor, which is copied to the device once.
    pub(crate) fn constant(&mut self, tensor: &Tensor) -> Result<Buffer> {
        if let Some(known) = self.constants.get(&tensor.id()) {
            return Ok(known.clone());
        }
        let values = tensor.contiguous()?;
        let buffer =
            self.trace.gpu().upload::<f32>(Dtype::F32, tensor.dim(D::Minus1)?, &Values::of(&values)?)?;
        self.constants.insert(tensor.id(), buffer.clone());
        Ok(buffer)
    }

    /// With any activation before it already applied. `epilogue` has any gains and residuals.
    pub(crate) fn convolve(
        &mut self,
        conv: &Conv,
        x: &Buffer,
        taps: Taps,
        epilogue: Epilogue,
        dtype: Dtype,
    ) -> Result<Buffer> {
        let bias = self.constant(&conv.bias)?;
        let epilogue = Epilogue { bias: Some(&bias), activation: conv.spec.after, ..epilogue };
        self.trace.convolve(conv.matrix()?, x, taps, epilogue, dtype)
    }

    pub(crate) fn snake_parameters(&mut self, snake: &Snake) -> Result<[Buffer; 2]> {
        Ok([self.constant(&snake.frequency)?, self.constant(&snake.depth)?])
    }

    pub(crate) fn snake(&mut self, snake: &Snake, x: &Buffer, dtype: Dtype) -> Result<Buffer> {
        let parameters = self.snake_parameters(snake)?;
        self.trace.pointwise(x, Epilogue { snake: Some(parameters.each_ref()), ..Epilogue::default() }, dtype)
    }

    /// [`Ops::map`], for a result that only a product with `next` may be able to read.
    pub(crate) fn map_for(
        &mut self,
        function: &RowFunction,
        x: &Buffer,
        next: Option<&Matrix>,
    ) -> Result<Buffer> {
        let (dtype, plain) = (next.map_or(Dtype::F32, Matrix::input_dtype), Epilogue::default());
        let (scale, shift, epsilon) = match &function.1 {
            &Function::Scale(factor) => {
                let factor = self.trace.gpu().upload(Dtype::F32, 1, &[factor as f32])?;
                return self.trace.pointwise(x, Epilogue { times: Some(&factor), ..plain }, dtype);
            }
            &Function::Activation(activation) => {
                return self.trace.pointwise(x, Epilogue { activation, ..plain }, dtype);
            }
            Function::SwiGlu => return self.trace.swiglu(x, dtype),
            Function::Snake(snake) => return self.snake(snake, x, dtype),
            Function::RmsNorm { scale, epsilon } => (self.constant(scale)?, None, *epsilon),
            Function::LayerNorm(norm) => {
                ensure!(norm.after == Activation::Identity, "no kernel has a norm with an activation");
                (self.constant(&norm.scale)?, Some(self.constant(&norm.shift)?), norm.epsilon)
            }
        };
        let norm = Norm { scale: &scale, shift: shift.as_ref(), epsilon };
        match next {
            Some(matrix) => self.trace.normalise_for(matrix, x, norm),
            None => self.trace.normalise(x, norm, dtype),
        }
    }

    pub(crate) fn gather_into(&mut self, gather: Gather<Buffer>, output: &Buffer) -> Result<()> {
        let Embedding::Cuda { table, starts } = gather.table else {
            bail!("these embeddings are not on the GPU")
        };
        let starts = starts.columns(gather.first, gather.codes.width() + 1)?;
        self.trace.gather((table, Some(&starts)), gather.codes, (gather.scale, gather.residual), output)
    }

    fn rows(&mut self, positions: Buffer, tables: Buffer, rope: &Rope, longest: usize) -> Result<Rows> {
        let frequencies = self.constant(&rope.frequencies)?;
        Ok(Rows {
            positions,
            tables,
            frequencies,
            rounds_rope: rope.is_rounded,
            longest,
            frame_streams: None,
        })
    }
}

/// Adds a draw's settings and tokens to the list, each token once, unless the last row's were the same.
fn list_draw(mut draw: Draw, list: &mut Vec<u32>) -> [u32; DRAW_WORDS] {
    let [temperature, top_k, top_p, penalty, chance] = draw.settings().map(f32::to_bits);
    let Draw { repeated, barred, .. } = &mut draw;
    repeated.sort_unstable();
    repeated.dedup();
    repeated.retain(|token| !barred.contains(token));
    let settings: [u32; SETTING_WORDS] =
        [temperature, top_k, top_p, penalty, repeated.len() as u32, barred.len() as u32];
    let entry = [&settings[..], repeated, barred].concat();
    if !list.ends_with(&entry) {
        list.extend(&entry);
    }
    [chance, (list.len() - entry.len()) as u32]
}

impl<B: 'static> Ops for Recorder<'_, B> {
    type Batch = B;
    type Value = Buffer;
    type Rows = Rows;
    type Picks = Picks;

    fn values(&mut self, per: Per, width: usize, read: impl Input<B, Vec<f32>>) -> Result<Buffer> {
        self.input(InputKind::Values, per, width, move |batch, _| {
            read(batch).into_iter().map(f32::to_bits).collect()
        })
    }

    fn sparse_values(
        &mut self,
        width: usize,
        read: impl Input<B, Vec<Option<Arc<[f32]>>>>,
    ) -> Result<Buffer> {
        let rows = self.input(InputKind::Slots, Per::Row, 1, move |batch, list| {
            let mut add = |values: Arc<[f32]>| {
                let row = list.len().div_ceil(width);
                list.resize(row * width, 0);
                list.extend(values.iter().map(|value| value.to_bits()));
                row as u32
            };
            read(batch).into_iter().map(|values| values.map_or(NONE, &mut add)).collect()
        })?;
        let table = self.trace.list_of_vectors(self.rows, width)?;
        self.trace.select(&table, &rows)
    }

    fn indices(&mut self, per: Per, width: usize, read: impl Input<B, Vec<u32>>) -> Result<Buffer> {
        self.input(InputKind::Indices, per, width, move |batch, _| read(batch))
    }

    fn positions(&mut self, pool: &KvPool, rope: &Rope, read: impl Input<B, Positions>) -> Result<Rows> {
        let positions = self
            .input(InputKind::Slots, Per::Row, POSITION_WORDS, move |batch, list| read(batch).words(list))?;
        let tables = self.trace.list(self.rows * pool.capacity())?;
        self.rows(positions, tables, rope, usize::MAX)
    }

    fn fixed_positions(&mut self, positions: &Positions, rope: &Rope) -> Result<Rows> {
        let longest = positions.rows.iter().max().map_or(0, |&last| last as usize + 1);
        let frame_streams = positions.frame_streams();
        let mut tables = Vec::new();
        let positions = self.trace.gpu().upload(Dtype::U32, POSITION_WORDS, &positions.words(&mut tables))?;
        let tables = self.trace.gpu().upload(Dtype::U32, tables.len(), &tables)?;
        Ok(Rows { frame_streams, ..self.rows(positions, tables, rope, longest)? })
    }

    fn height(&self, x: &Buffer) -> usize {
        x.height()
    }

    fn narrow(&mut self, x: &Buffer, first: usize, rows: usize) -> Result<Buffer> {
        x.rows(first, rows)
    }

    fn concat(&mut self, parts: &[Buffer]) -> Result<Buffer> {
        if let [only] = parts {
            return Ok(only.clone());
        }
        let whole =
            self.trace.scratch(Dtype::F32, parts.iter().map(Buffer::height).sum(), parts[0].width())?;
        let mut first = 0;
        for part in parts {
            self.trace.pointwise_into(part, Epilogue::default(), &whole.rows(first, part.height())?)?;
            first += part.height();
        }
        Ok(whole)
    }

    fn select(&mut self, x: &Buffer, indices: &Buffer) -> Result<Buffer> {
        match indices.width() {
            1 => self.trace.select(x, indices),
            width => self.trace.select(x, &indices.reshape(indices.height() * width)?),
        }
    }

    fn gather(&mut self, gather: Gather<Buffer>) -> Result<Buffer> {
        let output = self.trace.scratch(Dtype::F32, gather.codes.height(), gather.table.width()?)?;
        self.gather_into(gather, &output).map(|()| output)
    }

    fn map(&mut self, function: &RowFunction, x: &Buffer, next: Option<&Linear>) -> Result<Buffer> {
        self.map_for(function, x, next.and_then(Linear::matrix))
    }

    fn linear(&mut self, layer: &Linear, x: &Buffer, residual: Option<Buffer>) -> Result<Buffer> {
        let epilogue = Epilogue { residuals: [residual.as_ref(), None], ..Epilogue::default() };
        match layer {
            Linear::Cuda { matrix, bias } => {
                self.trace.multiply(matrix, x, Epilogue { bias: bias.as_ref(), ..epilogue })
            }
            Linear::Float(conv) => self.convolve(conv, x, Taps::none(x), epilogue, Dtype::F32),
            Linear::Int8 { .. } | Linear::Quant(_) => bail!("this layer is not on the GPU"),
        }
    }

    fn grouped_linear(
        &mut self,
        layer: &GroupedLinear,
        x: &Buffer,
        groups: impl Input<B, Vec<u32>>,
    ) -> Result<Buffer> {
        let count = layer.groups;
        let own = move |batch: &B| {
            (0..).step_by(count).zip(groups(batch)).map(|(first, group)| first + group).collect()
        };
        let own = self.indices(Per::Stream, 1, own)?;
        let all = self.linear(&layer.layers[0], x, None)?.reshape(x.height() * count)?;
        self.select(&all, &own)
    }

    fn attention(
        &mut self,
        layer: &PagedAttention,
        heads: Buffer,
        rows: &Rows,
        (pool, index): (&KvPool, usize),
        next: &Linear,
    ) -> Result<Buffer> {
        let LayerCache::Cuda(pages) = &pool.layers[index] else { bail!("this cache is not on the GPU") };
        let norms =
            layer.norms.as_ref().map(|[query, key]| anyhow::Ok([self.constant(query)?, self.constant(key)?]));
        let norms = norms.transpose()?;
        let rotation = Rotation {
            frequencies: &rows.frequencies,
            is_rounded: rows.rounds_rope,
            norms: norms.as_ref().map(<[_; 2]>::each_ref),
            epsilon: layer.epsilon,
        };
        let attention = gpu::Attention {
            cache: Cache {
                pages,
                key_heads: layer.key_heads,
                positions: &rows.positions,
                tables: &rows.tables,
            },
            heads: layer.heads,
            rotation: Some(rotation),
            window: layer.window.unwrap_or(rows.longest),
        };
        let dtype = next.matrix().map_or(Dtype::F32, Matrix::input_dtype);
        match rows.frame_streams {
            Some(streams) => self.trace.attend_frame(&heads, attention, streams, dtype),
            None => self.trace.attend(&heads, attention, dtype),
        }
    }

    fn picks(&mut self, count: usize) -> Result<Picks> {
        Ok(Picks { tokens: self.trace.scratch(Dtype::U32, self.streams, count)?, filled: 0 })
    }

    fn sample(
        &mut self,
        picks: &mut Picks,
        logits: &Buffer,
        order: FilterOrder,
        earlier: Option<&Buffer>,
        draws: impl Input<B, Vec<Draw>>,
    ) -> Result<Buffer> {
        let draws = self.input(InputKind::Slots, Per::Stream, DRAW_WORDS, move |batch, list| {
            draws(batch).into_iter().flat_map(|draw| list_draw(draw, list)).collect()
        })?;
        let list = self.trace.list(self.streams * (SETTING_WORDS + logits.width()))?;
        let tokens = picks.tokens.columns(picks.filled, 1)?;
        picks.filled += 1;
        let cuts_first = order == FilterOrder::TemperatureLast;
        let sampling = gpu::Sampling { draws: &draws, list: &list, earlier, cuts_first };
        self.trace.sample(logits, sampling, &tokens).map(|()| tokens)
    }

    fn picked(&mut self, Picks { tokens, filled }: Picks) -> Result<Buffer> {
        ensure!(filled == tokens.width(), "a step sampled {filled} tokens, and not {}", tokens.width());
        Ok(tokens)
    }
}
