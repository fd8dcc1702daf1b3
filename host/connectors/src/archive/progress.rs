//! From the lane's cuts to a bookmark for each file.
//!
//! The files lie one after another in the lane. A record's position is its end in its file, plus the
//! position at which that file begins.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Context as _;
use headrace_archive::store::Object;
use headrace_connector::{BookmarkChange, Bookmarks, Committer};
use headrace_core::{Arrival, Cut, Finished, HostFault, Position, RollId};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

/// The source and the flow's saves share it.
pub struct SharedProgress(Mutex<Progress>);

pub struct Progress {
    bookmarks: Arc<dyn Bookmarks>,
    /// What the bookmarks' names begin with. Those of another `url` are left alone.
    prefix: String,
    files: HashMap<String, Bookmark>,
    unsaved: BTreeSet<String>,
    /// The files that have records in the flow or are being read, in the order of their positions.
    open: VecDeque<Span>,
    /// The position after the last that was given out.
    next: u64,
    /// The number of the latest cut that the bookmarks have.
    last_cut: u64,
}

#[derive(Serialize, Deserialize)]
struct Bookmark {
    version: String,
    /// The ends of the records that have finished, unless all have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    finished: Vec<Range<u64>>,
    is_complete: bool,
}

struct Span {
    name: String,
    version: String,
    start: u64,
    /// It is set when no more is read of the file, with whether that was all of it.
    end: Option<(u64, bool)>,
    /// The ends of the records that an earlier reading has finished.
    earlier: Finished,
}

impl SharedProgress {
    pub fn load(bookmarks: Arc<dyn Bookmarks>, url: &str) -> anyhow::Result<Self> {
        let (prefix, mut files) = (format!("{url}/"), HashMap::new());
        for (name, json) in bookmarks.load()? {
            if let Some(name) = name.strip_prefix(&prefix) {
                let bookmark = serde_json::from_slice(&json)
                    .context("a stored file position is damaged; `--fresh` starts again")?;
                files.insert(name.to_owned(), bookmark);
            }
        }
        let (unsaved, open) = Default::default();
        Ok(Self(Mutex::new(Progress {
            bookmarks,
            prefix,
            files,
            unsaved,
            open,
            next: 0,
            last_cut: 0,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Progress> {
        self.0.lock()
    }
}

impl Committer for SharedProgress {
    fn bookmarks(&self, cut: &Cut) -> Vec<BookmarkChange> {
        let mut progress = self.lock();
        progress.reach(cut);
        let changes = progress.changes();
        progress.unsaved.clear();
        changes
    }
}

impl Progress {
    /// Whether the file needs no reading: its records have finished, or are in the flow.
    pub fn has_read(&self, object: &Object) -> bool {
        let version = version(object);
        self.files.get(&object.name).is_some_and(|it| it.is_complete && it.version == version)
            || self.open.iter().any(|it| it.name == object.name && it.version == version)
    }

    /// Forgets the files that are gone. An empty listing may be that of a disk which is not mounted.
    pub fn keep_only(&mut self, listing: &[Object]) {
        let present: HashSet<_> = listing.iter().map(|object| &object.name).collect();
        let gone = self.files.extract_if(|name, _| !present.is_empty() && !present.contains(name));
        self.unsaved.extend(gone.map(|(name, _)| name));
    }

    /// Begins the next file. Returns the first end whose record may not have finished.
    pub fn begin(&mut self, object: &Object) -> u64 {
        let version = version(object);
        let known = self.files.get(&object.name).filter(|it| it.version == version);
        let ranges = known.into_iter().flat_map(|it| &it.finished);
        let earlier =
            Finished::new(Position(0), ranges.map(|it| Position(it.start)..Position(it.end)));
        let from = earlier.position().0;
        self.open.push_back(Span {
            name: object.name.clone(),
            version,
            start: self.next,
            end: None,
            earlier,
        });
        from
    }

    /// Gives records of the present file their positions, and drops those that have finished before.
    pub fn place(&mut self, arrival: &mut Arrival) {
        let Some(Span { start, earlier, .. }) = self.open.back() else { return };
        if !earlier.ranges().is_empty() {
            arrival.retain(|end| !earlier.contains(end));
        }
        arrival.positions.iter_mut().for_each(|position| position.0 += start);
        arrival.next.0 += start;
        self.next = arrival.next.0;
    }

    /// Ends the present file. Returns an arrival that moves the lane on, so that even a file with no
    /// records gets a cut.
    pub fn end(&mut self, is_complete: bool) -> Arrival {
        if let Some(span) = self.open.back_mut() {
            span.end = Some((self.next, is_complete));
        }
        self.next += 1;
        Arrival { next: Position(self.next), ..Arrival::default() }
    }

    /// Works out the bookmarks of a cut, unless the flow has already asked for those of a later one.
    pub fn reach(&mut self, Cut { number, finished, .. }: &Cut) {
        if *number <= self.last_cut {
            return;
        }
        self.last_cut = *number;
        let is_over = |span: &Span| span.end.is_some_and(|(end, _)| finished.position().0 > end);
        for span in self.open.iter().take_while(|span| span.start < finished.end().0) {
            let is_complete = is_over(span) && span.end.is_some_and(|(_, is_complete)| is_complete);
            let own = Position(span.start)..Position(span.end.map_or(self.next, |(end, _)| end));
            let in_file = |it: Position| Position(it.0 - span.start);
            let parts = finished.parts_in(own).map(|part| in_file(part.start)..in_file(part.end));
            let all = Finished::new(Position(0), parts).union(&span.earlier);
            let ranges = all.parts_in(Position(0)..all.end()).map(|it| it.start.0..it.end.0);
            let finished = if is_complete { Vec::new() } else { ranges.collect() };
            let bookmark = Bookmark { version: span.version.clone(), finished, is_complete };
            self.files.insert(span.name.clone(), bookmark);
            self.unsaved.insert(span.name.clone());
        }
        while self.open.pop_front_if(|span| is_over(span)).is_some() {}
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub fn save(&mut self) -> Result<(), HostFault> {
        if self.has_unsaved() {
            self.bookmarks.save(&self.changes())?;
            self.unsaved.clear();
        }
        Ok(())
    }

    fn changes(&self) -> Vec<BookmarkChange> {
        let json = |bookmark: &Bookmark| {
            serde_json::to_vec(bookmark).expect("it holds only text and numbers")
        };
        let change =
            |name: &String| (format!("{}{name}", self.prefix), self.files.get(name).map(json));
        self.unsaved.iter().map(change).collect()
    }
}

/// A sink never changes a file, though after a crash it may publish the same one again.
pub fn version(object: &Object) -> String {
    match object.name.rsplit('/').next().and_then(RollId::of_name) {
        Some(_) => object.size.to_string(),
        None => format!("{} {}", object.size, object.version),
    }
}
