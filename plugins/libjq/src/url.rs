//! The `fromurl` function.
//!
//! URLs in logs are often only a path, and often have characters that the standards forbid. So this splits at the
//! delimiters of RFC 3986, where a URL library would refuse or rewrite them.

use std::collections::HashMap;

use crate::Json;
use crate::functions::Outcome;

pub(crate) fn parts(url: &str) -> Outcome {
    let (url, fragment) = cut_off(url, '#');
    let (url, query) = cut_off(url, '?');
    let (scheme, url) = match url.split_once(':') {
        Some((scheme, rest)) if is_scheme(scheme) => (Some(scheme.to_ascii_lowercase()), rest),
        _ => (None, url),
    };
    let (authority, path) = match url.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", url),
    };
    let (user, password, server) = match authority.rsplit_once('@') {
        Some((login, server)) => {
            let (user, password) = cut_off(login, ':');
            (Some(user), password, server)
        }
        None => (None, None, authority),
    };
    let (host, port) = host_and_port(server)?;

    let text = |part: Option<&str>| part.map_or_else(Json::null, Json::text);
    Ok(Json::object([
        ("scheme", text(scheme.as_deref())),
        ("user", text(user)),
        ("password", text(password)),
        ("host", text((!host.is_empty()).then(|| host.to_lowercase()).as_deref())),
        ("port", port.map_or_else(Json::null, |port| Json::number(port.into()))),
        ("path", Json::text(path)),
        ("query", text(query)),
        ("params", parameters(query.unwrap_or_default())),
        ("fragment", text(fragment)),
    ]))
}

/// What comes before the first `delimiter`, and what comes after it if there is one.
fn cut_off(text: &str, delimiter: char) -> (&str, Option<&str>) {
    text.split_once(delimiter).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn host_and_port(server: &str) -> Result<(&str, Option<u16>), String> {
    let (host, port) = match server.strip_prefix('[') {
        Some(bracketed) => {
            let (address, rest) =
                bracketed.split_once(']').ok_or("fromurl: the host has `[` and no `]`")?;
            (address, Some(rest.strip_prefix(':').unwrap_or(rest)))
        }
        None => cut_off(server, ':'),
    };
    let port = port.filter(|port| !port.is_empty()).map(str::parse).transpose();
    Ok((host, port.map_err(|_| "fromurl: the port is not a number up to 65535")?))
}

/// The decoded parameters, in order. A name that repeats has an array of its values.
fn parameters(query: &str) -> Json {
    let (mut parameters, mut positions) = (Vec::new(), HashMap::new());
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let position = *positions.entry(name.clone()).or_insert(parameters.len());
        if position == parameters.len() {
            parameters.push((name.into_owned(), Vec::new()));
        }
        parameters[position].1.push(Json::text(&value));
    }
    Json::object(parameters.into_iter().map(|(name, mut values)| {
        (name, if values.len() == 1 { values.remove(0) } else { Json::array(values) })
    }))
}
