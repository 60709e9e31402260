//! See `normalise.cuh`.

use anyhow::{Result, ensure};

use super::{FLOATS, RowScales, expect, expect_settled};
use crate::gpu::launch::{Arguments, Grid};
use crate::gpu::{Buffer, Dtype, Matrix, Trace};
use crate::int8::rotation_run;

/// A row must fit in shared memory.
const WIDEST_ROW: usize = 24 << 10;
/// Of a thread, in each round.
const QUANTISED_CHANNELS: usize = 16;

/// An RMS norm, or with `shift` a layer norm.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub scale: &'a Buffer,
    pub shift: Option<&'a Buffer>,
    pub epsilon: f32,
}

impl Trace {
    pub fn normalise(&mut self, input: &Buffer, norm: Norm, dtype: Dtype) -> Result<Buffer> {
        let output = self.scratch(dtype, input.rows, input.width)?;
        self.normalise_into(input, Some(norm), &output, None).map(|()| output)
    }

    /// The same, in a form that only a product with this matrix can read. Bytes are rounded by the same launch. An
    /// RMS norm between two products of floats needs none: the first scales the channels, and the second the rows.
    pub fn normalise_for(&mut self, matrix: &Matrix, input: &Buffer, norm: Norm) -> Result<Buffer> {
        if matrix.weights.dtype == Dtype::I8 {
            return self.quantise(input, Some(norm));
        }
        let output = self.operand(matrix.weights.dtype, input.rows, input.width)?;
        if !self.fuse_norm(input, norm, &output)? {
            self.normalise_into(input, Some(norm), &output, None)?;
        }
        Ok(output)
    }

    pub(super) fn quantise(&mut self, input: &Buffer, norm: Option<Norm>) -> Result<Buffer> {
        let bytes = self.scratch(Dtype::I8, input.rows, Dtype::I8.padded(input.width))?;
        let steps = self.scratch(Dtype::F32, input.rows, 1)?;
        self.normalise_into(input, norm, &bytes, Some(&steps))?;
        bytes.set_row_scales(RowScales::Steps(steps));
        Ok(bytes)
    }

    /// With `steps`, the output is bytes.
    pub(in crate::gpu) fn normalise_into(
        &mut self,
        input: &Buffer,
        norm: Option<Norm>,
        output: &Buffer,
        steps: Option<&Buffer>,
    ) -> Result<()> {
        let (rows, width) = (input.rows, input.width);
        ensure!(width <= WIDEST_ROW, "a layer has {width} channels, and on a GPU the limit is {WIDEST_ROW}");
        let (scale, shift) = (norm.map(|norm| norm.scale), norm.and_then(|norm| norm.shift));
        expect(&[Some(input)], FLOATS, rows, width)?;
        expect(&[scale, shift], FLOATS, 1, width)?;
        expect_settled(&[scale, shift])?;
        expect(&[steps], FLOATS, rows, 1)?;
        match steps {
            Some(_) => expect(&[Some(output)], &[Dtype::I8], rows, Dtype::I8.padded(width))?,
            None => expect(&[Some(output)], FLOATS, rows, width)?,
        }
        let arguments = Arguments::default()
            .views([Some(output), steps, Some(input), scale, shift])
            .words([norm.map_or(0.0, |norm| norm.epsilon).to_bits(), rotation_run(output.width) as u32]);
        let (kernel, own, most_threads) =
            if steps.is_some() { ("quantise", QUANTISED_CHANNELS, 256) } else { ("normalise", 4, 512) };
        let threads = width.div_ceil(own).next_power_of_two().clamp(32, most_threads);
        let shared_bytes = output.width.next_multiple_of(32 * own) * size_of::<f32>();
        self.launch(kernel, Grid { blocks: rows, threads, shared_bytes }, arguments).map(drop)
    }
}
