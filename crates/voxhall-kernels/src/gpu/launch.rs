//! One launch of a kernel: its grid, its arguments, and how much work it is.

use std::ops::Range;

use super::{Buffer, Dtype};

#[derive(Clone)]
pub(super) struct Launch {
    pub name: &'static str,
    pub blocks: u32,
    pub threads: u32,
    /// Of dynamic shared memory, for each block.
    pub shared_bytes: u32,
    pub arguments: Vec<u32>,
    pub work: Work,
    /// The neighbouring blocks that split one sum, and form a cluster on a card that has them.
    pub cluster: u32,
    /// The addresses of a product's weights.
    pub weights: Option<Range<u64>>,
}

/// What a launch must do at the least. Memory that it reads several times counts once, since caches serve the rest.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(
    not(feature = "simulator"),
    allow(dead_code, reason = "only the timed device reads the arithmetic")
)]
pub struct Work {
    pub weight_bytes: usize,
    /// Everything else that is read or written, apart from a context of unbounded length.
    pub activation_bytes: usize,
    /// To be multiplied by the mean length of the rows' contexts.
    pub kv_bytes_per_position: usize,
    pub multiply_adds: usize,
    /// Of what is multiplied.
    pub dtype: Dtype,
}

#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
}

/// The fields of a kernel's one parameter, in order.
#[derive(Clone, Default)]
pub(super) struct Arguments(pub Vec<Argument>);

#[derive(Clone)]
pub(super) enum Argument {
    View(Option<Buffer>),
    Word(u32),
}

impl Default for Work {
    fn default() -> Self {
        Self {
            weight_bytes: 0,
            activation_bytes: 0,
            kv_bytes_per_position: 0,
            multiply_adds: 0,
            dtype: Dtype::F32,
        }
    }
}

impl Grid {
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// For a kernel that strides over so many items.
    pub fn for_items(items: usize) -> Self {
        const THREADS: usize = 256;
        // Enough to fill the largest card several times over.
        const MOST_BLOCKS: usize = 4096;
        Self::new(items.div_ceil(THREADS).min(MOST_BLOCKS), THREADS)
    }

    /// The same, with an item for every four values of a row.
    pub fn for_fours(matrix: &Buffer) -> Self {
        Self::for_items(matrix.rows * matrix.width.div_ceil(4))
    }

    /// A block for each row, with about eight values for each thread.
    pub fn for_rows(rows: usize, width: usize) -> Self {
        Self::new(rows, (width / 8).next_power_of_two().clamp(32, 512))
    }
}

impl Arguments {
    pub fn views<'a>(mut self, views: impl IntoIterator<Item = Option<&'a Buffer>>) -> Self {
        self.0.extend(views.into_iter().map(|view| Argument::View(view.cloned())));
        self
    }

    pub fn words(mut self, words: impl IntoIterator<Item = u32>) -> Self {
        self.0.extend(words.into_iter().map(Argument::Word));
        self
    }

    /// Counts that are known to fit a word.
    pub fn counts(self, counts: impl IntoIterator<Item = usize>) -> Self {
        self.words(counts.into_iter().map(|count| count as u32))
    }

    pub fn then(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

/// A `View` in `common.cuh`.
pub(super) fn view_words(view: &Buffer) -> [u32; 6] {
    let [low, high] = bytemuck::cast(view.address);
    let kind = view.dtype as u32 | u32::from(view.is_ragged()) << 16;
    [low, high, view.rows as u32, view.width as u32, view.stride as u32, kind]
}
