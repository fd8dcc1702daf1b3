//! Listing the files of a log, oldest first, in a way that a rotation under way cannot confuse.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::names::{self, Form, Suffix};
use super::schemes::{Scheme, Schemes};
use crate::file::read::Compression;
use crate::file::source::Setup;
use crate::file::source::catalog::Catalog;
use crate::file::source::find::{Found, Stamp};
use crate::file::source::fingerprint::Content;
use crate::file::source::handle::Handle;
use crate::file::{FileId, folder_of};

/// A folder's time can be this coarse, so a listing of a folder that changed since is not reused.
const COARSEST_TIME: Duration = Duration::from_secs(2);

/// One log and its files.
pub struct Log {
    /// The path, with its links resolved, at which the log is written.
    pub path: PathBuf,
    /// Oldest first.
    pub files: Vec<LogFile>,
    /// The known files of the log that are neither in its folder nor open.
    pub missing: Vec<FileId>,
    /// The index in `files` of each file that is not compressed, by its name.
    plain: HashMap<String, usize>,
}

#[derive(Clone)]
pub struct LogFile {
    /// Its path has its links resolved.
    pub found: Found,
    pub name: Name,
    /// The form of its name, if it is a rotated copy only by one of its log's [`Scheme`]s.
    pub learned: Option<Form>,
    /// The path by which the source's `path` matches it, if it does.
    pub matched: Option<PathBuf>,
    pub compression: Compression,
}

/// How a file's name relates to its log's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    /// It has the log's own name.
    Live,
    Rotated(Suffix),
    /// It is in the log's folder, under a name that says nothing of the log.
    Unrelated,
    /// It was deleted or has left the folder, but it is still open.
    Gone,
}

impl Log {
    pub fn new(path: PathBuf, files: Vec<LogFile>, missing: Vec<FileId>) -> Self {
        let mut log = Self { path, files, missing, plain: HashMap::new() };
        log.arrange();
        log
    }

    pub fn add(&mut self, file: &LogFile) {
        if self.files.iter().all(|listed| listed.id() != file.id()) {
            self.files.push(file.clone());
            self.arrange();
        }
    }

    fn arrange(&mut self) {
        sort_by_age(&mut self.files);
        let files = self.files.iter().enumerate();
        let plain = files.filter(|(_, file)| file.is_plain() && file.name != Name::Gone);
        self.plain =
            plain.map(|(index, file)| (file_name(&file.found.path).into(), index)).collect();
    }

    pub fn live(&self) -> Option<&LogFile> {
        self.files.last().filter(|file| file.name == Name::Live)
    }

    /// The file that this one is being, or was, compressed from, if that is still there.
    pub fn uncompressed(&self, file: &LogFile) -> Option<&LogFile> {
        let name = names::uncompressed(file_name(&file.found.path))?;
        self.plain.get(name).map(|&index| &self.files[index])
    }
}

impl LogFile {
    pub fn new(found: Found, log: &Path, matched: Option<PathBuf>, setup: &Setup) -> Self {
        let mut origins = names::origins(file_name(&found.path)).into_iter();
        let name = match origins.find(|(origin, _)| found.path.with_file_name(origin) == log) {
            _ if found.path == log => Name::Live,
            Some((_, suffix)) => Name::Rotated(suffix),
            None => Name::Unrelated,
        };
        // The file may have been renamed since it was matched, so only a link's name is relied on.
        let compression = match &matched {
            Some(path) if name == Name::Live => setup.compression(path),
            Some(_) => setup.compression(&found.path),
            None => Compression::of_name(&found.path),
        };
        Self { found, name, learned: None, matched, compression }
    }

    pub fn id(&self) -> &FileId {
        &self.found.id
    }

    pub fn is_plain(&self) -> bool {
        self.compression == Compression::None
    }

    /// Whether it is the live file, and the source's `path` still leads to it.
    pub fn is_followed_live(&self) -> bool {
        self.name == Name::Live && self.matched.is_some()
    }

    pub fn is_rotated(&self) -> bool {
        matches!(self.name, Name::Rotated(_))
    }

    /// Whether it is named like `app.2.log`, as another program's log may be too.
    pub fn has_inner_counter(&self) -> bool {
        matches!(self.learned, Some(Form::Inner { .. }))
    }

    pub fn content<'a>(&self, catalog: &Catalog, setup: &'a Setup) -> io::Result<Content<'a>> {
        let open = catalog.known.get(self.id()).and_then(|known| known.file.clone());
        let file = open.map_or_else(|| Handle::open(&self.found.path, self.id()), Ok)?;
        Ok(Content { file, compression: self.compression, setup })
    }
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Puts the files of one log in the order in which their text was written.
///
/// Names are trusted before times, because some programs give a file that they compress a new time.
fn sort_by_age(files: &mut [LogFile]) {
    let rank = |file: &LogFile| match file.name {
        Name::Gone => 0,
        Name::Rotated(_) | Name::Unrelated => 1,
        Name::Live => 2,
    };
    files.sort_by_key(|file| (rank(file), file.found.stamp.modified));
    let start = files.partition_point(|file| rank(file) < 1);
    let end = files.partition_point(|file| rank(file) < 2);
    let rotated = &mut files[start..end];

    let date = |file: &LogFile| match &file.name {
        Name::Rotated(Suffix::Date { numbers, year_first: true }) => Some(numbers.clone()),
        _ => None,
    };
    let counter = |file: &LogFile| match file.name {
        Name::Rotated(Suffix::Counter(counter)) => Some(counter),
        _ => None,
    };
    if rotated.iter().all(|file| date(file).is_some()) {
        rotated.sort_by_cached_key(date);
    } else if rotated.iter().all(|file| counter(file).is_some()) {
        // Most programs give the oldest copy the highest number, but some count upwards.
        rotated.sort_by_key(counter);
        let mut alike = rotated.windows(2).filter(|pair| pair[0].is_plain() == pair[1].is_plain());
        let rises = |pair: &[LogFile]| pair[0].found.stamp.modified < pair[1].found.stamp.modified;
        let counts_upwards = alike.next().is_some_and(rises) && alike.all(rises);
        // Among names like `app.2.log`, a recent file with a high number may be another live log.
        if !counts_upwards || rotated.iter().any(LogFile::has_inner_counter) {
            rotated.reverse();
        }
    }
}

/// The names of rotated copies in the folders that were listed of late.
#[derive(Default)]
pub struct Folders {
    /// The further places and names that each log's copies are known to have.
    pub schemes: Schemes,
    listings: HashMap<PathBuf, Listing>,
    /// A folder is listed at most once in each round.
    round: u64,
}

struct Listing {
    /// The folder as it was when it was listed, if a later change is sure to alter that.
    stamp: Option<Stamp>,
    round: u64,
    /// By the name of their log.
    copies: HashMap<String, Vec<(OsString, Form)>>,
}

impl Folders {
    /// The files at each log's path, at its rotated names, and at the other places given for it.
    ///
    /// Everything is listed twice. A log gets `None` if its files moved in between, because one
    /// listing can miss a file that is being renamed. The stamps are those of the first round,
    /// where the live file is taken first. So any copy that was begun before the live file reached
    /// its size is in the list, and so is all that was written to older files until then.
    pub fn survey(
        &mut self,
        logs: &[(PathBuf, BTreeSet<PathBuf>)],
    ) -> Vec<io::Result<Option<Vec<Found>>>> {
        let mut list_all = || {
            self.round += 1;
            Vec::from_iter(logs.iter().map(|(log, places)| self.list(log, places)))
        };
        let (first, second) = (list_all(), list_all());
        let confirm = |(first, second): (io::Result<Vec<Found>>, io::Result<Vec<Found>>)| {
            let (first, second) = (first?, second?);
            let same = |(a, b): (&Found, &Found)| a.id == b.id && a.path == b.path;
            Ok((first.len() == second.len() && first.iter().zip(&second).all(same))
                .then_some(first))
        };
        let surveyed = first.into_iter().zip(second).map(confirm).collect();
        self.listings.retain(|_, listing| listing.round == self.round);
        surveyed
    }

    /// Makes the next survey list each folder anew. A network file system can report a folder's
    /// old time for a while.
    pub fn distrust(&mut self) {
        self.listings.clear();
    }

    fn list(&mut self, log: &Path, places: &BTreeSet<PathBuf>) -> io::Result<Vec<Found>> {
        let mut files = Vec::from_iter(Found::try_at(log.into())?);
        let usual = Scheme { folder: folder_of(log).into(), form: Form::Usual };
        let learned = Vec::from_iter(self.schemes.of(log).cloned());
        let mut paths = BTreeSet::new();
        for Scheme { folder, form } in learned.into_iter().chain([usual]) {
            let copies = self.listing(&folder)?.copies.get(file_name(log)).into_iter().flatten();
            paths.extend(copies.filter(|copy| copy.1 == form).map(|(name, _)| folder.join(name)));
        }
        paths.extend(places.iter().filter(|place| *place != log).cloned());
        files.extend(paths.into_iter().filter_map(Found::at));
        // Links give one file several names.
        let mut ids = HashSet::new();
        files.retain(|found| ids.insert(found.id.clone()));
        Ok(files)
    }

    fn listing(&mut self, folder: &Path) -> io::Result<&Listing> {
        let empty = || Listing { stamp: None, round: 0, copies: HashMap::new() };
        let listing = self.listings.entry(folder.into()).or_insert_with(empty);
        if listing.round != self.round {
            let stamp = folder.metadata().ok().map(|metadata| Stamp::of(&metadata));
            if stamp.is_none() || stamp != listing.stamp {
                let stamp = stamp.filter(|stamp| stamp.unchanged_for() > COARSEST_TIME);
                (listing.copies, listing.stamp) = (copies_in(folder)?, stamp);
            }
            listing.round = self.round;
        }
        Ok(listing)
    }
}

fn copies_in(folder: &Path) -> io::Result<HashMap<String, Vec<(OsString, Form)>>> {
    let mut copies = HashMap::<_, Vec<_>>::new();
    for entry in entries(folder)? {
        let name = entry.file_name();
        for (log, _, form) in names::possible_origins(name.to_str().unwrap_or_default()) {
            copies.entry(log).or_default().push((name.clone(), form));
        }
    }
    Ok(copies)
}

/// A log can be read by its name in a folder that may not be listed, so that is no error.
pub fn entries(folder: &Path) -> io::Result<Vec<std::fs::DirEntry>> {
    match folder.read_dir() {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(Vec::new())
        }
        entries => entries?.collect(),
    }
}

/// All the files of a folder, for finding a log that has taken a name of no known form. Each
/// folder is listed once, when it is first needed.
#[derive(Default)]
pub struct Neighbours(HashMap<PathBuf, HashMap<FileId, Found>>);

impl Neighbours {
    pub fn of(&mut self, log: &Path) -> io::Result<&HashMap<FileId, Found>> {
        let folder = folder_of(log);
        if !self.0.contains_key(folder) {
            let paths = entries(folder)?.into_iter().map(|entry| entry.path());
            let files = paths.filter(|path| path.to_str().is_some()).filter_map(Found::at);
            self.0.insert(folder.into(), files.map(|found| (found.id.clone(), found)).collect());
        }
        Ok(&self.0[folder])
    }
}
