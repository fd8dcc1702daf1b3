//! A file for each record: what the `whole` format and the `sftp` sink have in common.

use std::time::{Duration, Instant};

use headrace_core::{Content, Record, RecordError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Delivery, Sink, Template};

/// What to do when a file's name is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnConflict {
    /// The record goes to `failure`.
    #[default]
    Fail,
    /// The new file takes the old one's place, in one step.
    Replace,
    /// The old file stays, and the record counts as written.
    Skip,
}

/// A folder that files can be put in.
pub trait Place: Send {
    /// Writes under a hidden name and renames, so that nobody sees part of the file. `name` is
    /// relative, and has no empty, `.` or `..` part.
    fn put(&mut self, name: &str, content: Content<'_>, replace: bool) -> Result<(), NotPut>;

    /// Makes what was put survive a crash.
    fn sync(&mut self) -> Result<(), String>;
}

pub enum NotPut {
    Exists,
    /// No file can have this name here.
    BadName(String),
    Unavailable(String),
}

pub struct PlaceSink<P> {
    place: P,
    name: Template,
    on_conflict: OnConflict,
}

impl<P: Place> PlaceSink<P> {
    /// A call hands back what it has not started on by then, so that a drain is not kept waiting.
    const TIME_SLICE: Duration = Duration::from_secs(2);

    pub fn new(
        place: P,
        name: Option<Template>,
        on_conflict: Option<OnConflict>,
    ) -> anyhow::Result<Self> {
        let name = name.map_or_else(|| "{{filename}}".parse(), Ok).map_err(anyhow::Error::msg)?;
        confined(name.as_str()).map_err(anyhow::Error::msg)?;
        Ok(Self { place, name, on_conflict: on_conflict.unwrap_or_default() })
    }

    /// The outer error is the place's, and the inner one the record's.
    fn put(&mut self, record: Record<'_>) -> Result<Result<(), RecordError>, String> {
        let named = self.name.render(record);
        let name = match named.and_then(|name| confined(&name).map_err(RecordError::invalid)) {
            Ok(name) => name,
            Err(error) => return Ok(Err(error)),
        };
        let why = match record.content() {
            Content::Null => format!("a tombstone has no content to write to `{name}`"),
            content => {
                match self.place.put(&name, content, self.on_conflict == OnConflict::Replace) {
                    Ok(()) => return Ok(Ok(())),
                    Err(NotPut::Exists) if self.on_conflict == OnConflict::Skip => {
                        return Ok(Ok(()));
                    }
                    Err(NotPut::Exists) => {
                        format!("`{name}` already exists; `on-conflict` can `replace` or `skip` it")
                    }
                    Err(NotPut::BadName(why)) => format!("cannot write `{name}`: {why}"),
                    Err(NotPut::Unavailable(reason)) => return Err(reason),
                }
            }
        };
        Ok(Err(RecordError::invalid(why)))
    }
}

impl<P: Place> Sink for PlaceSink<P> {
    fn write(&mut self, mut deliveries: Vec<Delivery>) {
        let started = Instant::now();
        let (mut written, mut outage) = (Vec::new(), None);
        for (index, delivery) in deliveries.iter_mut().enumerate() {
            let batch = delivery.batch().clone();
            for (row, record) in batch.iter().enumerate() {
                if outage.is_some() || (row > 0 && started.elapsed() > Self::TIME_SLICE) {
                    break;
                }
                match self.put(record) {
                    Ok(Ok(())) => written.push((index, row)),
                    Ok(Err(error)) => {
                        if delivery.refuse(row, error) {
                            break;
                        }
                    }
                    Err(reason) => outage = Some(reason),
                }
            }
        }
        match self.place.sync() {
            Ok(()) => written.into_iter().for_each(|(index, row)| deliveries[index].written([row])),
            Err(reason) => outage = Some(reason),
        }
        if let Some(reason) = outage {
            deliveries.iter_mut().for_each(|delivery| delivery.unavailable(&reason, None));
        }
    }
}

/// The name without empty and `.` parts, if it names a file within the folder.
fn confined(name: &str) -> Result<String, String> {
    let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    // A server on Windows takes a backslash for a separator too.
    let why = if name.starts_with(['/', '\\']) || name.split(['/', '\\']).any(|part| part == "..") {
        "leads out of the sink's folder"
    } else if matches!(name.rsplit('/').next(), Some("" | ".")) || name.contains('\0') {
        "is not a file's name"
    } else if name.len() > 1024 || parts.iter().any(|part| part.len() > 255) {
        "is too long for a file's name"
    } else {
        return Ok(parts.join("/"));
    };
    Err(format!("`{}` {why}", name.escape_debug()))
}

/// A hidden name beside `name` that no other writer has.
pub fn temporary_name(name: &str) -> String {
    let folder = name.rfind('/').map_or("", |slash| &name[..=slash]);
    format!("{folder}.headrace-{:016x}.part", fastrand::u64(..))
}
