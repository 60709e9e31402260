//! Layers in blocks of 2 to 8 bits: a GGUF file's own, which are not rounded a second time, or those of int4.

use anyhow::{Context, Result, ensure};
use candle_core::quantized::{GgmlDType, QTensor};
use rayon::prelude::*;
use voxhall_kernels::{QuantKind, QuantMatrix};

use super::stored::Stored;
use super::{ConvWeights, Entry, Source, Weights};
use crate::Precision;

pub(crate) const BLOCK: usize = QuantMatrix::INPUT_STEP;

impl Entry {
    fn quant(&self) -> Option<(QuantKind, &Stored)> {
        let Source::Stored(stored) = &self.source else { return None };
        let fits = self.shape.len() == 2
            && self.shape[0].is_multiple_of(QuantMatrix::OUTPUT_STEP)
            && self.shape[1].is_multiple_of(BLOCK);
        Some((stored.quant().filter(|_| fits)?, stored))
    }
}

impl Weights<'_> {
    /// `None` unless all these layers can keep their blocks.
    fn quant_layers(&self, names: &[&str]) -> Option<Vec<(&Entry, QuantKind, &Stored)>> {
        self.backend.tuned().filter(|_| self.precision <= Precision::Int8)?;
        let layer = |name: &&str| {
            let entry = self.entry(&format!("{name}.weight")).ok()?;
            let (kind, stored) = entry.quant().filter(|_| self.entry(&format!("{name}.bias")).is_err())?;
            // Whoever asks for int4 wants less than this takes.
            (kind != QuantKind::Q8_0 || self.precision != Precision::Int4).then_some((entry, kind, stored))
        };
        names.iter().map(layer).collect()
    }

    /// For each of these layers that keeps its blocks: its weights, and the bytes that they take.
    pub(crate) fn quant_sizes(&self, names: &[&str]) -> Vec<(usize, usize)> {
        let size = |(entry, kind, _): (&Entry, QuantKind, _)| {
            let weights = entry.shape[0] * entry.width();
            (weights, weights / BLOCK * kind.packed_bytes())
        };
        self.quant_layers(names).into_iter().flatten().map(size).collect()
    }

    /// Layers with one input, as one matrix with their outputs side by side, or in `order`. That must move outputs
    /// only within their layer.
    pub(crate) fn quant_matrix(&self, names: &[&str], order: Option<&[u32]>) -> Result<Option<QuantMatrix>> {
        let Some((layers, cpu)) = self.quant_layers(names).zip(self.backend.tuned()) else {
            return Ok(None);
        };
        let read = |&(entry, kind, stored): &(&Entry, QuantKind, &Stored)| {
            let blocks = stored.blocks(0..entry.shape[0] * entry.width());
            let blocks = blocks.with_context(|| format!("{entry} cannot be read"))?;
            ensure!(kind.is_finite(&blocks), "{entry} is damaged: some of its values are not finite");
            Ok((kind, blocks.len() / entry.shape[0], blocks))
        };
        let read = layers.iter().map(read).collect::<Result<Vec<_>>>()?;
        let mut rows: Vec<_> =
            read.iter().flat_map(|(kind, len, blocks)| blocks.chunks(*len).map(|row| (*kind, row))).collect();
        if let Some(order) = order {
            rows = order.iter().map(|&output| rows[output as usize]).collect();
        }
        Ok(Some(QuantMatrix::new(cpu, layers[0].0.width(), &rows)))
    }

    /// Rounds a layer to four bits, and its last `spared` outputs to six. `None` unless the precision is int4 and the
    /// layer is of whole blocks.
    pub(crate) fn int4_matrix(&self, layer: &ConvWeights, spared: usize) -> Result<Option<QuantMatrix>> {
        const STEP: usize = QuantMatrix::OUTPUT_STEP;
        let (outputs, inputs, _) = layer.weight.dims3()?;
        let fits = layer.bias.is_none() && inputs.is_multiple_of(BLOCK) && outputs.is_multiple_of(STEP);
        let Some(cpu) = self.backend.tuned().filter(|_| fits && self.precision == Precision::Int4) else {
            return Ok(None);
        };
        let round = |first: usize| {
            let is_spared = first + STEP > outputs.saturating_sub(spared);
            let (kind, ggml) =
                if is_spared { (QuantKind::Q6K, GgmlDType::Q6K) } else { (QuantKind::Q4K, GgmlDType::Q4K) };
            let rows = layer.weight.narrow(0, first, STEP)?.squeeze(2)?.force_contiguous()?;
            anyhow::Ok((kind, QTensor::quantize(&rows, ggml)?.data()?.into_owned()))
        };
        let runs =
            (0..outputs / STEP).into_par_iter().map(|run| round(run * STEP)).collect::<Result<Vec<_>>>()?;
        let rows =
            runs.iter().flat_map(|(kind, blocks)| blocks.chunks(blocks.len() / STEP).map(|row| (*kind, row)));
        Ok(Some(QuantMatrix::new(cpu, inputs, &rows.collect::<Vec<_>>())))
    }
}

#[cfg(test)]
mod tests {
    use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
    use candle_core::{Device, Tensor};

    use crate::weights::{Checkpoint, ConvWeights, Gguf};
    use crate::{Backend, Precision, read_back};

    #[test]
    fn int4_rounds_to_four_bits_and_spares_the_last_outputs() {
        let mut rng = fastrand::Rng::with_seed(2);
        let values: Vec<_> = (0..32 * 256).map(|_| rng.f32() + rng.f32() - 1.0).collect();
        let matrix = Tensor::from_vec(values, (32, 256), &Device::Cpu).unwrap();
        let checkpoint = Checkpoint { tensors: Default::default() };
        let round = |precision, matrix: &Tensor| {
            checkpoint
                .root(Backend::fastest(), precision)
                .int4_matrix(&ConvWeights::of_matrix(matrix).unwrap(), 16)
                .unwrap()
        };
        let units: Vec<_> = (0..256 * 256).map(|at| f32::from(at / 256 == at % 256)).collect();
        let found = round(Precision::Int4, &matrix).unwrap().multiply(&units, None);
        let found = Tensor::from_vec(found, (256, 32), &Device::Cpu).unwrap().t().unwrap();
        let [four, six] = [0, 16].map(|first| {
            let energy = |x: &Tensor| {
                read_back::<f32>(&x.narrow(0, first, 16).unwrap()).unwrap().iter().map(|x| x * x).sum::<f32>()
            };
            10.0 * (energy(&matrix) / energy(&(&found - &matrix).unwrap())).log10()
        });
        assert!((21.0..26.0).contains(&four) && six > 33.0, "{four} {six}");
        assert!(
            round(Precision::Int8, &matrix).is_none()
                && round(Precision::Int4, &matrix.narrow(1, 0, 64).unwrap()).is_none()
        );
    }

    #[test]
    fn a_files_blocks_are_multiplied_as_candle_reads_them() {
        let (mut rng, mut file) = (fastrand::Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
        let kinds = [
            ("a.weight", GgmlDType::Q4K),
            ("b.weight", GgmlDType::Q6K),
            ("c.weight", GgmlDType::Q5K),
            ("d.weight", GgmlDType::Q8_0),
            ("e.weight", GgmlDType::Q4_0),
            ("f.weight", GgmlDType::Q3K),
            ("g.weight", GgmlDType::Q2K),
            ("h.weight", GgmlDType::Q5_1),
        ];
        let tensors = kinds.map(|(name, kind)| {
            let values = (0..16 * 512).map(|at| (rng.f32() - 0.4) * (1 + at / 16 % 7) as f32).collect();
            (
                name,
                QTensor::quantize(&Tensor::from_vec(values, (16, 512), &Device::Cpu).unwrap(), kind).unwrap(),
            )
        });
        gguf_file::write(&mut file, &[], &tensors.each_ref().map(|(name, tensor)| (*name, tensor))).unwrap();
        let gguf = Gguf::open(file.path()).unwrap();
        let checkpoint = Checkpoint {
            tensors: kinds.map(|(name, _)| (name.to_owned(), gguf.entry(name).unwrap().unwrap())).into(),
        };

        let rows = tensors.each_ref().map(|(_, tensor)| tensor.dequantize(&Device::Cpu).unwrap());
        let wanted: Vec<f32> = read_back(&Tensor::cat(&rows[..7], 0).unwrap().t().unwrap()).unwrap();
        let units: Vec<_> = (0..512 * 512).map(|at| f32::from(at / 512 == at % 512)).collect();
        for backend in Backend::available().into_iter().filter(|backend| backend.tuned().is_some()) {
            let weights = checkpoint.root(backend, Precision::Int8);
            let found = weights
                .quant_matrix(&["a", "b", "c", "d", "e", "f", "g"], None)
                .unwrap()
                .unwrap()
                .multiply(&units, None);
            assert!(
                found.len() == wanted.len() && found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-5)
            );
            assert_eq!(
                weights.quant_sizes(&["a", "b", "d"]),
                [152, 216, 288].map(|bytes| (32 * 256, 32 * bytes))
            );
            assert!(checkpoint.root(backend, Precision::Int4).quant_sizes(&["d"]).is_empty());
            assert!(weights.quant_matrix(&["a", "h"], None).unwrap().is_none());
            assert!(checkpoint.root(backend, Precision::F32).quant_matrix(&["a"], None).unwrap().is_none());
        }
    }
}
