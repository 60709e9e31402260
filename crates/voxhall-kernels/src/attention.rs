//! Self-attention over a whole sequence, with learned offsets for nearby positions.

use rayon::prelude::*;
use rten_simd::{Isa, SimdOp};

use crate::vector::softmax;
use crate::{ConvSpec, Cpu, Lane, PackedConv, Rows};

/// Attention in which a key or value within a window of the query gains an embedding of its distance
/// (Shaw et al., 2018).
pub struct RelativeAttention<'a> {
    /// Each row holds the queries, the keys and the values of all heads. Queries are already scaled.
    pub projected: &'a [f32],
    pub heads: usize,
    pub head_width: usize,
    /// `[2 · window + 1][head_width]`, shared by the heads.
    pub key_offsets: &'a [f32],
    pub value_offsets: &'a [f32],
}

impl RelativeAttention<'_> {
    /// Returns `[position][head][head_width]`.
    pub fn run(&self, cpu: Cpu) -> Vec<f32> {
        let heads: Vec<_> = (0..self.heads).into_par_iter().map(|head| self.head(cpu, head)).collect();
        let mut result = Vec::with_capacity(self.projected.len() / 3);
        for start in (0..heads[0].len()).step_by(self.head_width) {
            heads.iter().for_each(|head| result.extend_from_slice(&head[start..][..self.head_width]));
        }
        result
    }

    /// The offsets ride along as extra keys and values, so that each half is one matrix product.
    fn head(&self, cpu: Cpu, head: usize) -> Vec<f32> {
        let (width, stride) = (self.head_width, 3 * self.heads * self.head_width);
        let part = |index: usize| {
            self.projected.chunks(stride).map(move |row| &row[(index * self.heads + head) * width..][..width])
        };
        let queries = part(0).collect::<Vec<_>>().concat();
        let keys: Vec<_> = part(1).chain(self.key_offsets.chunks(width)).collect();
        let values: Vec<_> = part(2).chain(self.value_offsets.chunks(width)).collect();
        let (positions, columns) = (queries.len() / width, keys.len());
        let window = (columns - positions) / 2;

        let mut scores = product(cpu, &queries, width, columns, |key, channel| keys[key][channel]);
        for (query, row) in scores.chunks_mut(columns).enumerate() {
            let (weights, by_offset) = row.split_at_mut(positions);
            let key_at = |offset: usize| (query + offset).checked_sub(window).filter(|&key| key < positions);
            for (offset, score) in by_offset.iter().enumerate() {
                if let Some(key) = key_at(offset) {
                    weights[key] += score;
                }
            }
            cpu.run(Softmax(weights));
            for (offset, weight) in by_offset.iter_mut().enumerate() {
                *weight = key_at(offset).map_or(0.0, |key| weights[key]);
            }
        }
        product(cpu, &scores, columns, width, |channel, value| values[value][channel])
    }
}

struct Softmax<'a>(&'a mut [f32]);

impl SimdOp for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        softmax(isa, self.0);
    }
}

fn product(
    cpu: Cpu,
    rows: &[f32],
    inputs: usize,
    outputs: usize,
    weight: impl Fn(usize, usize) -> f32 + Sync,
) -> Vec<f32> {
    let matrix =
        PackedConv::new(cpu, ConvSpec::linear(inputs, outputs), |output, input, _| weight(output, input));
    let bias = vec![0.0; outputs];
    let lane = Lane {
        rows: rows.len() / inputs,
        input: Rows::new(rows),
        bias: &bias,
        gains: &[],
        residuals: Vec::new(),
    };
    matrix.run(&[lane], None).swap_remove(0)
}
