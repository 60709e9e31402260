//! Weights by name, read a tensor at a time, so that loading never holds a second copy of a model.

mod conv;
mod gguf;
mod listing;
mod manifest;
mod pickle;
mod quant;
mod random;
mod safetensors;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Tensor};

use crate::backend::from_rows;
use crate::{Backend, Precision};
pub use conv::ConvWeights;
pub use gguf::Gguf;
pub use listing::Listing;
pub use manifest::Manifest;
use manifest::{DIRECTION, MAGNITUDE};
pub(crate) use quant::BLOCK;
use stored::{Stored, WeightsFile};

/// Keeps a direction of all zeros from being divided by zero.
const LEAST_NORM: f64 = 1e-20;

pub struct Checkpoint {
    pub(crate) tensors: HashMap<String, Entry>,
}

/// A tensor that has not been read yet.
#[derive(Clone)]
pub struct Entry {
    name: Arc<str>,
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: DType,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Stored(Stored),
    Random,
    Zeros,
}

impl Checkpoint {
    /// Opens safetensors or PyTorch files, and checks that they hold just what `manifest` lists.
    pub fn from_files(paths: &[PathBuf], manifest: &Manifest) -> Result<Self> {
        Listing::of_files(paths, |name| Some(name.to_owned()))?.check(manifest)
    }

    /// Weights that are a function of each tensor's name, for tests and benchmarks.
    pub fn random(manifest: &Manifest) -> Self {
        Self::made_up(manifest, &Source::Random)
    }

    /// The same, or zeros, which are quicker to make, if the backend would not keep them.
    pub fn random_for(backend: Backend, manifest: &Manifest) -> Self {
        let is_kept = backend.gpu().is_none_or(|gpu| gpu.keeps_data());
        Self::made_up(manifest, if is_kept { &Source::Random } else { &Source::Zeros })
    }

    fn made_up(manifest: &Manifest, source: &Source) -> Self {
        let entry = |(name, shape): (&str, &[usize])| {
            (
                name.to_owned(),
                Entry {
                    name: name.into(),
                    shape: shape.to_vec(),
                    dtype: manifest.dtype,
                    source: source.clone(),
                },
            )
        };
        Self { tensors: manifest.required().map(entry).collect() }
    }

    pub fn root(&self, backend: Backend, precision: Precision) -> Weights<'_> {
        Weights { checkpoint: self, prefix: String::new(), backend, precision }
    }
}

impl Entry {
    fn at(
        file: &Arc<WeightsFile>,
        name: &str,
        shape: Vec<usize>,
        kind: GgmlDType,
        offset: u64,
    ) -> Result<Self> {
        let dtype = match kind {
            GgmlDType::BF16 => DType::BF16,
            GgmlDType::F16 => DType::F16,
            _ => DType::F32,
        };
        Ok(Self {
            source: Source::Stored(file.place(name, &shape, kind, offset)?),
            name: name.into(),
            shape,
            dtype,
        })
    }

    /// Reads some rows as `f32`.
    pub fn rows(&self, indices: impl IntoIterator<Item = u32>) -> Result<Tensor> {
        let rows = indices.into_iter().map(|index| self.row(index)).collect::<Result<Vec<_>>>()?;
        Ok(Tensor::from_vec(rows.concat(), (rows.len(), self.width()), &Device::Cpu)?)
    }

    /// Reads a range of rows in another type, a few at a time, so that a large table is never whole in `f32`.
    pub fn rows_as(&self, rows: Range<usize>, dtype: DType) -> Result<Tensor> {
        const AT_ONCE: usize = 1024;
        ensure!(rows.end <= self.shape[0], "{self} has no row {}", rows.end - 1);
        let width = self.width();
        let table = Tensor::zeros((rows.len(), width), dtype, &Device::Cpu)?;
        for first in rows.clone().step_by(AT_ONCE) {
            let values = self.values(first * width..rows.end.min(first + AT_ONCE) * width)?;
            table.slice_set(&from_rows(values, width)?.to_dtype(dtype)?, 0, first - rows.start)?;
        }
        Ok(table)
    }

    pub fn width(&self) -> usize {
        self.shape[1..].iter().product()
    }

    pub fn row(&self, index: u32) -> Result<Vec<f32>> {
        let (index, width) = (index as usize, self.width());
        ensure!(index < self.shape[0], "{self} has no row {index}");
        self.values(index * width..(index + 1) * width)
    }

    pub fn read(&self) -> Result<Tensor> {
        Ok(Tensor::from_vec(self.values(0..self.shape.iter().product())?, &self.shape[..], &Device::Cpu)?)
    }

    fn values(&self, range: Range<usize>) -> Result<Vec<f32>> {
        let values = match &self.source {
            Source::Stored(stored) => stored.read(range).with_context(|| format!("{self} cannot be read"))?,
            Source::Random => random::values(&self.name, &self.shape, self.dtype, range),
            Source::Zeros => return Ok(vec![0.0; range.len()]),
        };
        let is_finite = values.iter().fold(true, |all, value| all & value.is_finite());
        ensure!(is_finite, "{self} is damaged: some of its values are not finite");
        Ok(values)
    }
}

impl Display for Entry {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Source::Stored(stored) = &self.source {
            write!(out, "{}: ", stored.path().display())?;
        }
        write!(out, "the tensor {}", self.name)
    }
}

/// The tensors under one prefix, and how layers made from them will run.
#[derive(Clone)]
pub struct Weights<'a> {
    checkpoint: &'a Checkpoint,
    prefix: String,
    pub backend: Backend,
    pub precision: Precision,
}

impl Weights<'_> {
    pub fn at(&self, part: impl Display) -> Self {
        Self { prefix: format!("{}{part}.", self.prefix), ..*self }
    }

    /// The tensors whose names go on with just this.
    pub fn starting(&self, start: &str) -> Self {
        Self { prefix: format!("{}{start}", self.prefix), ..*self }
    }

    /// The same weights, for layers that must keep at least this precision.
    pub fn at_least(&self, precision: Precision) -> Self {
        Self { precision: self.precision.max(precision), ..self.clone() }
    }

    /// The same weights, for layers that stay on the CPU beside a GPU.
    pub fn on_host(&self) -> Self {
        let backend = self.backend.host();
        Self {
            backend,
            precision: backend.precision(Some(self.precision)).unwrap_or(Precision::F32),
            ..self.clone()
        }
    }

    pub fn entry(&self, name: &str) -> Result<&Entry> {
        let name = format!("{}{name}", self.prefix);
        self.checkpoint.tensors.get(&name).with_context(|| format!("the tensor {name} is missing"))
    }

    /// In `f32`.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.entry(name)?.read()
    }

    /// In the type that it is stored in.
    pub fn compact(&self, name: &str) -> Result<Tensor> {
        Ok(self.tensor(name)?.to_dtype(self.entry(name)?.dtype)?)
    }

    /// A convolution or linear layer, with its bias if it has one.
    pub fn layer(&self, name: impl Display) -> Result<ConvWeights> {
        let layer = self.at(name);
        let weight = match layer.entry(DIRECTION) {
            // The norm is of each index of the first axis, whatever that axis stands for.
            Ok(direction) => {
                let direction = direction.read()?;
                let lengths = direction.sqr()?.sum_keepdim((1, 2))?.sqrt()?.maximum(LEAST_NORM)?;
                direction.broadcast_mul(&(layer.tensor(MAGNITUDE)? / lengths)?)?
            }
            Err(_) => layer.tensor("weight")?,
        };
        let weight = if weight.rank() == 2 { weight.unsqueeze(2)? } else { weight };
        let bias = layer.entry("bias").ok().map(Entry::read).transpose()?;
        Ok(ConvWeights { weight, bias, dilation: 1 })
    }
}
