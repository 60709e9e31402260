//! See `signal.cuh`, `depthwise.cuh` and `noise.cuh`.

use anyhow::{Result, ensure};

use super::{Epilogue, FLOATS, expect, expect_settled, have_fours_of};
use crate::gpu::launch::{Arguments, Grid};
use crate::gpu::{Buffer, Dtype, Trace};

/// The words of `Unit`.
pub const UNIT_WORDS: usize = 7;
/// Of each thread.
const DEPTHWISE_ROWS: usize = 4;

/// The rows that a filter reads for each of its own: the first `reach` rows back, and the others `dilation` apart.
/// Outside the signal they are zeros.
#[derive(Clone, Copy)]
pub struct Taps<'a> {
    pub dilation: usize,
    pub reach: usize,
    pub extent: Extent<'a>,
}

#[derive(Clone, Copy)]
pub enum Extent<'a> {
    /// The input is one signal, and the output has so many rows.
    Whole { rows: usize, count: Option<Count<'a>> },
    /// The input has parts of many streams, and lags by `delay` rows. For each slot, `history` has `reach` rows of the
    /// type that the filter reads, [padded](Dtype::padded).
    Streams { units: &'a Buffer, history: &'a Buffer, delay: usize },
}

/// A signal's true length, as a word on the device times `rate`, plus a few rows. The rest of the input reads as
/// zeros, and the rest of the output may be left unwritten.
#[derive(Clone, Copy)]
pub struct Count<'a> {
    pub word: &'a Buffer,
    pub rate: i32,
    pub input_extra: i32,
    pub output_extra: i32,
}

impl Taps<'_> {
    /// Each row reads only itself.
    pub fn none(input: &Buffer) -> Self {
        Self { dilation: 1, reach: 0, extent: Extent::Whole { rows: input.rows, count: None } }
    }

    pub(super) fn output_rows(&self, input: &Buffer) -> usize {
        if let Extent::Whole { rows, .. } = self.extent { rows } else { input.rows }
    }

    /// What is read from the history and written to it, if each unit is from another stream.
    pub(super) fn history_bytes(&self) -> usize {
        let Extent::Streams { units, history, .. } = self.extent else { return 0 };
        2 * units.rows * self.reach * history.width * history.dtype.bytes()
    }

    /// The fields of `Signal`.
    pub(super) fn arguments(&self, input: &Buffer, taps: usize) -> Result<Arguments> {
        let Self { dilation, reach, extent } = *self;
        let (units, history, count, delay) = match extent {
            Extent::Whole { count, .. } => (None, None, count, 0),
            Extent::Streams { units, history, delay } => {
                let is_causal = reach > 0 && (taps - 1) * dilation <= reach;
                ensure!(
                    is_causal && input.rows.is_multiple_of(units.rows),
                    "{input:?} does not suit its taps"
                );
                expect(&[Some(units)], &[Dtype::U32], units.rows, UNIT_WORDS)?;
                let (rows, width) = (history.rows.next_multiple_of(reach), input.dtype.padded(input.width));
                expect(&[Some(history)], &[input.dtype], rows, width)?;
                (Some(units), Some(history), None, delay)
            }
        };
        let word = count.map(|count| count.word);
        expect(&[word], &[Dtype::U32], 1, 1)?;
        expect_settled(&[units, word])?;
        let lengths = count.map_or([0; 3], |count| [count.rate, count.input_extra, count.output_extra]);
        Ok(Arguments::default()
            .views([Some(input), units, history, word])
            .counts([taps, dilation, reach, delay])
            .words(lengths.map(i32::cast_unsigned)))
    }
}

impl Trace {
    /// Convolves each channel with its own column of `filters`. With none, it gives each row's first tap.
    pub fn depthwise(
        &mut self,
        filters: Option<&Buffer>,
        input: &Buffer,
        taps: Taps,
        epilogue: Epilogue,
        dtype: Dtype,
    ) -> Result<Buffer> {
        let output = self.scratch(dtype, taps.output_rows(input), input.width)?;
        self.depthwise_into(filters, input, taps, epilogue, &output).map(|()| output)
    }

    pub fn depthwise_into(
        &mut self,
        filters: Option<&Buffer>,
        input: &Buffer,
        taps: Taps,
        epilogue: Epilogue,
        output: &Buffer,
    ) -> Result<()> {
        let count = filters.map_or(1, Buffer::height);
        expect(&[Some(input)], FLOATS, input.rows, input.width)?;
        expect(&[Some(output)], FLOATS, taps.output_rows(input), input.width)?;
        expect(&[filters], FLOATS, count, input.width)?;
        let is_usual = Epilogue { bias: None, ..epilogue }.is_unary()
            && have_fours_of(Dtype::F16, &[Some(input), Some(output)])
            && have_fours_of(Dtype::F32, &[filters]);
        let arguments = Arguments::default()
            .views([Some(output)])
            .then(epilogue.arguments(output)?)
            .then(taps.arguments(input, count)?)
            .views([filters])
            .words([is_usual.into()]);
        let own_rows = if is_usual { DEPTHWISE_ROWS } else { 1 };
        let grid = Grid::for_items(output.rows.div_ceil(own_rows) * output.width.div_ceil(4));
        self.launch("depthwise", grid, arguments)?.activation_bytes += taps.history_bytes();
        Ok(())
    }

    /// A normal random number for each of so many rows, from each stream's source with this index.
    pub fn noise(&mut self, units: &Buffer, rows: usize, source: u32, delay: usize) -> Result<Buffer> {
        ensure!(rows.is_multiple_of(units.rows), "{rows} rows do not suit {units:?}");
        expect(&[Some(units)], &[Dtype::U32], units.rows, UNIT_WORDS)?;
        let output = self.scratch(Dtype::F32, rows, 1)?;
        let arguments =
            Arguments::default().views([Some(&output), Some(units)]).words([source, delay as u32]);
        self.launch("noise", Grid::for_items(rows), arguments)?;
        Ok(output)
    }
}
