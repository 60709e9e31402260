//! Speaker profiles: safetensors files that hold one embedding, and metadata.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use half::{bf16, f16};
use indexmap::IndexMap;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::{Result, VoiceError};

const EXTENSION: &str = "safetensors";
const TENSOR: &str = "speaker_embedding";
/// Far more than a profile needs, and far less than a model that was left in the folder.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub embedding: Vec<f32>,
    pub metadata: BTreeMap<String, String>,
}

impl Profile {
    pub fn has_extension(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
    }

    /// The vector may have any name and float type, and extra axes of length one.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| VoiceError::in_file(path.display(), error))?;
        Self::parse(&bytes).map_err(|cause| {
            VoiceError::in_file(path.display(), format!("this is not a speaker profile: {cause}"))
        })
    }

    fn parse(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let (metadata, tensors) = (SafeTensors::read_metadata(bytes)?.1, SafeTensors::deserialize(bytes)?);
        let vectors: Vec<_> = tensors.iter().filter_map(|(_, tensor)| vector(&tensor)).collect();
        let [embedding] = vectors
            .try_into()
            .map_err(|all: Vec<_>| format!("it has {} float vectors, not one", all.len()))?;
        Ok(Self { embedding, metadata: metadata.metadata().clone().into_iter().flatten().collect() })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let bytes: Vec<_> = self.embedding.iter().flat_map(|value| value.to_le_bytes()).collect();
        let metadata = Some(self.metadata.clone().into_iter().collect());
        let file = TensorView::new(Dtype::F32, vec![self.embedding.len()], &bytes)
            .and_then(|tensor| safetensors::serialize([(TENSOR, tensor)], metadata));
        file.map_err(|error| VoiceError::Storage(error.to_string()))
    }

    /// Every profile in a folder, each named after its file.
    pub(crate) fn read_folder(folder: &Path) -> Result<IndexMap<String, Self>> {
        let entries = folder.read_dir().map_err(|error| VoiceError::in_file(folder.display(), error))?;
        let mut profiles = IndexMap::new();
        for path in entries.flatten().map(|entry| entry.path()).filter(|path| Self::has_extension(path)) {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            // macOS leaves a `._` file beside each file that it copies to another file system.
            if !name.starts_with('.') {
                profiles.insert(name.into_owned(), Self::read(&path)?);
            }
        }
        if profiles.is_empty() {
            tracing::warn!("{} holds no .{EXTENSION} profiles", folder.display());
        }
        profiles.sort_keys();
        Ok(profiles)
    }
}

fn vector(tensor: &TensorView) -> Option<Vec<f32>> {
    fn convert<const BYTES: usize>(data: &[u8], value: fn([u8; BYTES]) -> f32) -> Option<Vec<f32>> {
        Some(data.as_chunks().0.iter().copied().map(value).collect())
    }
    match tensor.dtype() {
        _ if tensor.shape().iter().filter(|&&len| len != 1).count() != 1 => None,
        Dtype::F64 => convert(tensor.data(), |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::F32 => convert(tensor.data(), f32::from_le_bytes),
        Dtype::F16 => convert(tensor.data(), |bytes| f16::from_le_bytes(bytes).into()),
        Dtype::BF16 => convert(tensor.data(), |bytes| bf16::from_le_bytes(bytes).into()),
        _ => None,
    }
}
