//! Records each operation as launches of the CUDA kernels.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use candle_core::{D, Tensor, TensorId};
use voxhall_kernels::gpu::{self, Buffer, Dtype, Epilogue, InputKind, MASK_WORDS, POSITION_WORDS, Trace};

use super::{Gather, Input, Ops, Per};
use crate::backend::Values;
use crate::kv::{KvPool, LayerCache, Positions};
use crate::layers::{
    Activation, Conv, ConvBody, Embedding, Function, GroupedLinear, Linear, PagedAttention, Rope,
    RowFunction, Snake,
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

    /// A convolution whose taps are side by side in `x`. `epilogue` has any gains and residuals.
    pub(crate) fn multiply(&mut self, conv: &Conv, x: &Buffer, epilogue: Epilogue) -> Result<Buffer> {
        let (ConvBody::Cuda(matrix), false) = (&conv.body, conv.spec.gated) else {
            bail!("this layer is not on the GPU")
        };
        let bias = self.constant(&conv.bias)?;
        self.trace.multiply(
            matrix,
            x,
            Epilogue { bias: Some(&bias), activation: conv.spec.after, ..epilogue },
        )
    }

    pub(crate) fn snake(&mut self, snake: &Snake, x: &Buffer, dtype: Dtype) -> Result<Buffer> {
        let parameters = [&self.constant(&snake.frequency)?, &self.constant(&snake.depth)?];
        self.trace.pointwise(x, Epilogue { snake: Some(parameters), ..Epilogue::default() }, dtype)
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
        Ok(Rows { positions, tables, frequencies, rounds_rope: rope.is_rounded, longest })
    }
}

/// The type that a layer takes with no conversion.
fn input_dtype(layer: Option<&Linear>) -> Dtype {
    if let Some(Linear::Cuda { matrix, .. }) = layer { matrix.input_dtype() } else { Dtype::F32 }
}

/// Adds a draw's tokens to the list, each once, and says where they are.
fn mask(Draw { mut repeated, barred, .. }: Draw, list: &mut Vec<u32>) -> [u32; MASK_WORDS] {
    repeated.sort_unstable();
    repeated.dedup();
    repeated.retain(|token| !barred.contains(token));
    let words = [list.len(), repeated.len(), barred.len()].map(|word| word as u32);
    list.extend(repeated.into_iter().chain(barred));
    words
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
        let mut tables = Vec::new();
        let positions = self.trace.gpu().upload(Dtype::U32, POSITION_WORDS, &positions.words(&mut tables))?;
        let tables = self.trace.gpu().upload(Dtype::U32, tables.len(), &tables)?;
        self.rows(positions, tables, rope, longest)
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
        self.trace.select(x, indices)
    }

    fn gather(&mut self, gather: Gather<Buffer>) -> Result<Buffer> {
        let output = self.trace.scratch(Dtype::F32, gather.codes.height(), gather.table.width()?)?;
        self.gather_into(gather, &output).map(|()| output)
    }

    fn map(&mut self, function: &RowFunction, x: &Buffer, next: Option<&Linear>) -> Result<Buffer> {
        let dtype = input_dtype(next);
        let plain = Epilogue::default();
        match &function.1 {
            &Function::Scale(factor) => {
                let factor = self.trace.gpu().upload(Dtype::F32, 1, &[factor as f32])?;
                self.trace.pointwise(x, Epilogue { times: Some(&factor), ..plain }, dtype)
            }
            &Function::Activation(activation) => {
                self.trace.pointwise(x, Epilogue { activation, ..plain }, dtype)
            }
            Function::RmsNorm { scale, epsilon } => {
                let scale = self.constant(scale)?;
                self.trace.normalise(x, (&scale, None), *epsilon, dtype)
            }
            Function::LayerNorm(norm) => {
                ensure!(norm.after == Activation::Identity, "no kernel has a norm with an activation");
                let [scale, shift] = [self.constant(&norm.scale)?, self.constant(&norm.shift)?];
                self.trace.normalise(x, (&scale, Some(&shift)), norm.epsilon, dtype)
            }
            Function::SwiGlu => {
                let half = x.width() / 2;
                let epilogue =
                    Epilogue { activation: Activation::Silu, times: Some(&x.columns(half, half)?), ..plain };
                self.trace.pointwise(&x.columns(0, half)?, epilogue, dtype)
            }
            Function::Snake(snake) => self.snake(snake, x, dtype),
        }
    }

    fn linear(&mut self, layer: &Linear, x: &Buffer, residual: Option<Buffer>) -> Result<Buffer> {
        let plain = Epilogue::default();
        match (layer, residual) {
            (Linear::Cuda { matrix, bias }, Some(total)) => {
                self.trace.accumulate(matrix, x, bias.as_ref(), total)
            }
            (Linear::Cuda { matrix, bias }, None) => {
                self.trace.multiply(matrix, x, Epilogue { bias: bias.as_ref(), ..plain })
            }
            (Linear::Float(conv), residual) => {
                self.multiply(conv, x, Epilogue { residuals: [residual.as_ref(), None], ..plain })
            }
            (Linear::Int8 { .. }, _) => bail!("this layer is not on the GPU"),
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
        let LayerCache::Cuda(cache) = &pool.layers[index] else { bail!("this cache is not on the GPU") };
        let norms =
            layer.norms.as_ref().map(|[query, key]| anyhow::Ok([self.constant(query)?, self.constant(key)?]));
        let norms = norms.transpose()?;
        let attention = gpu::Attention {
            heads: layer.heads,
            key_heads: layer.key_heads,
            cache,
            positions: &rows.positions,
            tables: &rows.tables,
            frequencies: &rows.frequencies,
            rounds_rope: rows.rounds_rope,
            norms: norms.as_ref().map(<[_; 2]>::each_ref),
            epsilon: layer.epsilon,
            window: layer.window.unwrap_or(rows.longest),
        };
        self.trace.attend(&heads, &attention, input_dtype(Some(next)))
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
        let draws = Arc::new(draws);
        let for_settings = draws.clone();
        let settings = self.values(Per::Stream, 5, move |batch: &B| {
            for_settings(batch).iter().flat_map(Draw::settings).collect()
        })?;
        let masks = self.input(InputKind::Indices, Per::Stream, MASK_WORDS, move |batch, list| {
            draws(batch).into_iter().flat_map(|draw| mask(draw, list)).collect()
        })?;
        let list = self.trace.list(self.streams * logits.width())?;
        let tokens = picks.tokens.columns(picks.filled, 1)?;
        picks.filled += 1;
        let cuts_first = order == FilterOrder::TemperatureLast;
        let sampling = gpu::Sampling { settings: &settings, masks: &masks, list: &list, earlier, cuts_first };
        self.trace.sample(logits, sampling, &tokens).map(|()| tokens)
    }

    fn picked(&mut self, Picks { tokens, filled }: Picks) -> Result<Buffer> {
        ensure!(filled == tokens.width(), "a step sampled {filled} tokens, and not {}", tokens.width());
        Ok(tokens)
    }
}
