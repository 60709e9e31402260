//! A small checkpoint of random weights.

use std::path::Path;

use anyhow::Result;
use voxhall_nn::testing::write_random;

use crate::codec::snac;
use crate::llm::llama::{self, LlamaFiles};
use crate::source::files::Files;

/// Copies the settings of the small checkpoint in `testdata`, and adds random weights. The
/// codec goes in `snac`.
pub fn write_small_orpheus(source: &Path, folder: &Path) -> Result<()> {
    let codec = folder.join("snac");
    std::fs::create_dir_all(&codec)?;
    for file in [llama::SETTINGS, llama::VOCABULARY, "snac/config.json"] {
        std::fs::copy(source.join(file), folder.join(file))?;
    }
    let config = LlamaFiles::Transformers(Files::Folder(folder.to_owned())).config()?;
    write_random(&config.manifest(), &folder.join(llama::WEIGHTS))?;
    write_random(
        &snac::Config::read(&Files::Folder(codec.clone()))?.manifest(),
        &codec.join(snac::SAFETENSORS),
    )
}
