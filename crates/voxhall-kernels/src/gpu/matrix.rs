//! Weights on a device, and their products, which are cuBLAS's.

use anyhow::{Result, bail, ensure};
use half::bf16;
use rayon::prelude::*;

use super::program::run_once;
use super::{Buffer, Command, Dtype, Epilogue, Gemm, Gpu, Trace};
use crate::Activation;
use crate::int8::rotation_run;

/// Tensor cores want sizes in multiples of this.
const TILE: usize = 16;
/// Weights are converted in pieces of about this many, so that loading needs little memory.
const PIECE: usize = 1 << 24;

pub struct Matrix {
    /// `[outputs, inputs]`, padded with zeros.
    weights: Buffer,
    /// Only for `I8`: what one step of each row's bytes is worth.
    scales: Option<Buffer>,
    inputs: usize,
    outputs: usize,
}

impl Matrix {
    /// `values` is `[outputs, inputs]`, and `dtype` is `F32`, `Bf16` or `I8`.
    pub fn new(gpu: &Gpu, dtype: Dtype, inputs: usize, values: &[f32]) -> Result<Self> {
        let (outputs, piece_rows) = (values.len() / inputs, PIECE.div_ceil(inputs));
        let width = if dtype == Dtype::I8 { inputs.next_multiple_of(TILE) } else { inputs };
        let weights = gpu.zeros(dtype, outputs.next_multiple_of(TILE), width)?;
        let scales = (dtype == Dtype::I8).then(|| gpu.zeros(Dtype::F32, outputs, 1)).transpose()?;
        for (first, piece) in (0..).step_by(piece_rows).zip(values.chunks(piece_rows * inputs)) {
            let target = weights.rows(first, piece.len() / inputs)?;
            match (dtype, &scales) {
                (Dtype::F32, _) => target.write(piece)?,
                (Dtype::Bf16, _) => {
                    let narrow = piece.par_iter().with_min_len(1 << 16).map(|&value| bf16::from_f32(value));
                    target.write(&narrow.collect::<Vec<_>>())?;
                }
                (_, Some(scales)) => {
                    let (floats, scales) =
                        (gpu.upload(Dtype::F32, inputs, piece)?, scales.rows(first, target.rows)?);
                    run_once(gpu, |trace| trace.quantise(&floats, rotation_run(width), &target, &scales))?;
                }
                _ => bail!("weights cannot be {dtype:?}"),
            }
        }
        Ok(Self { weights, scales: scales.map(|scales| scales.reshape(1)).transpose()?, inputs, outputs })
    }

    /// The dtype of input that needs no conversion.
    pub fn input_dtype(&self) -> Dtype {
        if self.weights.dtype == Dtype::Bf16 { Dtype::Bf16 } else { Dtype::F32 }
    }
}

impl Epilogue<'_> {
    fn is_idle(&self) -> bool {
        let [first, second] = self.residuals;
        [self.row_scales, self.column_scales, self.bias, self.times, first, second]
            .iter()
            .all(Option::is_none)
            && self.snake.is_none()
            && self.activation == Activation::Identity
    }
}

impl Trace {
    /// `input · weightsᵀ`, then `epilogue`, which must have no scales of its own. The result is `F32`.
    pub fn multiply(&mut self, matrix: &Matrix, input: &Buffer, epilogue: Epilogue) -> Result<Buffer> {
        let (input, row_scales) = self.prepare(matrix, input)?;
        let dtype = if row_scales.is_some() { Dtype::I32 } else { Dtype::F32 };
        let sums = self.scratch(dtype, input.rows, matrix.weights.rows)?;
        self.gemm(matrix, &input, &sums, false)?;
        let epilogue =
            Epilogue { row_scales: row_scales.as_ref(), column_scales: matrix.scales.as_ref(), ..epilogue };
        let sums = sums.columns(0, matrix.outputs)?;
        if epilogue.is_idle() && sums.is_packed() {
            Ok(sums)
        } else {
            self.pointwise(&sums, epilogue, Dtype::F32)
        }
    }

    /// Adds the product and its bias to `total`, which it may overwrite.
    pub fn accumulate(
        &mut self,
        matrix: &Matrix,
        input: &Buffer,
        bias: Option<&Buffer>,
        total: Buffer,
    ) -> Result<Buffer> {
        if bias.is_some() || matrix.scales.is_some() || matrix.weights.rows != matrix.outputs {
            return self.multiply(
                matrix,
                input,
                Epilogue { bias, residuals: [Some(&total), None], ..Epilogue::default() },
            );
        }
        let (input, _) = self.prepare(matrix, input)?;
        self.gemm(matrix, &input, &total, true).map(|()| total)
    }

    /// The input in the weights' dtype, and for bytes the scale of each row.
    fn prepare(&mut self, matrix: &Matrix, input: &Buffer) -> Result<(Buffer, Option<Buffer>)> {
        ensure!(input.width == matrix.inputs, "a layer of {} channels was given {input:?}", matrix.inputs);
        let Buffer { dtype, width, .. } = matrix.weights;
        if dtype == Dtype::I8 {
            let (bytes, scales) =
                (self.scratch(dtype, input.rows, width)?, self.scratch(Dtype::F32, input.rows, 1)?);
            return self
                .quantise(input, rotation_run(width), &bytes, &scales)
                .map(|()| (bytes, Some(scales)));
        }
        Ok((
            if input.dtype == dtype {
                input.clone()
            } else {
                self.pointwise(input, Epilogue::default(), dtype)?
            },
            None,
        ))
    }

    /// A row-major matrix is its own transpose in BLAS's terms, so this asks for `weights · inputᵀ`.
    fn gemm(&mut self, matrix: &Matrix, input: &Buffer, output: &Buffer, accumulates: bool) -> Result<()> {
        let weights = &matrix.weights;
        let sums = if weights.dtype == Dtype::I8 { Dtype::I32 } else { Dtype::F32 };
        ensure!(
            (output.dtype, output.rows, output.width) == (sums, input.rows, weights.rows),
            "a product does not fit {output:?}"
        );
        let [a, b, c] =
            [weights, input, output].map(|buffer| anyhow::Ok((self.address(buffer)?, buffer.stride as u32)));
        let [m, n, k] = [weights.rows, input.rows, weights.width].map(|size| size as u32);
        let (dtype, is_rounded) = (weights.dtype, !self.is_exact);
        self.commands.push(Command::Gemm(Gemm {
            dtype,
            is_rounded,
            accumulates,
            m,
            n,
            k,
            a: a?,
            b: b?,
            c: c?,
        }));
        Ok(())
    }
}
