//! Learns what a file is, then downloads it, carrying on wherever the connection breaks.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use flate2::read::GzDecoder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use reqwest::StatusCode;
use reqwest::blocking::Response;

use super::client::{Client, header};
use super::environment;
use super::retry::{Failure, with_retries};
use super::scope::{self, Download};

const FIRST_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 1 << 18;
const BAR: &str = "{wide_bar} {bytes}/{total_bytes}, {eta} left";

/// What `main` holds now. The names are safe in paths.
pub(super) struct Version {
    pub commit: String,
    pub hash: String,
    pub size: Option<u64>,
    /// Whether the hash is the hub's own for a large file. Any other server's may be of anything.
    is_linked: bool,
}

impl Version {
    /// The file's SHA-256, if that is known.
    pub fn checksum(&self) -> Option<&str> {
        Some(self.hash.as_str()).filter(|hash| self.is_linked && hash.len() == 64)
    }
}

pub(super) fn version(client: &Client) -> Result<Version> {
    let response = with_retries(|failures| client.head(timeout("HF_HUB_ETAG_TIMEOUT", failures)?))?;
    let name = |key| {
        let value = header(&response, key)?.trim_start_matches("W/").trim_matches('"');
        let is_safe = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        (is_safe && !value.is_empty()).then(|| value.to_owned())
    };
    let own_size =
        header(&response, "content-length").filter(|_| response.status().is_success() && !is_gzip(&response));
    Ok(Version {
        commit: name("x-repo-commit").context("the hub's answer names no commit; is HF_ENDPOINT a hub?")?,
        hash: name("x-linked-etag").or_else(|| name("etag")).context("the hub's answer has no hash")?,
        size: header(&response, "x-linked-size").or(own_size).and_then(|size| size.parse().ok()),
        is_linked: name("x-linked-etag").is_some(),
    })
}

/// Downloads whatever `partial` lacks.
pub(super) fn complete(client: &Client, file: &str, size: Option<u64>, partial: &mut File) -> Result<()> {
    let bar = ProgressBar::new(size.unwrap_or(0)).with_style(ProgressStyle::with_template(BAR)?);
    if environment::is_on("HF_HUB_DISABLE_PROGRESS_BARS") {
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    let report = |bytes, total: Option<u64>| {
        bar.set_length(total.unwrap_or(0));
        bar.set_position(bytes);
        scope::report(Download { file, bytes, total });
    };
    // A server that ignores ranges sends the same bytes again, which is no progress.
    let mut furthest = partial.metadata()?.len();
    let result = with_retries(|failures| {
        let result = attempt(client, size, partial, timeout("HF_HUB_DOWNLOAD_TIMEOUT", failures)?, &report);
        let length = partial.metadata()?.len();
        let has_progressed = length > furthest;
        furthest = furthest.max(length);
        match result {
            Err(Failure::Transient(..)) if has_progressed => Err(Failure::Progressed),
            result => result,
        }
    });
    bar.finish_and_clear();
    result
}

fn attempt(
    client: &Client,
    size: Option<u64>,
    partial: &mut File,
    timeout: Duration,
    report: &impl Fn(u64, Option<u64>),
) -> Result<(), Failure> {
    let mut length = partial.metadata()?.len();
    if size == Some(length) {
        return Ok(());
    }
    let response = client.get(length, timeout)?;
    let (start, total) = extent(&response);
    if start != Some(length) {
        partial.set_len(0)?;
        length = 0;
    }
    if start != Some(length) {
        return Err(Failure::Transient(anyhow!("the hub did not send the part that was asked for"), None));
    }
    if let Some((total, size)) = total.zip(size).filter(|(total, size)| total != size) {
        return Err(anyhow!("it has {total} bytes instead of {size}").into());
    }
    let size = size.or(total);

    let mut body: Box<dyn Read> =
        if is_gzip(&response) { Box::new(GzDecoder::new(response)) } else { Box::new(response) };
    let mut buffer = vec![0; BUFFER_BYTES];
    let broken = |error| Failure::Transient(Error::from(error).context("the download broke off"), None);
    while let count @ 1.. = body.read(&mut buffer).map_err(broken)? {
        length += count as u64;
        if let Some(size) = size.filter(|&size| length > size) {
            partial.set_len(0)?;
            return Err(anyhow!("it has more than its {size} bytes").into());
        }
        partial.write_all(&buffer[..count]).context("cannot write to the cache")?;
        report(length, size);
    }
    match size.filter(|&size| length < size) {
        Some(size) => Err(Failure::Transient(anyhow!("it ended after {length} of {size} bytes"), None)),
        None => Ok(()),
    }
}

/// Where in the file the body starts, and the size of the whole file.
fn extent(response: &Response) -> (Option<u64>, Option<u64>) {
    match response.status() {
        StatusCode::PARTIAL_CONTENT => {
            let range = header(response, "content-range").unwrap_or_default().trim_start_matches("bytes ");
            let number = |text: Option<&str>| text?.parse().ok();
            (number(range.split('-').next()), number(range.rsplit('/').next()))
        }
        StatusCode::RANGE_NOT_SATISFIABLE => (None, None),
        _ => (Some(0), response.content_length().filter(|_| !is_gzip(response))),
    }
}

/// Some proxies compress what they were asked not to.
fn is_gzip(response: &Response) -> bool {
    header(response, "content-encoding") == Some("gzip")
}

/// The default doubles with each failure, since a caching mirror may say nothing until it has the whole file.
fn timeout(variable: &str, failures: u32) -> Result<Duration> {
    Ok(environment::timeout(variable)?.unwrap_or(FIRST_TIMEOUT * (1 << failures)))
}
