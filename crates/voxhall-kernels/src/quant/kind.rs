//! The kinds of ggml's blocks, and how each is laid out in a file and in memory.

use half::f16;

use super::{BLOCK, GROUP};

/// The K-quants have two levels of scales. The others have a block for each group, and eight are taken as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuantKind {
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Q4_0,
    Q8_0,
}

/// The most that a block takes in memory.
pub(super) const MOST_BYTES: usize = QuantKind::Q8_0.packed_bytes();

impl QuantKind {
    pub const ALL: [Self; 7] =
        [Self::Q2K, Self::Q3K, Self::Q4K, Self::Q5K, Self::Q6K, Self::Q4_0, Self::Q8_0];

    /// Of 256 weights, in a file.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Q2K => 84,
            Self::Q3K => 110,
            Self::Q4K | Self::Q4_0 => 144,
            Self::Q5K => 176,
            Self::Q6K => 210,
            Self::Q8_0 => 272,
        }
    }

    /// The same in memory, where the scales are unpacked.
    pub const fn packed_bytes(self) -> usize {
        4 * self.words()
    }

    pub(super) const fn bits(self) -> usize {
        match self {
            Self::Q2K => 2,
            Self::Q3K => 3,
            Self::Q4K | Self::Q4_0 => 4,
            Self::Q5K => 5,
            Self::Q6K => 6,
            Self::Q8_0 => 8,
        }
    }

    pub(super) const fn is_k_quant(self) -> bool {
        !matches!(self, Self::Q4_0 | Self::Q8_0)
    }

    /// In memory, a K-quant starts with two factors and sixteen bytes of scales, and the others with a factor for each
    /// group. The low bits of the codes follow, and then any high ones, both as ggml has them.
    pub(super) const fn head_words(self) -> usize {
        if self.is_k_quant() { 6 } else { BLOCK / GROUP }
    }

    pub(super) const fn words(self) -> usize {
        self.head_words() + self.bits() * BLOCK / 32
    }

    /// Where a block in a file has its factors.
    fn factors(self, block: &[u8]) -> impl Iterator<Item = f32> {
        let (first, step, count) = match self {
            Self::Q2K => (80, 2, 2),
            Self::Q4K | Self::Q5K => (0, 2, 2),
            Self::Q3K | Self::Q6K => (self.block_bytes() - 2, 2, 1),
            Self::Q4_0 | Self::Q8_0 => (0, self.block_bytes() * GROUP / BLOCK, BLOCK / GROUP),
        };
        (first..).step_by(step).take(count).map(|at| f16::from_le_bytes([block[at], block[at + 1]]).to_f32())
    }

    /// Whether these blocks' factors are all numbers.
    pub fn is_finite(self, blocks: &[u8]) -> bool {
        blocks.chunks_exact(self.block_bytes()).all(|block| self.factors(block).all(f32::is_finite))
    }

    /// From a file's layout to that in memory.
    pub(super) fn pack(self, block: &[u8], packed: &mut [u8; MOST_BYTES]) {
        let (head, codes) = packed[..self.packed_bytes()].split_at_mut(4 * self.head_words());
        for (word, factor) in head.as_chunks_mut().0.iter_mut().zip(self.factors(block)) {
            *word = factor.to_le_bytes();
        }
        let (scales, low, high): ([u8; 16], &[u8], &[u8]) = match self {
            Self::Q2K => (std::array::from_fn(|at| block[at]), &block[16..80], &[]),
            Self::Q3K => {
                // Sixteen scales of six bits, stored 32 higher.
                let packed = &block[96..108];
                let scale = |at: usize| {
                    packed[at % 8] >> (at / 8 * 4) & 15 | (packed[8 + at % 4] >> (at / 4 * 2) & 3) << 4
                };
                (std::array::from_fn(|at| scale(at).wrapping_sub(32)), &block[32..96], &block[..32])
            }
            Self::Q4K | Self::Q5K => {
                // Eight scales and then eight minima, of six bits each.
                let packed = &block[4..16];
                let scale = |at: usize| match (at / 8, at % 8) {
                    (kind, group @ 0..4) => packed[4 * kind + group] & 63,
                    (kind, group) => {
                        packed[group + 4] >> (4 * kind) & 15 | packed[4 * kind + group - 4] >> 6 << 4
                    }
                };
                let (high, low) = block[16..].split_at(self.block_bytes() - Self::Q4K.block_bytes());
                (std::array::from_fn(scale), low, high)
            }
            Self::Q6K => (std::array::from_fn(|at| block[192 + at]), &block[..128], &block[128..192]),
            Self::Q4_0 | Self::Q8_0 => {
                let len = self.bits() * GROUP / 8;
                for (codes, group) in codes.chunks_exact_mut(len).zip(block.chunks_exact(2 + len)) {
                    codes.copy_from_slice(&group[2..]);
                }
                return;
            }
        };
        head[8..].copy_from_slice(&scales);
        codes[..low.len()].copy_from_slice(low);
        codes[low.len()..].copy_from_slice(high);
    }
}
