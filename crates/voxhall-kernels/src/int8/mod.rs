//! Matrix products in 8-bit integers.
//!
//! Language models have a few channels far larger than the rest, which would leave the others no bits.
//! So weights and inputs are both rotated by a Hadamard matrix first. That leaves their product as it is
//! and spreads each large value over many channels, after which one scale for each row is enough, and the
//! inner loop is nothing but integer dot products. Sums are exact, so a row's result is the same in any
//! batch.

mod dot;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
mod quantise;
#[cfg(test)]
mod tests;
mod tile;

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};

use bytemuck::{Pod, Zeroable};
use half::bf16;

use crate::storage::Storage;
use crate::vector::LINE;
use crate::{Cpu, team};
use dot::Unit;
pub(crate) use quantise::rotation_run;
use quantise::{Quantise, Quantised};
use tile::Task;

/// The most inputs whose products cannot overflow a 32-bit sum.
const MAX_INPUTS: usize = 1 << 16;
/// Inputs that one lane of a dot product instruction takes.
const QUAD: usize = 4;
const MOST_SPIKES: usize = 8;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Block([i8; LINE]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([[i8; QUAD]; LINE]);

pub struct Int8Matrix {
    cpu: Cpu,
    unit: Unit,
    inputs: usize,
    /// One for each output.
    scales: Vec<f32>,
    /// The same, or empty.
    bias: Vec<f32>,
    /// `[panel][quad of inputs][column]`.
    weights: Storage<Line>,
    /// `[input][output]`, or empty. See [`Self::with_exact_spikes`].
    columns: Vec<bf16>,
}

/// Up to a tile's height of input rows.
struct Group {
    /// `[block of inputs][row]`, so that the inner loop needs one address register for all rows.
    blocks: Vec<Block>,
    rows: Vec<Quantised>,
}

impl Int8Matrix {
    /// Quantises `weights`, which is `[output][input]`.
    pub fn new(cpu: Cpu, inputs: usize, weights: &[f32]) -> Self {
        Self::on(cpu, Unit::available(cpu)[0], inputs, weights)
    }

    fn on(cpu: Cpu, unit: Unit, inputs: usize, weights: &[f32]) -> Self {
        assert!((1..=MAX_INPUTS).contains(&inputs) && weights.len().is_multiple_of(inputs));
        let (outputs, columns, blocks) = (weights.len() / inputs, unit.columns(), inputs.div_ceil(LINE));
        let panel_lines = blocks * columns / QUAD;
        let mut packed = Storage::<Line>::zeroed(outputs.div_ceil(columns) * panel_lines);
        let mut scales = vec![0.0; outputs];
        let mut panels: Vec<_> = packed.chunks_mut(panel_lines).zip(scales.chunks_mut(columns)).collect();
        team::for_each(&mut panels, |panel, (lines, scales)| {
            let group =
                Group::of(cpu, inputs, &weights[panel * columns * inputs..][..scales.len() * inputs], 0);
            for (block, rows) in group.blocks.chunks(scales.len()).enumerate() {
                for (column, values) in rows.iter().enumerate() {
                    for (quad, values) in (block * LINE / QUAD..).zip(values.0.as_chunks::<QUAD>().0) {
                        let at = quad * columns + column;
                        lines[at / LINE].0[at % LINE] = values.map(|value| value ^ unit.weight_mask());
                    }
                }
            }
            scales.iter_mut().zip(&group.rows).for_each(|(scale, row)| *scale = row.scale);
        });
        Self { cpu, unit, inputs, scales, bias: Vec::new(), weights: packed, columns: Vec::new() }
    }

    pub fn with_bias(self, bias: Vec<f32>) -> Self {
        Self { bias, ..self }
    }

    /// For an input in which a few channels can be thousands of times the rest: those are taken out and
    /// multiplied in floats. That needs the weights again in bf16, of which only those columns are read.
    pub fn with_exact_spikes(self, weights: &[f32]) -> Self {
        let column =
            |input| weights[input..].iter().step_by(self.inputs).map(|&weight| bf16::from_f32(weight));
        Self { columns: (0..self.inputs).flat_map(column).collect(), ..self }
    }

    /// `input · weightsᵀ + bias + residual`, all row-major.
    pub fn multiply(&self, input: &[f32], residual: Option<&[f32]>) -> Vec<f32> {
        assert!(input.len().is_multiple_of(self.inputs), "a row is incomplete");
        let (outputs, height) = (self.scales.len(), self.unit.rows());
        let len = input.len() / self.inputs * outputs;
        assert!(residual.is_none_or(|residual| residual.len() == len), "the residual has another shape");

        // The thread that rounds some rows also starts their sums, so that no pass over the result is serial.
        let mut result = Vec::with_capacity(len);
        let starts = result.spare_capacity_mut()[..len].chunks_mut(height * outputs);
        let mut groups: Vec<_> =
            input.chunks(height * self.inputs).zip(starts).map(|rows| (rows, None)).collect();
        let most_spikes = if self.columns.is_empty() { 0 } else { MOST_SPIKES };
        team::for_each(&mut groups, |index, ((rows, sums), group)| {
            let group = group.insert(Group::of(self.cpu, self.inputs, rows, most_spikes));
            for (row, (input, sums)) in
                (index * height..).zip(group.rows.iter().zip(sums.chunks_mut(outputs)))
            {
                self.start_sums(
                    sums,
                    residual.map(|residual| &residual[row * outputs..][..outputs]),
                    &input.spikes,
                );
            }
        });
        let groups: Vec<_> = groups.into_iter().filter_map(|(_, group)| group).collect();
        // SAFETY: the groups have all the rows, and `start_sums` writes all of each.
        unsafe { result.set_len(len) };

        // One long run of weights for each thread suits the prefetchers best.
        let panels = self.scales.len().div_ceil(self.unit.columns());
        let (tasks, output) = (rayon::current_num_threads().min(panels), AtomicPtr::new(result.as_mut_ptr()));
        team::run(tasks, &|index| {
            let panels = index * panels / tasks..(index + 1) * panels / tasks;
            let task = Task { matrix: self, groups: &groups, panels, output: output.load(Ordering::Relaxed) };
            // SAFETY: the result has a row for each of the groups' rows, and tasks share no panel.
            unsafe { self.unit.run(task) };
        });
        result
    }

    /// Writes all that a row's result has but for the integer product.
    fn start_sums(&self, sums: &mut [MaybeUninit<f32>], residual: Option<&[f32]>, spikes: &[(usize, f32)]) {
        let sums = match residual {
            Some(residual) => sums.write_copy_of_slice(residual),
            None => {
                sums.fill(MaybeUninit::new(0.0));
                // SAFETY: they have just been filled.
                unsafe { sums.assume_init_mut() }
            }
        };
        sums.iter_mut().zip(&self.bias).for_each(|(sum, bias)| *sum += bias);
        for &(input, value) in spikes {
            let column = &self.columns[input * sums.len()..];
            let widen = |weight: &bf16| f32::from_bits(u32::from(weight.to_bits()) << 16);
            sums.iter_mut().zip(column).for_each(|(sum, weight)| *sum += value * widen(weight));
        }
    }
}

impl Group {
    fn of(cpu: Cpu, width: usize, values: &[f32], most_spikes: usize) -> Self {
        let (stride, blocks) = (values.len() / width, width.div_ceil(LINE));
        let (mut scratch, mut blocks) = (vec![0.0; blocks * LINE], vec![Block([0; LINE]); blocks * stride]);
        let rows = values.chunks(width).enumerate().map(|(index, row)| {
            cpu.run(Quantise {
                row,
                most_spikes,
                scratch: &mut scratch,
                blocks: &mut blocks[index..],
                stride,
            })
        });
        Self { rows: rows.collect(), blocks }
    }
}
