//! Tables of vectors, one for each codebook.

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

pub(crate) struct Codebooks(Vec<Tensor>);

impl Codebooks {
    /// The code that adds nothing to a [`sum`](Self::sum). candle looks it up as zeros.
    pub const NONE: u32 = u32::MAX;

    /// Each table is `[codes, channels]`, in any float type.
    pub fn new(tables: impl IntoIterator<Item = Result<Tensor>>) -> Result<Self> {
        Ok(Self(tables.into_iter().collect::<Result<_>>()?))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn lookup(&self, book: usize, codes: &Tensor) -> Result<Tensor> {
        Ok(self.0[book].index_select(codes, 0)?.to_dtype(DType::F32)?)
    }

    /// Each row's vectors side by side. `codes` is `[rows, books]`.
    pub fn join(&self, codes: &Tensor) -> Result<Tensor> {
        Ok(Tensor::cat(&self.lookup_each(codes)?, 1)?.contiguous()?)
    }

    /// Adds up each row's vectors. `codes` is `[rows, books]`.
    pub fn sum(&self, codes: &Tensor) -> Result<Tensor> {
        let vectors = self.lookup_each(codes)?.into_iter().map(Ok);
        vectors.reduce(|sum, next| Ok((sum? + next?)?)).context("there are no codebooks")?
    }

    fn lookup_each(&self, codes: &Tensor) -> Result<Vec<Tensor>> {
        let by_book = codes.t()?.contiguous()?;
        (0..self.len()).map(|book| self.lookup(book, &by_book.get(book)?)).collect()
    }
}
