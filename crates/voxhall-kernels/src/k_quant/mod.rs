//! Matrix products with weights in ggml's K-quant blocks, just as a GGUF file has them.
//!
//! A block is 256 codes of 4, 5 or 6 bits, with a scale for each 32 or 16. The blocks of a vector's worth of outputs
//! are interleaved word by word, so that each lane unpacks its own and no sum is horizontal. Inputs are rounded to
//! bytes with a scale for each 32, which keeps an outlier from coarsening the rest.

mod dot;
mod product;
#[cfg(test)]
mod tests;

use half::f16;

use crate::vector::LINE;
use crate::{Cpu, team};
use product::{Group, MOST_ROWS, Round, Task};

/// Inputs in a block, and in a group that shares a scale.
const BLOCK: usize = 256;
const GROUP: usize = 32;
/// The groups that one task rounds: some microseconds of work.
const TASK_GROUPS: usize = 256;
/// A packed block starts with two factors and sixteen bytes of scales. Its codes follow as ggml has them.
const HEAD_WORDS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KQuant {
    Q4,
    Q5,
    Q6,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([i32; LINE]);

pub struct KQuantMatrix {
    cpu: Cpu,
    has_dot: bool,
    inputs: usize,
    /// For each vector of outputs: its kind, and its first word.
    panels: Vec<(KQuant, usize)>,
    /// `[panel][block][word][lane]`.
    lines: Vec<Line>,
}

impl KQuant {
    /// Of 256 weights, in a file.
    pub const fn block_bytes(self) -> usize {
        match self {
            Self::Q4 => 144,
            Self::Q5 => 176,
            Self::Q6 => 210,
        }
    }

    /// The same in memory, where the scales are unpacked.
    pub const fn packed_bytes(self) -> usize {
        4 * self.words()
    }

    const fn words(self) -> usize {
        HEAD_WORDS + (4 + self as usize) * BLOCK / 32
    }

    /// Its factors, its scales, and then the low four bits of its codes and any higher ones.
    fn parts(self, block: &[u8]) -> ([f32; 2], [u8; 16], [&[u8]; 2]) {
        let factor = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
        if self == Self::Q6 {
            return (
                [factor(208), 0.0],
                std::array::from_fn(|at| block[192 + at]),
                [&block[..128], &block[128..192]],
            );
        }
        // Eight scales and then eight minima, of six bits each, are packed into twelve bytes.
        let packed = &block[4..16];
        let scale = |at: usize| match (at / 8, at % 8) {
            (kind, group @ 0..4) => packed[4 * kind + group] & 63,
            (kind, group) => packed[group + 4] >> (4 * kind) & 15 | packed[4 * kind + group - 4] >> 6 << 4,
        };
        let (high, low) = block[16..].split_at(self.block_bytes() - Self::Q4.block_bytes());
        ([factor(0), factor(2)], std::array::from_fn(scale), [low, high])
    }

    /// Whether these blocks' factors are all numbers.
    pub fn is_finite(self, blocks: &[u8]) -> bool {
        blocks
            .chunks_exact(self.block_bytes())
            .all(|block| self.parts(block).0.iter().all(|factor| factor.is_finite()))
    }
}

impl KQuantMatrix {
    /// Outputs must come in runs of one kind that are a multiple of this long.
    pub const OUTPUT_STEP: usize = LINE;

    /// `rows` has each output's blocks.
    pub fn new(cpu: Cpu, inputs: usize, rows: &[(KQuant, &[u8])]) -> Self {
        assert!(inputs > 0 && inputs.is_multiple_of(BLOCK) && rows.len().is_multiple_of(Self::OUTPUT_STEP));
        let (lanes, blocks, mut len) = (cpu.vector_len(), inputs / BLOCK, 0);
        let panel_words = |kind: KQuant| (blocks * kind.words() * lanes).next_multiple_of(LINE);
        let place = |rows: &[(KQuant, &[u8])]| {
            let kind = rows[0].0;
            assert!(rows.iter().all(|&(own, row)| own == kind && row.len() == blocks * kind.block_bytes()));
            len += panel_words(kind);
            (kind, len - panel_words(kind))
        };
        let panels: Vec<_> = rows.chunks(lanes).map(place).collect();

        let mut lines = vec![Line([0; LINE]); len / LINE];
        let mut rest = &mut lines[..];
        let mut parts: Vec<_> =
            panels.iter().filter_map(|&(kind, _)| rest.split_off_mut(..panel_words(kind) / LINE)).collect();
        team::for_each(&mut parts, |panel, lines| {
            for (lane, &(kind, row)) in rows[panel * lanes..][..lanes].iter().enumerate() {
                let mut at = lane;
                for block in row.chunks_exact(kind.block_bytes()) {
                    let (factors, scales, [low, high]) = kind.parts(block);
                    for bytes in [factors.map(f32::to_le_bytes).as_flattened(), &scales, low, high] {
                        for word in bytes.as_chunks().0 {
                            lines[at / LINE].0[at % LINE] = i32::from_le_bytes(*word);
                            at += lanes;
                        }
                    }
                }
            }
        });
        Self { cpu, has_dot: cpu.has_dot(), inputs, panels, lines }
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn outputs(&self) -> usize {
        self.panels.len() * self.cpu.vector_len()
    }

    /// `input · weightsᵀ + residual`, all row-major. A row's result is the same in any batch.
    pub fn multiply(&self, input: &[f32], residual: Option<&[f32]>) -> Vec<f32> {
        assert!(input.len().is_multiple_of(self.inputs), "a row is incomplete");
        let (rows, outputs) = (input.len() / self.inputs, self.outputs());
        let mut result = residual.map_or_else(|| vec![0.0; rows * outputs], <[f32]>::to_vec);
        assert_eq!(result.len(), rows * outputs, "the residual has another shape");

        let inputs = input.chunks(MOST_ROWS * self.inputs);
        let mut batches: Vec<_> =
            inputs.clone().map(|rows| vec![Group::default(); rows.len() / GROUP]).collect();
        let mut pieces = Vec::new();
        for (values, groups) in inputs.zip(&mut batches) {
            let count = values.len() / self.inputs;
            let columns = TASK_GROUPS / count;
            let pieces_of_batch = groups.chunks_mut(columns * count).enumerate();
            pieces
                .extend(pieces_of_batch.map(|(index, groups)| (&values[index * columns * GROUP..], groups)));
        }
        team::for_each(&mut pieces, |_, (values, groups)| {
            self.cpu.run(Round { values, width: self.inputs, groups })
        });

        // One long run of weights for each thread suits the prefetchers best.
        let share = self.panels.len().div_ceil(rayon::current_num_threads());
        let mut tasks: Vec<_> =
            self.panels.chunks(share).map(|panels| (panels, Vec::with_capacity(rows))).collect();
        for row in result.chunks_mut(outputs) {
            let columns = row.chunks_mut(share * self.cpu.vector_len());
            tasks.iter_mut().zip(columns).for_each(|((_, targets), columns)| targets.push(columns));
        }
        team::for_each(&mut tasks, |_, (panels, targets)| match self.has_dot {
            true => self.cpu.run_with_dot(Task::<true> { matrix: self, panels, batches: &batches, targets }),
            false => self.cpu.run(Task::<false> { matrix: self, panels, batches: &batches, targets }),
        });
        result
    }
}
