//! One repository's folder in the Hugging Face cache: blobs named by hash, and a tree of links to them
//! for each commit.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use super::client::Version;

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// Looks in older snapshots too: fetching any other file can move `main` past the one that holds this.
    pub fn find(&self, file: &str) -> Option<PathBuf> {
        let main = fs::read_to_string(self.folder.join("refs/main")).unwrap_or_default();
        let snapshots = self.folder.join("snapshots").read_dir().ok()?.flatten();
        let found = snapshots.filter_map(|snapshot| {
            let path = snapshot.path().join(file);
            Some((snapshot.file_name() == main.trim(), path.metadata().ok()?.modified().ok(), path))
        });
        found.max().map(|(.., path)| path)
    }

    /// Adds a file. `append` completes whatever an interrupted download left.
    pub fn store(
        &self,
        file: &str,
        version: &Version,
        append: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<PathBuf> {
        let blob = self.folder.join("blobs").join(&version.hash);
        let link = self.folder.join("snapshots").join(&version.commit).join(file);
        let main = self.folder.join("refs/main");
        let lock = self.locks.join(format!("{}.lock", version.hash));
        for folder in [&blob, &link, &main, &lock].into_iter().filter_map(|path| path.parent()) {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        // Waits for any other process that is fetching the same file.
        let lock = File::create(lock)?;
        lock.lock()?;

        if !blob.exists() {
            let path = blob.with_added_extension("incomplete");
            let mut partial = File::options().create(true).append(true).open(&path)?;
            append(&mut partial)?;
            let length = partial.metadata()?.len();
            if let Some(size) = version.size.filter(|&size| size != length) {
                fs::remove_file(&path)?;
                bail!("it has {length} bytes instead of {size}");
            }
            // Large files are named by their SHA-256. What another downloader left may have had holes.
            if version.hash.len() == 64 && !sha256(&path)?.eq_ignore_ascii_case(&version.hash) {
                fs::remove_file(&path)?;
                bail!("it arrived damaged; try again");
            }
            partial.sync_all()?;
            fs::rename(path, &blob)?;
        }
        if !link.exists() {
            let up = "../".repeat(Path::new(file).components().count() + 1);
            symlink(Path::new(&format!("{up}blobs/{}", version.hash)), &link)
                .or_else(|_| fs::hard_link(&blob, &link))?;
        }
        fs::write(main, &version.commit)?;
        Ok(link)
    }
}

fn sha256(path: &Path) -> Result<String> {
    let (mut file, mut buffer, mut hash) = (File::open(path)?, vec![0; 1 << 20], Sha256::new());
    while let len @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..len]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn symlink(target: &Path, link: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(target, link);
}
