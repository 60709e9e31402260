//! Files from the Hugging Face hub, kept in the cache that its other clients use.
//!
//! The `hf-hub` crate is not used: 0.4 reads metadata from a ranged GET, which mirrors answer without it,
//! 0.5 ignores the system's certificates, and 1.0 adds some 200 crates to the first build.

mod cache;
mod client;
#[cfg(test)]
mod tests;

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use cache::Cache;
use client::Client;

/// The path of a repository's file. The network is used only if the file is not cached.
pub(crate) fn fetch(repo: &str, file: &str) -> Result<PathBuf> {
    let cache = Cache::new(&cache_folder()?, repo);
    if let Some(path) = cache.find(file) {
        return Ok(path);
    }
    let is_offline =
        variable("HF_HUB_OFFLINE").is_some_and(|value| !["0", "false"].contains(&value.as_str()));
    ensure!(!is_offline, "{repo}/{file} is not in the cache, and HF_HUB_OFFLINE is set");

    tracing::info!("downloading {repo}/{file}");
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
    let saved_token = || voxhall_text::read_text(&home_folder()?.join("token")).ok();
    let client = Client::new(&endpoint, variable("HF_TOKEN").or_else(saved_token));
    download(&client, &cache, repo, file).with_context(|| format!("cannot download {repo}/{file}"))
}

/// The path of a repository's file, if it is cached.
pub(crate) fn cached_file(repo: &str, file: &str) -> Option<PathBuf> {
    Cache::new(&cache_folder().ok()?, repo).find(file)
}

fn download(client: &Client, cache: &Cache, repo: &str, file: &str) -> Result<PathBuf> {
    let version = client.version(repo, file)?;
    cache.store(file, &version, |partial| client.append(repo, file, &version, partial))
}

fn cache_folder() -> Result<PathBuf> {
    let folder = variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home_folder()?.join("hub")));
    Ok(std::path::absolute(folder.context("there is no home folder to keep models in; set HF_HOME")?)?)
}

fn home_folder() -> Option<PathBuf> {
    let caches =
        || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches()?.join("huggingface")))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
