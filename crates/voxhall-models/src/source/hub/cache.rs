//! One repository's folder in the Hugging Face cache: blobs named by hash, and a tree of links to them
//! for each commit.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::download::Version;
use super::environment;

/// Tells backup programs to skip the folder.
const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

pub(super) struct Cache {
    root: PathBuf,
    pub folder: PathBuf,
    pub locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self { root: root.to_owned(), folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// Looks in older snapshots too: fetching any other file can move `main` past the one that holds this.
    /// Those of other branches and tags are not `main`'s past.
    pub fn find(&self, file: &str) -> Option<PathBuf> {
        let main = self.main().unwrap_or_default();
        let mut foreign = commits_in(&self.folder.join("refs"));
        foreign.retain(|commit| *commit != main);
        let snapshots = self.folder.join("snapshots").read_dir().ok()?.flatten();
        let snapshots =
            snapshots.filter(|snapshot| foreign.iter().all(|commit| snapshot.file_name() != **commit));
        let found = snapshots.filter_map(|snapshot| {
            let path = snapshot.path().join(file);
            Some((snapshot.file_name() == main.as_str(), path.metadata().ok()?.modified().ok(), path))
        });
        found.max().map(|(.., path)| path)
    }

    pub fn is_absent(&self, file: &str) -> bool {
        self.absence_marker(file).is_some_and(|marker| marker.is_file())
    }

    /// In a cache that cannot be written, the hub is merely asked again.
    pub fn mark_absent(&self, file: &str) {
        if let Some(marker) = self.absence_marker(file) {
            drop(create_parent(&marker).map(|()| File::create(marker)));
        }
    }

    /// Adds a file. `complete` downloads what the partial file lacks, up to its size.
    pub fn store(
        &self,
        file: &str,
        version: &Version,
        complete: impl Fn(&mut File) -> Result<()>,
    ) -> Result<PathBuf> {
        let blob = self.folder.join("blobs").join(&version.hash);
        let link = self.folder.join("snapshots").join(&version.commit).join(file);
        let main = self.folder.join("refs/main");
        let lock = self.locks.join(format!("{}.lock", version.hash));
        [&blob, &link, &main, &lock].into_iter().try_for_each(|path| create_parent(path))?;
        let tag = self.root.join("CACHEDIR.TAG");
        if !tag.exists() {
            drop(fs::write(tag, CACHE_TAG));
        }
        let _lock = wait_for_lock(&lock).with_context(|| format!("cannot lock {}", lock.display()))?;

        if !link.exists() {
            let is_new = !blob.exists();
            if is_new {
                download_blob(&blob, version, complete)?;
            }
            let target = format!("{}blobs/{}", "../".repeat(file.split('/').count() + 1), version.hash);
            place(&blob, is_new, Path::new(&target), &link)
                .with_context(|| format!("cannot create {}", link.display()))?;
        }
        if self.main().as_ref() != Some(&version.commit) {
            // Another process may be reading it.
            let next = main.with_added_extension(format!("{}.tmp", version.hash));
            fs::write(&next, &version.commit)?;
            fs::rename(next, main)?;
        }
        Ok(link)
    }

    fn main(&self) -> Option<String> {
        Some(fs::read_to_string(self.folder.join("refs/main")).ok()?.trim().to_owned())
    }

    fn absence_marker(&self, file: &str) -> Option<PathBuf> {
        Some(self.folder.join(".no_exist").join(self.main()?).join(file))
    }
}

/// What the refs in a folder point to. A name such as `pr/1` makes a subfolder.
fn commits_in(folder: &Path) -> Vec<String> {
    let commits = |path: PathBuf| match fs::read_to_string(&path) {
        Ok(commit) => vec![commit.trim().to_owned()],
        Err(_) => commits_in(&path),
    };
    folder.read_dir().into_iter().flatten().flatten().flat_map(|entry| commits(entry.path())).collect()
}

fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// Waits for any other process that is fetching the same file.
fn wait_for_lock(path: &Path) -> io::Result<File> {
    // In a shared cache it may be another user's.
    let file = File::create(path).or_else(|error| File::open(path).map_err(|_| error))?;
    match file.lock() {
        // Some clusters' file systems have no locks.
        Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
        _ => Ok(file),
    }
}

fn download_blob(blob: &Path, version: &Version, complete: impl Fn(&mut File) -> Result<()>) -> Result<()> {
    let path = blob.with_added_extension("incomplete");
    let mut partial = File::options().create(true).append(true).open(&path)?;
    let was_resumed = partial.metadata()?.len() > 0;
    let mut completes_intact = |checksum: Option<&str>| {
        complete(&mut partial)?;
        let is_intact =
            checksum.map_or(Ok(true), |wanted| anyhow::Ok(sha256(&path)?.eq_ignore_ascii_case(wanted)))?;
        if is_intact { partial.sync_all() } else { partial.set_len(0) }?;
        anyhow::Ok(is_intact)
    };
    // What another downloader left may have had holes, so even a hash that may be no checksum is worth trying.
    let likely_checksum = Some(version.hash.as_str()).filter(|hash| hash.len() == 64);
    ensure!(
        was_resumed && completes_intact(likely_checksum)? || completes_intact(version.checksum())?,
        "it arrived damaged, with the wrong checksum; try again"
    );
    Ok(fs::rename(path, blob)?)
}

/// Puts a blob in its snapshot: as a link to `target`, or where there are no links, as the file itself.
fn place(blob: &Path, is_new: bool, target: &Path, link: &Path) -> io::Result<()> {
    // A link may have outlived its blob.
    drop(fs::remove_file(link));
    if !environment::is_on("HF_HUB_DISABLE_SYMLINKS") && symlink(target, link).is_ok() {
        return Ok(());
    }
    if is_new {
        return fs::rename(blob, link);
    }
    let copy = blob.with_added_extension("incomplete");
    fs::copy(blob, &copy)?;
    fs::rename(copy, link)
}

fn sha256(path: &Path) -> Result<String> {
    let (mut file, mut buffer, mut hash) = (File::open(path)?, vec![0; 1 << 20], Sha256::new());
    while let len @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..len]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(target, link);
}
