//! The two transformers. The slow one picks each row's token, and the fast one the codes of a frame.

mod trace;

use std::ops::Range;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use voxhall_engine::model::Cost;

use super::config::{Config, EMBEDDINGS};
use super::prompt::{Framing, Generation};
use super::take::{Choice, Take};
use crate::autoregressive::{Paging, Sequence, pass_cost};
use crate::checkpoint::{Entry, Weights};
use crate::nn::decoder::{Decoder, DepthDecoder, KvPool, Places};
use crate::nn::gpu::{Graphs, Tracer};
use crate::nn::{
    Backend, Codebooks, ConvWeights, Draw, Linear, Mark, Order, Precision, read_back, select_rows,
};

pub(super) struct Talker {
    pub backend: Backend,
    pub framing: Framing,
    /// Text needs a few rows for each sentence, so the table stays on disk.
    table: Entry,
    /// The first book has its frames' tokens added in.
    codebooks: Codebooks,
    slow: Decoder,
    pub pool: KvPool,
    pub paging: Paging,
    /// A row for each first code and then one for the stop token, or else one for every token of the agent.
    head: Linear,
    /// Only where the two differ in width.
    projection: Option<Linear>,
    /// From the first of the codes that may be drawn.
    fast_table: Codebooks,
    fast: DepthDecoder,
    fast_head: Linear,
    /// The codes that may be drawn.
    codes: Range<u32>,
    /// `own` is for each row that is fed, and for each that is drawn.
    costs: [Cost; 2],
    graphs: Option<Graphs>,
}

/// The rows of a step that a new row is drawn from.
struct Drawing {
    rows: Vec<u32>,
    token: Draw,
    redraw: Option<Draw>,
    /// For each book that the fast transformer draws.
    codes: Vec<Draw>,
}

impl Talker {
    /// `codes` is how many of them each book may draw.
    pub fn load(
        weights: &Weights,
        config: &Config,
        framing: Framing,
        codes: usize,
        paging: Paging,
    ) -> Result<Self> {
        let (backend, precision, is_agent) =
            (weights.backend, weights.precision, framing.generation == Generation::Agent);
        let (table, size) = (weights.entry(EMBEDDINGS)?.clone(), config.codes as u32);
        let codes = framing.shift()..framing.shift() + codes as u32;
        let all = |range: Range<u32>| range.collect::<Vec<_>>();
        let frame_tokens = all(framing.first_frame..framing.first_frame + if is_agent { 1 } else { size });
        let book = |book: u32| {
            let rows =
                weights.entry("codebook_embeddings.weight")?.rows(&all(book * size..(book + 1) * size))?;
            Ok(match book {
                0 => rows.broadcast_add(&table.rows(&frame_tokens)?)?,
                _ => rows.to_dtype(if precision == Precision::F32 { DType::F32 } else { DType::BF16 })?,
            })
        };
        let outputs = weights.entry("output.weight").unwrap_or(&table);
        let head = match is_agent {
            true => outputs.read()?,
            false => outputs.rows(&[&frame_tokens[..codes.len()], &[framing.end]].concat())?,
        };
        let linear = |matrix: &Tensor| Linear::new(backend, precision, ConvWeights::of_matrix(matrix)?);
        let projection =
            || Linear::new(backend, precision.max(Precision::Bf16), weights.layer("fast_project_in")?);
        let passes = config.books - usize::from(!is_agent);
        let drawing =
            head.elem_count() + passes * (config.fast.weight_count() + codes.len() * config.fast.width);
        let fast_table =
            weights.compact("fast_embeddings.weight")?.narrow(0, codes.start as usize, codes.len())?;
        let talker = Self {
            backend,
            codebooks: Codebooks::new(backend, (0..config.books as u32).map(book))?,
            head: linear(&{ head })?,
            slow: Decoder::load(weights, &config.slow)?,
            pool: KvPool::new(backend, &config.slow, precision, paging.pages)?,
            projection: (config.fast.width != config.slow.width).then(projection).transpose()?,
            fast_table: Codebooks::new(backend, [Ok(fast_table)])?,
            fast: DepthDecoder::load(
                &weights.starting("fast_"),
                &config.fast,
                config.books,
                paging.most_streams,
            )?,
            fast_head: linear(&weights.entry("fast_output.weight")?.rows(&all(codes.clone()))?)?,
            costs: [config.slow.weight_count(), drawing]
                .map(|weights| pass_cost(backend, weights, precision)),
            table,
            codes,
            paging,
            framing,
            graphs: None,
        };
        let trace = |trace: &mut Tracer, size| talker.trace(trace, config, size);
        Ok(Self { graphs: Graphs::record(backend, precision, backend.most_rows(), trace)?, ..talker })
    }

    /// `[rows, width]`, with zeros for frames.
    pub fn text_rows(&self, rows: &[u32]) -> Result<Tensor> {
        let text = |row: &[u32]| (row[1] == Codebooks::NONE).then_some(row[0]);
        self.table.sparse_rows(rows.chunks(self.framing.width()).map(text))
    }

    pub fn cost(&self, rows: usize, draws: bool) -> Cost {
        let (feeding, drawing) = (self.costs[0], if draws { self.costs[1] } else { Cost::default() });
        Cost { shared: feeding.shared + drawing.shared, own: rows as f64 * feeding.own + drawing.own }
    }

    /// Feeds each take's next positions, and adds a row to those that have been fed everything. `choose` is
    /// given each draw and its logits.
    pub fn advance(
        &self,
        takes: &mut [&mut Take],
        mut choose: impl FnMut(Choice, &Draw, &Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let steps = self.paging.steps(takes, |take| take.sequence.next_positions().len());
        steps.into_iter().try_for_each(|takes| self.advance_together(takes, &mut choose))
    }

    fn advance_together(
        &self,
        takes: &mut [&mut Take],
        choose: impl FnMut(Choice, &Draw, &Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let width = self.framing.width();
        let places = Sequence::places(takes.iter().map(|take| &take.sequence))?;
        let (mut rows, mut last_rows, mut drawers) = (Vec::new(), Vec::new(), Vec::new());
        for take in takes {
            let positions = take.sequence.feed();
            rows.extend(&take.rows[positions.start * width..positions.end * width]);
            if take.sequence.fed() == take.len() {
                last_rows.push((rows.len() / width - 1) as u32);
                drawers.push(&mut **take);
            }
        }
        let drawing = self.drawing(&drawers, last_rows)?;
        let codes =
            Tensor::from_slice(&rows, (rows.len() / width, width), &Device::Cpu)?.narrow(1, 1, width - 1)?;
        let picks = match &self.graphs {
            Some(graphs) => self.replay(graphs, &self.text_rows(&rows)?, &codes, &places, &drawing)?,
            None => self.step(&self.text_rows(&rows)?, &codes, &places, &drawing, choose)?,
        };
        drawers.into_iter().zip(picks.chunks(width)).for_each(|(take, picks)| self.accept(take, picks));
        Ok(())
    }

    fn drawing(&self, takes: &[&mut Take], rows: Vec<u32>) -> Result<Drawing> {
        let (generation, count) = (self.framing.generation, self.codes.len());
        let draw = |choice, marks: &[Mark]| {
            anyhow::Ok(Draw::new(takes.iter().map(|take| take.draw(choice)), marks)?.in_order(Order::Fish))
        };
        let recent = |book, len| {
            let mut marks = vec![Mark::Free; takes.len() * len];
            takes
                .iter()
                .zip(marks.chunks_mut(len))
                .for_each(|(take, own)| take.mark_recent(book, self.codes.start, own));
            marks
        };
        let mut marks = if generation == Generation::Agent { Vec::new() } else { recent(0, count + 1) };
        let stops = takes.iter().zip(marks.chunks_mut(count + 1));
        stops.filter(|(take, _)| !take.may_stop).for_each(|(_, marks)| marks[count] = Mark::Barred);
        let code = |book| {
            draw(
                Choice::Code(book),
                &if generation == Generation::S2 { Vec::new() } else { recent(book, count) },
            )
        };
        Ok(Drawing {
            rows,
            token: draw(Choice::Token, &marks)?,
            redraw: (generation == Generation::S2).then(|| draw(Choice::Redraw, &marks)).transpose()?,
            codes: self.fast_books().map(code).collect::<Result<_>>()?,
        })
    }

    /// The books that the fast transformer draws. The slow one draws the first, except in the agent.
    fn fast_books(&self) -> Range<usize> {
        usize::from(self.framing.generation != Generation::Agent)..self.framing.books
    }

    /// What the sum of a frame's vectors is multiplied by.
    fn frame_scale(&self) -> f64 {
        if self.framing.generation == Generation::S2 {
            (self.framing.books as f64 + 1.0).sqrt().recip()
        } else {
            1.0
        }
    }

    /// Gives `[drawing, 1 + books]`: an index into the slow head, and then one into `codes` for each book.
    fn step(
        &self,
        text: &Tensor,
        codes: &Tensor,
        places: &Places,
        drawing: &Drawing,
        mut choose: impl FnMut(Choice, &Draw, &Tensor) -> Result<Tensor>,
    ) -> Result<Vec<u32>> {
        let x = ((self.codebooks.sum(codes)? * self.frame_scale())? + self.backend.place(text)?)?;
        let hidden = self.slow.run_layers(x, places, &self.pool)?;
        if drawing.rows.is_empty() {
            return Ok(Vec::new());
        }
        let hidden = select_rows(&hidden, &Tensor::new(&drawing.rows[..], &Device::Cpu)?)?;
        let depths = self.fast.places(drawing.rows.len())?;
        let normed = self.slow.normalise(&hidden)?;

        let logits = self.head.forward(&normed, None)?;
        let mut token = choose(Choice::Token, &drawing.token, &logits)?;
        if let Some(redraw) = &drawing.redraw {
            token =
                redraw.is_repeated(&token)?.where_cond(&choose(Choice::Redraw, redraw, &logits)?, &token)?;
        }
        let state = if self.framing.generation == Generation::S2 { normed } else { hidden };
        // The slow state is the fast transformer's first position, and shares a pass with any code that is known.
        let mut inputs =
            vec![self.projection.as_ref().map_or(Ok(state.clone()), |layer| layer.forward(&state, None))?];
        let (first_book, mut picks) = (self.fast_books().start, vec![token.clone()]);
        picks.extend((first_book == 1).then(|| token.minimum(self.codes.end - 1)).transpose()?);
        for (book, draw) in (first_book..).zip(&drawing.codes) {
            if book > 0 {
                inputs.push(self.fast_table.lookup(0, &picks[book])?);
            }
            let state = self.fast.forward(Tensor::cat(&std::mem::take(&mut inputs), 0)?, &depths, book)?;
            picks.push(choose(Choice::Code(book), draw, &self.fast_head.forward(&state, None)?)?);
        }
        read_back(&Tensor::stack(&picks, 1)?)
    }

    fn accept(&self, take: &mut Take, picks: &[u32]) {
        self.paging.remember(&mut take.sequence);
        let (framing, pick) = (&self.framing, picks[0]);
        match framing.generation {
            Generation::Agent if pick == framing.end => take.has_stopped = true,
            Generation::Agent if pick != framing.first_frame => framing.push_token(&mut take.rows, pick),
            Generation::OneFive | Generation::S2 if pick == self.codes.end => take.has_stopped = true,
            _ => framing.push_frames(&mut take.rows, &picks[1..]),
        }
    }
}
