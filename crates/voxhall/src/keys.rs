//! Reads API keys. An error names a line, and never what is on it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use voxhall_server::ApiKey;

const MOST_NAME_BYTES: usize = 64;
/// Anything shorter between commas is more likely a piece of one key, and could be guessed.
const SHORTEST_LISTED_KEY: usize = 8;

/// Parts the lists that a flag or a variable gives.
pub fn split(lists: &[String]) -> Result<Vec<String>> {
    let is_safe = |list: &String| {
        !list.contains(',') || list.split(',').all(|key| key.trim().len() >= SHORTEST_LISTED_KEY)
    };
    ensure!(
        lists.iter().all(is_safe),
        "--api-key has a comma, which parts keys, beside fewer than {SHORTEST_LISTED_KEY} characters; \
         repeat the flag for several keys, or put a key that has a comma in --api-key-file"
    );
    Ok(lists.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect())
}

/// Whether a setting of this name may have been meant to keep callers out.
pub fn may_be_credential(name: &str) -> bool {
    let name: String = name.to_lowercase().chars().filter(char::is_ascii_alphabetic).collect();
    let name = name.trim_end_matches('s');
    [
        "apikey",
        "secret",
        "passw",
        "authenticat",
        "authoriz",
        "authoris",
        "authtoken",
        "bearer",
        "credential",
        "apitoken",
        "accesstoken",
    ]
    .iter()
    .any(|part| name.contains(part))
        || name.ends_with("key")
        || name.ends_with("keyfile")
        || ["token", "auth"].contains(&name)
}

/// `streams` is the limit of a key that has none of its own.
pub fn gather(
    given: &[String],
    admins: &[String],
    file: Option<&Path>,
    streams: Option<usize>,
) -> Result<Vec<ApiKey>> {
    let mut keys: Vec<_> = given.iter().map(|secret| key(secret, streams)).collect();
    for secret in admins {
        keys.push_mut(key(secret, streams)).is_admin = true;
    }
    if let Some(path) = file {
        let read = || parse(&voxhall_text::read_text(path)?, streams);
        keys.splice(..0, read().with_context(|| format!("cannot read the keys in {}", path.display()))?);
    }
    let mut secrets = std::collections::HashSet::new();
    ensure!(keys.iter().all(|key| secrets.insert(key.secret.trim())), "an API key is given twice");
    Ok(keys)
}

fn key(secret: &str, streams: Option<usize>) -> ApiKey {
    let mut key = ApiKey::default();
    (key.secret, key.streams) = (secret.to_owned(), streams);
    key
}

fn parse(text: &str, streams: Option<usize>) -> Result<Vec<ApiKey>> {
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(secret) = words.next() else { continue };
        let mut key = key(secret, streams);
        ensure!(!is_setting(secret), "line {number} has no key");
        for word in words {
            set(&mut key, word).with_context(|| format!("line {number} is wrong"))?;
        }
        keys.push(key);
    }
    // A server that was meant to have keys must not be left open.
    ensure!(!keys.is_empty(), "it has none");
    Ok(keys)
}

/// Such a word, left first on its line, would be a key that anyone could guess.
fn is_setting(word: &str) -> bool {
    word.split_once('=')
        .is_some_and(|(name, _)| ["name", "streams", "role"].contains(&name.to_lowercase().as_str()))
}

fn set(key: &mut ApiKey, word: &str) -> Result<()> {
    let (name, value) = word.split_once('=').unwrap_or_default();
    match name.to_lowercase().as_str() {
        "name" => {
            let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
            ensure!(
                is_plain && (1..=MOST_NAME_BYTES).contains(&value.len()),
                "a name is up to {MOST_NAME_BYTES} letters, digits and -_.@"
            );
            key.name = Some(value.to_owned());
        }
        "streams" => {
            key.streams = Some(
                value.parse().ok().filter(|&most| most > 0).context("streams must be a number above 0")?,
            )
        }
        "role" => {
            ensure!(value.eq_ignore_ascii_case("admin"), "the only role is admin");
            key.is_admin = true;
        }
        _ => bail!("write it as KEY, or as KEY name=NAME streams=N role=admin"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_may_have_a_name_and_a_limit() {
        let keys = parse("# Ours\n\n a#b== \nc Streams=2\tname=Pat # old\n", Some(9)).unwrap();
        let found: Vec<_> =
            keys.iter().map(|key| (key.secret.as_str(), key.name.as_deref(), key.streams)).collect();
        assert_eq!(found, [("a#b==", None, Some(9)), ("c", Some("Pat"), Some(2))]);
    }

    #[test]
    fn a_mistake_is_placed_and_not_quoted() {
        for text in [
            "a\nb secret",
            "a\nname=secret",
            "a\nb streams=secret",
            "a\nb name=secret/",
            "a\nrole=secret",
            "a\nb role=secret",
        ] {
            let message = format!("{:#}", parse(text, None).err().unwrap());
            assert!(message.starts_with("line 2") && !message.contains("secret"), "{message}");
        }
        assert!(parse("# none yet\n", None).is_err());
    }
}
