//! A codec's decoder: from frames of codes to samples, in any chunks, with the result of one pass over them all.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};

use super::cuda::{CodecGraphs, Run, Slot};
use super::history::History;
use super::{ConvGraph, GraphState};
use crate::layers::Embedding;
use crate::ops::Limits;
use crate::{Noise, read_back};

/// How a frame of codes becomes the rows of a graph's input.
pub struct CodecInput {
    pub table: Embedding,
    /// The codebooks that are added up in each of the vectors that lie side by side in a row.
    pub groups: Vec<Range<usize>>,
    /// For each of a frame's rows and each codebook, which of the frame's codes it takes.
    pub layout: Vec<usize>,
}

pub struct CodecDecoder {
    input: CodecInput,
    pub graph: ConvGraph,
    /// The rows that must follow one before its audio is final.
    lookahead: usize,
    /// The most rows of one stream that the graph takes at once.
    longest_pass: usize,
    cuda: Option<CodecGraphs>,
}

pub struct CodecStream {
    state: GraphState,
    slot: Option<Slot>,
    /// Those of the rows that have not been run.
    codes: VecDeque<u32>,
    rows_fed: usize,
    rows_run: usize,
    is_complete: bool,
    /// What has come out and has not been handed on.
    samples: Vec<f32>,
    /// The samples that have been handed on.
    rendered: usize,
}

/// A causal stream's state, apart from any pool.
#[derive(Clone)]
pub struct Snapshot {
    pub frames: usize,
    histories: Vec<History>,
    steps_done: Vec<usize>,
    /// Each transformer's pages.
    rings: Vec<Vec<Tensor>>,
    slot: Vec<Vec<f32>>,
}

impl CodecInput {
    /// One row for each frame. `groups` says how many codebooks are added up in each of its vectors.
    pub fn new(table: Embedding, groups: &[usize]) -> Self {
        let mut end = 0;
        let span = |&count: &usize| {
            end += count;
            end - count..end
        };
        Self { groups: groups.iter().map(span).collect(), layout: (0..table.codebooks()).collect(), table }
    }
}

impl CodecDecoder {
    /// `longest_pass` is the most frames of one stream that a causal graph takes at once.
    pub fn new(input: CodecInput, graph: ConvGraph, longest_pass: usize, streams: usize) -> Result<Self> {
        // A frame is about as much work on a GPU as this many rows of a language model.
        const FRAME_WORK: usize = 4;
        let frame_rows = input.layout.len() / input.table.codebooks();
        let limits = Limits { rows: graph.backend.most_rows() / FRAME_WORK * frame_rows, streams };
        Ok(Self {
            cuda: CodecGraphs::record(&input, &graph, limits)?,
            lookahead: if graph.is_causal { 0 } else { graph.cost_of_first(graph.rate()).1 - 1 },
            longest_pass: longest_pass.saturating_mul(frame_rows),
            input,
            graph,
        })
    }

    /// The kernels that a pass launches on a GPU.
    pub fn launches(&self) -> usize {
        self.cuda.as_ref().map_or(0, CodecGraphs::launches)
    }

    /// The codes in a frame.
    pub fn frame_codes(&self) -> usize {
        self.input.layout.iter().max().map_or(0, |last| last + 1)
    }

    pub fn frame_rows(&self) -> usize {
        self.input.layout.len() / self.input.table.codebooks()
    }

    /// Whether another stream can be opened.
    pub fn has_room(&self) -> bool {
        self.graph.vacancies() > 0 && self.cuda.as_ref().is_none_or(|cuda| cuda.vacancies() > 0)
    }

    pub fn open(&self, noise: Noise) -> Result<CodecStream> {
        Ok(CodecStream {
            state: self.graph.start_open(noise)?,
            slot: self.cuda.as_ref().map(CodecGraphs::open).transpose()?,
            codes: VecDeque::new(),
            rows_fed: 0,
            rows_run: 0,
            is_complete: false,
            samples: Vec::new(),
            rendered: 0,
        })
    }

    /// Gives a stream whole frames. With `is_last`, no more will come.
    pub fn feed(&self, stream: &mut CodecStream, codes: &[u32], is_last: bool) {
        for frame in codes.chunks_exact(self.frame_codes()) {
            stream.codes.extend(self.input.layout.iter().map(|&at| frame[at]));
            stream.rows_fed += self.frame_rows();
        }
        stream.is_complete = is_last;
    }

    /// The samples that [`decode`](Self::decode) could give now.
    pub fn ready(&self, stream: &CodecStream) -> usize {
        let rows = stream.rows_fed.saturating_sub(if stream.is_complete { 0 } else { self.lookahead });
        rows * self.graph.rate() - stream.rendered
    }

    /// The next so many samples of each stream.
    pub fn decode(&self, streams: &mut [(&mut CodecStream, usize)]) -> Result<Vec<Vec<f32>>> {
        let delay = self.cuda.as_ref().map_or(0, |cuda| cuda.delay);
        let due = |(stream, samples): &(&mut CodecStream, usize)| match samples {
            0 => 0,
            _ => (stream.rendered + samples + delay)
                .div_ceil(self.graph.rate())
                .saturating_sub(stream.rows_run),
        };
        match &self.cuda {
            Some(cuda) => passes(streams.iter().map(due).collect(), self.longest_pass, cuda.most_rows)
                .try_for_each(|shares| self.replay(cuda, streams, &shares, || ()))?,
            None if self.graph.is_causal => {
                passes(streams.iter().map(due).collect(), self.longest_pass, usize::MAX)
                    .try_for_each(|shares| self.run_causal(streams, &shares))?
            }
            None => self.run_centred(streams)?,
        }
        let hand_on = |(stream, samples): &mut (&mut CodecStream, usize)| {
            stream.rendered += *samples;
            stream.samples.drain(..*samples).map(|sample| sample.clamp(-1.0, 1.0)).collect()
        };
        Ok(streams.iter_mut().map(hand_on).collect())
    }

    /// Whether [`decode_during`](Self::decode_during) can run beside other work, and has under two frames of this
    /// stream to do. A longer backlog would make that work take many times as long as was planned.
    pub fn can_overlap(&self, stream: &CodecStream) -> bool {
        self.cuda.is_some() && stream.rows_fed < stream.rows_run + 2 * self.frame_rows()
    }

    /// Those of the [`ready`](Self::ready) samples that need no more work, in whole rows.
    pub fn decoded(&self, stream: &CodecStream) -> usize {
        self.ready(stream).min(stream.samples.len() / self.graph.rate() * self.graph.rate())
    }

    /// Does `work`, and on CUDA meanwhile decodes all that the streams have been fed.
    pub fn decode_during<'a, T>(
        &self,
        streams: impl IntoIterator<Item = &'a mut CodecStream>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(cuda) = &self.cuda else { return work() };
        let mut streams: Vec<_> = streams.into_iter().map(|stream| (stream, 0)).collect();
        let waiting = streams.iter().map(|(stream, _)| stream.rows_fed.saturating_sub(stream.rows_run));
        let mut passes: Vec<_> = passes(waiting.collect(), self.longest_pass, cuda.most_rows).collect();
        let Some(last) = passes.pop() else { return work() };
        passes.iter().try_for_each(|shares| self.replay(cuda, &mut streams, shares, || ()))?;
        self.replay(cuda, &mut streams, &last, work)?
    }

    /// Moves a causal stream a step through speech that it is to carry on from, without giving any audio. Frames
    /// further back than the vocoder can see skip it, which on a CPU costs a hundredth as much. A step takes about as
    /// long as decoding `frames` does.
    pub fn prime(&self, stream: &mut CodecStream, codes: &[u32], frames: usize) -> Result<()> {
        let width = self.frame_codes();
        let done = stream.rows_run;
        let unheard = (codes.len() / width).saturating_sub(self.graph.lookback());
        let end = if done < unheard { unheard.min(done + frames * self.longest_pass) } else { done + frames };
        self.feed(stream, &codes[done * width..codes.len().min(end * width)], false);
        while end <= unheard && self.cuda.is_none() && stream.rows_run < end {
            let rows = self.longest_pass.min(end - stream.rows_run);
            self.feed_graph(&mut [(&mut *stream, 0)], &[rows])?;
            self.graph.skim(&mut stream.state)?;
            stream.rendered += rows * self.graph.rate();
        }
        let samples = self.ready(stream);
        self.decode(&mut [(stream, samples)]).map(drop)
    }

    /// Of a causal stream, as far as it has been decoded.
    pub fn save(&self, stream: &CodecStream) -> Result<Snapshot> {
        let state = &stream.state;
        let rings = self.graph.transformers().map(|(index, layer)| layer.pool.save(&state.rings[index]));
        let slot = self.cuda.as_ref().zip(stream.slot.as_ref()).map(|(cuda, slot)| cuda.save(slot));
        Ok(Snapshot {
            frames: stream.rows_run,
            histories: state.histories.clone(),
            steps_done: state.steps_done.clone(),
            rings: rings.collect::<Result<_>>()?,
            slot: slot.transpose()?.unwrap_or_default(),
        })
    }

    /// For a stream that has no frames waiting.
    pub fn restore(&self, snapshot: &Snapshot, stream: &mut CodecStream) -> Result<()> {
        stream.rows_fed = snapshot.frames;
        stream.rows_run = snapshot.frames;
        stream.rendered = snapshot.frames * self.graph.rate();
        stream.state.histories.clone_from(&snapshot.histories);
        stream.state.steps_done.clone_from(&snapshot.steps_done);
        for ((index, layer), saved) in self.graph.transformers().zip(&snapshot.rings) {
            layer.pool.restore(saved, &stream.state.rings[index])?;
        }
        self.cuda.iter().zip(&stream.slot).try_for_each(|(cuda, slot)| cuda.restore(&snapshot.slot, slot))
    }

    /// The codes of each stream's share of rows, which then count as run. Rows past its end flush out its last samples.
    fn take_codes(&self, streams: &mut [(&mut CodecStream, usize)], shares: &[usize]) -> Vec<u32> {
        let mut codes = Vec::new();
        for ((stream, _), share) in streams.iter_mut().zip(shares) {
            let count = share * self.input.table.codebooks();
            codes.extend((0..count).map(|_| stream.codes.pop_front().unwrap_or(Embedding::NONE)));
            stream.rows_run += share;
        }
        codes
    }

    fn replay<T>(
        &self,
        cuda: &CodecGraphs,
        streams: &mut [(&mut CodecStream, usize)],
        shares: &[usize],
        meanwhile: impl FnOnce() -> T,
    ) -> Result<T> {
        let codes = self.take_codes(streams, shares);
        let runs = streams.iter_mut().zip(shares).filter_map(|((stream, _), share)| {
            let CodecStream { state, slot, rows_fed, rows_run, is_complete, .. } = stream;
            Some(Run {
                slot: slot.as_mut()?,
                state,
                rows: *rows_run - share..*rows_run,
                len: is_complete.then_some(*rows_fed),
            })
        });
        let pending = cuda.start(&self.graph, runs.collect(), codes)?;
        let (result, samples) = (meanwhile(), pending.wait::<f32>()?);
        let mut samples = &samples[..];
        for ((stream, _), share) in streams.iter_mut().zip(shares) {
            let early = cuda.delay.saturating_sub((stream.rows_run - share) * self.graph.rate());
            let own = samples.split_off(..share * self.graph.rate()).context("a stream has no samples")?;
            stream.samples.extend(own.get(early..).unwrap_or_default());
        }
        Ok(result)
    }

    fn feed_graph(&self, streams: &mut [(&mut CodecStream, usize)], shares: &[usize]) -> Result<()> {
        let CodecInput { table, groups, .. } = &self.input;
        let codes = self.take_codes(streams, shares);
        if codes.is_empty() {
            return Ok(());
        }
        let codes = Tensor::from_vec(codes, ((), table.codebooks()), &Device::Cpu)?;
        let sums =
            groups.iter().map(|group| table.sum(group.start, &codes.narrow(1, group.start, group.len())?));
        let vectors = Tensor::cat(&sums.collect::<Result<Vec<_>>>()?, 1)?.contiguous()?;
        let mut first = 0;
        for ((stream, _), &share) in streams.iter_mut().zip(shares) {
            let piece = if self.graph.is_causal { 1 } else { share.max(1) };
            for row in (first..first + share).step_by(piece) {
                stream.state.feed([vectors.narrow(0, row, piece)?]);
            }
            first += share;
        }
        Ok(())
    }

    fn run_causal(&self, streams: &mut [(&mut CodecStream, usize)], shares: &[usize]) -> Result<()> {
        self.feed_graph(streams, shares)?;
        let outputs = self
            .graph
            .run_frames(&mut streams.iter_mut().map(|(stream, _)| &mut stream.state).collect::<Vec<_>>())?;
        collect(streams, outputs)
    }

    fn run_centred(&self, streams: &mut [(&mut CodecStream, usize)]) -> Result<()> {
        let shares: Vec<_> = streams.iter().map(|(stream, _)| stream.rows_fed - stream.rows_run).collect();
        self.feed_graph(streams, &shares)?;
        let ends = streams.iter_mut().map(|(stream, samples)| {
            if stream.is_complete {
                stream.state.close();
            }
            (&mut stream.state, stream.rendered + *samples)
        });
        let outputs = self.graph.run(&mut ends.collect::<Vec<_>>())?;
        collect(streams, outputs.into_iter().map(Vec::from_iter).collect())
    }
}

/// Adds each stream's outputs to its samples, with one read back.
fn collect(streams: &mut [(&mut CodecStream, usize)], outputs: Vec<Vec<Tensor>>) -> Result<()> {
    let all = outputs.concat();
    let mut samples =
        if all.is_empty() { Vec::new() } else { read_back::<f32>(&Tensor::cat(&all, 0)?)? }.into_iter();
    for ((stream, _), outputs) in streams.iter_mut().zip(outputs) {
        stream.samples.extend(samples.by_ref().take(outputs.iter().map(Tensor::elem_count).sum()));
    }
    Ok(())
}

/// Divides each stream's rows among passes, with at most `longest` of one stream and `most` in all in each.
fn passes(mut left: Vec<usize>, longest: usize, most: usize) -> impl Iterator<Item = Vec<usize>> {
    std::iter::from_fn(move || {
        let mut room = most;
        let share = |left: &mut usize| {
            let share = (*left).min(longest).min(room);
            *left -= share;
            room -= share;
            share
        };
        let shares: Vec<_> = left.iter_mut().map(share).collect();
        (room < most).then_some(shares)
    })
}
