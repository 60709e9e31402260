//! Files from the Hugging Face hub, kept in the cache that its other clients use.
//!
//! The `hf-hub` crate is not used: 0.4 reads metadata from a ranged GET, which mirrors answer without it,
//! 0.5 ignores the system's certificates, and 1.0 adds some 200 crates to the first build.

mod cache;
mod client;
mod download;
mod environment;
mod inventory;
mod proxy;
mod retry;
mod scope;

use std::path::PathBuf;

use anyhow::{Context, Error, Result, bail};

use cache::Cache;
use client::{Cause, Client, Unavailable};
pub(crate) use inventory::{CachedFile, cached_files, cached_repos, remove};
pub use scope::Download;
pub(crate) use scope::{offline, reporting};

/// The path of a repository's file. The network is used only if the file is not cached.
pub(crate) fn fetch(repo: &str, file: &str) -> Result<PathBuf> {
    match cached_file(repo, file) {
        Some(path) => Ok(path),
        None => download(repo, file),
    }
}

/// The same for a file that changes. The cached one serves if the hub cannot be asked.
pub(crate) fn fetch_latest(repo: &str, file: &str) -> Result<PathBuf> {
    download(repo, file).or_else(|error| cached_file(repo, file).ok_or(error))
}

fn download(repo: &str, file: &str) -> Result<PathBuf> {
    let cache = Cache::new(&environment::cache_folder()?, repo);
    if scope::is_offline() {
        bail!(Unavailable { reason: format!("{repo}/{file} is not in the cache"), cause: Cause::NotFound });
    }
    if let Some(switch) = environment::offline_switch() {
        let reason = format!("{repo}/{file} is not in the cache, and {switch} is set");
        bail!(Unavailable { reason, cause: Cause::NotFound });
    }
    let download = || {
        tracing::info!("downloading {repo}/{file}");
        let client = Client::new(&environment::endpoint(), environment::token(), repo, file)?;
        let version = download::version(&client)?;
        cache.store(file, &version, |partial| download::complete(&client, file, version.size, partial))
    };
    download().with_context(|| format!("cannot download {repo}/{file}"))
}

/// The same, for a file that a repository need not have. Its absence is cached too.
pub(crate) fn fetch_optional(repo: &str, file: &str) -> Result<Option<PathBuf>> {
    let cache = Cache::new(&environment::cache_folder()?, repo);
    if cache.is_absent(file) {
        return Ok(None);
    }
    let error = match fetch(repo, file) {
        Ok(path) => return Ok(Some(path)),
        Err(error) => error,
    };
    match error.downcast_ref::<Unavailable>().map(|unavailable| &unavailable.cause) {
        Some(Cause::Absent) => cache.mark_absent(file),
        Some(Cause::NotFound) => {}
        Some(Cause::Refused) | None => return Err(error),
    }
    Ok(None)
}

/// The path of a repository's file, if it is cached.
pub(crate) fn cached_file(repo: &str, file: &str) -> Option<PathBuf> {
    let path = Cache::new(&environment::cache_folder().ok()?, repo).find(file)?;
    scope::note(|| CachedFile::new(repo, file, &path));
    Some(path)
}

/// Whether the file was not to be had, as opposed to a download that went wrong.
pub(crate) fn is_unavailable(error: &Error) -> bool {
    error.is::<Unavailable>()
}

/// Call it before making any HTTP client.
pub fn install_tls_provider() {
    // This fails only if the program has chosen a provider already.
    #[allow(deprecated, reason = "the other provider needs cmake")]
    drop(rustls::crypto::ring::default_provider().install_default());
}
