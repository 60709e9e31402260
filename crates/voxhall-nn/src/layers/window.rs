//! The rows that a convolution reads, which need not lie in one tensor.

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use voxhall_kernels::Rows;

use crate::backend::Values;

/// `padding` rows of zeros, the carried rows, the fresh rows, then zeros without end.
pub(crate) struct Window {
    pub padding: usize,
    pub carried: Option<Tensor>,
    pub fresh: Option<Tensor>,
}

pub(crate) struct BorrowedWindow<'a> {
    padding: usize,
    parts: [Option<Values<'a>>; 2],
}

impl Window {
    pub fn whole(signal: &Tensor) -> Self {
        Self { padding: 0, carried: None, fresh: Some(signal.clone()) }
    }

    pub fn check_width(&self, width: usize) -> Result<()> {
        for part in self.carried.iter().chain(&self.fresh) {
            ensure!(part.dims2()?.1 == width, "a layer of {width} channels was given {:?}", part.dims());
        }
        Ok(())
    }

    pub fn to_tensor(&self, rows: usize, width: usize, device: &Device) -> Result<Tensor> {
        let parts = self.carried.iter().chain(&self.fresh).map(|part| part.to_device(device));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        let missing =
            rows.saturating_sub(self.padding + parts.iter().map(|part| part.dims()[0]).sum::<usize>());
        let zeros = |rows| (rows > 0).then(|| Tensor::zeros((rows, width), DType::F32, device)).transpose();
        parts.splice(..0, zeros(self.padding)?);
        parts.extend(zeros(missing)?);
        Ok(Tensor::cat(&parts, 0)?.narrow(0, 0, rows)?)
    }

    pub fn borrow(&self) -> Result<BorrowedWindow<'_>> {
        let [carried, fresh] =
            [&self.carried, &self.fresh].map(|part| part.as_ref().map(Values::of).transpose());
        Ok(BorrowedWindow { padding: self.padding, parts: [carried?, fresh?] })
    }
}

impl BorrowedWindow<'_> {
    pub fn rows(&self) -> Rows<'_> {
        let [carried, fresh] = self.parts.each_ref().map(|part| part.as_deref().unwrap_or_default());
        Rows { padding: self.padding, carried, fresh }
    }
}
