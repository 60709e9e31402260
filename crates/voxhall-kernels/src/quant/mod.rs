//! Matrix products with weights in ggml's blocks, just as a GGUF file has them.
//!
//! A block is 256 codes of 2 to 8 bits, with a scale for each 32 or 16. The blocks of a vector's worth of outputs
//! are interleaved word by word, so that each lane unpacks its own and no sum is horizontal. Inputs are rounded to
//! bytes with a scale for each 32, which keeps an outlier from coarsening the rest.

mod dot;
mod kind;
mod product;
mod round;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

use crate::storage::Storage;
use crate::vector::LINE;
use crate::{Cpu, team};
pub use kind::QuantKind;
use product::{MOST_ROWS, Task};
use round::{Group, Round};

/// Inputs in a block, and in a group that shares a scale.
const BLOCK: usize = 256;
const GROUP: usize = 32;
/// Words in a group, each of four inputs.
const QUADS: usize = GROUP / 4;
/// The groups that one task rounds: some microseconds of work.
const TASK_GROUPS: usize = 256;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([i32; LINE]);

pub struct QuantMatrix {
    cpu: Cpu,
    has_dot: bool,
    inputs: usize,
    /// For each vector of outputs: its kind, and its first word.
    panels: Vec<(QuantKind, usize)>,
    /// `[panel][block][word][lane]`.
    lines: Storage<Line>,
}

impl QuantMatrix {
    /// Inputs must be a multiple of this.
    pub const INPUT_STEP: usize = BLOCK;
    /// Outputs must come in runs of one kind that are a multiple of this long.
    pub const OUTPUT_STEP: usize = LINE;

    /// `rows` has each output's blocks.
    pub fn new(cpu: Cpu, inputs: usize, rows: &[(QuantKind, &[u8])]) -> Self {
        assert!(inputs > 0 && inputs.is_multiple_of(BLOCK) && rows.len().is_multiple_of(Self::OUTPUT_STEP));
        let (lanes, blocks, mut len) = (cpu.vector_len(), inputs / BLOCK, 0);
        let panel_words = |kind: QuantKind| (blocks * kind.words() * lanes).next_multiple_of(LINE);
        let place = |rows: &[(QuantKind, &[u8])]| {
            let kind = rows[0].0;
            assert!(rows.iter().all(|&(own, row)| own == kind && row.len() == blocks * kind.block_bytes()));
            len += panel_words(kind);
            (kind, len - panel_words(kind))
        };
        let panels: Vec<_> = rows.chunks(lanes).map(place).collect();

        let mut lines = Storage::<Line>::zeroed(len / LINE);
        let mut rest = &mut lines[..];
        let mut parts: Vec<_> =
            panels.iter().filter_map(|&(kind, _)| rest.split_off_mut(..panel_words(kind) / LINE)).collect();
        team::for_each(&mut parts, |panel, lines| {
            let (rows, mut packed) = (&rows[panel * lanes..][..lanes], [0; kind::MOST_BYTES]);
            let (kind, words) = (rows[0].0, bytemuck::cast_slice_mut::<_, i32>(lines));
            for (index, words) in words.chunks_exact_mut(kind.words() * lanes).enumerate() {
                for (lane, (_, row)) in rows.iter().enumerate() {
                    kind.pack(&row[index * kind.block_bytes()..][..kind.block_bytes()], &mut packed);
                    for (words, bytes) in words.chunks_exact_mut(lanes).zip(packed.as_chunks().0) {
                        words[lane] = i32::from_le_bytes(*bytes);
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
