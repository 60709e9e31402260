//! What the token-by-token families share: how long a segment may be, where its pages come from, and what
//! its steps cost.

use std::num::NonZeroUsize;
use std::ops::Range;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use voxhall_engine::Error;
use voxhall_engine::model::{Cost, End};

use crate::memory::Needs;
use crate::nn::decoder::{KvPool, PAGE, Pages, Places, PrefixCache, PrefixKey, Shape};
use crate::nn::{Backend, Precision};

/// Prompt rows in one step on a CPU: about as long as reading the weights takes anyway, twice over.
pub(crate) const PREFILL_SLICE: usize = 48;
/// One part in this many of the KV pool keeps the starts of prompts.
const PREFIX_SHARE: usize = 8;
/// More than any one segment can use, which keeps a small model from taking a large pool.
const MOST_PAGES_PER_STREAM: usize = 1024;
/// On a GPU, the default pool has room for each stream to be this long, if memory allows.
const POSITIONS_ON_GPU: usize = 4096;
const LONGEST_ANSWER: usize = 4096;

// Nominal rates, which the engine scales to the hardware.
const BYTES_PER_SECOND: f64 = 35e9;
const FLOAT_MULTIPLY_ADDS_PER_SECOND: f64 = 170e9;
/// Counted as written, though Winograd's method does fewer.
const CODEC_MULTIPLY_ADDS_PER_SECOND: f64 = 280e9;
const INTEGER_MULTIPLY_ADDS_PER_SECOND: f64 = 650e9;
const GPU_BYTES_PER_SECOND: f64 = 1e12;
/// Low for the products alone, to allow for attention and for a codec's traffic.
const GPU_MULTIPLY_ADDS_PER_SECOND: f64 = 50e12;

/// The most frames in a segment, and what reaching that many means.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub frames: usize,
    pub end: End,
}

/// How a KV pool is divided between streams and the prompts that they have in common.
pub(crate) struct Paging {
    pub pages: usize,
    prefixes: Mutex<PrefixCache>,
    /// The most that one stream may lease: all but those that `prefixes` can hold.
    most_pages: usize,
    /// Prompt rows in one step.
    slice: usize,
    /// In one step.
    most_rows: usize,
    pub most_streams: usize,
}

/// A stream's pages, and how far it has filled them.
pub(crate) struct Sequence {
    pub prompt_len: usize,
    /// Name the whole pages that other prompts may start with too.
    pub keys: Vec<PrefixKey>,
    pub pages: Pages,
    /// Positions that are in the pages.
    fed: usize,
    /// Prompt rows in one step.
    slice: usize,
}

impl Budget {
    /// From what the text could take, a benchmark's fixed length, and the caller's limit.
    pub fn new(plausible: f64, fixed: Option<usize>, asked: Option<usize>) -> Self {
        let plausible = plausible.ceil() as usize;
        let (frames, end) = match (fixed, asked) {
            (_, Some(most @ 1..)) if most <= fixed.unwrap_or(plausible) => (most, End::Limit),
            (Some(frames), _) => (frames, End::Stop),
            (None, _) => (plausible, End::Runaway),
        };
        Self { frames, end }
    }

    /// Lowers it to the frames, each of `frame` positions, that fit in `pages` after a prompt.
    pub fn within(self, pages: usize, prompt: usize, frame: usize) -> Result<Self, Error> {
        match (pages * PAGE).saturating_sub(prompt) / frame {
            0 => {
                let room = (pages * PAGE).saturating_sub(frame);
                let message =
                    format!("the prompt has {prompt} positions, and --kv-memory leaves room for {room}");
                Err(Error::invalid("input", message))
            }
            frames if frames < self.frames => Ok(Self { frames, end: End::Limit }),
            _ => Ok(self),
        }
    }
}

impl Paging {
    /// Fails if the model does not fit on its device.
    pub fn plan(
        backend: Backend,
        mut needs: Needs,
        shape: &Shape,
        precision: Precision,
        streams: usize,
    ) -> Result<Self> {
        let (page_bytes, most_rows) = (KvPool::page_bytes(shape, precision), backend.most_rows());
        if backend.gpu().is_some() {
            needs.usual_kv = needs.usual_kv.max(streams.saturating_mul(POSITIONS_ON_GPU / PAGE * page_bytes));
        }
        let pages = (needs.fit(backend)? / page_bytes).min(streams.saturating_mul(MOST_PAGES_PER_STREAM));
        let least = (PREFIX_SHARE * page_bytes).div_ceil(1 << 20);
        let shared = NonZeroUsize::new(pages / PREFIX_SHARE);
        let shared = shared.with_context(|| format!("--kv-memory must be at least {least}"))?;
        Ok(Self {
            pages,
            prefixes: Mutex::new(PrefixCache::new(shared)),
            most_pages: pages - shared.get(),
            slice: if backend.gpu().is_some() { most_rows / 2 } else { PREFILL_SLICE.min(most_rows) },
            most_rows,
            most_streams: streams,
        })
    }

    /// Cuts a batch into as few steps as the device allows. `rows` tells how many a stream feeds.
    pub fn steps<'a, T>(&self, mut batch: &'a mut [T], rows: impl Fn(&T) -> usize) -> Vec<&'a mut [T]> {
        let mut steps = Vec::new();
        while !batch.is_empty() {
            let mut total = 0;
            let fits = |stream: &&T| {
                total += rows(stream);
                total <= self.most_rows
            };
            let count = batch.iter().take(self.most_streams).take_while(fits).count();
            steps.extend(batch.split_off_mut(..count.max(1)));
        }
        steps
    }

    /// A stream reserves all that it could need, so it is never evicted.
    pub fn pages_for(&self, positions: usize) -> usize {
        positions.div_ceil(PAGE).min(self.most_pages)
    }

    /// The most positions in a chat with so long a prompt, given the model's context and the caller's limit.
    pub fn chat_limit(&self, context: usize, prompt: usize, asked: Option<usize>) -> Result<usize, Error> {
        let room = context.min(self.pages_for(context) * PAGE);
        if !(1..room).contains(&prompt) {
            let most = room - 1;
            let message = format!(
                "the messages have {prompt} tokens, and the model and --kv-memory leave room for {most}"
            );
            return Err(Error::invalid("messages", message));
        }
        Ok(room.min(prompt + asked.filter(|&most| most > 0).unwrap_or(LONGEST_ANSWER).min(LONGEST_ANSWER)))
    }

    pub fn sequence(&self, prompt_len: usize, pages: Pages) -> Sequence {
        Sequence { prompt_len, keys: Vec::new(), pages, fed: 0, slice: self.slice }
    }

    /// Leases pages for a sequence that has none yet. False if it must wait for room.
    pub fn admit(&self, sequence: &mut Sequence, pool: &KvPool, positions: usize) -> bool {
        if sequence.pages.is_empty() {
            let Ok(pages) = pool.lease(self.pages_for(positions)) else { return false };
            sequence.pages = pages;
            self.reuse(sequence);
        }
        true
    }

    /// Swaps in the pages that are known for the first keys, which then need no feeding.
    pub fn reuse(&self, sequence: &mut Sequence) {
        let known = self.prefixes.lock().find(&sequence.keys);
        sequence.fed = PAGE * sequence.pages.splice(..known.len(), known).count();
    }

    /// Shares the pages that the keys name, which must be full. Only the first call has any effect.
    pub fn remember(&self, sequence: &mut Sequence) {
        self.prefixes.lock().add(&std::mem::take(&mut sequence.keys), &sequence.pages);
    }
}

impl Sequence {
    /// Where the rows of a batch's next step belong.
    pub fn places<'a>(batch: impl Iterator<Item = &'a Self> + Clone) -> Result<Places> {
        Places::new(batch.map(|sequence| (&sequence.pages[..], sequence.next_positions())))
    }

    pub fn fed(&self) -> usize {
        self.fed
    }

    pub fn next_positions(&self) -> Range<usize> {
        next_positions(self.fed, self.prompt_len, self.slice)
    }

    /// Whether the next step reaches the end of the prompt, and so ends with a draw.
    pub fn draws_next(&self) -> bool {
        self.next_positions().end >= self.prompt_len
    }

    /// Gives the next positions, and counts them as fed.
    pub fn feed(&mut self) -> Range<usize> {
        let positions = self.next_positions();
        self.fed = positions.end;
        positions
    }
}

/// The positions that a stream's next step feeds: an even slice of its prompt, or else one.
pub(crate) fn next_positions(fed: usize, prompt: usize, slice: usize) -> Range<usize> {
    let left = prompt.saturating_sub(fed).max(1);
    fed..fed + left.div_ceil(left.div_ceil(slice))
}

/// A pass over this many weights. `own` is for each row.
pub(crate) fn pass_cost(backend: Backend, weights: usize, precision: Precision) -> Cost {
    let bytes = (weights * precision.bytes()) as f64;
    if backend.accelerator().is_some() {
        return Cost {
            shared: bytes / GPU_BYTES_PER_SECOND,
            own: weights as f64 / GPU_MULTIPLY_ADDS_PER_SECOND,
        };
    }
    let rate = match precision {
        Precision::Int8 => INTEGER_MULTIPLY_ADDS_PER_SECOND,
        _ => FLOAT_MULTIPLY_ADDS_PER_SECOND,
    };
    Cost { shared: bytes / BYTES_PER_SECOND, own: weights as f64 / rate }
}

/// `own` is for the multiply-adds.
pub(crate) fn codec_cost(
    backend: Backend,
    weights: usize,
    multiply_adds: usize,
    precision: Precision,
) -> Cost {
    let shared = pass_cost(backend, weights, precision.max(Precision::Bf16)).shared;
    let rate = backend.accelerator().map_or(CODEC_MULTIPLY_ADDS_PER_SECOND, |_| GPU_MULTIPLY_ADDS_PER_SECOND);
    Cost { shared, own: multiply_adds as f64 / rate }
}
