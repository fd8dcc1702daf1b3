//! How the outcomes of two versions differ, for one input.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use headrace_core::{Content, FAILURE, Record, attribute};

use super::json::{self, Place, Visit};
use super::outcome::Outcome;

/// Larger content is compared as bytes, without being held in memory.
const MAX_JSON: u64 = 16 << 20;
/// Of a content that is shown whole.
const MAX_SHOWN: u64 = 1 << 20;
/// The most places that are told for one input.
const MAX_PLACES: usize = 1000;
/// It is made anew in each session, so only its presence is compared.
const FRAGMENT_IDENTIFIER: &str = "fragment.identifier";

pub struct Mismatch {
    /// Where the running version sent the record.
    pub relationship: String,
    /// Where the candidate sent it, if that is elsewhere.
    pub candidate_relationship: Option<String>,
    pub place: Place,
    /// What the running version and the candidate have there, if anything.
    pub values: [Option<String>; 2],
}

#[derive(Default)]
pub struct Comparison {
    /// The first for each relationship and path.
    pub mismatches: Vec<Mismatch>,
    /// Some output is the same JSON, in other bytes.
    pub is_respelled: bool,
}

impl Comparison {
    pub fn of(outcomes: [&Outcome; 2], ignored: &[String]) -> io::Result<Self> {
        let [running, candidate] = outcomes;
        let (mut comparison, is_partial) =
            (Self::default(), running.is_partial || candidate.is_partial);
        let routes = outcomes.map(Outcome::relationships);
        if routes[0] != routes[1] && (!is_partial || running.error.is_some()) {
            let mismatch = Mismatch {
                relationship: running.route(),
                candidate_relationship: Some(candidate.route()),
                place: Place::named("relationship"),
                values: outcomes.map(|outcome| Some(summary(outcome))),
            };
            comparison.add(mismatch, ignored);
        }
        for &relationship in routes[0].intersection(&routes[1]) {
            let mut is_respelled = false;
            let visit: &mut Visit = &mut |place, values| {
                let (relationship, values) =
                    (relationship.to_owned(), values.map(|value| value.map(str::to_owned)));
                let mismatch =
                    Mismatch { relationship, candidate_relationship: None, place, values };
                comparison.add(mismatch, ignored);
            };
            if relationship == FAILURE {
                let [a, b] = outcomes.map(|outcome| outcome.error.as_ref().map(|it| it.kind));
                if a != b {
                    let [a, b] = outcomes.map(summary);
                    visit(Place::named("error"), [Some(&a), Some(&b)]);
                }
                continue;
            }
            let [a, b] = outcomes.map(|outcome| outcome.sent_to(relationship));
            if a.len() != b.len() && !is_partial {
                let [a, b] = [&a, &b].map(|records| records.len().to_string());
                visit(Place::named("outputs"), [Some(&a), Some(&b)]);
            }
            for (a, b) in a.into_iter().zip(b) {
                is_respelled |= visit_content([a.content(), b.content()], visit)?;
                visit_fields([a, b], visit);
            }
            comparison.is_respelled |= is_respelled;
        }
        Ok(comparison)
    }

    fn add(&mut self, new: Mismatch, ignored: &[String]) {
        let is_known =
            |it: &Mismatch| it.place.path == new.place.path && it.relationship == new.relationship;
        if self.mismatches.len() < MAX_PLACES
            && !json::is_ignored(&new.place.path, ignored)
            && !self.mismatches.iter().any(is_known)
        {
            self.mismatches.push(new);
        }
    }
}

/// The content as text, for people.
pub fn show_content(content: Content<'_>) -> String {
    let mut bytes = Vec::new();
    match content {
        Content::Null => "(tombstone)".to_owned(),
        Content::Tick { .. } => "(tick)".to_owned(),
        _ => match content.reader(0).take(MAX_SHOWN).read_to_end(&mut bytes) {
            Ok(_) => show_bytes(&bytes),
            Err(error) => format!("(cannot be read: {error})"),
        },
    }
}

fn show_bytes(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Where an input went, with its error or its first output.
fn summary(outcome: &Outcome) -> String {
    match (&outcome.error, outcome.outputs.first()) {
        (Some(error), _) => {
            format!("{FAILURE}: {}: {}", error.kind, headrace_core::gist(&error.message))
        }
        (None, Some(first)) => {
            format!("{}: {}", outcome.route(), show_content(first.record().content()))
        }
        (None, None) => outcome.route(),
    }
}

/// Returns whether the two are the same JSON in other bytes.
fn visit_content(contents: [Content<'_>; 2], visit: &mut Visit) -> io::Result<bool> {
    if is_same_content(contents)? {
        return Ok(false);
    }
    if contents.iter().all(|content| content.size() <= MAX_JSON)
        && let (Some(a), Some(b)) = (contents[0].load()?, contents[1].load()?)
    {
        let mut differs = false;
        let note: &mut Visit = &mut |place, values| {
            differs = true;
            visit(place, values);
        };
        if json::visit_differences([&a, &b], note) {
            return Ok(!differs);
        }
    }
    let [a, b] = contents.map(show_content);
    visit(Place::named("content"), [Some(&a), Some(&b)]);
    Ok(false)
}

fn is_same_content([a, b]: [Content<'_>; 2]) -> io::Result<bool> {
    const PIECE: u64 = 1 << 20;
    let is_large = matches!((a, b), (Content::Blob(_), _) | (_, Content::Blob(_)));
    if a == b || !is_large || a.size() != b.size() {
        return Ok(a == b);
    }
    for offset in (0..a.size()).step_by(PIECE as usize) {
        let mut pieces = [Vec::new(), Vec::new()];
        a.reader(offset).take(PIECE).read_to_end(&mut pieces[0])?;
        b.reader(offset).take(PIECE).read_to_end(&mut pieces[1])?;
        if pieces[0] != pieces[1] {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Compares all but the content.
fn visit_fields(records: [Record<'_>; 2], visit: &mut Visit) {
    let [a, b] = records;
    if a.key() != b.key() {
        let [a, b] = records.map(|record| record.key().map(show_bytes));
        visit(Place::named("key"), [a.as_deref(), b.as_deref()]);
    }
    if a.timestamp() != b.timestamp() {
        let [a, b] = records.map(|record| record.timestamp().map(|time| time.to_string()));
        visit(Place::named("timestamp"), [a.as_deref(), b.as_deref()]);
    }
    if !a.headers().eq(b.headers()) {
        visit_named("headers", records.map(headers), visit);
    }
    visit_named("attributes", records.map(attributes), visit);
}

fn visit_named(part: &str, [a, b]: [BTreeMap<String, String>; 2], visit: &mut Visit) {
    if a == b {
        return;
    }
    for name in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
        let values = [&a, &b].map(|all| all.get(name).map(String::as_str));
        if values[0] != values[1] {
            visit(Place::named(part).child(name, values.iter().all(Option::is_some)), values);
        }
    }
}

/// The values of each name, in order.
fn headers(record: Record<'_>) -> BTreeMap<String, String> {
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in record.headers() {
        let value = value.map_or("null".to_owned(), |it| format!("\"{}\"", show_bytes(it)));
        headers.entry(show_bytes(name)).or_default().push(value);
    }
    headers.into_iter().map(|(name, values)| (name, values.join(", "))).collect()
}

/// The host gives `fork.identifier` only to the outputs that it sends on, so that is left out.
fn attributes(record: Record<'_>) -> BTreeMap<String, String> {
    let mut attributes = BTreeMap::new();
    record.for_each_attribute(|name, value| match name {
        attribute::FORK_IDENTIFIER => {}
        FRAGMENT_IDENTIFIER => _ = attributes.insert(name.to_owned(), "(an identifier)".to_owned()),
        _ => _ = attributes.insert(name.to_owned(), value.to_owned()),
    });
    attributes
}
