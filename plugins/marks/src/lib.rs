//! Marks that stay on JSON values while a filter moves and edits them.
//!
//! The JSON alone cannot show whether a value was edited in its place, or brought from another place and edited there.
//! So `avro` marks the values of unions that look alike with their branches, and `jq`, which sees where each value
//! goes, moves the marks along. They travel as one member of the attribute in which `avro` notes the branches.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

/// The attribute in which `avro` notes the branches of a record's content. It is a JSON object.
pub const ATTRIBUTE: &str = "avro.branches";
/// The attribute's member that holds the [`Marks`], as a string.
pub const MEMBER: &str = "marks";

/// The 64-bit FNV-1a hash of a value's path. A path can have a map's keys in it, which are content, and so must stay out
/// of attributes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathHash(u64);

impl PathHash {
    /// The whole content.
    pub const ROOT: Self = Self(FNV_START);

    /// The path of this object's member.
    pub fn member(self, name: &[u8]) -> Self {
        // These two separators never occur in UTF-8.
        Self(fnv(fnv(self.0, &[0xfe]), name))
    }

    /// The path of this array's item.
    pub fn item(self, index: usize) -> Self {
        Self(fnv(fnv(self.0, &[0xff]), &(index as u64).to_le_bytes()))
    }
}

/// Stands for the name of a branch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mark(u64);

impl Mark {
    pub fn of(branch: &str) -> Self {
        Self(fnv(FNV_START, branch.as_bytes()))
    }
}

/// The marks of one record's values. As text, each is `PATH:MARK` in hexadecimal, with a space between two.
#[derive(Default)]
pub struct Marks {
    by_path: BTreeMap<PathHash, Mark>,
    /// Whether a filter has moved them along. The text then starts with a word that says so.
    pub are_traced: bool,
}

const TRACED: &str = "traced ";

impl Marks {
    pub fn parse(text: &str) -> Option<Self> {
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        let after_word = text.strip_prefix(TRACED);
        let entries = after_word.unwrap_or(text).split_whitespace().map(|entry| {
            let (path, mark) = entry.split_once(':')?;
            Some((PathHash(number(path)?), Mark(number(mark)?)))
        });
        Some(Self { by_path: entries.collect::<Option<_>>()?, are_traced: after_word.is_some() })
    }

    pub fn get(&self, path: PathHash) -> Option<Mark> {
        self.by_path.get(&path).copied()
    }

    pub fn insert(&mut self, path: PathHash, mark: Mark) {
        self.by_path.insert(path, mark);
    }

    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }
}

impl Display for Marks {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.are_traced { TRACED } else { "" })?;
        self.by_path.iter().enumerate().try_for_each(|(index, (path, mark))| {
            let separator = if index == 0 { "" } else { " " };
            write!(formatter, "{separator}{:x}:{:x}", path.0, mark.0)
        })
    }
}

const FNV_START: u64 = 0xcbf2_9ce4_8422_2325;

fn fnv(start: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(start, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
