//! The keys of a file that was written by hand.

use serde_json::{Map, Value};

#[derive(Debug, thiserror::Error)]
#[error("{0} is given twice, in different spellings; keep one")]
pub struct RepeatedKey(String);

/// Makes `max_wait` of `MAX_WAIT`, `max-wait`, `Max Wait` and `maxWait`.
pub fn snake_case_keys(keys: Map<String, Value>) -> Result<Map<String, Value>, RepeatedKey> {
    let mut plain = Map::new();
    for (key, value) in keys {
        let key = snake_case(key.trim());
        if plain.insert(key.clone(), value).is_some() {
            return Err(RepeatedKey(key));
        }
    }
    Ok(plain)
}

fn snake_case(key: &str) -> String {
    let (mut plain, mut follows_lower_case) = (String::new(), false);
    for c in key.chars() {
        if follows_lower_case && c.is_ascii_uppercase() {
            plain.push('_');
        }
        plain.push(if matches!(c, '-' | ' ') { '_' } else { c.to_ascii_lowercase() });
        follows_lower_case = c.is_ascii_lowercase();
    }
    plain
}
