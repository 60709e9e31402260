//! Voices that are mixtures of a model's own, written as `af_bella(2)+af_sky`.

use crate::api::Error;

const MOST_PARTS: usize = 8;

/// Each voice's index and share, the largest first. `find` looks a voice up by its name.
pub(crate) fn parse(
    name: &str,
    find: impl Fn(&str) -> Result<usize, Error>,
) -> Result<Vec<(usize, f32)>, Error> {
    let refuse =
        |rule: &str| Error::invalid("voice", format!("a blend is written like af_bella(2)+af_sky, {rule}"));
    if name.split('+').count() > MOST_PARTS {
        return Err(refuse(&format!("with up to {MOST_PARTS} voices")));
    }
    let part = |part: &str| {
        let Some((voice, rest)) = part.split_once('(') else { return Ok((find(part.trim())?, 1.0)) };
        if rest.split_once(')').is_some_and(|(_, after)| !after.trim().is_empty()) {
            return Err(refuse("with only + between voices"));
        }
        let weight = rest.trim_end().strip_suffix(')').and_then(|weight| weight.trim().parse::<f32>().ok());
        let weight = weight.filter(|weight| (0.001..=1000.0).contains(weight));
        Ok((find(voice.trim())?, weight.ok_or_else(|| refuse("with weights from 0.001 to 1000"))?))
    };
    let mut parts = name.split('+').map(part).collect::<Result<Vec<_>, Error>>()?;
    let total: f32 = parts.iter().map(|(_, weight)| weight).sum();
    parts.iter_mut().for_each(|(_, weight)| *weight /= total);
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(parts)
}
