//! Refuses requests for a public host name, by which a web page could reach a server that has no key.
//!
//! A page can point its own name at any address (DNS rebinding), and is then of the same origin as the server.
//! It cannot do so with an address, or with a name that public DNS does not have.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::error::{ApiError, Result, ensure};
use crate::state::Server;

/// They stand for public names in examples and tests.
const RESERVED_DOMAINS: [&str; 4] = ["test", "example", "invalid", "onion"];
const HOME_DOMAIN: &str = ".home.arpa";

pub(crate) async fn guard(State(server): State<Server>, request: Request, next: Next) -> Result<Response> {
    let allowed = &server.options.allowed_hosts;
    let named = request.headers().get_all(header::HOST).iter().map(|host| host.as_bytes());
    let mut hosts = named.chain(request.uri().authority().map(|host| host.as_str().as_bytes()));
    let is_welcome = !server.keys.is_empty() || hosts.all(|host| is_allowed(host, allowed));
    let message = "this server does not answer to that host name; allow it with --allowed-host";
    ensure!(is_welcome, ApiError::new(StatusCode::FORBIDDEN, message));
    Ok(next.run(request).await)
}

fn is_allowed(authority: &[u8], allowed: &[String]) -> bool {
    let Ok(authority) = Authority::try_from(authority) else { return authority.is_empty() };
    let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
    let matches = |pattern: &String| match pattern.strip_prefix('*') {
        Some(ending) => host.ends_with(ending),
        None => host == *pattern,
    };
    is_private(&host) || allowed.iter().any(matches)
}

fn is_private(host: &str) -> bool {
    let is_public = |(_, top): (&str, &str)| {
        tld::exist(top) || RESERVED_DOMAINS.contains(&top) || top.starts_with("xn--")
    };
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.ends_with(HOME_DOMAIN)
        || !host.rsplit_once('.').is_some_and(is_public)
}
