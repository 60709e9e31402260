//! Files from the Hugging Face hub, kept in the cache that its other clients use.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hf_hub::api::sync::{ApiBuilder, ApiError};
use hf_hub::{Cache, Repo};

/// Each attempt waits about five seconds for another process that is fetching the same file.
const LOCK_ATTEMPTS: usize = 120;

/// The path of a repository's file. The network is used only if the file is not cached.
pub(crate) fn fetch(repo: &str, file: &str) -> Result<PathBuf> {
    let cache = Cache::new(cache_folder()?);
    for attempt in 0..LOCK_ATTEMPTS {
        if let Some(path) = cached(&cache, repo, file) {
            return Ok(path);
        }
        if variable("HF_HUB_OFFLINE").is_some_and(|value| !["0", "false"].contains(&value.as_str())) {
            bail!("{repo}/{file} is not in {}, and HF_HUB_OFFLINE is set", cache.path().display());
        }
        if attempt == 0 {
            tracing::info!("downloading {repo}/{file}");
        }
        match download(&cache, repo, file) {
            Ok(path) => return Ok(path),
            Err(ApiError::LockAcquisition(_)) => {}
            Err(error) => bail!("cannot download {repo}/{file}: {}", explain(error)),
        }
    }
    bail!("another process has been downloading {repo}/{file} for too long")
}

/// The path of a repository's file, if it is cached.
pub(crate) fn cached_file(repo: &str, file: &str) -> Option<PathBuf> {
    cached(&Cache::new(cache_folder().ok()?), repo, file)
}

fn download(cache: &Cache, repo: &str, file: &str) -> Result<PathBuf, ApiError> {
    let mut builder = ApiBuilder::from_cache(cache.clone()).with_progress(true).with_retries(3);
    if let Some(endpoint) = variable("HF_ENDPOINT") {
        builder = builder.with_endpoint(endpoint.trim_end_matches('/').to_owned());
    }
    if let Some(token) = variable("HF_TOKEN") {
        builder = builder.with_token(Some(token));
    }
    builder.build()?.model(repo.to_owned()).download(file)
}

/// Looks in older snapshots too: fetching any other file can move `main` past the one that holds this.
fn cached(cache: &Cache, repo: &str, file: &str) -> Option<PathBuf> {
    cache.model(repo.to_owned()).get(file).or_else(|| {
        let snapshots = cache.path().join(Repo::model(repo.to_owned()).folder_name()).join("snapshots");
        let paths = snapshots.read_dir().ok()?.flatten().map(|snapshot| snapshot.path().join(file));
        paths.filter(|path| path.is_file()).max_by_key(|path| path.metadata().and_then(|m| m.modified()).ok())
    })
}

fn cache_folder() -> Result<PathBuf> {
    let folder = |name: &str, below: &str| variable(name).map(|root| PathBuf::from(root).join(below));
    let path = folder("HF_HUB_CACHE", "")
        .or_else(|| folder("HF_HOME", "hub"))
        .or_else(|| folder("XDG_CACHE_HOME", "huggingface/hub"))
        .or_else(|| Some(env::home_dir()?.join(".cache/huggingface/hub")))
        .context("there is no home folder to keep models in; set HF_HOME")?;
    // The client panics on a relative path.
    Ok(std::path::absolute(path)?)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn explain(error: ApiError) -> String {
    match error {
        ApiError::RequestError(cause) => match *cause {
            ureq::Error::Status(404, _) => "the hub has no such file; check the name".to_owned(),
            ureq::Error::Status(status, _) => format!("the hub answered with status {status}"),
            ureq::Error::Transport(cause) => format!("the hub cannot be reached ({cause})"),
        },
        ApiError::TooManyRetries(cause) => explain(*cause),
        other => other.to_string(),
    }
}
