//! The parts of a value that would give it away. An error often quotes only a part: the query of a
//! URL, the token of `Bearer TOKEN`, or one line of a key.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use url::{Position, Url};

use super::SHORTEST;

/// Letters or digits alone, and this many, are not taken for an ordinary word or number.
pub(super) const LONG_WORD: usize = 14;
/// The least length of a part of a value that is masked because it looks like a token.
const TOKEN: usize = 8;
/// The same in a document, whose other words are the names that its errors must show.
const TOKEN_IN_DOCUMENT: usize = 20;
/// Only the start of a longer value counts. That is a table and no key, and to look for all of it
/// would make each message slow.
const LONGEST: usize = 16 * 1024;

/// Of a property that its plugin calls secret.
pub(super) fn of_property(value: &str) -> Vec<String> {
    // Output is logged line by line.
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST);
    [value].into_iter().chain(lines).map(str::to_owned).chain(in_base64(value)).collect()
}

/// Of a value that may or may not be secret.
pub(super) fn of_outside_value(value: &str) -> Vec<String> {
    let value = value[..value.floor_char_boundary(LONGEST)].trim();
    let mut parts: Vec<String> = if value.contains('\n') || value.starts_with(['{', '[']) {
        of_document(value).map(str::to_owned).collect()
    } else if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
        of_url(&url)
    } else {
        let own = [value].into_iter().chain(tokens(value)).map(str::to_owned);
        own.chain(in_base64(value)).collect()
    };
    parts.retain(|part| part.len() >= SHORTEST && !["true", "false", "null"].contains(&&**part));
    parts
}

/// A schema, a filter or a key. Its lines are not masked one by one, or no error in it could be read.
fn of_document(text: &str) -> impl Iterator<Item = &str> {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=');
    let lines = text.lines().map(str::trim).filter(move |line| line.chars().all(is_base64));
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let is_token = |part: &&str| part.len() >= TOKEN_IN_DOCUMENT && has_digit(part);
    [text].into_iter().chain(lines.chain(words).filter(is_token))
}

/// The scheme, the host and the port stay readable, since they say which server a message is about.
/// So does a database's name.
fn of_url(url: &Url) -> Vec<String> {
    let after_port = &url[Position::BeforePath..];
    let mut parts: Vec<&str> = tokens(after_port).chain(tokens(url.username())).collect();
    parts.extend(url.password());
    if let Some(query) = url.query() {
        parts.push(query);
        parts.extend(query.split('&').filter_map(|pair| Some(pair.split_once('=')?.1)));
    }
    // A webhook's whole path is its secret.
    let is_web = matches!(url.scheme(), "http" | "https");
    if url.path_segments().is_some_and(|segments| is_web || segments.count() > 1) {
        parts.push(&url.path()[1..]);
    }
    let login = url.password().into_iter().flat_map(in_base64);
    parts.into_iter().map(str::to_owned).chain(login).collect()
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|c: char| c.is_whitespace() || "/?&=#:@;,\"'".contains(c));
    pieces.filter(|piece| piece.len() >= LONG_WORD || (piece.len() >= TOKEN && has_digit(piece)))
}

fn has_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}

/// How the value reads within `Authorization: Basic`, for each length that the user name before it
/// can have, modulo 3. The characters at its ends depend on its neighbours, and are left out.
fn in_base64(value: &str) -> impl Iterator<Item = String> {
    (0..3).filter(|_| value.len() >= TOKEN).map(move |before: usize| {
        let encoded = STANDARD_NO_PAD.encode(" ".repeat(before) + value);
        encoded[(before * 8).div_ceil(6)..(before + value.len()) * 8 / 6].to_owned()
    })
}
