//! See `product.cuh`. A product stays open until the next launch, so that an operation on its result can join it.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::tiles::{Size, Tiling};
use super::{Epilogue, Extent, FLOATS, Norm, Taps, expect, expect_settled, have_fours_of};
use crate::gpu::launch::{Arguments, Work};
use crate::gpu::prefetch::UPCOMING_VIEWS;
use crate::gpu::{Buffer, Dtype, Matrix, Trace};

/// What a product must still multiply each row of its input by.
pub(in crate::gpu) enum RowScales {
    /// What one step of its bytes is worth.
    Steps(Buffer),
    /// The inverse of its RMS, from parts of its sum of squares and an epsilon.
    Energies(Buffer, f32),
}

/// It holds all that it reads, so a second output cannot be given their place.
pub(in crate::gpu) struct Product {
    output: Buffer,
    weights: Buffer,
    tiling: Tiling,
    /// The fields between the output and `Fused`, and those between that and `is_gated`.
    epilogue: Arguments,
    operands: Arguments,
    epsilon: f32,
    /// Whether its own epilogue suits the quick code in `tile_epilogue.cuh`.
    is_usual: bool,
    /// Without the scratch values' bytes.
    work: Work,
}

/// The next operation on a product's result.
#[derive(Default)]
struct Fused<'a> {
    output: Option<&'a Buffer>,
    scale: Option<&'a Buffer>,
    energies: Option<&'a Buffer>,
    unary: Epilogue<'a>,
    is_gated: bool,
}

impl Buffer {
    pub(super) fn row_scales(&self) -> Option<&RowScales> {
        self.lease()?.row_scales.get()
    }

    pub(super) fn set_row_scales(&self, scales: RowScales) {
        self.lease().map(|lease| lease.row_scales.get_or_init(|| scales));
    }
}

impl Trace {
    /// For checking every kernel: later products use this one of their [`tilings`](Matrix::tilings), if it can serve.
    pub fn use_tiling(&mut self, index: usize) {
        self.wanted_tiling = Some(index);
    }

    /// `input · weightsᵀ` and then `epilogue`, in `F32`.
    pub fn multiply(&mut self, matrix: &Matrix, input: &Buffer, epilogue: Epilogue) -> Result<Buffer> {
        self.convolve(matrix, input, Taps::none(input), epilogue, Dtype::F32)
    }

    pub fn convolve(
        &mut self,
        matrix: &Matrix,
        input: &Buffer,
        taps: Taps,
        epilogue: Epilogue,
        dtype: Dtype,
    ) -> Result<Buffer> {
        let (input, weights) = (self.prepare(matrix, input)?, &matrix.weights);
        let (row_steps, energies, epsilon) = match input.row_scales() {
            Some(RowScales::Steps(steps)) => (Some(steps), None, 0.0),
            Some(RowScales::Energies(energies, epsilon)) => (None, Some(energies), *epsilon),
            None => (None, None, 0.0),
        };
        let rows = taps.output_rows(&input);
        let is_row_by_row = |scales: &Buffer| (matrix.taps, taps.reach, rows) == (1, 0, scales.rows);
        ensure!(
            row_steps.or(energies).is_none_or(is_row_by_row),
            "the scales of {input:?} do not fit its rows"
        );

        let size = Size { rows, columns: weights.rows, depth: weights.width * weights.dtype.bytes() };
        let is_plain = (matrix.taps, taps.reach, rows) == (1, 0, input.rows)
            && matches!(taps.extent, Extent::Whole { count: None, .. })
            && input.width == weights.width;
        let (card, wanted) = (self.gpu().card(), self.wanted_tiling.filter(|_| is_plain));
        let tiling = match wanted.and_then(|nth| Tiling::nth(nth, weights.dtype, size, card)) {
            Some(tiling) => tiling,
            None => Tiling::choose(weights.dtype, size, is_plain, card)?,
        };
        let output = self.scratch(dtype, rows, weights.rows)?;
        let [partials, counters] = self.partials(tiling.splits, rows, tiling.columns)?;
        expect_settled(&epilogue.column_terms())?;
        let operands = taps
            .arguments(&input, matrix.taps)?
            .views([Some(weights), row_steps, matrix.steps.as_ref(), energies])
            .views([partials.as_ref(), counters.as_ref()])
            .counts([rows, tiling.splits]);
        let work = Work {
            weight_bytes: weights.bytes(),
            // Partial sums are both written and read.
            activation_bytes: taps.history_bytes() + partials.as_ref().map_or(0, Buffer::bytes),
            multiply_adds: rows * weights.rows * matrix.taps * matrix.inputs,
            dtype: weights.dtype,
            ..Work::default()
        };
        let usual_dtype = if weights.dtype == Dtype::F16 { Dtype::F16 } else { Dtype::F32 };
        let is_usual =
            epilogue.only_adds() && have_fours_of(usual_dtype, &[Some(&output), epilogue.residuals[0]]);
        let epilogue = epilogue.arguments(&output)?;
        let weights = weights.clone();
        let product =
            Product { output: output.clone(), weights, tiling, epilogue, operands, epsilon, is_usual, work };
        self.launch_product(&product, Fused::default())?;
        self.open_product = Some(product);
        Ok(output)
    }

    /// Room for a product's input, whose rows must start on whole copies.
    pub(super) fn operand(&mut self, dtype: Dtype, rows: usize, width: usize) -> Result<Buffer> {
        self.scratch(dtype, rows, dtype.padded(width))?.columns(0, width)
    }

    /// The input, in the weights' type and aligned.
    fn prepare(&mut self, matrix: &Matrix, input: &Buffer) -> Result<Buffer> {
        let dtype = matrix.weights.dtype;
        let width = if input.dtype == Dtype::I8 { dtype.padded(matrix.inputs) } else { matrix.inputs };
        ensure!(input.width == width, "a layer of {} channels was given {input:?}", matrix.inputs);
        if input.dtype == dtype
            && input.address.is_multiple_of(16)
            && input.stride == dtype.padded(input.stride)
        {
            return Ok(input.clone());
        }
        if dtype == Dtype::I8 {
            return self.quantise(input, None);
        }
        let converted = self.operand(dtype, input.rows, width)?;
        self.pointwise_into(input, Epilogue::default(), &converted).map(|()| converted)
    }

    /// The first output is stored only if something reads it.
    fn launch_product(&mut self, product: &Product, fused: Fused) -> Result<()> {
        expect_settled(&fused.unary.column_terms()).and(expect_settled(&[fused.scale]))?;
        let weights = &product.weights;
        let fused_dtype = if weights.dtype == Dtype::I8 { Dtype::F32 } else { weights.dtype };
        let is_usual = product.is_usual
            && have_fours_of(fused_dtype, &[fused.output])
            && (fused.unary.snake.is_none() || weights.dtype == Dtype::F16);
        let snake_width = fused.unary.snake.map_or(0, |[frequency, _]| frequency.width);
        let arguments = Arguments::default()
            .views([None])
            .then(product.epilogue.clone())
            .views([fused.output, fused.scale, fused.energies])
            .then(fused.unary.unary_arguments(snake_width)?)
            .then(product.operands.clone())
            .words([fused.is_gated.into(), is_usual.into(), product.epsilon.to_bits()])
            .views([None; UPCOMING_VIEWS]);
        let work = self.launch(product.tiling.kernel, product.tiling.grid, arguments)?;
        *work =
            Work { activation_bytes: work.activation_bytes + product.work.activation_bytes, ..product.work };
        self.store_if_read(&product.output);
        if let Some(launch) = self.launches.last_mut() {
            launch.cluster = product.tiling.splits as u32;
            launch.weights = Some(weights.address..weights.address + weights.bytes() as u64);
        }
        Ok(())
    }

    /// The open product, if this is all of its result, in any shape.
    fn producer_of(&self, input: &Buffer) -> Option<&Product> {
        self.open_product.as_ref().filter(|Product { output, .. }| {
            let is_same =
                output.lease().zip(input.lease()).is_some_and(|(own, other)| Arc::ptr_eq(own, other));
            is_same && input.is_packed() && input.bytes() == output.bytes()
        })
    }

    /// The same, if its launch could also work across each of the input's rows.
    fn producer_of_rows(&self, input: &Buffer) -> Option<&Product> {
        self.producer_of(input)
            .filter(|product| product.output.rows == input.rows && product.tiling.combines_columns())
    }

    /// Replaces the open product's launch.
    fn fuse(&mut self, fused: Fused) -> Result<bool> {
        let Some(product) = self.open_product.take() else { return Ok(false) };
        self.take_back_launch();
        self.launch_product(&product, fused).map(|()| true)
    }

    // Each of these returns whether the operation could join the product that gave its input.

    pub(super) fn fuse_unary(&mut self, input: &Buffer, unary: Epilogue, output: &Buffer) -> Result<bool> {
        let output = match self.producer_of(input).map(|product| product.output.rows) {
            Some(rows) if rows == output.rows => output.clone(),
            Some(rows) if rows < output.rows && output.is_packed() && output.width.is_multiple_of(4) => {
                output.reshape(rows)?
            }
            _ => return Ok(false),
        };
        self.fuse(Fused { output: Some(&output), unary, ..Fused::default() })
    }

    pub(super) fn fuse_gate(&mut self, input: &Buffer, output: &Buffer) -> Result<bool> {
        Ok(self.producer_of_rows(input).is_some()
            && input.width.is_multiple_of(8)
            && self.fuse(Fused { output: Some(output), is_gated: true, ..Fused::default() })?)
    }

    pub(super) fn fuse_norm(&mut self, input: &Buffer, norm: Norm, output: &Buffer) -> Result<bool> {
        // Until they are normalised, values may be beyond the range of f16.
        let can_wait = norm.shift.is_none() && output.dtype != Dtype::F16;
        // Energies are summed four columns at a time.
        let product = self.producer_of_rows(input).filter(|_| can_wait && input.width.is_multiple_of(4));
        let Some(tiles) = product.map(|product| product.tiling.column_tiles) else { return Ok(false) };
        expect(&[Some(norm.scale)], FLOATS, 1, input.width)?;
        let energies = self.scratch(Dtype::F32, input.rows, tiles)?;
        let (scale, parts) = (Some(norm.scale), Some(&energies));
        self.fuse(Fused { output: Some(output), scale, energies: parts, ..Fused::default() })?;
        output.set_row_scales(RowScales::Energies(energies, norm.epsilon));
        Ok(true)
    }
}
