//! The transformer along time with its KV cache, and the one step that serves prefill and decoding together.

use std::num::NonZeroUsize;
use std::ops::Range;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use voxhall_engine::model::Cost;
use voxhall_engine::{PoolUse, Sampling};
use voxhall_nn::kv::{KvPool, PAGE, Positions, PrefixCache};
use voxhall_nn::ops::{Eager, Gather, Graphs, Limits, Per, Step, Teacher};
use voxhall_nn::transformer::{Transformer, TransformerConfig};
use voxhall_nn::weights::Weights;
use voxhall_nn::{Backend, Noise};

use super::{Batch, Heads, Network, Prompt, Sequence, StepOps, TextTable};
use crate::cost::{pass_cost, with_launches};
use crate::memory::Needs;
use crate::options::LoadOptions;

/// Prompt rows in one step on a CPU: about as long as reading the weights takes anyway, twice over.
pub(crate) const PREFILL_SLICE: usize = 48;
/// One part in this many of the KV pool keeps the starts of prompts.
const PREFIX_SHARE: usize = 8;
/// More than any one segment can use, which keeps a small model from taking a large pool.
const MOST_PAGES_PER_STREAM: usize = 1024;
/// On a GPU, the default pool has room for each stream to be this long, if memory allows.
const POSITIONS_ON_GPU: usize = 4096;

pub(crate) struct Backbone<N> {
    pub network: N,
    pub backend: Backend,
    pub(super) text: TextTable,
    transformer: Transformer,
    pool: KvPool,
    prefixes: Mutex<PrefixCache>,
    /// The most in one sequence.
    pub most_positions: usize,
    limits: Limits,
    /// Prompt rows of one sequence in one step.
    slice: usize,
    /// `own` is for each row that is fed.
    feed_cost: Cost,
    /// `own` is for each row that is drawn.
    draw_cost: Cost,
    graphs: Option<Graphs<Batch>>,
}

pub(crate) struct BackboneParts<'a> {
    /// Those that the transformer's names start from.
    pub weights: &'a Weights<'a>,
    pub config: &'a TransformerConfig,
    pub text: TextTable,
    /// From [`kv_pages`].
    pub pages: usize,
    /// The most positions that it was trained for.
    pub context: usize,
    /// The multiply-adds in drawing a row.
    pub head_work: usize,
}

/// The size of the KV pool. It fails if the model does not fit on its device.
pub(crate) fn kv_pages(options: &LoadOptions, config: &TransformerConfig, mut needs: Needs) -> Result<usize> {
    let page_bytes = config.kv_shape().page_bytes(options.precisions()?.kv);
    if options.backend.gpu().is_some() {
        needs.usual_kv =
            needs.usual_kv.max(options.streams().saturating_mul(POSITIONS_ON_GPU / PAGE * page_bytes));
    }
    let pages = (needs.fit(options.backend, options)? / page_bytes)
        .min(options.streams().saturating_mul(MOST_PAGES_PER_STREAM));
    let least = (PREFIX_SHARE * page_bytes).div_ceil(1 << 20);
    anyhow::ensure!(pages >= PREFIX_SHARE, "--kv-memory must be at least {least}");
    Ok(pages)
}

impl<N: Network> Backbone<N> {
    pub fn load(network: N, parts: BackboneParts, options: &LoadOptions) -> Result<Self> {
        let BackboneParts { weights, config, text, pages, context, head_work } = parts;
        let Weights { backend, precision, .. } = *weights;
        let shared = NonZeroUsize::new(pages / PREFIX_SHARE).context("the KV pool is too small")?;
        // Any row of a step may be classified.
        let streams = network.classified_token().map_or(options.streams(), |_| backend.most_rows());
        let limits = Limits { rows: backend.most_rows(), streams };
        let backbone = Self {
            network,
            backend,
            text,
            transformer: Transformer::load(weights, config)?,
            pool: KvPool::new(backend, config.kv_shape(), options.precisions()?.kv, pages)?,
            prefixes: Mutex::new(PrefixCache::new(shared)),
            most_positions: context.min((pages - shared.get()) * PAGE),
            limits,
            slice: if backend.gpu().is_some() { limits.rows / 2 } else { PREFILL_SLICE.min(limits.rows) },
            feed_cost: pass_cost(backend, config.weight_count(), precision),
            draw_cost: pass_cost(backend, head_work, precision),
            graphs: None,
        };
        let graphs = Graphs::of(&backbone, backend, limits)?;
        let feed_cost = with_launches(backbone.feed_cost, graphs.as_ref().map_or(0, Graphs::launches));
        Ok(Self { graphs, feed_cost, ..backbone })
    }

    /// The numbers in a row.
    pub fn width(&self) -> usize {
        1 + self.network.codebooks()
    }

    /// One for a network that takes no settings for its draws. It may read from the disk.
    pub fn sequence(&self, prompt: Prompt) -> Result<Sequence> {
        let text = self.text.read(prompt.text_tokens(self.width()), &[])?;
        Ok(Sequence { text, ..Sequence::new(prompt, self.width(), Sampling::default(), Noise::new(0)) })
    }

    pub fn has_room(&self, positions: usize) -> bool {
        positions.div_ceil(PAGE) <= self.pool.free_pages()
    }

    /// A sequence leases all that it could need, so it is never evicted.
    pub fn admit(&self, sequence: &mut Sequence, positions: usize) -> Result<()> {
        sequence.table = self.pool.lease(positions.div_ceil(PAGE))?;
        self.reuse_prefix(sequence);
        Ok(())
    }

    /// Swaps in the pages that are known for its first rows, which then need no feeding.
    fn reuse_prefix(&self, sequence: &mut Sequence) {
        let known = self.prefixes.lock().find(&sequence.keys);
        sequence.fed = PAGE * sequence.table.splice(..known.len(), known).count();
    }

    pub(super) fn kv_use(&self) -> PoolUse {
        let total = self.pool.page_bytes() * self.pool.capacity();
        PoolUse { used: total - self.pool.page_bytes() * self.pool.free_pages(), total }
    }

    /// Of a sequence's next step, or with `None` of one that decodes.
    pub fn cost(&self, sequence: Option<&Sequence>) -> Cost {
        let (rows, draws) = sequence.map_or((1, true), |sequence| {
            let positions = sequence.next_positions(self.slice);
            (positions.len(), positions.end >= sequence.prompt_len)
        });
        let draw = if draws { self.draw_cost } else { Cost::default() };
        Cost { shared: self.feed_cost.shared + draw.shared, own: rows as f64 * self.feed_cost.own + draw.own }
    }

    /// Feeds each sequence's next positions, in as few steps as the device allows, and draws a row for those that
    /// have been fed everything.
    pub fn advance(
        &self,
        mut sequences: &mut [&mut Sequence],
        mut teacher: Option<&mut Teacher>,
    ) -> Result<()> {
        // Another stream may have fed the same prefix since this one was admitted.
        sequences
            .iter_mut()
            .filter(|sequence| sequence.fed == 0)
            .for_each(|sequence| self.reuse_prefix(sequence));
        while !sequences.is_empty() {
            let mut rows = 0;
            let fits = |sequence: &&&mut Sequence| {
                rows += sequence.next_positions(self.slice).len();
                rows <= self.limits.rows
            };
            let count = sequences.iter().take(self.limits.streams).take_while(fits).count();
            self.step(sequences.split_off_mut(..count.max(1)).unwrap_or_default(), teacher.as_deref_mut())?;
        }
        Ok(())
    }

    fn step(&self, sequences: &mut [&mut Sequence], teacher: Option<&mut Teacher>) -> Result<()> {
        let batch = self.gather(sequences, self.slice);
        let count = self.network.picks();
        let eager = Eager { teacher, ..Eager::new(self.backend, &batch) };
        let picks =
            self.run(self.graphs.as_ref(), eager, batch.tokens.len(), batch.last_rows.len() * count)?;

        let mut picks = picks.chunks(count);
        for sequence in sequences {
            let positions = sequence.next_positions(self.slice);
            sequence.fed = positions.end;
            if self.network.classified_token().is_some() {
                let count = positions.clone().filter(|&at| self.picks_at(sequence, at, &positions)).count();
                sequence.classes.extend(picks.by_ref().take(count).flatten());
                sequence.has_stopped = sequence.fed == sequence.prompt_len;
                continue;
            }
            if sequence.fed < sequence.prompt_len {
                continue;
            }
            self.prefixes.lock().add(&std::mem::take(&mut sequence.keys), &sequence.table);
            match self.network.accept(sequence, picks.next().context("a stream has no picks")?) {
                Some(row) => sequence.prompt.rows.extend(row),
                None => sequence.has_stopped = true,
            }
        }
        Ok(())
    }

    /// Whether the heads read this one of a step's positions.
    fn picks_at(&self, sequence: &Sequence, position: usize, fed: &Range<usize>) -> bool {
        match self.network.classified_token() {
            Some(token) => sequence.prompt.rows[position * sequence.width] == token,
            None => position + 1 == fed.end && fed.end >= sequence.prompt_len,
        }
    }

    fn gather(&self, sequences: &[&mut Sequence], slice: usize) -> Batch {
        let spans = sequences.iter().map(|sequence| (&sequence.table[..], sequence.next_positions(slice)));
        let mut batch = Batch {
            tokens: Vec::new(),
            text: Vec::new(),
            codes: Vec::new(),
            speakers: Vec::new(),
            positions: Positions::new(spans),
            last_rows: Vec::new(),
            drawn: Vec::new(),
            draws: vec![Vec::new(); self.network.picks()],
        };
        for sequence in sequences {
            let positions = sequence.next_positions(slice);
            for (position, row) in positions.clone().zip(sequence.rows().skip(positions.start)) {
                batch.tokens.push(row[0]);
                batch.codes.extend(&row[1..]);
                batch.text.push(sequence.vector(position));
                let speaker = sequence.prompt.speaker.as_ref().filter(|(at, _)| *at == position);
                batch.speakers.push(speaker.map(|(_, voice)| voice.embedding().into()));
                if !self.picks_at(sequence, position, &positions) {
                    continue;
                }
                batch.last_rows.push(batch.tokens.len() as u32 - 1);
                batch.drawn.push(sequence.drawn().len() as u32);
                for (pick, draws) in batch.draws.iter_mut().enumerate() {
                    draws.push(self.network.draw(sequence, pick));
                }
            }
        }
        batch
    }

    fn embed<O: StepOps>(&self, ops: &mut O) -> Result<O::Value> {
        let mut vectors = |width| ops.sparse_values(width, |batch: &Batch| batch.text.clone());
        let text = match &self.text {
            TextTable::Disk(table) => vectors(table.width())?,
            TextTable::Resident(table) => {
                let audio = N::READS_AUDIO.then(|| vectors(table.width()?)).transpose()?;
                let tokens = ops.indices(Per::Row, 1, |batch: &Batch| batch.tokens.clone())?;
                ops.gather(Gather { residual: audio.as_ref(), ..Gather::new(table, &tokens) })?
            }
        };
        self.network.embed(ops, text)
    }

    /// The transformer's input for all of a sequence's rows.
    #[cfg(test)]
    pub fn embedded(&self, sequence: &mut Sequence) -> Vec<f32> {
        sequence.fed = 0;
        sequence.prompt_len = sequence.rows().len();
        let batch = self.gather(&[sequence], usize::MAX);
        voxhall_nn::read_back(&self.embed(&mut Eager::new(self.backend, &batch)).unwrap()).unwrap()
    }
}

impl<N: Network> Step for Backbone<N> {
    type Batch = Batch;

    fn describe<O: StepOps>(&self, ops: &mut O) -> Result<O::Value> {
        let x = self.embed(ops)?;
        let rows =
            ops.positions(&self.pool, &self.transformer.rope, |batch: &Batch| batch.positions.clone())?;
        let hidden = self.transformer.layers(ops, x, &rows, &self.pool)?;
        let last_rows = ops.indices(Per::Stream, 1, |batch: &Batch| batch.last_rows.clone())?;
        if ops.height(&last_rows) == 0 {
            return Ok(last_rows);
        }
        let hidden = ops.select(&hidden, &last_rows)?;
        let picks = ops.picks(self.network.picks())?;
        let mut heads = Heads { ops, transformer: &self.transformer, picks, sampled: 0 };
        self.network.heads(&mut heads, hidden)?;
        heads.ops.picked(heads.picks)
    }
}
