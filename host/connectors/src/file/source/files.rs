//! Reading the files of a `path` in turn, as one lane.
//!
//! `follow` looks at the files again at intervals, rather than asking the kernel for events: those
//! are missed on network file systems and mounted volumes, and for folders that appear later.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use headrace_connector::{Intake, Phase};
use headrace_core::{LaneId, LaneSetup, Room};

use super::ahead::Origin;
use super::bookmark::Bookmark;
use super::catalog::Catalog;
use super::find::{Found, Pattern, Stamp};
use super::handle::is_out_of_descriptors;
use super::known::{Known, Reading, Start, Turn};
use super::logs::{self, Logs};
use super::open_records::OpenRecords;
use super::progress::SharedProgress;
use super::writers::Writers;
use super::{Setup, settled};
use crate::file::FileId;
use crate::file::read::{Compression, Status, Trouble};

const MIN_INTERVAL: Duration = Duration::from_millis(200);
const MAX_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub fn run(pattern: &Pattern, setup: &Setup, intake: &dyn Intake) -> anyhow::Result<()> {
    let (progress, stored) = SharedProgress::load(setup.bookmarks.clone())?;
    let progress = Arc::new(progress);
    intake.commit_with(progress.clone());
    let mut files = Files {
        pattern,
        setup,
        intake,
        lane: intake.open("", LaneSetup { has_backlog: true, ..LaneSetup::default() }),
        catalog: Catalog::new(progress),
        logs: None,
        open_records: OpenRecords::new(&setup.options).filter(|_| setup.follows_logs()),
        turns: VecDeque::new(),
        begun: false,
        look_at: None,
        glance_at: None,
        resume_at: None,
        is_held_up: false,
        problems: HashMap::new(),
        writers: Writers::default(),
        undisposed: HashMap::new(),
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
    catalog: Catalog,
    /// It is there if the files are followed as logs.
    logs: Option<Logs>,
    /// It is there if those logs have `multiline`.
    open_records: Option<OpenRecords<'a>>,
    turns: VecDeque<Turn>,
    /// Whether the first of `turns` is under way.
    begun: bool,
    /// When to look for changes, once `turns` is empty.
    look_at: Option<Instant>,
    /// When to look for new logs, while `turns` is not empty.
    glance_at: Option<Instant>,
    /// Reading rests until then, because the disk was full or no file could be opened.
    resume_at: Option<Instant>,
    /// Whether the operator has been told the reason for that, and not yet that it has passed.
    is_held_up: bool,
    /// What is wrong with each file that was left unfinished.
    problems: HashMap<PathBuf, String>,
    writers: Writers,
    /// The finished files whose `after` waits for a writer, each as it was when it was read.
    undisposed: HashMap<FileId, Stamp>,
}

impl Files<'_> {
    fn start(&mut self, stored: Vec<(FileId, Bookmark)>) -> anyhow::Result<()> {
        let setup = self.setup;
        let (node, listing) = (&setup.node, self.find());
        let found = listing.as_deref().unwrap_or_default();
        let present: HashSet<_> = found.iter().map(|found| &found.id).collect();
        for (id, mut bookmark) in stored {
            if present.contains(&id) || (setup.follow && self.pattern.matches(&bookmark.path)) {
                if !setup.follows_logs() {
                    bookmark.drop_rotation();
                }
                self.catalog.known.insert(id, Known::new(bookmark));
            } else if !id.is_at(&bookmark.path) {
                self.catalog.progress.lock().expect(&id, None);
            }
        }
        if listing.is_some() {
            let known = &self.catalog.known;
            let logs: HashSet<_> = known.values().map(|it| &it.bookmark.rotation.log).collect();
            self.catalog.progress.lock().ahead.forget_unclaimed(|Origin { file, bookmark }| {
                let log = &bookmark.rotation.log;
                let has_log = !bookmark.rotation.is_empty() && (logs.contains(log) || log.exists());
                !(has_log || present.contains(file) || known.contains_key(file))
            });
        }
        if setup.follows_logs() {
            let since = self.catalog.progress.lock().following_since(self.pattern.as_path());
            self.logs = Some(Logs::new(&mut self.catalog, since, setup));
        } else {
            self.catalog.progress.lock().stop_following();
        }

        let mut done = Vec::new();
        for Found { id, path, stamp, .. } in found {
            if self.catalog.known.get(id).is_some_and(|known| known.visited == Some(*stamp)) {
                // The last run may have ended before its `after`.
                if setup.after.is_some() {
                    self.catalog.store(id);
                }
                done.push(setup.relative(path).display());
            }
        }
        let again = "already read; `--fresh` starts again";
        match &done[..] {
            [] => {}
            [only] => tracing::info!(%node, "skipping {only}, which was {again}"),
            _ => tracing::info!(%node, "skipping {} files that were {again}", done.len()),
        }

        if listing.as_ref().is_some_and(Vec::is_empty) {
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
        if let Some(found) = listing {
            self.plan(found, Instant::now());
        }
        self.look_at = self.setup.follow.then(Instant::now);
        self.glance_at = self.look_at.filter(|_| self.logs.is_some());
        Ok(())
    }

    fn run(mut self) -> anyhow::Result<()> {
        let (mut ended, mut has_backlog) = (false, true);
        loop {
            // Asked first: only after `Stopping` are the cuts final.
            let phase = self.intake.phase();
            let cut = self.intake.cuts().pop();
            let completed = self.catalog.progress.lock().advance(cut.as_ref());
            for (id, stamp) in completed {
                self.dispose(&id, stamp);
            }
            if matches!(phase, Phase::Stopping { .. }) {
                return self.finish();
            }
            let now = Instant::now();
            if self.catalog.progress.lock().due().is_some_and(|due| due <= now) {
                let fault = self.catalog.progress.lock().save().err();
                let reason = fault.map(|fault| format!("cannot store file positions: {fault}"));
                if reason.is_some() || !self.is_held_up {
                    self.intake.waiting_for(reason.as_deref());
                }
            }
            self.resume_at.take_if(|at| *at <= now);

            let glance_at =
                self.glance_at.filter(|_| phase == Phase::Running && !self.turns.is_empty());
            if glance_at.is_some_and(|at| at <= now) {
                self.glance();
            }

            let has_turns = !self.turns.is_empty();
            let open_records = self.open_records.as_ref();
            let has_input = has_turns || open_records.is_some_and(|open| !open.is_empty());
            if std::mem::replace(&mut has_backlog, has_input) != has_input {
                self.intake.report_backlog(self.lane, has_backlog);
            }

            let mut wake_at = self.resume_at;
            if phase == Phase::Running && self.resume_at.is_none() {
                let room = self.intake.room(self.lane);
                if open_records.is_some_and(|open| open.has_finished_record(has_turns)) {
                    if !room.is_empty() {
                        self.close_record(room);
                        continue;
                    }
                } else if has_turns {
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
            let save_at = self.catalog.progress.lock().due();
            let wake_at = [wake_at, glance_at, save_at].into_iter().flatten().min();
            self.intake.wait(wake_at.map(|at| at.saturating_duration_since(Instant::now())));
        }
    }

    fn finish(self) -> anyhow::Result<()> {
        self.catalog.progress.lock().advance(None);
        self.catalog.progress.lock().save().context("cannot store file positions")?;
        match (self.problems.values().min(), self.problems.len()) {
            // A followed source has reported each problem as it came, and gone on.
            (None, _) => Ok(()),
            _ if self.setup.follow => Ok(()),
            (Some(only), 1) => bail!("{only}"),
            (Some(first), count) => bail!("{count} files were left unfinished, such as: {first}"),
        }
    }

    /// Gives `None` if a followed source has to try again, because files would only seem to be gone.
    fn find(&mut self) -> Option<Vec<Found>> {
        let (mut found, errors) = self.pattern.find();
        for (folder, error) in errors {
            if self.setup.follow && is_out_of_descriptors(&error) {
                self.wait_for_descriptors(&folder, &error);
                return None;
            }
            self.report(folder, "list", &error);
        }
        let moved = |found: &Found| self.setup.after.iter().any(|after| after.covers(&found.path));
        // Links give one file several names.
        let mut ids = HashSet::new();
        found.retain(|found| !moved(found) && ids.insert(found.id.clone()));
        for Found { path, .. } in found.extract_if(.., |found| found.path.to_str().is_none()) {
            self.report(path, "read", &io::Error::other("its path is not UTF-8: rename it"));
        }
        Some(found)
    }

    fn glance(&mut self) {
        let started = Instant::now();
        let found = self.find().unwrap_or_default();
        logs::remember_new(&mut self.catalog, &found);
        // A listing can take longer than the interval, and must still leave most time for reading.
        self.glance_at = Some(next_look(started).max(Instant::now() + started.elapsed() * 10));
    }

    fn look(&mut self) {
        for (id, stamp) in std::mem::take(&mut self.undisposed) {
            self.dispose(&id, stamp);
        }
        let started = Instant::now();
        let Some(found) = self.find() else { return };
        let look_at = next_look(started);
        self.plan(found, started);
        if self.turns.is_empty() && self.resume_at.is_none() {
            self.carry_on();
        }
        // However long planning took, the source does not spend all its time on it.
        self.look_at = Some(look_at.max(Instant::now() + started.elapsed().min(MAX_INTERVAL)));
        self.glance_at = self.look_at.filter(|_| self.logs.is_some());
    }

    /// Gives a turn to each file that has something new, in a listing that began at `started`.
    fn plan(&mut self, found: Vec<Found>, started: Instant) {
        let Some(logs) = &mut self.logs else {
            let turns = settled::plan(&mut self.catalog, found, &mut self.writers, self.setup);
            return self.turns.extend(turns);
        };
        let plan = logs.plan(&mut self.catalog, &found, self.setup);
        self.turns.extend(plan.turns);
        if let Some(open) = &mut self.open_records {
            open.looked(started, &plan.postponed);
        }
        for (log, error) in plan.errors {
            if !is_out_of_descriptors(&error) {
                self.report(log, "read", &error);
            } else if self.resume_at.is_none() {
                self.wait_for_descriptors(&log, &error);
            }
        }
    }

    /// Admits at most one batch of the first turn.
    fn step(&mut self, room: Room) {
        let Some(mut turn) = self.turns.pop_front() else { return };
        let begun = std::mem::take(&mut self.begun);
        let Catalog { known, progress, .. } = &mut self.catalog;
        let Some(known) = known.get_mut(&turn.id) else { return };
        let status = match if begun {
            Ok(Start::Ready)
        } else {
            known.begin(&mut turn, progress, self.setup)
        } {
            Ok(Start::Later) => return self.put_off(&turn),
            Ok(Start::Rewritten) => return self.start_again(turn),
            Err(error) => Err(error.into()),
            Ok(Start::Ready) => {
                let first = progress.lock().next();
                let Reading { arrival, status, .. } = match (&mut self.open_records, &turn.log) {
                    (Some(open), Some(log)) => open.read(log, &turn.id, known, room, first),
                    _ => known.read(room, first, None),
                };
                if let Some(mut arrival) = arrival {
                    progress.lock().expect_records(&turn.id, &mut arrival, known.bookmark.clone());
                    self.intake.admit(self.lane, arrival);
                }
                status
            }
        };
        match status {
            Ok(Status::More) => {
                self.begun = true;
                self.turns.push_front(turn);
                self.carry_on();
            }
            Err(_) if known.was_rewritten() => self.start_again(turn),
            Err(fault @ Trouble::Spool(_)) => {
                known.close();
                self.rest(&fault.to_string());
                self.turns.push_front(turn);
            }
            Err(Trouble::Input(error)) if is_out_of_descriptors(&error) => {
                self.wait_for_descriptors(&turn.path, &error);
                self.turns.push_front(turn);
            }
            status => {
                self.end_turn(&turn, status);
                self.carry_on();
            }
        }
    }

    /// Admits one record of a log that will get no more lines.
    fn close_record(&mut self, room: Room) {
        let Some(open) = &mut self.open_records else { return };
        match open.close_next(&mut self.catalog, room) {
            Ok(Some(arrival)) => self.intake.admit(self.lane, arrival),
            Ok(None) => {}
            Err(fault) => {
                // The next look gives the turns again, with the record's own files in their place.
                self.turns.clear();
                self.begun = false;
                self.rest(&fault.to_string());
            }
        }
    }

    /// Leaves a file to the next look, and with it the newer files of its log, to keep their order.
    fn put_off(&mut self, turn: &Turn) {
        if let (Some(open), Some(log)) = (&mut self.open_records, &turn.log) {
            open.postpone(log);
        }
        if turn.log.is_some() && turn.compression == Compression::None {
            self.catalog.keep_open(&turn.id);
        } else if let Some(known) = self.catalog.known.get_mut(&turn.id) {
            known.close();
        }
        while self.turns.pop_front_if(|next| turn.log.is_some() && next.log == turn.log).is_some() {
        }
    }

    /// Deals with a file that no longer has the bytes that were read from it.
    fn start_again(&mut self, turn: Turn) {
        let Some(known) = self.catalog.known.get_mut(&turn.id) else { return };
        if turn.log.is_some() {
            // The bookmark stays for now, because the next look may find the text in a copy.
            known.overwritten = true;
            known.close();
            self.put_off(&turn);
        } else {
            known.restart(self.setup);
            self.turns.push_front(turn);
        }
    }

    fn end_turn(&mut self, turn: &Turn, status: Result<Status, Trouble>) {
        let Some(known) = self.catalog.known.get_mut(&turn.id) else { return };
        known.visited = Some(turn.stamp);
        if status.is_ok() {
            known.reach_end();
        }
        if turn.complete || status.is_err() {
            known.close();
        } else {
            known.pause();
            self.catalog.keep_open(&turn.id);
        }
        match status {
            Ok(_) => {
                self.catalog.store(&turn.id);
                self.problems.remove(&turn.path);
            }
            Err(trouble) => self.report(turn.path.clone(), "read", &trouble),
        }
    }

    fn wait_for_descriptors(&mut self, path: &Path, error: &io::Error) {
        self.catalog.close_all();
        let shown = self.setup.relative(path).display();
        self.rest(&format!("cannot open {shown}: {error}; raise the limit with `ulimit -n`"));
    }

    fn rest(&mut self, reason: &str) {
        self.intake.waiting_for(Some(reason));
        (self.resume_at, self.is_held_up) = (Some(Instant::now() + RETRY_AFTER), true);
    }

    fn carry_on(&mut self) {
        if std::mem::take(&mut self.is_held_up) {
            self.intake.waiting_for(None);
        }
    }

    /// Applies `after` to a file whose records have all finished, as it was at `stamp`.
    fn dispose(&mut self, id: &FileId, stamp: Stamp) {
        let (Some(after), Some(known)) = (&self.setup.after, self.catalog.known.get_mut(id)) else {
            return;
        };
        let path = known.bookmark.path.clone();
        // This is asked first, so that what a writer adds just before it closes shows in the stamp.
        if self.writers.have_open(&path, self.setup) {
            known.say_awaits_writer(self.setup);
            self.undisposed.insert(id.clone(), stamp);
            return;
        }
        self.undisposed.remove(id);
        match Found::at(path.clone()).filter(|now| now.id == *id) {
            None => {}
            Some(now) if now.stamp != stamp => tracing::warn!(
                node = %self.setup.node,
                "{} changed after it was read, so it stays until the change has been read",
                self.setup.relative(&path).display()
            ),
            Some(_) => match after.apply(&path) {
                Ok(()) => self.catalog.remove(id),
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
