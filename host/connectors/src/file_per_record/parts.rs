//! Keeping `on-conflict: replace` from losing part of an input.
//!
//! `split`, `merge`, any processor with several outputs and a source that reads lines make several
//! records of one input, and all of them have its `filename`. If each replaced the one before, only
//! the last would be left. So the sink remembers which part it wrote under each name, in its
//! bookmarks, because the next part may come after a restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use headrace_connector::{Bookmarks, Template};
use headrace_core::{HostFault, OriginScheme, Record, attribute};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

pub const MERGE_COUNT: &str = "merge.count";
pub const FRAGMENT_INDEX: &str = "fragment.index";
const MERGE_FIRST: &str = "merge.first";
const MERGE_LAST: &str = "merge.last";
const FRAGMENT_IDENTIFIER: &str = "fragment.identifier";

/// The attributes that tell which file a record is from.
const FILE: [&str; 3] = [attribute::PATH, attribute::FILENAME, attribute::FILE_GENERATION];

/// The names that were written longest ago are forgotten beyond this many.
const MAX_NAMES: usize = 100_000;
const KEY_PREFIX: &str = "part:";

/// The start of a SHA-256, which stands for a text of any length.
type Digest = u64;

/// Which part of its input a record is. At least one of the four is there.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Part {
    piece: Option<Piece>,
    group: Option<Group>,
    line: Option<Line>,
    /// Of the `fork.identifier` that it shares with the other outputs of its record.
    fork: Option<Digest>,
}

/// A line, row or value of a file, or what was made of one.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Line {
    /// Of the attributes in [`FILE`].
    file: Digest,
    number: u64,
}

/// An output of `split`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Piece {
    identifier: Digest,
    index: u64,
}

/// An output of `merge`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Group {
    /// Of the attributes that its records share, which name their file and their `batch.by` value.
    shared: Digest,
    /// The lines or offsets of its first and last record, if they come from one file or partition.
    first: Option<u64>,
    last: Option<u64>,
}

impl Part {
    /// `name` is the sink's. Unless it goes by the record's file, the last line is meant to win.
    pub fn of(record: Record<'_>, name: &Template) -> Option<Self> {
        let fragment = record.attribute(FRAGMENT_IDENTIFIER).zip(record.number(FRAGMENT_INDEX));
        let piece = fragment.map(|(id, index)| Piece { identifier: digest([&*id]), index });
        let group = record.number(MERGE_COUNT).map(|_| Group {
            shared: shared_attributes(record),
            first: record.number(MERGE_FIRST),
            last: record.number(MERGE_LAST),
        });
        let number = record.number(attribute::FILE_LINE);
        let line = number.filter(|_| group.is_none() && goes_by_file(name)).map(|number| {
            let values = FILE.map(|name| record.attribute(name).unwrap_or_default());
            Line { file: digest(values.iter().map(|value| &**value)), number }
        });
        let fork = record.attribute(attribute::FORK_IDENTIFIER).map(|id| digest([&*id]));
        let is_part = piece.is_some() || group.is_some() || line.is_some() || fork.is_some();
        is_part.then_some(Self { piece, group, line, fork })
    }

    pub fn is_line(self) -> bool {
        self.line.is_some()
    }

    fn may_replace(self, old: Self) -> bool {
        let is_sibling = self
            .piece
            .zip(old.piece)
            .is_some_and(|(new, old)| new.identifier == old.identifier && new.index != old.index);
        // An earlier line is refused too, because a penalty can make it come after a later one.
        let is_other_line = self
            .line
            .zip(old.line)
            .is_some_and(|(new, old)| new.file == old.file && new.number != old.number);
        let is_same_fork = self.fork.is_some() && self.fork == old.fork;
        !is_sibling
            && !is_same_fork
            && !is_other_line
            && self.group.zip(old.group).is_none_or(|(new, old)| new.starts_over(old))
    }
}

impl Group {
    /// Whether the input is being read again from where `old` began: after a crash, or in a new
    /// version. One line can give the records of several groups, so `old` must have gone past its first.
    fn starts_over(self, old: Self) -> bool {
        self.shared == old.shared && self.first == old.first && old.first < old.last
    }
}

/// The part that was last written under each name.
pub struct WrittenParts {
    bookmarks: Arc<dyn Bookmarks>,
    /// Whether the name of a merged record tells where it starts.
    named_by_first: bool,
    loaded: bool,
    /// By the name's digest: the number of the write, and the part.
    parts: HashMap<Digest, (u64, Part)>,
    /// The same names by the number of their write, so the oldest is first.
    order: BTreeMap<u64, Digest>,
    unsaved: Vec<(String, Option<Vec<u8>>)>,
}

impl WrittenParts {
    pub fn new(bookmarks: Arc<dyn Bookmarks>, name: &Template) -> Self {
        let named_by_first = name.as_str().contains(MERGE_FIRST);
        let (loaded, parts, order, unsaved) = Default::default();
        Self { bookmarks, named_by_first, loaded, parts, order, unsaved }
    }

    /// Whether `record`, which is `part`, may take the place of a file of this name.
    pub fn may_replace(
        &mut self,
        name: &str,
        record: Record<'_>,
        part: Part,
    ) -> Result<bool, HostFault> {
        self.load()?;
        Ok(match self.parts.get(&digest([name])) {
            Some(&(_, old)) => part.may_replace(old),
            // A file has older versions. A stream has none, and another host may have read its start.
            None => {
                let is_of_stream = record.attribute(attribute::FILENAME).is_none();
                !(part.group.is_some() && is_of_stream) || self.named_by_first
            }
        })
    }

    /// Notes that the file of this name holds `part`. Call [`Self::may_replace`] first.
    pub fn note(&mut self, name: &str, part: Part) {
        let name = digest([name]);
        let entry = (self.order.last_key_value().map_or(0, |(last, _)| last + 1), part);
        self.insert(name, entry);
        self.unsaved.push((key(name), serde_json::to_vec(&entry).ok()));
        if self.parts.len() > MAX_NAMES
            && let Some((_, oldest)) = self.order.pop_first()
        {
            self.parts.remove(&oldest);
            self.unsaved.push((key(oldest), None));
        }
    }

    /// Call it before the records count as written. Until then a crash has them read again, so it
    /// loses nothing if their files are replaced.
    pub fn save(&mut self) -> Result<(), HostFault> {
        if !self.unsaved.is_empty() {
            self.bookmarks.save(&self.unsaved)?;
            self.unsaved.clear();
        }
        Ok(())
    }

    fn load(&mut self) -> Result<(), HostFault> {
        if self.loaded {
            return Ok(());
        }
        for (key, json) in self.bookmarks.load()? {
            if let Some(Ok(name)) = key.strip_prefix(KEY_PREFIX).map(str::parse)
                && let Ok(entry) = serde_json::from_slice(&json)
            {
                self.insert(name, entry);
            }
        }
        self.loaded = true;
        Ok(())
    }

    fn insert(&mut self, name: Digest, entry: (u64, Part)) {
        if let Some((earlier, _)) = self.parts.insert(name, entry) {
            self.order.remove(&earlier);
        }
        self.order.insert(entry.0, name);
    }
}

/// Whether the name has attributes in it, and they are the same for each line of a file.
fn goes_by_file(name: &Template) -> bool {
    let slots = name.as_str().split("{{").filter_map(|rest| rest.split_once("}}"));
    let mut attributes = slots.map(|(attribute, _)| attribute.trim());
    name.literal().is_none()
        && attributes.all(|it| FILE.contains(&it) || it.starts_with("fragment."))
}

fn key(name: Digest) -> String {
    format!("{KEY_PREFIX}{name}")
}

/// Leaves out the attributes that differ when the same input is read and grouped again.
fn shared_attributes(record: Record<'_>) -> Digest {
    let mut shared = BTreeMap::new();
    record.for_each_attribute(|name, value| {
        let varies = ["merge.", "fragment.", "error."].iter().any(|kind| name.starts_with(kind))
            || name == attribute::FORK_IDENTIFIER;
        if !varies && !OriginScheme::all().any(|scheme| scheme.number == name) {
            shared.insert(name.to_owned(), value.to_owned());
        }
    });
    digest(shared.iter().flat_map(|(name, value)| [name.as_str(), value.as_str()]))
}

fn digest<'a>(texts: impl IntoIterator<Item = &'a str>) -> Digest {
    let mut hasher = Sha256::new();
    for text in texts {
        hasher.update((text.len() as u64).to_le_bytes());
        hasher.update(text);
    }
    hasher.finalize().iter().take(8).fold(0, |digest, &byte| digest << 8 | u64::from(byte))
}
