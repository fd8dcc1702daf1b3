//! One file that the source has come across, from one turn at reading it to the next.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use headrace_core::{Arrival, Position, Room};

use super::bookmark::{Bookmark, Generation};
use super::find::Stamp;
use super::fingerprint::{Content, Digest, Fingerprint};
use super::handle::Handle;
use super::progress::SharedProgress;
use super::tracked::{Extent, Tracked};
use super::{Setup, hole};
use crate::file::FileId;
use crate::file::read::{Compression, Gather, Label, Reader, Status, Trouble};

/// One spell of reading a file, as far as it reached when it was found.
pub struct Turn {
    pub id: FileId,
    pub path: PathBuf,
    pub stamp: Stamp,
    pub compression: Compression,
    /// No more is expected, so a last line needs no line end.
    pub complete: bool,
    /// The log that the file belongs to, if logs are followed. The turns of one log are adjacent.
    pub log: Option<Rc<Path>>,
}

/// Whether a turn can go ahead.
pub enum Start {
    Ready,
    /// The file is no longer at the turn's path, or has to settle again.
    Later,
    /// The file no longer has the bytes that were read from it.
    Rewritten,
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
    /// Whether the log has said that the file is waiting for its writer.
    awaits_writer: bool,
    /// The last look did not find it. One look can miss a file that is being renamed.
    pub missed: bool,
    /// It is a log whose file has lost the text of the bookmark, which a copy may still have.
    pub overwritten: bool,
    /// It is a rotated copy that took its offset from the original, so it is fully written.
    pub took_over: bool,
    /// A look has changed its bookmark, and has yet to store it.
    pub unstored: bool,
    pub file: Option<Handle>,
    /// It outlasts `file`, so a log that grows is never parsed again from its start.
    cursor: Option<Cursor>,
}

struct Cursor {
    input: Tracked,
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
            awaits_writer: false,
            missed: false,
            overwritten: false,
            took_over: false,
            unstored: false,
            file: None,
            cursor: None,
        }
    }

    /// How long the file has been seen to stay as it is now.
    pub fn watched_for(&mut self, stamp: Stamp) -> Duration {
        self.seen.take_if(|(seen, _)| *seen != stamp);
        self.seen.get_or_insert((stamp, Instant::now())).1.elapsed()
    }

    /// How long the file has been as it is now. Its own time may be ahead of our clock.
    pub fn quiet_for(&mut self, stamp: Stamp) -> Duration {
        self.watched_for(stamp).max(stamp.age())
    }

    pub fn say_awaits_writer(&mut self, setup: &Setup) {
        if std::mem::replace(&mut self.awaits_writer, true) {
            return;
        }
        let (node, shown) = (&setup.node, setup.relative(&self.bookmark.path).display());
        if setup.follow {
            tracing::info!(%node, "{shown} is still open for writing: waiting until it is closed");
        } else {
            tracing::warn!(%node, "{shown} is still open for writing, so it stays for the next run");
        }
    }

    pub fn holds_part(&self) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor.reader.holds_part())
    }

    pub fn was_rewritten(&self) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor.input.was_rewritten())
    }

    /// Ends a turn after which the file may grow.
    pub fn pause(&mut self) {
        self.cursor.iter().for_each(|cursor| cursor.input.allow(None));
    }

    pub fn close(&mut self) {
        (self.file, self.cursor) = (None, None);
    }

    /// Takes the file for a new one.
    pub fn restart(&mut self, setup: &Setup) {
        setup.say_rewritten(&self.bookmark.path);
        (self.bookmark.offset, self.bookmark.digest) = (0, Digest::default());
        self.bookmark.generation = Generation::default();
        self.close();
    }

    pub fn begin(
        &mut self,
        turn: &mut Turn,
        progress: &SharedProgress,
        setup: &Setup,
    ) -> io::Result<Start> {
        let file = match self.file.take().map_or_else(|| Handle::open(&turn.path, &turn.id), Ok) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Start::Later),
            opened => opened?,
        };
        self.file = Some(file.clone());
        // The turn may have waited long, and the file's end is no longer where it was found.
        let now = file.stamp()?;
        if turn.complete && now != turn.stamp {
            if setup.follow {
                return Ok(Start::Later);
            }
            turn.stamp = now;
        }

        // Until something has been read, the place where the text begins can still move.
        self.cursor.take_if(|cursor| cursor.input.digest().length == 0);
        let grew = self.visited.is_none_or(|visited| turn.stamp.size > visited.size);
        let to_check = match &self.cursor {
            None => self.bookmark.digest,
            // A file that grew is checked as it is read. One that did not was perhaps only touched.
            Some(cursor) if !grew && self.was_modified(turn.stamp) => cursor.input.digest(),
            Some(_) => Digest::default(),
        };
        if !to_check.is_in(&file)? {
            return Ok(Start::Rewritten);
        }

        let is_plain = turn.compression == Compression::None;
        let expected =
            if is_plain { self.bookmark.rotation.fingerprint } else { Fingerprint::default() };
        let (limit, complete) = (turn.stamp.size, turn.complete);
        let extent = Extent { file: file.clone(), limit, complete, expected };
        match &self.cursor {
            Some(cursor) => cursor.input.allow(Some(extent)),
            None => {
                let cursor = self.open_cursor(extent, turn.compression, setup)?;
                // In a file that was truncated while its turn waited, all the text seems to be a
                // hole. Nothing would be read, so no read would notice that the text is gone.
                if !expected.is_in(&file)? {
                    return Ok(Start::Rewritten);
                }
                let content = Content { file, compression: turn.compression, setup };
                progress.claim_ahead(&turn.id, &self.bookmark, &content)?;
                self.cursor = Some(cursor);
            }
        }
        (self.bookmark.complete, self.announced) = (None, false);
        Ok(Start::Ready)
    }

    fn was_modified(&self, now: Stamp) -> bool {
        self.visited.is_some_and(|visited| visited.modified != now.modified)
    }

    /// The reader parses the file from its start, and passes over the records that are done.
    fn open_cursor(
        &self,
        extent: Extent,
        compression: Compression,
        setup: &Setup,
    ) -> io::Result<Cursor> {
        let mut label = setup.label(&self.bookmark.path);
        if !self.bookmark.rotation.is_empty() {
            let generation = self.bookmark.generation.to_string();
            label.attributes.push((headrace_core::attribute::FILE_GENERATION, generation));
        }
        if self.bookmark.offset > 0 && !self.took_over {
            tracing::info!(
                node = %setup.node,
                "skipping the part of {} that has already been read; `--fresh` starts again",
                label.shown
            );
        }
        let is_plain = compression == Compression::None;
        let start = if is_plain { hole::measure(&extent.file, extent.limit, setup)? } else { 0 };
        let (input, file) = (Tracked::starting_at(start), extent.file.clone());
        input.allow(Some(extent));
        let text = if is_plain {
            Box::new(input.clone())
        } else {
            setup.decompress(input.clone(), compression)?.1
        };
        Ok(Cursor { input, reader: setup.options.reader_of_file(text, &file, compression)?, label })
    }

    /// Reads on, and moves the bookmark past the arrival.
    pub fn read(
        &mut self,
        room: Room,
        first: Position,
    ) -> (Option<Arrival>, Result<Status, Trouble>) {
        let Some(cursor) = &mut self.cursor else { return (None, Ok(Status::Waiting)) };
        let mut gather = Gather::new(&cursor.label, room, self.bookmark.offset, first);
        let status = cursor.reader.read(&mut gather);
        let arrival = gather.finish();
        if let Some(arrival) = &arrival {
            self.bookmark.offset += arrival.next.0 - first.0;
            self.bookmark.digest = cursor.input.digest();
        }
        (arrival, status)
    }
}
