//! The tensors that a checkpoint must hold, worked out from its configuration.

use std::fmt::Display;

use candle_core::DType;
use indexmap::IndexMap;

/// The two parts of a weight under a weight norm.
pub(super) const MAGNITUDE: &str = "parametrizations.weight.original0";
pub(super) const DIRECTION: &str = "parametrizations.weight.original1";

pub struct Manifest {
    /// What the official files store. Any float type is accepted.
    pub dtype: DType,
    /// The prefix of tensors that may be there, though the model has no use for them.
    pub unused: Option<&'static str>,
    /// A tensor that may be missing.
    pub optional: Option<&'static str>,
    shapes: IndexMap<String, Vec<usize>>,
}

impl Manifest {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, unused: None, optional: None, shapes: IndexMap::new() }
    }

    pub fn add(&mut self, name: impl Display, shape: &[usize]) {
        self.shapes.insert(name.to_string(), shape.to_vec());
    }

    pub fn weight(&mut self, layer: impl Display, shape: &[usize]) {
        self.add(format_args!("{layer}.weight"), shape);
    }

    /// A weight whose first axis is its outputs, and a bias.
    pub fn biased(&mut self, layer: impl Display, shape: &[usize]) {
        self.weight(&layer, shape);
        self.add(format_args!("{layer}.bias"), &shape[..1]);
    }

    /// A convolution's weight under a weight norm.
    pub fn normed(&mut self, layer: impl Display, shape: &[usize; 3]) {
        self.add(format_args!("{layer}.{MAGNITUDE}"), &[shape[0], 1, 1]);
        self.add(format_args!("{layer}.{DIRECTION}"), shape);
    }

    /// The same, with a bias for so many outputs.
    pub fn normed_biased(&mut self, layer: impl Display, shape: &[usize; 3], outputs: usize) {
        self.normed(&layer, shape);
        self.add(format_args!("{layer}.bias"), &[outputs]);
    }

    /// For a file whose weight norms have been multiplied out.
    pub fn with_norms_folded(self) -> Self {
        let kept = self.shapes.into_iter().filter(|(name, _)| !name.ends_with(MAGNITUDE));
        Self {
            shapes: kept.map(|(name, shape)| (name.replace(DIRECTION, "weight"), shape)).collect(),
            ..self
        }
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.shapes.get(name).map(Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.shapes.iter().map(|(name, shape)| (name.as_str(), shape.as_slice()))
    }

    pub fn required(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.iter().filter(|(name, _)| self.optional != Some(name))
    }

    /// The values in all tensors whose names pass `filter`.
    pub fn count(&self, filter: impl Fn(&str) -> bool) -> usize {
        let size = |shape: &[usize]| shape.iter().fold(1, |size: usize, &len| size.saturating_mul(len));
        self.iter()
            .filter(|(name, _)| filter(name))
            .map(|(_, shape)| size(shape))
            .fold(0, usize::saturating_add)
    }
}
