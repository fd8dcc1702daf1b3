//! Who may use the API over TCP.
//!
//! There are no cookies and no CORS headers, so a browser never lends another site any authority
//! but that of being on this machine. The checks here take that away too.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sha2::{Digest, Sha256};

use super::api::Refusal;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

#[derive(Clone, Copy)]
pub struct Guard {
    /// Digests are compared, so the time that it takes tells nothing of the token.
    token: Option<[u8; 32]>,
}

impl Guard {
    pub fn new(token: Option<&str>) -> Self {
        Self { token: token.map(digest) }
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text("host").unwrap_or_default();
        let is_own_page = match (text("sec-fetch-site"), text("origin")) {
            (Some(site), _) => matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, from)| from == host),
            (None, None) => true,
        };
        if !is_own_page {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "another site's page may not ask this",
            ));
        }

        let Some(token) = self.token else {
            // Any site can point a name of its own at 127.0.0.1, and is then of the same origin.
            return is_loopback(host).then_some(()).ok_or_else(|| {
                let why = "with no admin token, the address must be localhost or a loopback IP";
                Refusal::new(StatusCode::FORBIDDEN, why)
            });
        };
        let given = text("authorization").and_then(|value| value.split_once(' '));
        match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, given)) if digest(given.trim()) == token => Ok(()),
            Some(_) => Err(Refusal::new(StatusCode::UNAUTHORIZED, "that is not the admin token")),
            None => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "send the admin token as `Authorization: Bearer TOKEN`",
            )),
        }
    }
}

pub async fn admit(
    State(guard): State<Guard>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    guard.check(request.headers())?;
    Ok(next.run(request).await)
}

/// Tells browsers to run only our scripts, and to show our responses to no other page.
pub async fn confine(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        name.eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
    })
}
