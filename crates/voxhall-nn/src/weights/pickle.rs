//! The header of a PyTorch file: a zip archive with a pickle, which is read as data and never run.

use std::io::{BufReader, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use candle_core::DType;
use candle_core::pickle::{Object, Stack, TensorInfo};
use candle_core::quantized::GgmlDType;
use zip::{CompressionMethod, ZipArchive};

use super::Entry;
use super::stored::WeightsFile;

pub(super) const MAGIC: &[u8] = b"PK\x03\x04";
/// Training saves the tensors under this key, beside its own state.
const WRAPPER: &str = "state_dict";

/// The tensors whose names are `wanted`. Others may be of any type.
pub(super) fn entries(file: &Arc<WeightsFile>, wanted: impl Fn(&str) -> bool) -> Result<Vec<Entry>> {
    let mut archive = ZipArchive::new(BufReader::new(&file.handle))
        .context("the file is damaged or cut short; download it again")?;
    // candle's reader trusts the shape of what it finds.
    let tensors = catch_unwind(AssertUnwindSafe(|| describe(&mut archive, wanted)));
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

fn describe(
    archive: &mut ZipArchive<impl Read + Seek>,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<TensorInfo>> {
    let pickle = archive.file_names().flatten().find(|name| name.ends_with("data.pkl"));
    let (pickle, mut stack) = (pickle.context("it has no list of tensors")?.into_owned(), Stack::empty());
    stack.read_loop(&mut BufReader::new(archive.by_name(&pickle)?))?;
    let items = |object: Object| object.dict().map_err(|_| anyhow!("it holds no tensors by name"));
    let mut found = items(stack.finalize()?)?;
    if let Some(at) = found.iter().position(|(key, _)| matches!(key, Object::Unicode(key) if key == WRAPPER))
    {
        found = items(found.swap_remove(at).1)?;
    }
    found.retain(|(key, _)| matches!(key, Object::Unicode(name) if wanted(name)));
    let folder = Path::new(pickle.trim_end_matches(".pkl"));
    let tensors =
        found.into_iter().filter_map(|(name, value)| value.into_tensor_info(name, folder).transpose());
    Ok(tensors.collect::<Result<_, _>>()?)
}
