//! Which failures are tried again, and when.

use std::time::Duration;

use anyhow::{Error, Result};
use reqwest::header::HeaderMap;

const RETRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const LONGEST_REQUESTED_WAIT: Duration = Duration::from_secs(3600);
pub(super) const TRANSIENT_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];

pub(super) enum Failure {
    Final(Error),
    /// With the wait that the server asked for, if any.
    Transient(Error, Option<Duration>),
    /// It broke off, but got further than any attempt before it.
    Progressed,
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Final(error.into())
    }
}

/// `attempt` is given the number of failures since there was last any progress.
pub(super) fn with_retries<T>(mut attempt: impl FnMut(u32) -> Result<T, Failure>) -> Result<T> {
    let mut failures = 0;
    loop {
        match attempt(failures) {
            Ok(value) => return Ok(value),
            Err(Failure::Final(error)) => return Err(error),
            Err(Failure::Progressed) => failures = 0,
            Err(Failure::Transient(error, _)) if failures == RETRIES => return Err(error),
            Err(Failure::Transient(error, Some(wait))) if wait > LONGEST_REQUESTED_WAIT => {
                return Err(error.context(format!("try again in {} s", wait.as_secs())));
            }
            Err(Failure::Transient(error, requested)) => {
                let backoff = (FIRST_WAIT * (1 << failures)).min(LONGEST_BACKOFF);
                // The server rounds its figure down.
                let wait = requested.map_or(backoff, |wait| wait + FIRST_WAIT);
                tracing::warn!("{error:#}; trying again in {} s", wait.as_secs());
                std::thread::sleep(wait);
                failures += 1;
            }
        }
    }
}

/// From the hub's `RateLimit: "resolvers";r=0;t=SECONDS`, or else from `Retry-After`.
pub(super) fn requested_wait(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let limit = |key| header("ratelimit")?.split([';', ',']).find_map(|part| part.trim().strip_prefix(key));
    let reset = limit("t=").filter(|_| limit("r=") == Some("0"));
    reset.or(header("retry-after"))?.trim().parse().ok().map(Duration::from_secs)
}
