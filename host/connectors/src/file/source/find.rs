//! The files that a `path` names.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use glob::MatchOptions;
use serde::{Deserialize, Serialize};

use crate::file::FileId;

/// Hidden files are left alone: they are how writers keep a file out of sight until it is whole.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

const WILDCARDS: [char; 3] = ['*', '?', '['];

pub enum Pattern {
    One(PathBuf),
    Glob(glob::Pattern),
}

#[derive(Clone)]
pub struct Found {
    pub id: FileId,
    pub path: PathBuf,
    pub stamp: Stamp,
    /// When the file was made, if its file system keeps that.
    pub born: Option<Time>,
}

/// Seconds and nanoseconds since 1970.
pub type Time = (i64, i64);

pub fn time_of(time: SystemTime) -> Time {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    (since_epoch.as_secs() as i64, since_epoch.subsec_nanos().into())
}

/// While this stays the same, so does the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified: Time,
    /// A writer can put `modified` back, but not this.
    changed: Time,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// How long ago the file was last written to. A `modified` in the future is not believed.
    pub fn age(self) -> Duration {
        time_since(self.modified.min(self.changed))
    }

    /// How long ago the file last changed in any way.
    pub fn unchanged_for(self) -> Duration {
        time_since(self.changed)
    }
}

fn time_since((seconds, nanos): Time) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    now.saturating_sub(Duration::new(seconds.max(0) as u64, nanos as u32))
}

impl Found {
    pub fn of(path: PathBuf, metadata: &Metadata) -> Self {
        let born = metadata.created().ok().map(time_of);
        Self { id: FileId::of(metadata), stamp: Stamp::of(metadata), born, path }
    }

    pub fn at(path: PathBuf) -> Option<Self> {
        Self::try_at(path).ok().flatten()
    }

    /// How long ago the file was made or, if that is not kept, last written to.
    pub fn age(&self) -> Duration {
        self.born.map_or(self.stamp.age(), time_since)
    }

    /// Whether it was made and last written at `time` or later. A compressor may round the latter.
    pub fn is_from(&self, time: Time) -> bool {
        self.stamp.modified.0 >= time.0 && self.born.is_none_or(|born| born >= time)
    }

    /// Gives `None` only if it is certain that there is no regular file at the path.
    pub fn try_at(path: PathBuf) -> io::Result<Option<Self>> {
        match path.metadata() {
            Ok(metadata) => Ok(metadata.is_file().then(|| Self::of(path, &metadata))),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

impl Pattern {
    pub fn new(base: &Path, text: &str) -> anyhow::Result<Self> {
        ensure!(!text.is_empty(), "`path` is empty");
        let path: PathBuf = base.join(text).components().collect();
        ensure!(
            !path.is_dir(),
            "`{text}` is a folder: to read the files in it, write `{}/*`",
            text.trim_end_matches('/')
        );
        if !text.contains(WILDCARDS) || path.exists() {
            return Ok(Self::One(path));
        }
        let escaped = PathBuf::from(glob::Pattern::escape(&base.to_string_lossy()));
        let whole: PathBuf = escaped.join(text).components().collect();
        let pattern = glob::Pattern::new(&whole.to_string_lossy()).map_err(|error| error.msg);
        let pattern = pattern.map_err(anyhow::Error::msg);
        pattern.map(Self::Glob).with_context(|| format!("`{text}` is not a valid glob"))
    }

    pub fn as_path(&self) -> &Path {
        match self {
            Self::One(path) => path,
            Self::Glob(pattern) => Path::new(pattern.as_str()),
        }
    }

    /// The path, if it names a pipe or a device.
    pub fn pipe(&self) -> Option<&Path> {
        let Self::One(path) = self else { return None };
        let special = |metadata: Metadata| !metadata.is_file() && !metadata.is_dir();
        path.metadata().is_ok_and(special).then_some(path)
    }

    pub fn lies_within(&self, folder: &Path) -> bool {
        self.as_path().starts_with(folder)
    }

    pub fn matches(&self, path: &Path) -> bool {
        match self {
            Self::One(own) => own == path,
            Self::Glob(pattern) => pattern.matches_with(&path.to_string_lossy(), OPTIONS),
        }
    }

    /// The files there are now, by name, and the folders that could not be listed.
    pub fn find(&self) -> (Vec<Found>, Vec<(PathBuf, io::Error)>) {
        let pattern = match self {
            Self::One(path) => return (Vec::from_iter(Found::at(path.clone())), Vec::new()),
            Self::Glob(pattern) => pattern,
        };
        let mut walk = Walk::default();
        walk.visit(Path::new("/"), &Vec::from_iter(pattern.as_str().split('/')));
        walk.found.retain(|found| self.matches(&found.path));
        walk.found.sort_by(|a, b| a.path.cmp(&b.path));
        (walk.found, walk.errors)
    }
}

/// The walk of the `glob` crate passes over names that are not UTF-8 in silence.
#[derive(Default)]
struct Walk {
    found: Vec<Found>,
    errors: Vec<(PathBuf, io::Error)>,
}

impl Walk {
    /// `parts` are the components of the glob that lie below `path`.
    fn visit(&mut self, path: &Path, parts: &[&str]) {
        match parts {
            [] => self.found.extend(Found::at(path.into())),
            [name, rest @ ..] if !name.contains(WILDCARDS) => self.visit(&path.join(name), rest),
            _ if !path.is_dir() => {}
            ["**", rest @ ..] => {
                self.visit(path, rest);
                self.visit_children(path, "*", parts);
            }
            [part, rest @ ..] => self.visit_children(path, part, rest),
        }
    }

    fn visit_children(&mut self, folder: &Path, part: &str, rest: &[&str]) {
        let Ok(pattern) = glob::Pattern::new(part) else { return };
        match folder.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Ok(entries) => {
                for entry in entries {
                    if pattern.matches_with(&entry.file_name().to_string_lossy(), OPTIONS) {
                        self.visit(&entry.path(), rest);
                    }
                }
            }
            Err(error) => self.errors.push((folder.into(), error)),
        }
    }
}
