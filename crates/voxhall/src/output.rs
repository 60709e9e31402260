//! Writes a file so that it is never seen, or left, half made.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

/// A file is replaced only once its successor is complete. A device or a pipe is written to as it is.
pub struct Replacement {
    pub file: File,
    path: PathBuf,
    temporary: Option<TempPath>,
}

pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut replacement = Replacement::begin(path, None)?;
    write(&mut replacement.file)?;
    replacement.finish()
}

/// Finds out before the work is done that its result could not be kept. Opening a pipe would end it.
pub fn check(path: &Path) -> Result<()> {
    if is_special(path) && !path.is_dir() { Ok(()) } else { Replacement::begin(path, None).map(drop) }
}

pub fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|old| !old.is_file())
}

impl Replacement {
    /// With a `scratch` name that is the caller's alone, what a killed run left under it is cleared away.
    pub fn begin(path: &Path, scratch: Option<&str>) -> Result<Self> {
        Self::open(path, scratch).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path, scratch: Option<&str>) -> Result<Self> {
        if is_special(path) {
            return Ok(Self {
                file: File::options().write(true).open(path)?,
                path: path.to_owned(),
                temporary: None,
            });
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
        let mut builder = tempfile::Builder::new();
        match scratch {
            Some(name) => {
                std::fs::remove_file(folder.join(name)).ok();
                builder.prefix(name).rand_bytes(0)
            }
            None => builder.prefix(".voxhall-"),
        };
        // Opened here, since the default permissions of a temporary file would hide it from other users.
        let (file, temporary) = builder.make_in(folder, |path| File::create_new(path))?.into_parts();
        path.metadata().map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        Ok(Self { file, path, temporary: Some(temporary) })
    }

    pub fn finish(self) -> Result<()> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        let keep = || anyhow::Ok(self.file.sync_all().map(|()| temporary.persist(&self.path))??);
        keep().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
