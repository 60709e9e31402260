//! The variables of `huggingface_hub`, read as it reads them.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

pub(super) const OFFICIAL_ENDPOINT: &str = "https://huggingface.co";

pub(super) fn endpoint() -> String {
    variable("HF_ENDPOINT").unwrap_or_else(|| OFFICIAL_ENDPOINT.to_owned())
}

/// The variable that forbids the network, if one does.
pub(super) fn offline_switch() -> Option<&'static str> {
    let names = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
    names.into_iter().find(|name| variable(name).is_some()).filter(|name| is_on(name))
}

pub(super) fn token() -> Option<String> {
    let cleaned = |token: String| Some(token.replace(['\r', '\n'], "").trim().to_owned());
    let given = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).and_then(cleaned);
    let saved = || {
        let file = path("HF_TOKEN_PATH").or_else(|| Some(home_folder()?.join("token")))?;
        cleaned(voxhall_text::read_text(&file).ok()?)
    };
    let token = given.filter(|token| !token.is_empty()).or_else(saved);
    token.filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
}

pub(super) fn cache_folder() -> Result<PathBuf> {
    let named = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
    let folder = named.or_else(|| Some(home_folder()?.join("hub")));
    Ok(std::path::absolute(folder.context("there is no home folder to keep models in; set HF_HOME")?)?)
}

/// `None` if it is unset or 0.
pub(super) fn timeout(name: &str) -> Result<Option<Duration>> {
    let seconds = variable(name).map(|value| value.trim().parse::<u32>()).transpose();
    let seconds = seconds.with_context(|| format!("{name} is not a number of seconds"))?;
    Ok(seconds.filter(|&seconds| seconds > 0).map(|seconds| Duration::from_secs(seconds.into())))
}

pub(super) fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str()))
}

fn home_folder() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// No shell expands `~` or `$NAME` in a unit file, an `.env` file or a pod's variables.
fn path(name: &str) -> Option<PathBuf> {
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    let value = variable(name)?;
    Some(shellexpand::full_with_context_no_errors(&value, home, |name| env::var(name).ok()).as_ref().into())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
