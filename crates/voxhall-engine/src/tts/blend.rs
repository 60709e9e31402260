//! Voices that are mixtures of a model's own, written as `af_bella(2)+af_sky-af_nova(0.5)`.

use crate::api::Error;

const MOST_PARTS: usize = 8;

/// Each voice's index and share, the largest first. A share that is taken away is negative, and counts towards the
/// whole by its size, as it does in Kokoro-FastAPI. `find` looks a voice up by its name.
pub(crate) fn parse(
    name: &str,
    find: impl Fn(&str) -> Result<usize, Error>,
) -> Result<Vec<(usize, f32)>, Error> {
    let refuse =
        |rule: &str| Error::invalid("voice", format!("a blend is written like af_bella(2)+af_sky, {rule}"));
    let mut is_in_weight = false;
    let is_operator = |c: char| {
        is_in_weight = c == '(' || is_in_weight && c != ')';
        !is_in_weight && ['+', '-'].contains(&c)
    };
    let written: Vec<_> = name.split_inclusive(is_operator).collect();
    if written.len() > MOST_PARTS {
        return Err(refuse(&format!("with up to {MOST_PARTS} voices")));
    }
    let part = |part: &str| {
        let Some((voice, rest)) = part.split_once('(') else { return Ok((find(part.trim())?, 1.0)) };
        if rest.split_once(')').is_some_and(|(_, after)| !after.trim().is_empty()) {
            return Err(refuse("with only + or - between voices"));
        }
        let weight = rest.trim_end().strip_suffix(')').and_then(|weight| weight.trim().parse::<f32>().ok());
        let weight = weight.filter(|weight| (0.001..=1000.0).contains(weight));
        Ok((find(voice.trim())?, weight.ok_or_else(|| refuse("with weights from 0.001 to 1000"))?))
    };
    let (mut parts, mut sign) = (Vec::new(), 1.0);
    for text in written {
        let (voice, weight) = part(text.strip_suffix(['+', '-']).unwrap_or(text))?;
        parts.push((voice, sign * weight));
        sign = if text.ends_with('-') { -1.0 } else { 1.0 };
    }
    if name.ends_with(['+', '-']) {
        return Err(refuse("with a voice after each + or -"));
    }
    let total: f32 = parts.iter().map(|(_, weight)| weight.abs()).sum();
    parts.iter_mut().for_each(|(_, weight)| *weight /= total);
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(parts)
}
