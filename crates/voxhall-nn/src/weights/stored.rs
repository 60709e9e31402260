//! A tensor's place in a file, which is read piece by piece.
//!
//! Files are not mapped: mapped pages would count as a second copy while loading, and a file cut short
//! under a running server would kill it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use candle_core::Device;
use candle_core::quantized::GgmlDType;
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use voxhall_kernels::QuantKind;

use crate::read_back;

const LFS_POINTER: &[u8; 8] = b"version ";

pub(super) struct WeightsFile {
    pub path: PathBuf,
    pub handle: File,
    pub len: u64,
    /// Its first bytes, which tell its format.
    pub start: [u8; 8],
}

#[derive(Clone)]
pub(super) struct Stored {
    file: Arc<WeightsFile>,
    offset: u64,
    kind: GgmlDType,
}

impl WeightsFile {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let (mut handle, mut start) = (File::open(path)?, [0; 8]);
        handle.read_exact(&mut start).context("the file is empty or cut short; download it again")?;
        ensure!(&start != LFS_POINTER, "this is a Git LFS pointer, not the weights; run `git lfs pull`");
        Ok(Arc::new(Self { path: path.to_owned(), len: handle.metadata()?.len(), handle, start }))
    }

    /// Checks that the file holds all of a tensor that starts at `offset`.
    pub fn place(
        self: &Arc<Self>,
        name: &str,
        shape: &[usize],
        kind: GgmlDType,
        offset: u64,
    ) -> Result<Stored> {
        let is_in_blocks = shape.last().is_none_or(|width| width.is_multiple_of(kind.block_size()));
        let count = shape.iter().try_fold(1, |count: u64, &len| count.checked_mul(len as u64));
        let bytes =
            count.and_then(|count| (count / kind.block_size() as u64).checked_mul(kind.type_size() as u64));
        let end = bytes.and_then(|bytes| bytes.checked_add(offset)).filter(|_| is_in_blocks);
        ensure!(
            end.with_context(|| format!("its header is damaged at {name}"))? <= self.len,
            "the file ends after {} bytes, before the end of the tensor {name}; download it again",
            self.len
        );
        Ok(Stored { file: self.clone(), offset, kind })
    }
}

impl Stored {
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Its kind, if the tuned kernels can multiply its blocks as they are.
    pub fn quant(&self) -> Option<QuantKind> {
        match self.kind {
            GgmlDType::Q4_0 => Some(QuantKind::Q4_0),
            GgmlDType::Q8_0 => Some(QuantKind::Q8_0),
            GgmlDType::Q2K => Some(QuantKind::Q2K),
            GgmlDType::Q3K => Some(QuantKind::Q3K),
            GgmlDType::Q4K => Some(QuantKind::Q4K),
            GgmlDType::Q5K => Some(QuantKind::Q5K),
            GgmlDType::Q6K => Some(QuantKind::Q6K),
            _ => None,
        }
    }

    /// The blocks that hold some whole rows.
    pub fn blocks(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let bytes = |values: usize| values / self.kind.block_size() * self.kind.type_size();
        self.read_as(bytes(range.start)..bytes(range.end))
    }

    /// `range` must be of whole rows.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<f32>> {
        Ok(match self.kind {
            GgmlDType::F32 => self.read_as(range)?,
            GgmlDType::BF16 => self.read_as::<bf16>(range)?.to_f32_vec(),
            GgmlDType::F16 => self.read_as::<f16>(range)?.to_f32_vec(),
            kind => {
                let blocks = self.blocks(range.clone())?;
                read_back(
                    &qtensor_from_ggml(kind, &blocks, vec![range.len()], &Device::Cpu)?
                        .dequantize(&Device::Cpu)?,
                )?
            }
        })
    }

    fn read_as<T: Pod>(&self, range: Range<usize>) -> Result<Vec<T>> {
        let (mut values, offset) =
            (vec![T::zeroed(); range.len()], self.offset + (range.start * size_of::<T>()) as u64);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        // With no seek there is no lock, so one thread's wait for the disk holds up no other.
        #[cfg(unix)]
        std::os::unix::fs::FileExt::read_exact_at(&self.file.handle, bytes, offset)?;
        #[cfg(windows)]
        ensure!(
            std::os::windows::fs::FileExt::seek_read(&self.file.handle, bytes, offset)? == bytes.len(),
            "it is cut short"
        );
        Ok(values)
    }
}
