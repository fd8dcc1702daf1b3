//! Keeping secrets out of text that operators read.
//!
//! A secret is the value of a secret property, or a value that came from the environment or a file.
//! Many of the latter are harmless words and numbers, and nothing tells which. So each is replaced by
//! its own reference, such as `${REGION}`, which keeps a message true and readable, and a value that
//! could be an ordinary word is looked for sparingly.

mod decode;
mod parts;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;

use self::decode::Decoded;
use crate::sanitize;

const MASK: &str = "<secret>";
/// A shorter value or line, such as `1` or a brace, tells nothing by itself.
const SHORTEST: usize = 4;
/// A word or number of up to this length, such as `prod` or `8080`, is often part of another.
const SHORT_WORD: usize = 5;
/// Of a secret that a message cuts short, so many bytes are enough to know it by.
const SHORTEST_START: usize = 8;
/// How many of a reference's earlier values are still masked. Sessions and versions outlive a reload.
const REMEMBERED: usize = 16;
/// A byte takes at most this many when it is escaped, as in `\u0026`.
const LONGEST_ESCAPE: usize = 6;

/// The values that a flow took from outside its file. Clones share them, and each reload adds to them.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<BTreeMap<Owner, VecDeque<Secret>>>>);

/// A node's name, and the reference that it uses.
type Owner = (Arc<str>, Arc<str>);

/// Two sets are equal if they are clones, whatever has been added since.
impl PartialEq for Secrets {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Secrets {
    /// Notes that `reference`, in the settings of `node`, stands for `value`.
    pub fn add(&self, node: &str, reference: &str, value: &str) {
        let secret = Secret::new(reference, parts::of_outside_value(value), Search::for_text);
        let mut all = self.0.write();
        let values = all.entry((node.into(), reference.into())).or_default();
        values.retain(|known| *known != secret);
        values.push_front(secret);
        values.truncate(REMEMBERED);
    }

    /// Makes the secrets of `node` those of `other` too.
    pub fn share(&self, node: &str, other: &str) {
        let mut all = self.0.write();
        let own = all.iter().filter(|((owner, _), _)| **owner == *node);
        let shared: Vec<_> =
            own.map(|((_, name), values)| ((other.into(), name.clone()), values.clone())).collect();
        all.extend(shared);
    }

    /// `text` without secrets. `node` is the one that it comes from, if it is from one.
    pub fn mask<'a>(&self, node: Option<&str>, text: &'a str) -> Cow<'a, str> {
        let all = self.0.read();
        let places = find(said_by(&all, node), text);
        if places.is_empty() { text.into() } else { replace(text, places, text.len()).into() }
    }
}

/// `text` with `mask` wherever it quotes one of the `values`.
pub fn mask_quoted<'a>(text: &str, values: impl Iterator<Item = &'a str>, mask: &str) -> String {
    let quoted = values.filter(|value| value.len() >= SHORTEST).map(str::to_owned).collect();
    let secret = Secret::new(mask, quoted, Search::for_text);
    replace(text, find([(&secret, true)].into_iter(), text), text.len())
}

/// Every secret of the flow, and whether it is the node's own. A record can carry a secret from one
/// node into the error of another, so all are looked for.
fn said_by<'a>(
    all: &'a BTreeMap<Owner, VecDeque<Secret>>,
    node: Option<&'a str>,
) -> impl Iterator<Item = (&'a Secret, bool)> {
    all.iter().flat_map(move |((owner, _), values)| {
        values.iter().map(move |secret| (secret, node == Some(&**owner)))
    })
}

/// What one node's guest must not say: the node's secret properties, and the flow's [`Secrets`].
#[derive(Default)]
pub(crate) struct GuestSecrets {
    node: Arc<str>,
    properties: Vec<Secret>,
    of_flow: Secrets,
}

impl GuestSecrets {
    pub fn new(node: Arc<str>, of_flow: Secrets) -> Self {
        Self { node, properties: Vec::new(), of_flow }
    }

    /// The plugin has said that this is secret, so it is masked wherever it stands, however short.
    pub fn add_property(&mut self, value: &Value) {
        let mut add = |text: &str| {
            let parts = parts::of_property(text);
            self.properties.push(Secret::new(MASK, parts, |_| Search::Anywhere));
        };
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => add(&number.to_string()),
            Value::String(text) => add(text),
            Value::Array(items) => items.iter().for_each(|item| self.add_property(item)),
            Value::Object(entries) => entries.values().for_each(|item| self.add_property(item)),
        }
    }

    /// How far past a cut one must look, to know that it does not fall inside a secret.
    pub fn reach(&self) -> usize {
        let of_flow = self.of_flow.0.read();
        let all = self.properties.iter().chain(of_flow.values().flatten());
        let lengths = all.flat_map(|secret| &secret.spellings).map(|(text, _)| text.len());
        LONGEST_ESCAPE * lengths.max().unwrap_or(0)
    }

    /// The first `limit` bytes of a guest's text, without secrets and sanitized.
    pub fn clean(&self, text: &str, limit: usize) -> String {
        let reach = self.reach();
        let of_flow = self.of_flow.0.read();
        clean(self.properties().chain(said_by(&of_flow, Some(&self.node))), text, limit, reach)
    }

    /// All of `text`, with only the secrets replaced.
    pub fn mask(&self, text: &str) -> String {
        let of_flow = self.of_flow.0.read();
        let places = find(self.properties().chain(said_by(&of_flow, Some(&self.node))), text);
        replace(text, places, text.len())
    }

    /// Like [`clean`](Self::clean) for a name that a plugin chooses and programs match, such as a
    /// counter's. It is no echo, so a part that came from `${REGION}` is meant to be there.
    pub fn clean_name(&self, name: &str, limit: usize) -> String {
        clean(self.properties(), name, limit, self.reach())
    }

    fn properties(&self) -> impl Iterator<Item = (&Secret, bool)> {
        self.properties.iter().map(|secret| (secret, true))
    }
}

/// The texts that give one value away, and what is written in their place.
#[derive(Clone, PartialEq)]
struct Secret {
    mask: Box<str>,
    /// None of the texts is empty.
    spellings: Vec<(String, Search)>,
}

/// Where a text counts as a secret.
#[derive(Clone, Copy, PartialEq)]
enum Search {
    Anywhere,
    /// It could be an ordinary word or number, so only in what its own node says.
    InOwnText,
    /// It is also so short that other words have it in them, so only as a whole word.
    AsOwnWord,
}

impl Search {
    fn for_text(text: &str) -> Self {
        let is_word = text.chars().all(char::is_alphabetic) || text.parse::<f64>().is_ok();
        match text.len() {
            length if !is_word || length >= parts::LONG_WORD => Self::Anywhere,
            length if length > SHORT_WORD => Self::InOwnText,
            _ => Self::AsOwnWord,
        }
    }
}

impl Secret {
    fn new(mask: &str, parts: Vec<String>, search: fn(&str) -> Search) -> Self {
        // A server may echo a part decoded, or encoded in its own way. Messages are decoded too.
        let decoded = parts.iter().map(|part| Decoded::of(part).text);
        let decoded: Vec<_> = decoded.filter(|text| text.trim().len() >= SHORTEST).collect();
        let mut texts: Vec<_> = parts.iter().chain(&decoded).map(|text| text.trim()).collect();
        texts.retain(|text| !text.is_empty());
        texts.sort_unstable();
        texts.dedup();
        let spellings = texts.into_iter().map(|text| (text.to_owned(), search(text))).collect();
        Self { mask: mask.into(), spellings }
    }

    fn places<'a>(&'a self, text: &'a str, is_own: bool) -> impl Iterator<Item = Range<usize>> {
        self.spellings.iter().flat_map(move |(spelling, search)| {
            let counts = move |place: &Range<usize>| match search {
                Search::Anywhere => true,
                Search::InOwnText => is_own,
                Search::AsOwnWord => is_own && is_whole_word(text, place),
            };
            occurrences(spelling, text).filter(counts)
        })
    }
}

/// Where `text` has all of `secret`, or has its start just before a cut: a plugin quotes only so much
/// of a server's answer, and `jq` only so much of a value.
fn occurrences<'a>(secret: &'a str, text: &'a str) -> impl Iterator<Item = Range<usize>> {
    let whole = text.match_indices(secret).map(|(start, _)| start..start + secret.len());
    let opening = &secret[..secret.ceil_char_boundary(SHORTEST_START)];
    let cut_short = text.match_indices(opening).filter_map(move |(start, _)| {
        let shared = text[start..].bytes().zip(secret.bytes()).take_while(|(a, b)| a == b).count();
        let end = text.floor_char_boundary(start + shared);
        let rest = &text[end..];
        // What is left of an escape or a character that the cut fell into may come first.
        let rest = match rest.strip_prefix(['%', '\\', char::REPLACEMENT_CHARACTER]) {
            Some(rest) => rest.trim_start_matches(|c: char| c == 'u' || c.is_ascii_hexdigit()),
            None => rest,
        };
        (rest.is_empty() || rest.starts_with("..") || rest.starts_with('…')).then_some(start..end)
    });
    whole.chain(cut_short)
}

fn is_whole_word(text: &str, place: &Range<usize>) -> bool {
    !text[..place.start].ends_with(char::is_alphanumeric)
        && !text[place.end..].starts_with(char::is_alphanumeric)
}

/// Bytes of a text, and what is written in their place.
type Found<'a> = (Range<usize>, &'a str);

/// The places of secrets, in the text as it is and as it reads without its escapes.
fn find<'a>(secrets: impl Iterator<Item = (&'a Secret, bool)>, text: &str) -> Vec<Found<'a>> {
    let decoded = std::cell::LazyCell::new(|| Decoded::of(text));
    let mut found = Vec::new();
    for (secret, is_own) in secrets.filter(|(secret, _)| !secret.spellings.is_empty()) {
        let escaped = secret.places(&decoded.text, is_own).map(|place| decoded.source(place));
        let places = secret.places(text, is_own).chain(escaped);
        found.extend(places.map(|place| (place, &*secret.mask)));
    }
    found
}

/// The text up to `cut`, with each place masked. Places that overlap get one mask.
fn replace(text: &str, mut places: Vec<Found<'_>>, cut: usize) -> String {
    places.sort_by_key(|(place, _)| (place.start, Reverse(place.end)));
    let (mut masked, mut done) = (String::new(), 0);
    for (place, mask) in places.into_iter().take_while(|(place, _)| place.start < cut) {
        if place.start >= done {
            masked.extend([&text[done..place.start], mask]);
        }
        done = done.max(place.end);
    }
    masked.push_str(&text[done.min(cut)..cut]);
    if done.max(cut) < text.len() {
        masked.push_str("...");
    }
    masked
}

fn clean<'a>(
    secrets: impl Iterator<Item = (&'a Secret, bool)>,
    text: &str,
    limit: usize,
    reach: usize,
) -> String {
    let cut = text.floor_char_boundary(limit);
    let searched = &text[..text.ceil_char_boundary(cut + reach)];
    sanitize(&replace(text, find(secrets, searched), cut))
}
