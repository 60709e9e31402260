//! Random weights as a function of a tensor's name and an index. `tools/random_weights.py` is its twin.

use std::borrow::Cow;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use candle_core::DType;
use half::bf16;
use half::vec::HalfFloatVecExt;
use rayon::prelude::*;
use safetensors::{Dtype, View};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Checkpoint, Entry, MAGNITUDE, Manifest};
use crate::noise::Noise;

const VALUES_PER_TASK: usize = 1 << 16;

/// The middle and half the width of a tensor's values, such that a signal neither dies nor saturates.
fn bounds(name: &str, shape: &[usize]) -> (f32, f32) {
    let unit_gain = (3.0 / shape[1..].iter().product::<usize>() as f64).sqrt();
    match shape {
        _ if name.ends_with("bias") => (0.0, 0.1),
        _ if name.ends_with("alpha") || name.ends_with("beta") => (0.0, 0.5),
        _ if name.ends_with(MAGNITUDE) => (0.75, 0.25),
        [_] => (1.0, 0.5),
        _ if name.contains("embed") => (0.0, 1.0),
        // A waveform's last layer.
        [1, ..] => (0.0, (0.05 * unit_gain) as f32),
        // A branch that is added to a residual.
        _ if name.contains("conv2") => (0.0, (0.4 * unit_gain) as f32),
        _ => (0.0, unit_gain as f32),
    }
}

pub(super) fn values(name: &str, shape: &[usize], dtype: DType, range: Range<usize>) -> Vec<f32> {
    let noise = name.bytes().fold(Noise::new(0), |noise, byte| noise.fork(byte.into()));
    let (middle, spread) = bounds(name, shape);
    let value = |index| {
        let value = middle + spread * (2.0 * noise.uniform(index) - 1.0);
        if dtype == DType::BF16 { bf16::from_f32(value).to_f32() } else { value }
    };
    range.into_par_iter().with_min_len(VALUES_PER_TASK).map(value).collect()
}

/// Writes a safetensors file of random weights.
pub(crate) fn write(manifest: &Manifest, path: &Path) -> Result<()> {
    write_renamed(manifest, path, |name| Some(name.to_owned()))
}

/// The same values under other names, or `None` to leave one out.
pub(crate) fn write_renamed(
    manifest: &Manifest,
    path: &Path,
    rename: impl Fn(&str) -> Option<String>,
) -> Result<()> {
    let tensors = Checkpoint::random(manifest).tensors.into_iter();
    safetensors::serialize_to_file(
        tensors.filter_map(|(name, entry)| Some((rename(&name)?, Random(entry)))),
        None,
        path,
    )
    .with_context(|| format!("cannot write {}", path.display()))
}

/// The same values in a PyTorch file.
pub(crate) fn write_pickle(manifest: &Manifest, path: &Path) -> Result<()> {
    let text = |text: &str| [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat();
    let number = |number: usize| [b"J", &(number as u32).to_le_bytes()[..]].concat();
    let tuple = |items: Vec<Vec<u8>>| [b"(", &items.concat()[..], b"t"].concat();
    let kind = if manifest.dtype == DType::BF16 { "BFloat16" } else { "Float" };
    let (mut archive, mut pickle) = (ZipWriter::new(File::create(path)?), b"\x80\x02}(".to_vec());
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, entry) in Checkpoint::random(manifest).tensors {
        let size = |axis: usize| number(entry.shape[axis..].iter().product());
        let class = format!("ctorch\n{kind}Storage\n").into_bytes();
        let arguments = tuple(vec![
            tuple(vec![text("storage"), class, text(&name), text("cpu"), size(0)]),
            [b"Q", &number(0)[..]].concat(),
            tuple(entry.shape.iter().copied().map(number).collect()),
            tuple((1..=entry.shape.len()).map(size).collect()),
            b"\x89}".to_vec(),
        ]);
        pickle.extend([&text(&name)[..], b"ctorch._utils\n_rebuild_tensor_v2\n", &arguments, b"R"].concat());
        archive.start_file(format!("weights/data/{name}"), stored)?;
        archive.write_all(&Random(entry).data())?;
    }
    archive.start_file("weights/data.pkl", stored)?;
    archive.write_all(&[&pickle[..], b"u."].concat())?;
    Ok(archive.finish().map(drop)?)
}

struct Random(Entry);

impl View for Random {
    fn dtype(&self) -> Dtype {
        self.0.dtype.into()
    }

    fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let Entry { name, shape, dtype, .. } = &self.0;
        let values = values(name, shape, *dtype, 0..shape.iter().product());
        Cow::Owned(match dtype {
            DType::BF16 => bytemuck::cast_slice(&Vec::<bf16>::from_f32_slice(&values)).to_vec(),
            _ => bytemuck::cast_slice(&values).to_vec(),
        })
    }

    fn data_len(&self) -> usize {
        self.0.shape.iter().product::<usize>() * self.0.dtype.size_in_bytes()
    }
}
