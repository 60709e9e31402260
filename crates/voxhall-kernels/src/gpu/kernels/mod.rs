//! A function for each kernel in `cuda/`, which checks the shapes that keep it within its buffers.

mod attention;
mod gather;
mod gemm;
mod normalise;
mod pointwise;
mod sample;
mod signal;
mod tiles;
mod whole_signal;

use anyhow::{Result, ensure};

use super::{Buffer, Dtype};
pub use attention::{Attention, Cache, POSITION_WORDS, Rotation};
pub(super) use gemm::{Product, RowScales};
pub use normalise::Norm;
pub use pointwise::Epilogue;
pub use sample::{DRAW_WORDS, SETTING_WORDS, Sampling};
pub use signal::{Count, Extent, Taps, UNIT_WORDS};
pub use tiles::MOST_TILINGS;

const FLOATS: &[Dtype] = &[Dtype::F32, Dtype::Bf16, Dtype::F16];

/// Whether each buffer that is given suits code that is written for just this type.
fn have_fours_of(dtype: Dtype, buffers: &[Option<&Buffer>]) -> bool {
    buffers.iter().flatten().all(|buffer| buffer.dtype == dtype && !buffer.is_ragged())
}

/// Checks each buffer that is given.
fn expect(buffers: &[Option<&Buffer>], dtypes: &[Dtype], rows: usize, width: usize) -> Result<()> {
    for buffer in buffers.iter().flatten() {
        let is_right = dtypes.contains(&buffer.dtype) && (buffer.rows, buffer.width) == (rows, width);
        ensure!(is_right, "a kernel wanted {rows}x{width} of {dtypes:?}, and was given {buffer:?}");
        ensure!(buffer.row_scales().is_none(), "only a product can read {buffer:?}");
    }
    Ok(())
}

/// Checks what a kernel reads while earlier launches still run. No launch of the step may write it.
fn expect_settled(buffers: &[Option<&Buffer>]) -> Result<()> {
    for buffer in buffers.iter().flatten() {
        ensure!(!buffer.is_intermediate(), "{buffer:?} must be an input or a constant");
    }
    Ok(())
}
