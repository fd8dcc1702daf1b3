//! The headers that a failed record gains, and how the record is made again from them.
//!
//! They follow the record's own headers. First come those for people, in the order of their names.
//! The last, [`REPLAY`], has all else that a replay needs, as JSON.

use std::collections::BTreeMap;

use headrace_connector::dead_letters::{DeadLetter, LetterId, Sender};
use headrace_core::attribute::{ERROR_KIND, ERROR_PROCESSOR};
use headrace_core::{Batch, FlowFile, Origin, Record, Sensitivity, Time};
use serde::{Deserialize, Serialize};

/// The header that keeps a dead letter's own timestamp.
const TIMESTAMP: &str = "kafka.timestamp";
const REPLAY: &str = "error.replay";

type Header = (Vec<u8>, Option<Vec<u8>>);

#[derive(Serialize, Deserialize)]
struct Replay {
    #[serde(flatten)]
    sender: Sender,
    /// How many headers the record had. It may have had some with the names of those that it gained.
    headers: usize,
    /// Those that have no header.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sensitive: Option<Hidden>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Hidden {
    Content,
    ContentAndOrigin,
}

#[cold]
pub fn added_headers(record: Record<'_>, sender: Option<&Sender>) -> Vec<(String, String)> {
    let (mut headers, mut attributes) = (Vec::new(), BTreeMap::new());
    record.for_each_attribute(|name, value| {
        if gets_header(name) {
            headers.push((name.to_owned(), value.to_owned()));
        } else {
            attributes.insert(name.to_owned(), value.to_owned());
        }
    });
    headers.extend(record.timestamp().map(|millis| (TIMESTAMP.to_owned(), millis.to_string())));
    headers.sort();
    if let Some(sender) = sender.cloned() {
        let sensitive = match record.sensitivity() {
            Sensitivity::None => None,
            Sensitivity::Content => Some(Hidden::Content),
            Sensitivity::ContentAndOrigin => Some(Hidden::ContentAndOrigin),
        };
        let replay = Replay { sender, headers: record.headers().len(), attributes, sensitive };
        headers
            .push((REPLAY.into(), serde_json::to_string(&replay).expect("it has only text keys")));
    }
    headers
}

/// `None` if the message is no dead letter.
pub fn dead_letter(id: LetterId, message: Record<'_>) -> Option<DeadLetter> {
    let mut record = FlowFile::from(message);
    let at = Time::from_millis(record.timestamp.take().unwrap_or_default());
    let replay = take_replay(&mut record.headers);
    let own = replay.as_ref().map_or_else(|| guess_own(&record.headers), |replay| replay.headers);
    let (sender, attributes, sensitive) = match replay {
        Some(Replay { sender, attributes, sensitive, .. }) => (Some(sender), attributes, sensitive),
        None => Default::default(),
    };
    record.attributes = attributes;
    for (name, value) in record.headers.split_off(own) {
        let (name, value) = (String::from_utf8(name).ok()?, String::from_utf8(value?).ok()?);
        match &*name {
            TIMESTAMP => record.timestamp = value.parse().ok(),
            _ => drop(record.attributes.insert(name, value)),
        }
    }
    if ![ERROR_KIND, ERROR_PROCESSOR].iter().all(|&name| record.attributes.contains_key(name)) {
        return None;
    }
    let sensitivity = match sensitive {
        None => Sensitivity::None,
        Some(Hidden::Content) => Sensitivity::Content,
        Some(Hidden::ContentAndOrigin) => Sensitivity::ContentAndOrigin,
    };
    let record = Batch::from_iter([record]).with_sensitivity(|_, _| sensitivity);
    Some(DeadLetter { id, at, record, sender })
}

fn gets_header(attribute: &str) -> bool {
    attribute.starts_with("error.") || Origin::shown_attributes().any(|it| it == attribute)
}

/// Removes the [`REPLAY`] header of the latest failure, and any that another program has added since.
fn take_replay(headers: &mut Vec<Header>) -> Option<Replay> {
    let last = |wanted: &str| headers.iter().rposition(|(name, _)| name == wanted.as_bytes());
    let index = last(REPLAY).filter(|&index| last(ERROR_KIND) < Some(index))?;
    let replay = serde_json::from_slice::<Replay>(headers[index].1.as_ref()?).ok();
    let replay = replay.filter(|replay| replay.headers <= index)?;
    headers.truncate(index);
    Some(replay)
}

/// How many of the headers the record had, for a dead letter that does not say.
fn guess_own(headers: &[Header]) -> usize {
    let is_added =
        |name: &[u8]| str::from_utf8(name).is_ok_and(|it| gets_header(it) || it == TIMESTAMP);
    let is_in_order =
        |index: usize| headers.get(index + 1).is_none_or(|next| headers[index].0 < next.0);
    let last_own = (0..headers.len()).rfind(|&it| !(is_added(&headers[it].0) && is_in_order(it)));
    last_own.map_or(0, |index| index + 1)
}
