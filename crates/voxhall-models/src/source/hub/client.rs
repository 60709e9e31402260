//! One request to the hub: its address, token, proxy and redirects, and what its status means.

use std::fmt::{self, Display};
use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use reqwest::blocking::Response;
use reqwest::header::{ACCEPT_ENCODING, RANGE};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};

use super::environment::OFFICIAL_ENDPOINT;
use super::proxy;
use super::retry::{Failure, TRANSIENT_STATUSES, requested_wait};

const REDIRECTS: usize = 20;
const OFFICIAL_ORIGINS: [&str; 2] = [OFFICIAL_ENDPOINT, "https://hf.co"];
const OFFICIAL_TOKEN_PREFIX: &str = "hf_";
const USER_AGENT: &str = concat!("voxhall/", env!("CARGO_PKG_VERSION"));

/// Asks for one file.
pub(super) struct Client {
    url: Url,
    repo: String,
    token: Option<String>,
}

/// The file is not to be had, as opposed to a download that went wrong.
#[derive(Debug)]
pub(super) struct Unavailable {
    pub reason: String,
    pub cause: Cause,
}

#[derive(Debug)]
pub(super) enum Cause {
    /// The hub itself said that the repository has no such file.
    Absent,
    /// Something said so that may be wrong, or nothing could be asked.
    NotFound,
    Refused,
}

impl Display for Unavailable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.reason)
    }
}

impl std::error::Error for Unavailable {}

impl Client {
    pub fn new(endpoint: &str, token: Option<String>, repo: &str, file: &str) -> Result<Self> {
        let parsed = Url::parse(endpoint.trim_end_matches('/')).ok();
        let parsed = parsed.filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = parsed.context("HF_ENDPOINT is not an address that starts with http:// or https://")?;
        let path = format!("{repo}/resolve/main/{file}");
        url.path_segments_mut()
            .ok()
            .context("HF_ENDPOINT has no host")?
            .pop_if_empty()
            .extend(path.split('/'));
        let is_sendable = |token: &String| token.bytes().all(|byte| byte.is_ascii_graphic());
        super::install_tls_provider();
        Ok(Self { url, repo: repo.to_owned(), token: token.filter(is_sendable) })
    }

    /// The answer that describes the file.
    pub fn head(&self, timeout: Duration) -> Result<Response, Failure> {
        self.follow(&Method::HEAD, 0, timeout)
    }

    /// The file from `offset` on, or else all of it. `timeout` is for each read.
    pub fn get(&self, offset: u64, timeout: Duration) -> Result<Response, Failure> {
        self.follow(&Method::GET, offset, timeout)
    }

    fn follow(&self, method: &Method, offset: u64, timeout: Duration) -> Result<Response, Failure> {
        let mut url = self.url.clone();
        for _ in 0..=REDIRECTS {
            let token = self.token_for(&url);
            let mut response = send(method, &url, token, offset, timeout)?;
            let is_token_rejected = token.is_some() && response.status() == StatusCode::UNAUTHORIZED;
            if is_token_rejected {
                response = send(method, &url, None, offset, timeout)?;
            }
            let response = self.check(response, offset, is_token_rejected)?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let target = header(&response, "location").and_then(|location| url.join(location).ok());
            let target = target.context("the hub redirects to no address")?;
            // A redirect within the hub leads to the facts. One to its storage carries them itself.
            let has = |name| header(&response, name).is_some();
            let leaves_with_facts = target.origin() != url.origin() && has("x-repo-commit") && has("etag");
            if method == Method::HEAD && (has("x-linked-etag") || leaves_with_facts) {
                return Ok(response);
            }
            url = target;
        }
        Err(anyhow!("the hub redirects in a circle").into())
    }

    /// A token goes to the endpoint, and to the hub that issued it, to which mirrors send gated files.
    fn token_for(&self, url: &Url) -> Option<&str> {
        let token = self.token.as_deref()?;
        let is_issuer = token.starts_with(OFFICIAL_TOKEN_PREFIX)
            && OFFICIAL_ORIGINS.contains(&url.origin().ascii_serialization().as_str());
        // A user and password in the address take its place.
        ((url.origin() == self.url.origin() || is_issuer) && url.username().is_empty()).then_some(token)
    }

    fn check(&self, response: Response, offset: u64, is_token_rejected: bool) -> Result<Response, Failure> {
        static WARNING: Once = Once::new();
        let status = response.status().as_u16();
        let detail =
            header(&response, "x-error-message").map(|text| format!(" ({text})")).unwrap_or_default();
        let reason = match status {
            200..=399 => {
                if is_token_rejected {
                    WARNING.call_once(|| {
                        tracing::warn!("the hub rejected your token, but this file needs none")
                    });
                }
                return Ok(response);
            }
            416 if offset > 0 => return Ok(response),
            404 => "the hub has no such file; check the name".to_owned(),
            401 | 403 => format!(
                "the hub refused it with status {status}{detail}{}; check the name, and if the repository is \
                 gated, accept its licence at {OFFICIAL_ENDPOINT}/{} and set HF_TOKEN to a token from \
                 {OFFICIAL_ENDPOINT}/settings/tokens",
                if is_token_rejected { ", with your token and without" } else { "" },
                self.repo,
            ),
            _ => {
                let error = anyhow!("the hub answered with status {status}{detail}");
                return Err(match TRANSIENT_STATUSES.contains(&status) {
                    true => Failure::Transient(error, requested_wait(response.headers())),
                    false => Failure::Final(error),
                });
            }
        };
        let cause = match (status, header(&response, "x-error-code")) {
            (404, Some("EntryNotFound")) => Cause::Absent,
            (404, _) => Cause::NotFound,
            _ => Cause::Refused,
        };
        Err(Unavailable { reason, cause }.into())
    }
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn send(
    method: &Method,
    url: &Url,
    token: Option<&str>,
    offset: u64,
    timeout: Duration,
) -> Result<Response, Failure> {
    // A client's timeout is for each read, whereas a request's would be for the whole body.
    let mut client =
        reqwest::blocking::Client::builder().user_agent(USER_AGENT).redirect(Policy::none()).timeout(timeout);
    client = match proxy::for_url(url)? {
        Some(proxy) => client.proxy(proxy),
        None => client.no_proxy(),
    };
    // Compression would change the hash and size in the headers.
    let mut request =
        client.build()?.request(method.clone(), url.clone()).header(ACCEPT_ENCODING, "identity");
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    if offset > 0 {
        request = request.header(RANGE, format!("bytes={offset}-"));
    }
    request.send().map_err(|error| {
        // The rest of an address may hold a password or a signature.
        let place = format!("{} cannot be reached", url.origin().ascii_serialization());
        Failure::Transient(Error::from(error.without_url()).context(place), None)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_the_endpoint_and_to_its_issuer() {
        let gets = |token: &str, url| {
            let client =
                Client::new("https://mirror.example/hf", Some(token.to_owned()), "o/r", "f").unwrap();
            client.token_for(&Url::parse(url).unwrap()).is_some()
        };
        assert!(
            gets("own", "https://mirror.example:443/other") && gets("hf_a", "https://huggingface.co/o/r")
        );
        assert!(!gets("own", "https://huggingface.co/o/r"));
        for url in [
            "http://mirror.example/hf",
            "https://mirror.example:8443/hf",
            "https://cdn.mirror.example",
            "https://cdn.hf.co",
            "http://huggingface.co",
        ] {
            assert!(!gets("hf_a", url), "{url}");
        }
    }
}
