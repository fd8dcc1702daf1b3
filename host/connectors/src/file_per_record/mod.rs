//! A file for each record: what the `whole` format and the `sftp` sink have in common.

mod parts;

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_connector::{Context, Delivery, Sink, Template};
use headrace_core::{Blobs, Content, Record, RecordError, Spool, Spooled, attribute};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use self::parts::{FRAGMENT_INDEX, MERGE_COUNT, Part, WrittenParts};
use crate::file::read::content_of;
use crate::file::{Compression, check_ending};

/// What to do when a file's name is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnConflict {
    /// The record goes to `failure`.
    #[default]
    Fail,
    /// The new file takes the old one's place, in one step. If the old one holds another part of
    /// the same input, the record goes to `failure`.
    Replace,
    /// If the old file has the same content, the record counts as written. Otherwise it goes to
    /// `failure`.
    Skip,
}

/// A folder that files can be put in.
pub trait Destination: Send + 'static {
    /// The same folder, with a connection of its own.
    fn another(&self) -> Self;

    /// Writes under a hidden name and renames, so that nobody sees part of the file. `name` is
    /// relative, and has no empty, `.` or `..` part.
    fn put(&mut self, name: &str, content: Content<'_>, replace: bool) -> Result<(), NotPut>;

    /// Whether the file of this name, which exists, has exactly this content.
    fn holds(&mut self, name: &str, content: Content<'_>) -> Result<bool, NotPut>;

    /// Makes what was put survive a crash.
    fn sync(&mut self) -> Result<(), String>;
}

pub enum NotPut {
    Exists,
    /// No file can have this name here.
    BadName(String),
    /// The file that has this name may not be read.
    Unreadable(String),
    Unavailable(String),
}

pub struct FilePerRecordSink<D> {
    destination: D,
    name: Template,
    on_conflict: OnConflict,
    /// All instances of the sink share it.
    parts: Arc<Mutex<WrittenParts>>,
    blobs: Arc<dyn Blobs>,
}

impl<D: Destination> FilePerRecordSink<D> {
    /// A call hands back what it has not started on by then, so that a drain is not kept waiting.
    const TIME_SLICE: Duration = Duration::from_secs(2);

    pub fn new(
        destination: D,
        name: Option<Template>,
        on_conflict: Option<OnConflict>,
        context: &Context,
    ) -> anyhow::Result<Self> {
        let name = name.map_or_else(|| "{{filename}}".parse(), Ok).map_err(anyhow::Error::msg)?;
        confined(name.as_str()).map_err(anyhow::Error::msg)?;
        check_ending(name.as_str(), &[]).map_err(anyhow::Error::msg)?;
        let parts = Arc::new(Mutex::new(WrittenParts::new(context.bookmarks.clone(), &name)));
        let (on_conflict, blobs) = (on_conflict.unwrap_or_default(), context.blobs.clone());
        Ok(Self { destination, name, on_conflict, parts, blobs })
    }

    /// The outer error is the destination's fault, and the inner one is the record's.
    fn put(&mut self, record: Record<'_>) -> Result<Result<(), RecordError>, String> {
        let named = self.name.render(record);
        let name = match named.and_then(|name| confined(&name).map_err(RecordError::invalid)) {
            Ok(name) => name,
            Err(error) => return Ok(Err(error)),
        };
        if record.content() == Content::Null {
            let why = format!("a tombstone has no content to write to `{name}`");
            return Ok(Err(RecordError::invalid(why)));
        }
        // A file that is copied under its own name keeps its bytes, whatever they are.
        if check_ending(&name, &[]).is_err() && !is_whole_file(record) {
            let mut start = Vec::new();
            let read =
                record.content().reader(0).take(Compression::MARK_LENGTH).read_to_end(&mut start);
            read.map_err(|error| format!("cannot read the content for `{name}`: {error}"))?;
            if let Err(why) = check_ending(&name, &start) {
                return Ok(Err(RecordError::invalid(why)));
            }
        }
        let why = match self.put_as(&name, record) {
            Ok(()) => return Ok(Ok(())),
            Err(NotPut::Exists) => self.explain_conflict(&name, record),
            Err(NotPut::BadName(why)) => format!("cannot write `{name}`: {why}"),
            Err(NotPut::Unreadable(why)) => {
                format!("`{name}` already exists, and cannot be read to compare it: {why}")
            }
            Err(NotPut::Unavailable(reason)) => return Err(reason),
        };
        Ok(Err(RecordError::invalid(why)))
    }

    fn put_as(&mut self, name: &str, record: Record<'_>) -> Result<(), NotPut> {
        let compressed = self
            .compress(name, record)
            .map_err(|error| NotPut::Unavailable(format!("cannot compress `{name}`: {error}")))?;
        let content = compressed.as_ref().map_or(record.content(), content_of);

        let mut replace = self.on_conflict == OnConflict::Replace;
        let part = replace.then(|| Part::of(record, &self.name)).flatten();
        // The lock is kept until the part is noted, or two instances could each replace the other's.
        let mut part = part.map(|part| (part, self.parts.lock()));
        if let Some((part, parts)) = &mut part {
            let allowed = parts.may_replace(name, record, *part);
            replace = allowed.map_err(|fault| NotPut::Unavailable(fault.to_string()))?;
        }
        match self.destination.put(name, content, replace) {
            Err(NotPut::Exists)
                if self.on_conflict != OnConflict::Fail
                    && self.destination.holds(name, content)? => {}
            outcome => outcome?,
        }
        if let Some((part, mut parts)) = part {
            parts.note(name, part);
        }
        Ok(())
    }

    /// The content compressed, if the name says that it is and it is not yet.
    fn compress(&self, name: &str, record: Record<'_>) -> io::Result<Option<Spooled>> {
        let compression = Compression::of_name(Path::new(name));
        let is_asked_for = Compression::of_name(Path::new(self.name.as_str())) != Compression::None;
        // A file that is copied under its own name keeps its bytes, whatever they are.
        if compression == Compression::None || (is_whole_file(record) && !is_asked_for) {
            return Ok(None);
        }
        let (content, mut start) = (record.content(), Vec::new());
        content.reader(0).take(Compression::MARK_LENGTH).read_to_end(&mut start)?;
        if Compression::of_content(&start) == compression {
            return Ok(None);
        }
        let mut spool = Spool::new(self.blobs.clone());
        compression.encode(&mut spool, |out| io::copy(&mut content.reader(0), out).map(drop))?;
        spool.finish().map(Some)
    }

    fn explain_conflict(&self, name: &str, record: Record<'_>) -> String {
        let own_attribute = [(MERGE_COUNT, "merge.first"), (FRAGMENT_INDEX, FRAGMENT_INDEX)];
        let own_attribute = own_attribute.iter().find(|(sign, _)| record.number(sign).is_some());
        let own_attribute = own_attribute.map(|(_, attribute)| *attribute);
        // A name that already tells the pieces of one line apart still lacks the line.
        let lacks_line = Part::of(record, &self.name).is_some_and(Part::is_line)
            && own_attribute.is_none_or(|attribute| self.name.as_str().contains(attribute))
            && self.on_conflict == OnConflict::Replace;
        let own_attribute = if lacks_line { Some(attribute::FILE_LINE) } else { own_attribute };
        let is_other_output = record.attribute(attribute::FORK_IDENTIFIER).is_some()
            && own_attribute.is_none_or(|attribute| self.name.as_str().contains(attribute));
        match (own_attribute, self.on_conflict) {
            (_, OnConflict::Replace) if is_other_output => format!(
                "`{name}` already holds another output of the same record: put an attribute in \
                 `name` that tells them apart, such as one that `jq` sets with `attributes`"
            ),
            (Some(attribute), _) => format!(
                "`{name}` already exists, and may hold another part of the same input: give each \
                 part a `name` of its own, such as with `{{{{{attribute}}}}}`"
            ),
            (None, OnConflict::Fail) => format!(
                "`{name}` already exists; `on-conflict` can `replace` it, or `skip` it if it is the same"
            ),
            (None, _) => format!("`{name}` already exists with other content"),
        }
    }
}

/// Whether the record is what a `file` source read with `format: whole`.
fn is_whole_file(record: Record<'_>) -> bool {
    let has = |name| record.attribute(name).is_some();
    has(attribute::PATH)
        && ![attribute::FILE_LINE, MERGE_COUNT, FRAGMENT_INDEX].into_iter().any(has)
}

impl<D: Destination> Sink for FilePerRecordSink<D> {
    fn another(&self) -> Option<Box<dyn Sink>> {
        Some(Box::new(Self {
            destination: self.destination.another(),
            name: self.name.clone(),
            on_conflict: self.on_conflict,
            parts: self.parts.clone(),
            blobs: self.blobs.clone(),
        }))
    }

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
        match self
            .destination
            .sync()
            .and_then(|()| self.parts.lock().save().map_err(|fault| fault.to_string()))
        {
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
