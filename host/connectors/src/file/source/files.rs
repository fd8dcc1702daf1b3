//! Reading the files of a `path` in turn, as one lane.
//!
//! `follow` looks at the files again at intervals, rather than asking the kernel for events: those
//! are missed on network file systems and mounted volumes, and for folders that appear later.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use headrace_core::{LaneId, Room};

use super::Setup;
use super::find::{Found, Pattern, Renamed, Stamp};
use super::known::{Known, Turn};
use super::progress::{Bookmark, Progress};
use crate::file::FileId;
use crate::file::read::{Status, Trouble};
use crate::{Intake, Phase};

const MIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
/// How many followed files stay open. Another has to be read from its start again when it grows.
const MAX_OPEN: usize = 128;

pub fn run(pattern: &Pattern, setup: &Setup, intake: &dyn Intake) -> anyhow::Result<()> {
    let (progress, stored) = Progress::load(setup.bookmarks.clone())?;
    let mut files = Files {
        pattern,
        setup,
        intake,
        lane: intake.open(""),
        progress,
        known: HashMap::new(),
        turns: VecDeque::new(),
        begun: false,
        look_at: None,
        glance_at: None,
        resume_at: None,
        problems: HashMap::new(),
    };
    intake.exhausted();
    files.start(stored)?;
    files.run()
}

struct Files<'a> {
    pattern: &'a Pattern,
    setup: &'a Setup,
    intake: &'a dyn Intake,
    lane: LaneId,
    progress: Progress,
    known: HashMap<FileId, Known>,
    turns: VecDeque<Turn>,
    /// Whether the first of `turns` is under way.
    begun: bool,
    /// When to look for changes, once `turns` is empty.
    look_at: Option<Instant>,
    /// When to look for new logs, while `turns` is not empty.
    glance_at: Option<Instant>,
    /// Reading rests until then, because the data directory could not be written.
    resume_at: Option<Instant>,
    /// What is wrong with each file that was left unfinished.
    problems: HashMap<PathBuf, String>,
}

impl Files<'_> {
    fn start(&mut self, stored: Vec<(FileId, Bookmark)>) -> anyhow::Result<()> {
        let (node, found) = (&self.setup.node, self.find());
        let present: HashSet<_> = found.iter().map(|found| &found.id).collect();
        for (id, bookmark) in stored {
            if present.contains(&id) || (self.setup.follow && self.pattern.matches(&bookmark.path))
            {
                self.known.insert(id, Known::new(bookmark));
            } else if !id.is_at(&bookmark.path) {
                self.progress.forget(&id);
            }
        }

        let mut done = Vec::new();
        for Found { id, path, stamp } in &found {
            if let Some(known) = self.known.get(id).filter(|known| known.visited == Some(*stamp)) {
                // The last run may have ended before its `after`.
                self.progress.expect(id, self.progress.next(), Some(known.bookmark.clone()));
                done.push(self.setup.relative(path).display());
            }
        }
        let again = "already read; `--fresh` starts again";
        match &done[..] {
            [] => {}
            [only] => tracing::info!(%node, "skipping {only}, which was {again}"),
            _ => tracing::info!(%node, "skipping {} files that were {again}", done.len()),
        }

        if found.is_empty() {
            let path = self.pattern.as_path();
            let shown = self.setup.relative(path).display();
            if self.setup.follow {
                tracing::info!(%node, "no file matches {shown} yet");
            } else if matches!(self.pattern, Pattern::One(_)) && self.setup.after.is_none() {
                path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            } else {
                tracing::warn!(%node, "no file matches {shown}");
            }
        }
        self.plan(found);
        self.look_at = self.setup.follow.then(Instant::now);
        self.glance_at = self.look_at;
        Ok(())
    }

    fn run(mut self) -> anyhow::Result<()> {
        let mut ended = false;
        loop {
            // Asked first: only after `Stopping` are the watermarks final.
            let phase = self.intake.phase();
            let watermark = self.intake.watermarks().last().map(|watermark| watermark.position);
            for (id, stamp) in self.progress.advance(watermark) {
                self.dispose(&id, stamp);
            }
            if matches!(phase, Phase::Stopping { .. }) {
                return self.finish();
            }
            let now = Instant::now();
            if self.progress.due().is_some_and(|due| due <= now) {
                let fault = self.progress.save().err();
                let reason = fault.map(|fault| format!("cannot store file positions: {fault}"));
                self.intake.waiting_for(reason.as_deref());
            }
            self.resume_at.take_if(|at| *at <= now);

            let glance_at =
                self.glance_at.filter(|_| phase == Phase::Running && !self.turns.is_empty());
            if glance_at.is_some_and(|at| at <= now) {
                self.glance();
            }

            let mut wake_at = self.resume_at;
            if phase == Phase::Running && self.resume_at.is_none() {
                let room = self.intake.room(self.lane);
                if !self.turns.is_empty() {
                    if !room.is_empty() {
                        self.step(room);
                        continue;
                    }
                } else if self.look_at.is_some_and(|at| at <= now) {
                    self.look();
                    continue;
                } else if self.look_at.is_some() {
                    wake_at = self.look_at;
                } else if !std::mem::replace(&mut ended, true) {
                    self.intake.end(self.lane);
                }
            }
            let wake_at = [wake_at, glance_at, self.progress.due()].into_iter().flatten().min();
            self.intake.wait(wake_at.map(|at| at.saturating_duration_since(Instant::now())));
        }
    }

    fn finish(mut self) -> anyhow::Result<()> {
        self.progress.advance(None);
        self.progress.save().context("cannot store file positions")?;
        match (self.problems.values().min(), self.problems.len()) {
            // A followed source has reported each problem as it came, and gone on.
            (None, _) => Ok(()),
            _ if self.setup.follow => Ok(()),
            (Some(only), 1) => bail!("{only}"),
            (Some(first), count) => bail!("{count} files were left unfinished, such as: {first}"),
        }
    }

    fn find(&mut self) -> Vec<Found> {
        let (mut found, errors) = self.pattern.find();
        for (folder, error) in errors {
            self.report(folder, "list", &error);
        }
        let moved = |found: &Found| self.setup.after.iter().any(|after| after.covers(&found.path));
        // Links give one file several names.
        let mut ids = HashSet::new();
        found.retain(|found| !moved(found) && ids.insert(found.id.clone()));
        for Found { path, .. } in found.extract_if(.., |found| found.path.to_str().is_none()) {
            self.report(path, "read", &io::Error::other("its path is not UTF-8: rename it"));
        }
        found
    }

    /// Remembers each new log, so that it is found again if it is rotated away before its turn.
    fn meet(&mut self, found: &[Found]) {
        for Found { id, path, .. } in found {
            if !self.known.contains_key(id) && self.setup.tails(path) {
                let bookmark = Bookmark { path: path.clone(), ..Bookmark::default() };
                self.progress.introduce(id, bookmark.clone());
                self.known.insert(id.clone(), Known::new(bookmark));
            }
        }
    }

    fn glance(&mut self) {
        let started = Instant::now();
        let found = self.find();
        self.meet(&found);
        self.glance_at = Some(next_look(started));
    }

    fn look(&mut self) {
        let started = Instant::now();
        let found = self.find();
        self.plan(found);
        let mut open: Vec<_> = self.known.values_mut().filter(|known| known.is_open()).collect();
        open.sort_by_key(|known| known.visited.map(|stamp| std::cmp::Reverse(stamp.modified)));
        open.into_iter().skip(MAX_OPEN / 2).for_each(Known::close);
        self.look_at = Some(next_look(started));
        self.glance_at = self.look_at;
    }

    /// Gives a turn to each file that has something new.
    fn plan(&mut self, mut found: Vec<Found>) {
        let setup = self.setup;
        if setup.follow {
            // Oldest first, which is the order of rotated logs.
            found.sort_by_key(|found| found.stamp.modified);
            self.plan_gone(&found);
            self.meet(&found);
        }
        for Found { id, path, stamp } in found {
            let known =
                self.known.entry(id.clone()).or_insert_with(|| Known::new(Bookmark::default()));
            known.bookmark.path.clone_from(&path);
            known.missed = false;
            let settled = !setup.follow || known.quiet_for(stamp) >= setup.settle;
            let tails = setup.tails(&path);
            if known.visited != Some(stamp) && (tails || settled) {
                self.turns.push_back(Turn { id, path, stamp, complete: !tails, gone: false });
            } else if settled
                && known.holds_part()
                && !std::mem::replace(&mut known.announced, true)
            {
                let shown = setup.relative(&path).display();
                tracing::info!(node = %setup.node, "{shown} ends within a line: waiting for the rest");
            }
        }
    }

    /// A file that was rotated out of `path` is read to its end, and forgotten once it has settled.
    fn plan_gone(&mut self, found: &[Found]) {
        let present: HashSet<_> = found.iter().map(|found| &found.id).collect();
        let (mut renamed, mut turns) = (Renamed::default(), Vec::new());
        self.known.retain(|id, known| {
            if present.contains(id) {
                return true;
            }
            let gone = known.miss();
            let old_path = known.bookmark.path.clone();
            let place = match known.open_stamp() {
                Some(stamp) => Some((old_path, stamp)),
                None if !self.setup.tails(&old_path) => None,
                None => renamed.find(id, &old_path).map(|found| (found.path, found.stamp)),
            };
            if let Some((path, stamp)) = place {
                // However old its last line is, its writer may still have it open.
                let complete = known.watched_for(stamp) >= self.setup.settle;
                let done = !known.is_open() && known.bookmark.complete == Some(stamp);
                if known.visited != Some(stamp) || (complete && !done) {
                    turns.push(Turn { id: id.clone(), path, stamp, complete, gone });
                }
                if !(complete && done) {
                    return true;
                }
            } else if gone && known.visited.is_none() && self.setup.tails(&known.bookmark.path) {
                let shown = self.setup.relative(&known.bookmark.path).display();
                tracing::warn!(node = %self.setup.node, "a file that was {shown} is gone before it was read to its end");
            }
            if gone {
                self.progress.forget(id);
            }
            !gone
        });
        turns.sort_by_key(|turn| turn.stamp.modified);
        self.turns.extend(turns);
    }

    /// Admits at most one batch of the first turn.
    fn step(&mut self, room: Room) {
        let Some(mut turn) = self.turns.pop_front() else { return };
        let begun = std::mem::take(&mut self.begun);
        let Some(known) = self.known.get_mut(&turn.id) else { return };
        let status = match if begun { Ok(true) } else { known.begin(&mut turn, self.setup) } {
            Ok(false) => return,
            Err(error) => Err(error.into()),
            Ok(true) => {
                let (arrival, status) = known.read(room, self.progress.next());
                if let Some(arrival) = arrival {
                    self.progress.expect(&turn.id, arrival.next, Some(known.bookmark.clone()));
                    self.intake.admit(self.lane, arrival);
                }
                status
            }
        };
        match status {
            Ok(Status::More) => {
                self.begun = true;
                self.turns.push_front(turn);
            }
            Err(_) if known.was_rewritten() => {
                let stamp = known.open_stamp().unwrap_or(turn.stamp);
                known.restart(self.setup);
                // A followed file has to settle again, and the next look finds it.
                if !self.setup.follow {
                    self.turns.push_front(Turn { stamp, ..turn });
                }
            }
            Err(fault @ Trouble::Spool(_)) => {
                known.close();
                self.intake.waiting_for(Some(&fault.to_string()));
                self.resume_at = Some(Instant::now() + Duration::from_secs(1));
                self.turns.push_front(turn);
            }
            status => self.end_turn(&turn, status),
        }
    }

    fn end_turn(&mut self, turn: &Turn, status: Result<Status, Trouble>) {
        let open = self.known.values().filter(|known| known.is_open()).take(MAX_OPEN + 1);
        let crowded = !turn.complete && open.count() > MAX_OPEN;
        let Some(known) = self.known.get_mut(&turn.id) else { return };
        known.visited = Some(turn.stamp);
        if status.is_ok() {
            known.bookmark.complete = (!known.holds_part()).then_some(turn.stamp);
            self.progress.expect(&turn.id, self.progress.next(), Some(known.bookmark.clone()));
            self.problems.remove(&turn.path);
        }
        if turn.complete || crowded || status.is_err() {
            known.close();
        }
        if turn.gone && turn.complete {
            self.known.remove(&turn.id);
            self.progress.forget(&turn.id);
        }
        if let Err(trouble) = status {
            self.report(turn.path.clone(), "read", &trouble);
        }
    }

    /// Applies `after` to a file whose records have all finished, as it was at `stamp`.
    fn dispose(&mut self, id: &FileId, stamp: Stamp) {
        let (Some(after), Some(known)) = (&self.setup.after, self.known.get(id)) else { return };
        let path = known.bookmark.path.clone();
        match Found::at(path.clone()).filter(|now| now.id == *id) {
            None => {}
            Some(now) if now.stamp != stamp => tracing::warn!(
                node = %self.setup.node,
                "{} changed after it was read, so it stays until the change has been read",
                self.setup.relative(&path).display()
            ),
            Some(_) => match after.apply(&path) {
                Ok(()) => {
                    self.known.remove(id);
                    self.progress.forget(id);
                }
                Err(error) => self.report(path, after.verb(), &error),
            },
        }
    }

    fn report(&mut self, path: PathBuf, verb: &str, cause: &dyn std::error::Error) {
        let message = format!("cannot {verb} {}: {cause}", self.setup.relative(&path).display());
        if self.problems.get(&path) != Some(&message) {
            tracing::error!(node = %self.setup.node, "{message}");
            self.problems.insert(path, message);
        }
    }
}

/// Looking takes a small share of a core, however many files there are.
fn next_look(started: Instant) -> Instant {
    started + (started.elapsed() * 200).clamp(MIN_INTERVAL, MAX_INTERVAL)
}
