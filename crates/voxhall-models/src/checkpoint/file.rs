//! Reads safetensors files piece by piece.
//!
//! They are not mapped: mapped pages would count as a second copy while loading, and a file cut short
//! under a running server would kill it.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;
use candle_core::DType;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::value::RawValue;

use super::Entry;

const MAX_HEADER_BYTES: u64 = 100 << 20;
const LFS_POINTER: &[u8; 8] = b"version ";

/// Where a tensor's values start.
#[derive(Clone)]
pub(super) struct Stored {
    file: Arc<(PathBuf, File)>,
    offset: u64,
}

/// The file's tensors, in the order that they are stored.
pub(super) fn entries(path: &Path) -> Result<Vec<Entry>> {
    let (mut file, mut start) = (File::open(path)?, [0; 8]);
    let file_len = file.metadata()?.len();
    file.read_exact(&mut start).context("the file is empty or cut short; download it again")?;
    ensure!(&start != LFS_POINTER, "this is a Git LFS pointer, not the weights; run `git lfs pull`");
    let header_len = u64::from_le_bytes(start);
    ensure!((2..=MAX_HEADER_BYTES).contains(&header_len), "this is not a safetensors file");
    ensure!(8 + header_len <= file_len, "the file is cut short inside its header; download it again");
    let mut header = vec![0; header_len as usize];
    file.read_exact(&mut header)?;

    let mut header: HashMap<String, &RawValue> =
        serde_json::from_slice(&header).context("its header is damaged")?;
    header.remove("__metadata__");
    let parse = |(name, info): (String, &RawValue)| {
        let info =
            serde_json::from_str(info.get()).with_context(|| format!("its header is damaged at {name}"))?;
        anyhow::Ok((name, info))
    };
    let mut tensors: Vec<(String, TensorInfo)> = header.into_iter().map(parse).collect::<Result<_>>()?;
    tensors.sort_by_key(|(_, info)| info.data_offsets);

    let (file, data_len) = (Arc::new((path.to_owned(), file)), file_len - 8 - header_len);
    let entry = |(name, TensorInfo { dtype, shape, data_offsets: (start, end) }): (String, TensorInfo)| {
        let dtype = match dtype {
            Dtype::F32 => DType::F32,
            Dtype::BF16 => DType::BF16,
            Dtype::F16 => DType::F16,
            other => bail!("the tensor {name} is stored as {other}; only F32, BF16 and F16 can be loaded"),
        };
        let bytes = shape.iter().try_fold(dtype.size_in_bytes(), |bytes, &len| bytes.checked_mul(len));
        ensure!(bytes.is_some() && bytes == end.checked_sub(start), "its header is damaged at {name}");
        ensure!(
            end as u64 <= data_len,
            "the file ends after {file_len} bytes, before the end of the tensor {name}; download it again"
        );
        let stored = Stored { file: file.clone(), offset: 8 + header_len + start as u64 };
        Ok(Entry { name: name.into(), shape, dtype, stored: Some(stored) })
    };
    tensors.into_iter().map(entry).collect()
}

impl Stored {
    pub fn path(&self) -> &Path {
        &self.file.0
    }

    pub fn read(&self, dtype: DType, range: Range<usize>) -> Result<Vec<f32>> {
        Ok(match dtype {
            DType::BF16 => self.read_as::<bf16>(range)?.to_f32_vec(),
            DType::F16 => self.read_as::<f16>(range)?.to_f32_vec(),
            _ => self.read_as(range)?,
        })
    }

    fn read_as<T: Pod>(&self, range: Range<usize>) -> Result<Vec<T>> {
        let (mut values, offset) =
            (vec![T::zeroed(); range.len()], self.offset + (range.start * size_of::<T>()) as u64);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        // With no seek there is no lock, so one thread's wait for the disk holds up no other.
        #[cfg(unix)]
        std::os::unix::fs::FileExt::read_exact_at(&self.file.1, bytes, offset)?;
        #[cfg(windows)]
        ensure!(
            std::os::windows::fs::FileExt::seek_read(&self.file.1, bytes, offset)? == bytes.len(),
            "it is cut short"
        );
        Ok(values)
    }
}
