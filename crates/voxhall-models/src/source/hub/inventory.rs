//! Lists what the cache holds, and removes files from it. Other programs keep theirs in it too.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cache::Cache;
use super::environment;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CachedFile {
    pub repo: String,
    file: String,
    pub bytes: u64,
}

impl CachedFile {
    pub(super) fn new(repo: &str, file: &str, path: &Path) -> Self {
        let bytes = path.metadata().map_or(0, |metadata| metadata.len());
        Self { repo: repo.to_owned(), file: file.to_owned(), bytes }
    }

    /// Without its folder.
    pub fn name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or(&self.file)
    }
}

/// In order.
pub(crate) fn cached_repos() -> BTreeSet<String> {
    let folders = environment::cache_folder().map(|root| children(&root)).unwrap_or_default();
    let repo = |folder: &PathBuf| {
        Some(folder.file_name()?.to_str()?.strip_prefix("models--")?.replacen("--", "/", 1))
    };
    folders.iter().filter_map(repo).collect()
}

/// Those of all its snapshots.
pub(crate) fn cached_files(repo: &str) -> BTreeSet<CachedFile> {
    let Ok(root) = environment::cache_folder() else { return BTreeSet::new() };
    let mut files = BTreeSet::new();
    for snapshot in children(&Cache::new(&root, repo).folder.join("snapshots")) {
        let file =
            |path: &PathBuf| Some(CachedFile::new(repo, path.strip_prefix(&snapshot).ok()?.to_str()?, path));
        files.extend(files_within(&snapshot).iter().filter_map(file));
    }
    files
}

/// Removes every version of these files, and what broken downloads have left in their repository. Gives the bytes
/// that were freed.
pub(crate) fn remove(repo: &str, files: &[&CachedFile]) -> Result<u64> {
    let Cache { folder, locks, .. } = Cache::new(&environment::cache_folder()?, repo);
    let (snapshots, blobs) = (folder.join("snapshots"), folder.join("blobs"));
    let delete = |path: &Path| {
        let bytes = path.symlink_metadata().ok().filter(|it| it.is_file()).map_or(0, |it| it.len());
        fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display())).map(|()| bytes)
    };
    let blob_of = |link: &PathBuf| Some(blobs.join(link.read_link().ok()?.file_name()?));

    let in_snapshot = |snapshot: PathBuf| files.iter().map(move |cached| snapshot.join(&cached.file));
    let mut links: Vec<_> = children(&snapshots).into_iter().flat_map(in_snapshot).collect();
    links.sort();
    links.dedup();
    links.retain(|link| link.symlink_metadata().is_ok());
    let orphans: BTreeSet<_> = links.iter().filter_map(blob_of).filter(|blob| blob.is_file()).collect();
    let mut freed = links.iter().map(|link| delete(link)).sum::<Result<u64>>()?;
    // Files with the same content have one blob.
    let in_use: BTreeSet<_> = files_within(&snapshots).iter().filter_map(blob_of).collect();
    freed += orphans.difference(&in_use).map(|blob| delete(blob)).sum::<Result<u64>>()?;

    let mut is_downloading = false;
    for partial in
        children(&blobs).iter().filter(|path| path.extension().is_some_and(|it| it == "incomplete"))
    {
        let lock = File::open(locks.join(partial.with_extension("lock").file_name().unwrap_or_default()));
        if lock.as_ref().is_ok_and(|lock| lock.try_lock().is_ok()) {
            freed += delete(partial)?;
        } else {
            is_downloading = true;
        }
    }
    if files_within(&snapshots).is_empty() && !is_downloading && folder.exists() {
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(freed)
}

fn children(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Links are not followed.
fn files_within(folder: &Path) -> Vec<PathBuf> {
    let expand =
        |path: PathBuf| if path.is_dir() && !path.is_symlink() { files_within(&path) } else { vec![path] };
    children(folder).into_iter().flat_map(expand).collect()
}
