//! Writes a file so that it is never seen, or left, half made.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

/// A file is replaced only once its successor is complete. A device or a pipe is written to as it is.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let context = || format!("cannot write {}", path.display());
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write(&mut File::options().write(true).open(path).with_context(context)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).with_context(context)?;
    let folder = path
        .parent()
        .filter(|folder| folder.is_dir())
        .context("its folder does not exist")
        .with_context(context)?;
    // Opened here, since the default permissions of a temporary file would hide it from other users.
    let file = tempfile::Builder::new().prefix(".voxhall-").make_in(folder, |path| File::create_new(path));
    let mut file = file.with_context(context)?;
    old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions())).with_context(context)?;
    write(file.as_file_mut())?;
    file.as_file().sync_all().with_context(context)?;
    file.persist(&path).map(drop).with_context(context)
}
