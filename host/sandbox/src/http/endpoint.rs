//! The entries of `allow.http`, and the servers that they match.

use std::fmt;

use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Host;

/// Where a request goes. The list is checked against this, and the connection made to this, so
/// that no spelling can mean one thing to the check and another to the resolver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Server {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

impl Server {
    pub fn of(uri: &Uri) -> Option<Self> {
        let tls = is_tls(uri.scheme_str()?)?;
        let (host, port) = split_authority(uri.authority()?.as_str())?;
        Some(Self { tls, host, port: port.unwrap_or(default_port(tls)) })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.host)?;
        if self.port == default_port(self.tls) { Ok(()) } else { write!(f, ":{}", self.port) }
    }
}

/// A server, as in `api.example.com`, `https://*.example.com` or `http://localhost:8080`. With no
/// scheme, both are allowed. With no port, only the scheme's own.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Endpoint {
    tls: Option<bool>,
    /// It stands for the names under `host`, and not for `host` itself.
    subdomains: bool,
    host: Host,
    port: Option<u16>,
}

impl Endpoint {
    pub(super) fn allows(&self, server: &Server) -> bool {
        let host_matches = match (&self.host, &server.host) {
            (Host::Domain(parent), Host::Domain(name)) if self.subdomains => {
                name.strip_suffix(parent).is_some_and(|own| own.len() > 1 && own.ends_with('.'))
            }
            (listed, host) => listed == host,
        };
        host_matches
            && self.tls.is_none_or(|tls| tls == server.tls)
            && self.port.unwrap_or(default_port(server.tls)) == server.port
    }
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    /// The errors do not quote the entry, which may be a URL with a password.
    fn try_from(entry: String) -> Result<Self, Self::Error> {
        let (tls, rest) = match entry.split_once("://") {
            Some((scheme, rest)) => {
                (Some(is_tls(scheme).ok_or("the scheme must be http or https")?), rest)
            }
            None => (None, entry.as_str()),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        if rest.contains(['/', '?', '#']) {
            return Err("a whole server is allowed, so leave out the path");
        }
        let (subdomains, rest) = rest.strip_prefix("*.").map_or((false, rest), |rest| (true, rest));
        let (host, port) = split_authority(rest)
            .ok_or("expected a server, such as api.example.com or http://localhost:8080")?;
        if rest.contains('*') || (subdomains && !matches!(host, Host::Domain(_))) {
            return Err("`*` can only stand for the first part of a name, as in *.example.com");
        }
        Ok(Self { tls, subdomains, host, port })
    }
}

fn is_tls(scheme: &str) -> Option<bool> {
    let tls = scheme.eq_ignore_ascii_case("https");
    (tls || scheme.eq_ignore_ascii_case("http")).then_some(tls)
}

fn default_port(tls: bool) -> u16 {
    if tls { 443 } else { 80 }
}

/// `Host::parse` refuses `@`, and gives every spelling of an address one form.
fn split_authority(authority: &str) -> Option<(Host, Option<u16>)> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().ok()?)),
        _ => (authority, None),
    };
    Some((Host::parse(host).ok()?, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(entry: &str, url: &str) -> bool {
        let endpoint = Endpoint::try_from(entry.to_owned()).unwrap();
        let server = url.parse().ok().and_then(|uri| Server::of(&uri));
        server.is_some_and(|server| endpoint.allows(&server))
    }

    #[test]
    fn an_entry_allows_its_server_and_no_neighbour() {
        for (entry, allowed, denied) in [
            ("api.example.com", "https://API.example.com/x", "https://example.com/"),
            ("api.example.com", "http://api.example.com:80/", "http://api.example.com:443/"),
            ("https://example.com/", "https://example.com:443/", "http://example.com/"),
            ("example.com:8080", "http://example.com:8080/", "http://example.com/"),
            ("*.example.com", "https://a.b.example.com/", "https://example.com/"),
            ("*.example.com", "https://a.example.com/", "https://badexample.com/"),
            ("example.com", "https://example.com/", "https://example.com.test/"),
            ("[::1]:81", "http://[0:0:0:0:0:0:0:1]:81/", "http://[::2]:81/"),
            ("[::1]", "http://[::1]/", "http://[::1]:81/"),
            ("bücher.example", "https://xn--bcher-kva.example/", "https://bucher.example/"),
        ] {
            assert!(allows(entry, allowed), "{entry} should allow {allowed}");
            assert!(!allows(entry, denied), "{entry} should deny {denied}");
        }
    }

    #[test]
    fn an_odd_spelling_is_judged_by_what_it_means() {
        for same in ["http://0xc0.0.2.1/", "http://3221225985/", "http://0300.0.513/"] {
            assert!(allows("192.0.2.1", same), "{same}");
        }
        for other in [
            "http://192.0.2.1@192.0.2.2/",
            "http://192.0.2.1:80@192.0.2.2/",
            "http://user@192.0.2.1/",
            "http://192.0.2.1.example/",
            "http://192.0.2.01:65616/",
            "http://[::ffff:192.0.2.1]/",
            "ftp://192.0.2.1:80/",
        ] {
            assert!(!allows("192.0.2.1", other), "{other}");
        }
    }

    #[test]
    fn a_bad_entry_says_what_is_wrong() {
        for (entry, cause) in [
            ("*", "first part"),
            ("a.*.example.com", "first part"),
            ("*.192.0.2.1", "first part"),
            ("https://example.com/v1", "leave out the path"),
            ("ftp://example.com", "scheme"),
            ("example.com:http", "expected a server"),
            ("https://me:pw@example.com", "expected a server"),
            ("", "expected a server"),
        ] {
            assert!(Endpoint::try_from(entry.to_owned()).unwrap_err().contains(cause), "{entry}");
        }
    }
}
