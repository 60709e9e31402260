//! Writes a small Qwen3-TTS Base checkpoint with random weights, for tests that need a model that clones.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("name the folder to write")?);
    std::fs::create_dir_all(&folder)?;
    let settings = concat!(env!("CARGO_MANIFEST_DIR"), "/../voxhall-models/testdata/qwen3/base");
    voxhall_models::write_small_qwen3(Path::new(settings), &folder)
}
