//! The header of a safetensors file.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use candle_core::quantized::GgmlDType;
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde_json::value::RawValue;

use super::Entry;
use super::stored::WeightsFile;

const MAX_HEADER_BYTES: u64 = 100 << 20;

/// The file's tensors, in the order that they are stored.
pub(super) fn entries(file: &Arc<WeightsFile>) -> Result<Vec<Entry>> {
    let header_len = u64::from_le_bytes(file.start);
    ensure!((2..=MAX_HEADER_BYTES).contains(&header_len), "this is not a safetensors file");
    ensure!(8 + header_len <= file.len, "the file is cut short inside its header; download it again");
    let mut header = vec![0; header_len as usize];
    (&file.handle).read_exact(&mut header)?;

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

    let entry = |(name, TensorInfo { dtype, shape, data_offsets: (start, end) }): (String, TensorInfo)| {
        let kind = match dtype {
            Dtype::F32 => GgmlDType::F32,
            Dtype::BF16 => GgmlDType::BF16,
            Dtype::F16 => GgmlDType::F16,
            other => bail!("the tensor {name} is stored as {other}; only F32, BF16 and F16 can be loaded"),
        };
        let bytes = shape.iter().try_fold(kind.type_size(), |bytes, &len| bytes.checked_mul(len));
        ensure!(bytes.is_some() && bytes == end.checked_sub(start), "its header is damaged at {name}");
        Entry::at(file, &name, shape, kind, (start as u64).saturating_add(8 + header_len))
    };
    tensors.into_iter().map(entry).collect()
}
