//! The two requests of a download.

use std::fs::File;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::{AgentBuilder, RedirectAuthHeaders, Request};

const REDIRECTS: u32 = 5;
const ATTEMPTS: usize = 4;
/// A caching mirror may say nothing until it has the whole file.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const BAR: &str = "{wide_bar} {bytes}/{total_bytes}, {eta} left";

pub(super) struct Client {
    endpoint: String,
    token: Option<String>,
}

/// What `main` holds now. The names are hexadecimal, and so safe in paths.
pub(super) struct Version {
    pub commit: String,
    pub hash: String,
    pub size: Option<u64>,
}

impl Client {
    pub fn new(endpoint: &str, token: Option<String>) -> Self {
        Self { endpoint: endpoint.trim_end_matches('/').to_owned(), token }
    }

    pub fn version(&self, repo: &str, file: &str) -> Result<Version> {
        let mut path = format!("/{repo}/resolve/main/{file}");
        for _ in 0..REDIRECTS {
            let response = self.request("HEAD", &path, 0).call().map_err(|error| explain(error, repo))?;
            // A redirect within the hub leads to the facts. One to its storage carries them itself.
            if let Some(location) = response.header("location").filter(|location| location.starts_with('/')) {
                path = location.to_owned();
                continue;
            }
            let name = |header| {
                let value = response.header(header)?.trim_start_matches("W/").trim_matches('"');
                (!value.is_empty() && value.chars().all(|c| c.is_ascii_hexdigit())).then(|| value.to_owned())
            };
            let own_size = response.header("content-length").filter(|_| response.status() == 200);
            return Ok(Version {
                commit: name("x-repo-commit").context("the hub's answer names no commit")?,
                hash: name("x-linked-etag")
                    .or_else(|| name("etag"))
                    .context("the hub's answer has no hash")?,
                size: response.header("x-linked-size").or(own_size).and_then(|size| size.parse().ok()),
            });
        }
        bail!("the hub redirects in a circle")
    }

    /// Downloads the rest of a file, carrying on if the connection breaks.
    pub fn append(&self, repo: &str, file: &str, version: &Version, partial: &mut File) -> Result<()> {
        let bar = ProgressBar::new(version.size.unwrap_or(0)).with_style(ProgressStyle::with_template(BAR)?);
        let path = format!("/{repo}/resolve/main/{file}");
        let mut attempt = || {
            let mut request = self.request("GET", &path, REDIRECTS);
            let have = partial.metadata()?.len();
            if have > 0 && version.size.is_some_and(|size| have < size) {
                request = request.set("Range", &format!("bytes={have}-"));
            }
            let response = request.call().map_err(|error| explain(error, repo))?;
            if response.status() != 206 {
                partial.set_len(0)?;
            }
            bar.set_position(partial.metadata()?.len());
            io::copy(&mut bar.wrap_read(response.into_reader()), partial)?;
            anyhow::Ok(())
        };
        let result = (1..ATTEMPTS).fold(attempt(), |result, _| result.or_else(|_| attempt()));
        bar.finish_and_clear();
        result
    }

    fn request(&self, method: &str, path: &str, redirects: u32) -> Request {
        // ureq does not read NO_PROXY.
        let is_local = ["//127.0.0.1", "//localhost"].iter().any(|host| self.endpoint.contains(host));
        let agent = AgentBuilder::new().try_proxy_from_env(!is_local).timeout_read(READ_TIMEOUT);
        let agent = agent.redirects(redirects).redirect_auth_headers(RedirectAuthHeaders::SameHost).build();
        // Compression would change the hash and size in the headers.
        let request =
            agent.request(method, &format!("{}{path}", self.endpoint)).set("Accept-Encoding", "identity");
        // A token that is not a valid header would be repeated in the error.
        match self
            .token
            .as_deref()
            .map(str::trim)
            .filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            Some(token) if !token.is_empty() => request.set("Authorization", &format!("Bearer {token}")),
            _ => request,
        }
    }
}

fn explain(error: ureq::Error, repo: &str) -> anyhow::Error {
    match error {
        ureq::Error::Status(404, _) => anyhow!("the hub has no such file; check the name"),
        ureq::Error::Status(status @ (401 | 403), _) => {
            anyhow!(
                "the hub refused it with status {status}; check the name, and if the repository is gated, accept its \
                 licence at https://huggingface.co/{repo} and set HF_TOKEN to a token from \
                 https://huggingface.co/settings/tokens"
            )
        }
        ureq::Error::Status(status, _) => anyhow!("the hub answered with status {status}"),
        ureq::Error::Transport(cause) => anyhow!("the hub cannot be reached ({cause})"),
    }
}
