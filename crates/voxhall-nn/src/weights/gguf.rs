//! The header of a GGUF file, which holds a model's settings and vocabulary as well as its tensors.

use std::io::{BufReader, Seek};
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::quantized::gguf_file::{Content, Value};

use super::stored::WeightsFile;
use super::{Entry, Listing};

pub struct Gguf {
    file: Arc<WeightsFile>,
    content: Content,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = WeightsFile::open(path)?;
            ensure!(file.start.starts_with(b"GGUF"), "this is not a GGUF file");
            let mut reader = BufReader::new(&file.handle);
            reader.rewind()?;
            // candle's reader trusts some of the numbers that it finds.
            let content = catch_unwind(move || Content::read(&mut reader))
                .map_err(|_| anyhow!("its header is damaged"))?
                .context(
                    "its header is damaged or cut short, or it has a type such as IQ4 that cannot be loaded",
                )?;
            Ok(Self { file, content })
        };
        open().with_context(|| path.display().to_string())
    }

    pub fn has(&self, key: &str) -> bool {
        self.content.metadata.contains_key(key)
    }

    /// A setting, as one of `Value`'s methods reads it.
    pub fn get<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Value) -> candle_core::Result<T>,
    ) -> Result<T> {
        let value = self.content.metadata.get(key).and_then(|value| read(value).ok());
        value.with_context(|| format!("{}: the setting {key} is missing or wrong", self.file.path.display()))
    }

    /// A tensor, if the file has it.
    pub fn entry(&self, name: &str) -> Option<Result<Entry>> {
        let info = self.content.tensor_infos.get(name)?;
        let offset = self.content.tensor_data_offset.saturating_add(info.offset);
        let entry = Entry::at(&self.file, name, info.shape.dims().to_vec(), info.ggml_dtype, offset);
        Some(entry.with_context(|| self.file.path.display().to_string()))
    }

    /// `rename` gives each tensor's name in the manifest, or `None` to leave it out.
    pub fn list(&self, rename: impl Fn(&str) -> Option<String>) -> Result<Listing> {
        let entry = |name: &String| rename(name).zip(self.entry(name)).map(|(new, entry)| Ok((new, entry?)));
        let entries = self.content.tensor_infos.keys().filter_map(entry).collect::<Result<_>>()?;
        Ok(Listing::new(entries, self.file.path.display().to_string()))
    }
}
