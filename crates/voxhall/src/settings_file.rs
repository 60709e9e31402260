//! Reads the YAML file of settings, which may be the Orpheus server's. Each setting is applied or is an error.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Map, Value};
use voxhall_server::Compat;
use voxhall_text::snake_case_keys;

use crate::compat::{Foreign, variable};
use crate::keys::may_be_credential;
use crate::settings::Settings;

const ORPHEUS_FILE: &str = "config/model_config.yaml";
/// What the Orpheus server calls these settings, in its `server` section.
const ORPHEUS_NAMES: [(&str, &str); 3] = [
    ("max_concurrent_sessions", "max_streams"),
    ("max_batch_size", "max_batch"),
    ("ttfb_priority_tokens", "priority_steps"),
];

/// Without a file that is `given`, it is the one that the Orpheus server would read, if any.
pub fn read(given: Option<PathBuf>, compat: Option<Compat>) -> Result<Settings> {
    let is_orpheus = compat == Some(Compat::Orpheus) || given.is_none();
    let usual =
        Some(PathBuf::from(ORPHEUS_FILE)).filter(|path| compat == Some(Compat::Orpheus) && path.exists());
    let Some(path) = given.or_else(|| variable("CONFIG_PATH").map(PathBuf::from)).or(usual) else {
        return Ok(Settings::default());
    };
    // That server's scripts name its file whether or not there is one.
    if is_orpheus && matches!(path.try_exists(), Ok(false)) {
        tracing::warn!("there is no file {}; going on without it", path.display());
        return Ok(Settings::default());
    }
    parse(&path, is_orpheus).with_context(|| format!("cannot read the settings in {}", path.display()))
}

fn parse(path: &Path, is_orpheus: bool) -> Result<Settings> {
    // A snippet of the file could show a key.
    let options = serde_saphyr::options! { with_snippet: false };
    let mut keys = section(serde_saphyr::from_str_with_options(&voxhall_text::read_text(path)?, options)?)?;
    let server = section(keys.remove("server").unwrap_or_default()).context("its server section is wrong")?;
    let is_orpheus = is_orpheus
        || keys
            .get("compat")
            .and_then(Value::as_str)
            .is_some_and(|name| name.eq_ignore_ascii_case("orpheus"));

    let mut settings = Settings::default();
    let mut seen = Vec::new();
    let known = setting_names();
    let top = keys.into_iter().map(|(key, value)| (value.is_object(), key, value));
    for (is_in_section, key, value) in top.chain(server.into_iter().map(|(key, value)| (true, key, value))) {
        let name =
            ORPHEUS_NAMES.iter().find(|(foreign, _)| *foreign == key).map_or(key.as_str(), |(_, own)| own);
        let is_setting = !value.is_object() && known.iter().any(|known| known == name);
        if !is_setting && holds_credential(&key, &value) {
            bail!("{key} is not a setting, and may hold a key; give that as api_key");
        }
        // That server's sections also tune its Python code, which no setting here could honour.
        let is_near = |known: &String| !value.is_object() && strsim::damerau_levenshtein(known, name) <= 1;
        if is_orpheus && is_in_section && !known.iter().any(is_near) {
            tracing::warn!("{key:?} in {} has no effect here", path.display());
            continue;
        }
        // A template whose variable was unset must not leave the server open.
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        ensure!(
            !is_empty || !(name.starts_with("api_key") || name == "admin_key"),
            "{key} is empty; give it a value, or leave it out"
        );
        ensure!(!seen.contains(&name.to_owned()), "{name} is given twice");
        seen.push(name.to_owned());
        settings = settings.or(Settings::from_key(name, value).with_context(|| format!("{key} is wrong"))?);
    }
    Ok(settings)
}

pub fn setting_names() -> Vec<String> {
    let names = |flags: clap::Command| {
        flags.get_arguments().map(|flag| flag.get_id().to_string()).collect::<Vec<_>>()
    };
    let foreign = names(Foreign::augment_args(clap::Command::new("serve")));
    let mut own = names(Settings::augment_args(clap::Command::new("serve")));
    own.retain(|name| !foreign.contains(name));
    own.extend(ORPHEUS_NAMES.map(|(name, _)| name.to_owned()));
    own
}

fn section(value: Value) -> Result<Map<String, Value>> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(keys) => Ok(snake_case_keys(keys)?),
        _ => bail!("it must be made of lines such as `name: value`"),
    }
}

fn holds_credential(key: &str, value: &Value) -> bool {
    let is_vocabulary = key.starts_with("token") && value.is_object();
    may_be_credential(key) && !is_vocabulary
        || match value {
            Value::Object(keys) => keys.iter().any(|(key, value)| holds_credential(key, value)),
            Value::Array(items) => items.iter().any(|item| holds_credential("", item)),
            _ => false,
        }
}
