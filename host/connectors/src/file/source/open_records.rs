//! With `multiline`, the last record of each followed log, for as long as it may get more lines.
//!
//! Nothing of an open record is stored: its files' bookmarks stay before it, so a restart reads it
//! again. Its lines belong to a text and not to a file, so they outlast whatever a rotation does to
//! the file. The lines before the first start of the log's next text are a further *part* of the same
//! record. One arrival then covers all the parts, so their bookmarks move together or not at all.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use headrace_core::{Arrival, Position, Room};

use super::bookmark::{Generation, Role};
use super::catalog::Catalog;
use super::known::{Known, Reading};
use crate::file::FileId;
use crate::file::read::{Gather, Label, Lent, OpenRecord, Options, Trouble};

pub struct OpenRecords<'a> {
    options: &'a Options,
    wait: Duration,
    /// The parts of each log that has any, oldest first.
    logs: HashMap<Rc<Path>, Vec<Part>>,
    /// The log that each text's part is kept under. A rename can put its file in another log.
    homes: HashMap<Generation, Rc<Path>>,
    /// The record that a reader has come to the end of, as a log and some of its parts.
    ended: Option<(Rc<Path>, Range<usize>)>,
    /// When the last look began. Its turns read all that was written before then.
    looked_at: Instant,
    /// The logs whose `wait` had passed by then, and whose turns have not been put off.
    due: BTreeSet<Rc<Path>>,
}

/// The lines that an open record has in one text.
struct Part {
    generation: Generation,
    /// The file that the text was last read from.
    file: FileId,
    label: Rc<Label>,
    lines: OpenRecord,
    last_line_at: Instant,
}

/// Where a part lies when its record is closed.
struct Place {
    /// The file that its text is read from now. A text that was lost with no copy has none.
    file: Option<FileId>,
    /// From the file's bookmark to where reading goes on, unless all the part's lines are blank.
    offsets: Option<Range<u64>>,
}

impl<'a> OpenRecords<'a> {
    /// Gives `None` without `multiline`.
    pub fn new(options: &'a Options) -> Option<Self> {
        Some(Self {
            options,
            wait: options.multiline.as_ref()?.wait(),
            logs: HashMap::new(),
            homes: HashMap::new(),
            ended: None,
            looked_at: Instant::now(),
            due: BTreeSet::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.logs.is_empty()
    }

    /// Reads on in the file `id` of a log, with the open record of its text.
    pub fn read(
        &mut self,
        log: &Rc<Path>,
        id: &FileId,
        known: &mut Known,
        room: Room,
        first: Position,
    ) -> Reading {
        let Some(label) = known.label() else { return known.read(room, first, None) };
        let generation = known.bookmark.generation;
        let log = self.homes.entry(generation).or_insert_with(|| log.clone()).clone();
        let parts = self.logs.entry(log.clone()).or_default();
        let index = parts.iter().position(|part| part.generation == generation);
        let index = index.unwrap_or_else(|| {
            let (lines, last_line_at) = (OpenRecord::new(self.options), Instant::now());
            parts.push(Part {
                generation,
                file: id.clone(),
                label: label.clone(),
                lines,
                last_line_at,
            });
            parts.len() - 1
        });

        let part = &mut parts[index];
        let reach = part.lines.reach();
        // The older parts go first, perhaps with the lines that this text begins with.
        let stops = index > 0 && known.bookmark.offset == 0;
        let reading = known.read(room, first, Some(Lent::new(&mut part.lines, stops)));
        (part.file, part.label) = (id.clone(), label);
        if part.lines.reach() != reach {
            part.last_line_at = Instant::now();
        }
        // After a fault of the data directory, the file is read again from its bookmark.
        known.has_open_record =
            !part.lines.is_empty() && !matches!(reading.status, Err(Trouble::Spool(_)));
        if reading.has_stopped {
            let older = &parts[..index + usize::from(known.has_open_record)];
            self.ended = records(older).next().map(|record| (log.clone(), record));
        }
        if !known.has_open_record {
            self.remove(&log, index..index + 1);
        }
        reading
    }

    /// Notes a look that began at `started`, and has given turns to all logs but the `postponed`.
    pub fn looked(&mut self, started: Instant, postponed: &[PathBuf]) {
        self.looked_at = started;
        self.due = self.logs.keys().filter(|log| self.overdue(log).is_some()).cloned().collect();
        postponed.iter().for_each(|log| self.postpone(log));
    }

    /// Notes that the log may have lines which the turns of the last look will not read.
    pub fn postpone(&mut self, log: &Path) {
        self.due.remove(log);
    }

    /// Whether [`close_next`](Self::close_next) has work, given whether the last look has turns left.
    pub fn has_finished_record(&self, has_turns: bool) -> bool {
        self.ended.is_some() || !(has_turns || self.due.is_empty())
    }

    /// Gives the next record that will get no more lines, and moves its files' bookmarks past it.
    /// After an error those files are unread again, and need a new look.
    pub fn close_next(
        &mut self,
        catalog: &mut Catalog,
        room: Room,
    ) -> Result<Option<Arrival>, Trouble> {
        let Some((log, record)) = self.ended.take().or_else(|| self.next_overdue()) else {
            return Ok(None);
        };
        let parts = self.remove(&log, record);
        let places: Vec<_> = parts.iter().map(|part| part.place(catalog)).collect();
        let from = places.iter().find_map(|place| Some(place.offsets.as_ref()?.start));
        let first = catalog.progress.lock().next();
        let mut arrival = match join(parts, room, from.unwrap_or(0), first) {
            Ok(arrival) => arrival,
            Err(fault) => {
                for id in places.iter().filter_map(|place| place.file.as_ref()) {
                    if let Some(known) = catalog.known.get_mut(id) {
                        known.drop_open_record();
                    }
                }
                self.due.clear();
                return Err(fault);
            }
        };

        let mut progress = catalog.progress.lock();
        for Place { file, offsets } in places {
            let length = offsets.as_ref().map_or(0, |offsets| offsets.end - offsets.start);
            let file = file.and_then(|id| {
                let known = catalog.known.get_mut(&id)?;
                Some((id, known.pass_open_record(offsets.map(|offsets| offsets.end))))
            });
            progress.expect_part(length, file);
        }
        if let Some(arrival) = &mut arrival {
            arrival.next = progress.next();
        }
        Ok(arrival)
    }

    /// The turns of the last look may have brought lines to a log that was due.
    fn next_overdue(&mut self) -> Option<(Rc<Path>, Range<usize>)> {
        loop {
            let log = self.due.first()?.clone();
            if let Some(record) = self.overdue(&log) {
                return Some((log, record));
            }
            self.due.pop_first();
        }
    }

    /// The parts of a record that had got no line for `wait` when the last look began.
    fn overdue(&self, log: &Path) -> Option<Range<usize>> {
        let has_waited = |part: &Part| {
            let waited = self.looked_at.checked_duration_since(part.last_line_at);
            waited.is_some_and(|waited| waited >= self.wait)
        };
        let parts = self.logs.get(log)?;
        records(parts).find(|record| parts[record.clone()].iter().all(has_waited))
    }

    fn remove(&mut self, log: &Path, range: Range<usize>) -> Vec<Part> {
        let Some(parts) = self.logs.get_mut(log) else { return Vec::new() };
        let removed: Vec<_> = parts.drain(range).collect();
        if parts.is_empty() {
            self.logs.remove(log);
        }
        for part in &removed {
            self.homes.remove(&part.generation);
        }
        removed
    }
}

impl Part {
    fn place(&self, catalog: &Catalog) -> Place {
        let has_text = |(_, Known { bookmark, .. }): &(&FileId, &Known)| {
            bookmark.generation == self.generation && bookmark.rotation.role == Role::Read
        };
        let last = catalog.known.get_key_value(&self.file);
        let file = last.into_iter().chain(&catalog.known).find(has_text);
        let offsets = self.lines.ends().map(|ends| {
            let bookmark = file.map_or(u64::MAX, |(_, known)| known.bookmark.offset);
            bookmark.min(*ends.start())..ends.end() + 1
        });
        Place { file: file.map(|(id, _)| id.clone()), offsets }
    }
}

/// Which of a log's parts make up each of its open records.
fn records(parts: &[Part]) -> impl Iterator<Item = Range<usize>> {
    parts.chunk_by(|_, next| next.lines.continues()).scan(0, |end, record| {
        *end += record.len();
        Some(*end - record.len()..*end)
    })
}

/// Makes one record of the parts. It is labelled and placed as the first that is not blank.
fn join(
    parts: Vec<Part>,
    room: Room,
    from: u64,
    first: Position,
) -> Result<Option<Arrival>, Trouble> {
    let mut parts = parts.into_iter().skip_while(|part| part.lines.ends().is_none());
    let Some(Part { label, mut lines, .. }) = parts.next() else { return Ok(None) };
    parts.try_for_each(|part| lines.join(part.lines)).map_err(Trouble::Spool)?;
    let mut gather = Gather::new(&label, room, from, first);
    lines.close(&mut gather)?;
    Ok(gather.finish())
}
