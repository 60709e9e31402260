//! The header of a PyTorch file: a zip archive with a pickle, which is read as data and never run.

use std::io::BufReader;
use std::panic::catch_unwind;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use candle_core::DType;
use candle_core::pickle::{TensorInfo, read_pth_tensor_info};
use candle_core::quantized::GgmlDType;
use zip::{CompressionMethod, ZipArchive};

use super::Entry;
use super::stored::WeightsFile;

pub(super) const MAGIC: &[u8] = b"PK\x03\x04";

pub(super) fn entries(file: &Arc<WeightsFile>) -> Result<Vec<Entry>> {
    let mut archive = ZipArchive::new(BufReader::new(&file.handle))
        .context("the file is damaged or cut short; download it again")?;
    // candle's reader trusts the shape of what it finds.
    let tensors = catch_unwind(|| read_pth_tensor_info(&file.path, false, None));
    let tensors = tensors.map_err(|_| anyhow!("its header is damaged"))?.context("its header is damaged")?;
    let entry = |TensorInfo { name, dtype, layout, path, .. }| {
        let kind = match dtype {
            DType::F32 => GgmlDType::F32,
            DType::BF16 => GgmlDType::BF16,
            DType::F16 => GgmlDType::F16,
            other => bail!("the tensor {name} is stored as {other:?}; only F32, BF16 and F16 can be loaded"),
        };
        let storage = archive.by_name(&path).with_context(|| format!("the tensor {name} has no values"))?;
        let is_plain = layout.is_contiguous() && storage.compression() == CompressionMethod::Stored;
        ensure!(is_plain, "the tensor {name} is compressed or strided; save it again with torch.save");
        let start = storage.data_start().with_context(|| format!("its header is damaged at {name}"))?;
        // candle gives this offset in bytes.
        Entry::at(
            file,
            &name,
            layout.dims().to_vec(),
            kind,
            start.saturating_add(layout.start_offset() as u64),
        )
    };
    tensors.into_iter().map(entry).collect()
}
