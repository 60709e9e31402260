//! Chooses a proxy as Python does.
//!
//! reqwest's own choice differs: it prefers upper-case names, and in `no_proxy` it knows no ports and
//! no `*.domain`, nor `*` for an address.

use std::env;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use reqwest::{Proxy, Url};

pub(super) fn for_url(url: &Url) -> Result<Option<Proxy>> {
    if variable("no").is_some_and(|(_, list)| list.split(',').any(|entry| exempts(entry.trim(), url))) {
        return Ok(None);
    }
    let Some((name, address)) = variable(url.scheme()).or_else(|| variable("all")) else { return Ok(None) };
    let address = match address.split_once("://").unwrap_or(("http", &address)) {
        // Python leaves it to the proxy to look names up.
        ("socks5" | "socks5h", rest) => Some(format!("socks5h://{rest}")),
        (scheme @ ("http" | "https"), rest) => Some(format!("{scheme}://{rest}")),
        _ => None,
    };
    // The address may hold a password, so the error leaves it out.
    let proxy = address.and_then(|address| Proxy::all(Url::parse(&address).ok()?).ok());
    proxy.map(Some).with_context(|| format!("{name} is not the address of an http, https or socks5 proxy"))
}

/// The name and the value. The lower-case one wins, even if it is empty.
fn variable(kind: &str) -> Option<(String, String)> {
    let name = format!("{kind}_proxy");
    let names = [name.clone(), name.to_uppercase()];
    let found = names.into_iter().find_map(|name| env::var(&name).ok().map(|value| (name, value)));
    found.filter(|(_, value)| !value.is_empty())
}

/// Whether an entry of `no_proxy` covers `url`.
fn exempts(entry: &str, url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let entry = entry.to_lowercase();
    let entry = entry.strip_prefix(&format!("{}://", url.scheme())).unwrap_or(&entry);
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return host.parse::<IpAddr>().is_ok_and(|address| network.contains(&address));
    }
    let own_port = format!(":{}", url.port_or_known_default().unwrap_or_default());
    let name = entry.strip_suffix(&own_port).unwrap_or(entry).trim_matches(['[', ']']);
    match name.trim_start_matches('*') {
        "" => name == "*",
        subdomains if subdomains.starts_with('.') => host.ends_with(subdomains),
        domain => host == domain || host.ends_with(&format!(".{domain}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_domains_ports_and_networks() {
        for (url, covering, others) in [
            (
                "https://hub.example.org/a",
                "* EXAMPLE.org .example.org *.example.org hub.example.org:443 https://hub.example.org",
                " ample.org .hub.example.org example.org:80 http://hub.example.org 0.0.0.0/0",
            ),
            ("http://192.0.2.7:81", "* 192.0.2.7 192.0.2.0/24 192.0.2.7:81", "192.0.2.70 192.0.3.0/24 ::1"),
            ("http://[::1]:81", "* ::1 [::1] [::1]:81 ::/64", "::2 [::1]:82"),
        ] {
            let url = Url::parse(url).unwrap();
            covering.split(' ').for_each(|entry| assert!(exempts(entry, &url), "{entry}"));
            others.split(' ').for_each(|entry| assert!(!exempts(entry, &url), "{entry}"));
        }
    }
}
