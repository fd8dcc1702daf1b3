//! One file that the source has come across, from one turn at reading it to the next.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use headrace_core::{Arrival, Position, Room};

use super::Setup;
use super::find::{Found, Stamp};
use super::progress::Bookmark;
use super::tracked::{Digest, Tracked};
use crate::file::FileId;
use crate::file::read::{Gather, Label, Reader, Status, Trouble};

/// A go at one file, as far as it reached when it was found.
pub struct Turn {
    pub id: FileId,
    pub path: PathBuf,
    pub stamp: Stamp,
    /// No more is expected, so a last line needs no line end.
    pub complete: bool,
    /// It has left the source's `path`, as in a rotation, and is forgotten once it is complete.
    pub gone: bool,
}

pub struct Known {
    /// Of what has been handed to the flow, which is ahead of what is stored.
    pub bookmark: Bookmark,
    /// The file as it was at its last turn.
    pub visited: Option<Stamp>,
    /// The file as it was last seen, and since when.
    seen: Option<(Stamp, Instant)>,
    /// Whether the log has said that its last line is being held back.
    pub announced: bool,
    /// The last look did not find it. One look can miss a file that is being renamed.
    pub missed: bool,
    open: Option<Open>,
}

struct Open {
    file: Tracked,
    reader: Box<dyn Reader>,
    label: Label,
}

impl Known {
    pub fn new(bookmark: Bookmark) -> Self {
        Self {
            visited: bookmark.complete,
            bookmark,
            seen: None,
            announced: false,
            missed: false,
            open: None,
        }
    }

    /// How long the file has been seen to stay as it is now.
    pub fn watched_for(&mut self, stamp: Stamp) -> Duration {
        self.seen.take_if(|(seen, _)| *seen != stamp);
        self.seen.get_or_insert((stamp, Instant::now())).1.elapsed()
    }

    /// Notes that a look did not find the file, and returns whether the last one did not either.
    pub fn miss(&mut self) -> bool {
        if !self.missed {
            self.seen = None;
        }
        std::mem::replace(&mut self.missed, true)
    }

    /// How long the file has been as it is now. Its own time may be ahead of our clock.
    pub fn quiet_for(&mut self, stamp: Stamp) -> Duration {
        let (seconds, nanos) = stamp.modified;
        let modified = Duration::new(seconds.max(0) as u64, nanos as u32);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.watched_for(stamp).max(now.saturating_sub(modified))
    }

    pub fn open_stamp(&self) -> Option<Stamp> {
        self.open.as_ref()?.file.stamp().ok()
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn holds_part(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.reader.holds_part())
    }

    pub fn was_rewritten(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.file.was_rewritten())
    }

    pub fn close(&mut self) {
        self.open = None;
    }

    /// Takes the file for a new one.
    pub fn restart(&mut self, setup: &Setup) {
        let shown = setup.relative(&self.bookmark.path).display();
        tracing::info!(node = %setup.node, "{shown} was truncated or rewritten: reading it from its start");
        (self.bookmark.offset, self.bookmark.digest) = (0, Digest::default());
        self.close();
    }

    /// Returns false if the file is no longer at the turn's path, or has to settle again.
    pub fn begin(&mut self, turn: &mut Turn, setup: &Setup) -> io::Result<bool> {
        // The turn may have waited long, and the file's end is no longer where it was found.
        let at_path = || Found::at(turn.path.clone()).filter(|found| found.id == turn.id);
        if turn.complete
            && let Some(now) = self.open_stamp().or_else(|| at_path().map(|found| found.stamp))
            && now != turn.stamp
        {
            if setup.follow {
                return Ok(false);
            }
            turn.stamp = now;
        }
        // A file that grew is checked as it is read. One that did not was perhaps only touched.
        if let (Some(open), Some(visited)) = (&self.open, self.visited)
            && turn.stamp.size <= visited.size
            && turn.stamp.modified != visited.modified
            && !open.file.begins_with(open.file.digest())?
        {
            self.restart(setup);
        }
        if self.open.is_none() {
            let file = match File::open(&turn.path) {
                Ok(file) if FileId::of(&file.metadata()?) == turn.id => Tracked::new(file),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => return Ok(false),
            };
            let label = setup.label(&self.bookmark.path);
            if !file.begins_with(self.bookmark.digest)? {
                self.restart(setup);
            } else if self.bookmark.offset > 0 {
                tracing::info!(
                    node = %setup.node,
                    "skipping the part of {} that has already been read; `--fresh` starts again",
                    label.shown
                );
            }
            // The gzip decoder reads its header at once.
            file.read_up_to(turn.stamp.size, turn.complete);
            let compression = setup.compression(&self.bookmark.path);
            let input = compression.decode(file.clone(), setup.max_expansion)?;
            self.open = Some(Open { file, reader: setup.options.reader(input), label });
        }
        if let Some(open) = &self.open {
            open.file.read_up_to(turn.stamp.size, turn.complete);
        }
        (self.bookmark.complete, self.announced) = (None, false);
        Ok(true)
    }

    /// Reads on, and moves the bookmark past the arrival.
    pub fn read(
        &mut self,
        room: Room,
        first: Position,
    ) -> (Option<Arrival>, Result<Status, Trouble>) {
        let Some(open) = &mut self.open else { return (None, Ok(Status::Waiting)) };
        let mut gather = Gather::new(&open.label, room, self.bookmark.offset, first);
        let status = open.reader.read(&mut gather);
        let arrival = gather.finish();
        if let Some(arrival) = &arrival {
            self.bookmark.offset += arrival.next.0 - first.0;
            self.bookmark.digest = open.file.digest();
        }
        (arrival, status)
    }
}
