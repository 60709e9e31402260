//! See `epilogue.cuh` and `pointwise.cuh`.

use anyhow::Result;

use super::{FLOATS, expect};
use crate::Activation;
use crate::gpu::launch::{Arguments, Grid};
use crate::gpu::{Buffer, Dtype, Trace};

/// What is done to each value, in this order. Buffers of one row apply to every row.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a Buffer>,
    pub activation: Activation,
    /// The frequency and the depth.
    pub snake: Option<[&'a Buffer; 2]>,
    /// A factor for each value, for each row, or for all.
    pub times: Option<&'a Buffer>,
    pub residuals: [Option<&'a Buffer>; 2],
}

impl Epilogue<'_> {
    /// Whether it has no more than an activation and Snake.
    pub(super) fn is_unary(&self) -> bool {
        [self.bias, self.times].iter().chain(&self.residuals).all(Option::is_none)
    }

    /// Whether it has no more than a bias and one residual.
    pub(super) fn only_adds(&self) -> bool {
        self.activation == Activation::Identity
            && self.snake.is_none()
            && self.times.or(self.residuals[1]).is_none()
    }

    /// Those of its buffers that have a value for each column.
    pub(super) fn column_terms(&self) -> [Option<&Buffer>; 3] {
        let [frequency, depth] = self.snake.map_or([None; 2], |both| both.map(Some));
        [self.bias, frequency, depth]
    }

    /// The fields of `Unary`.
    pub(super) fn unary_arguments(&self, width: usize) -> Result<Arguments> {
        let snake = self.snake.map_or([None; 2], |both| both.map(Some));
        expect(&snake, FLOATS, 1, width)?;
        let (activation, slope) = match self.activation {
            Activation::Identity => (0, 0.0),
            Activation::LeakyRelu(slope) => (1, slope),
            Activation::Tanh => (2, 0.0),
            Activation::Gelu => (3, 0.0),
            Activation::Silu => (4, 0.0),
            Activation::Elu => (5, 0.0),
            Activation::TanhGelu => (6, 0.0),
        };
        Ok(Arguments::default().views(snake).words([activation, f32::to_bits(slope)]))
    }

    /// The fields of `Epilogue` that follow this output.
    pub(super) fn arguments(&self, output: &Buffer) -> Result<Arguments> {
        let (Self { bias, times, residuals: [first, second], .. }, rows, width) =
            (*self, output.rows, output.width);
        expect(&[Some(output), first, second], FLOATS, rows, width)?;
        expect(&[bias], FLOATS, 1, width)?;
        if let Some(factors) = times {
            let or_one = |own, full| if own == 1 { 1 } else { full };
            expect(&[times], FLOATS, or_one(factors.rows, rows), or_one(factors.width, width))?;
        }
        Ok(Arguments::default().views([bias, times, first, second]).then(self.unary_arguments(width)?))
    }
}

impl Trace {
    /// A conversion, an activation or Snake that follows a product is done by that product's launch.
    pub fn pointwise(&mut self, input: &Buffer, epilogue: Epilogue, dtype: Dtype) -> Result<Buffer> {
        let output = self.scratch(dtype, input.rows, input.width)?;
        self.pointwise_into(input, epilogue, &output).map(|()| output)
    }

    /// `output` must be memory that the last launch does not read.
    pub fn pointwise_into(&mut self, input: &Buffer, epilogue: Epilogue, output: &Buffer) -> Result<()> {
        expect(&[Some(input)], FLOATS, output.rows, output.width)?;
        let fields = epilogue.arguments(output)?;
        if epilogue.is_unary() && self.fuse_unary(input, epilogue, output)? {
            return Ok(());
        }
        let arguments = Arguments::default().views([Some(output)]).then(fields).views([Some(input)]);
        self.launch("pointwise", Grid::for_fours(input), arguments).map(drop)
    }

    /// The SiLU of the first half of each row, times the second half.
    pub fn swiglu(&mut self, input: &Buffer, dtype: Dtype) -> Result<Buffer> {
        let half = input.width / 2;
        let output = self.scratch(dtype, input.rows, half)?;
        if !self.fuse_gate(input, &output)? {
            let times = Some(&input.columns(half, half)?);
            let epilogue = Epilogue { activation: Activation::Silu, times, ..Epilogue::default() };
            self.pointwise_into(&input.columns(0, half)?, epilogue, &output)?;
        }
        Ok(output)
    }
}
