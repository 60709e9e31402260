//! SNAC's sizes, and the tensors that follow from them.

use anyhow::{Context, Result, ensure};
use candle_core::DType;
use serde::Deserialize;
use voxhall_nn::weights::Manifest;

use super::{FRAME_ROWS, LEVELS, SETTINGS};
use crate::source::files::Files;

pub(super) const TAPS: usize = 7;

#[derive(Debug, Deserialize, PartialEq)]
pub(crate) struct Config {
    pub sampling_rate: u32,
    pub codebook_size: usize,
    pub(super) encoder_rates: Vec<usize>,
    pub(super) decoder_rates: Vec<usize>,
    encoder_dim: usize,
    decoder_dim: usize,
    codebook_dim: usize,
    vq_strides: Vec<usize>,
    attn_window_size: Option<usize>,
    noise: bool,
    depthwise: bool,
}

impl Config {
    pub fn official() -> Self {
        Self {
            sampling_rate: 24_000,
            codebook_size: 4096,
            encoder_rates: vec![2, 4, 8, 8],
            decoder_rates: vec![8, 8, 4, 2],
            encoder_dim: 48,
            decoder_dim: 1024,
            codebook_dim: 8,
            vq_strides: vec![4, 2, 1],
            attn_window_size: None,
            noise: true,
            depthwise: true,
        }
    }

    pub fn read(files: &Files) -> Result<Self> {
        let config: Self = files.json(SETTINGS)?;
        config.check().with_context(|| format!("its {SETTINGS} is wrong")).map(|()| config)
    }

    fn check(&self) -> Result<()> {
        let Self { encoder_dim, decoder_dim, codebook_dim, codebook_size, .. } = *self;
        let is_plain = self.attn_window_size.is_none() && self.noise && self.depthwise;
        ensure!(
            is_plain && self.vq_strides == Self::official().vq_strides,
            "it is not built like the 24 kHz SNAC"
        );
        let are_sound = |rates: &[usize]| {
            (1..=5).contains(&rates.len()) && rates.iter().all(|rate| [2, 4, 6, 8].contains(rate))
        };
        ensure!(
            [encoder_dim, decoder_dim, codebook_dim, codebook_size]
                .iter()
                .all(|size| (1..=1 << 14).contains(size))
                && are_sound(&self.encoder_rates)
                && are_sound(&self.decoder_rates)
                && self.encoder_rates.iter().product::<usize>() == self.hop()
                && decoder_dim.is_multiple_of(1 << self.decoder_rates.len())
                && voxhall_audio::SAMPLE_RATES.contains(&self.sampling_rate),
            "its sizes are out of range"
        );
        Ok(())
    }

    /// Samples for each code of the last level.
    pub fn hop(&self) -> usize {
        self.decoder_rates.iter().product()
    }

    /// In samples.
    pub fn frame(&self) -> usize {
        FRAME_ROWS * self.hop()
    }

    pub fn manifest(&self) -> Manifest {
        let mut manifest = Manifest::new(DType::F32);
        let (list, mut width) = (&mut manifest, self.encoder_dim);
        conv(list, "encoder.block.0", [width, 1, TAPS]);
        for (index, rate) in (1..).zip(&self.encoder_rates) {
            let block = format!("encoder.block.{index}.block");
            residual_units(list, &block, 0, width);
            list.add(format!("{block}.3.alpha"), &[1, width, 1]);
            conv(list, &format!("{block}.4"), [2 * width, width, 2 * rate]);
            width *= 2;
        }
        conv(list, &format!("encoder.block.{}", self.encoder_rates.len() + 1), [width, 1, TAPS]);
        for level in (0..LEVELS.len()).map(|level| format!("quantizer.quantizers.{level}")) {
            conv(list, &format!("{level}.in_proj"), [self.codebook_dim, width, 1]);
            conv(list, &format!("{level}.out_proj"), [width, self.codebook_dim, 1]);
            list.weight(format!("{level}.codebook"), &[self.codebook_size, self.codebook_dim]);
        }
        conv(list, "decoder.model.0", [width, 1, TAPS]);
        conv(list, "decoder.model.1", [self.decoder_dim, width, 1]);
        width = self.decoder_dim;
        for (index, rate) in (2..).zip(&self.decoder_rates) {
            let block = format!("decoder.model.{index}.block");
            list.add(format!("{block}.0.alpha"), &[1, width, 1]);
            list.normed(format!("{block}.1"), &[width, width / 2, 2 * rate]);
            width /= 2;
            list.add(format!("{block}.1.bias"), &[width]);
            list.normed(format!("{block}.2.linear"), &[width, width, 1]);
            residual_units(list, &block, 3, width);
        }
        let last = self.decoder_rates.len() + 2;
        list.add(format!("decoder.model.{last}.alpha"), &[1, width, 1]);
        conv(list, &format!("decoder.model.{}", last + 1), [1, width, TAPS]);
        manifest
    }
}

fn conv(list: &mut Manifest, name: &str, shape: [usize; 3]) {
    list.normed(name, &shape);
    list.add(format!("{name}.bias"), &shape[..1]);
}

fn residual_units(list: &mut Manifest, block: &str, first: usize, width: usize) {
    for unit in (first..first + 3).map(|index| format!("{block}.{index}.block")) {
        list.add(format!("{unit}.0.alpha"), &[1, width, 1]);
        conv(list, &format!("{unit}.1"), [width, 1, TAPS]);
        list.add(format!("{unit}.2.alpha"), &[1, width, 1]);
        conv(list, &format!("{unit}.3"), [width, width, 1]);
    }
}
