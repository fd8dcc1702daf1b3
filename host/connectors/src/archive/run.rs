//! The source's loop: list the archive, and read its new files in order of name, as one lane.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use headrace_archive::store::{Fetched, Object};
use headrace_connector::{Intake, Phase, Source};
use headrace_core::{LaneId, LaneSetup, Room};

use super::ArchiveSource;
use super::open_file::OpenFile;
use super::progress::{SharedProgress, version};

/// A save costs a sync. A crash repeats what finished since the last one.
const SAVE_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);

struct Run<'a> {
    source: &'a ArchiveSource,
    intake: &'a dyn Intake,
    lane: LaneId,
    progress: Arc<SharedProgress>,
    /// The files that are still to be read. The first is being fetched into `partial`, or is `open`.
    unread: VecDeque<Object>,
    partial: Option<File>,
    open: Option<OpenFile>,
    /// When to list the archive, once `unread` is empty.
    list_at: Option<Instant>,
    has_listed: bool,
    /// Reading rests until then, because the archive could not be reached.
    resume_at: Option<Instant>,
    /// By name, the version of each file that was left unfinished, and why.
    problems: BTreeMap<String, (String, String)>,
}

impl Source for ArchiveSource {
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        let progress = Arc::new(SharedProgress::load(self.bookmarks.clone(), &self.url)?);
        intake.commit_with(progress.clone());
        let lane = intake.open("", LaneSetup { has_backlog: true, ..LaneSetup::default() });
        intake.exhausted();
        let (unread, partial, open, resume_at, problems) = Default::default();
        let (source, intake, list_at) = (&*self, &*intake, Some(Instant::now()));
        Run {
            source,
            intake,
            lane,
            progress,
            unread,
            partial,
            open,
            list_at,
            has_listed: false,
            resume_at,
            problems,
        }
        .run()
    }
}

impl Run<'_> {
    fn run(mut self) -> anyhow::Result<()> {
        let (mut has_ended, mut save_after) = (false, Instant::now());
        loop {
            // The phase is asked first, because only after `Stopping` are the cuts final.
            let (phase, now) = (self.intake.phase(), Instant::now());
            self.intake.cuts().iter().for_each(|cut| self.progress.lock().reach(cut));
            if matches!(phase, Phase::Stopping { .. }) {
                return self.finish();
            }
            if now >= save_after && self.progress.lock().has_unsaved() {
                let fault = self.progress.lock().save().err();
                save_after = now + if fault.is_some() { RETRY_AFTER } else { SAVE_EVERY };
                let reason = fault.map(|fault| format!("cannot store file positions: {fault}"));
                if reason.is_some() || self.resume_at.is_none() {
                    self.intake.waiting_for(reason.as_deref());
                }
            }

            let mut wake_at = self.resume_at.filter(|&at| at > now);
            if phase == Phase::Running && wake_at.is_none() {
                if !self.unread.is_empty() {
                    let room = self.intake.room(self.lane);
                    if !room.is_empty() {
                        let outcome = self.step(room);
                        self.note(outcome);
                        continue;
                    }
                } else if self.list_at.is_some_and(|at| at <= now) {
                    match self.list() {
                        Err(error) if self.source.interval.is_none() && is_missing(&error) => {
                            return Err(error);
                        }
                        outcome => self.note(outcome),
                    }
                    continue;
                } else {
                    self.intake.report_backlog(self.lane, false);
                    wake_at = self.list_at;
                    if wake_at.is_none() && !std::mem::replace(&mut has_ended, true) {
                        self.intake.end(self.lane);
                    }
                }
            }
            let save_at = self.progress.lock().has_unsaved().then_some(save_after);
            let wake_at = wake_at.into_iter().chain(save_at).min();
            self.intake.wait(wake_at.map(|at| at.saturating_duration_since(Instant::now())));
        }
    }

    /// Rests after a failure, and tells the operator when one begins or has passed.
    fn note(&mut self, outcome: anyhow::Result<()>) {
        if let Err(error) = outcome {
            self.intake.waiting_for(Some(&format!("{error:#}")));
            self.resume_at = Some(Instant::now() + RETRY_AFTER);
        } else if self.resume_at.take().is_some() {
            self.intake.waiting_for(None);
        }
    }

    fn list(&mut self) -> anyhow::Result<()> {
        let ArchiveSource { node, store, interval, .. } = self.source;
        let mut listing = store.list("").with_context(|| format!("cannot list {}", store.url()))?;
        // An empty object has no records, and most often stands for a folder.
        listing.retain(|object| object.size > 0);
        let (mut progress, listed) = (self.progress.lock(), listing.len());
        progress.keep_only(&listing);
        let has_failed =
            |it: &Object| self.problems.get(&it.name).is_some_and(|(own, _)| *own == version(it));
        listing.retain(|object| !progress.has_read(object) && !has_failed(object));
        drop(progress);
        if !std::mem::replace(&mut self.has_listed, true) {
            match listed - listing.len() {
                0 if listed == 0 && interval.is_none() => {
                    tracing::warn!(%node, "{} has no files", store.url())
                }
                0 => {}
                1 => {
                    tracing::info!(%node, "skipping 1 file that was already read; `--fresh` starts again")
                }
                count => {
                    tracing::info!(%node, "skipping {count} files that were already read; `--fresh` starts again")
                }
            }
        }
        self.intake.report_backlog(self.lane, !listing.is_empty());
        (self.unread, self.list_at) = (listing.into(), interval.map(|it| Instant::now() + it));
        Ok(())
    }

    /// Fetches a part of the first file, or admits a batch of its records.
    fn step(&mut self, room: Room) -> anyhow::Result<()> {
        let Some(file) = &mut self.open else { return self.fetch() };
        let (arrival, has_more) = file.read(room);
        if let Some(mut arrival) = arrival {
            self.progress.lock().place(&mut arrival);
            self.intake.admit(self.lane, arrival);
        }
        if !matches!(has_more, Ok(true)) {
            self.end_file(has_more.err());
        }
        Ok(())
    }

    fn fetch(&mut self) -> anyhow::Result<()> {
        let (ArchiveSource { store, scratch, .. }, object) = (self.source, &self.unread[0]);
        let fetched = store.fetch(object, &mut self.partial, scratch);
        let opened = match fetched
            .with_context(|| format!("cannot fetch {} from {}", object.name, store.url()))?
        {
            Fetched::Part => return Ok(()),
            Fetched::Gone => {
                // The next listing shows what has taken its place.
                (self.partial, self.list_at) =
                    (None, self.list_at.or(Some(Instant::now() + RETRY_AFTER)));
                self.unread.pop_front();
                return Ok(());
            }
            Fetched::Whole(file) => Ok(file),
            Fetched::Refused(why) => Err(anyhow::Error::msg(why)),
        };
        let from = self.progress.lock().begin(object);
        match opened.and_then(|file| OpenFile::new(self.source, &object.name, file, from)) {
            Ok(file) => self.open = Some(file),
            Err(error) => self.end_file(Some(error)),
        }
        Ok(())
    }

    fn end_file(&mut self, problem: Option<anyhow::Error>) {
        let Some(object) = self.unread.pop_front() else { return };
        (self.open, self.partial) = (None, None);
        let arrival = self.progress.lock().end(problem.is_none());
        self.intake.admit(self.lane, arrival);
        self.problems.remove(&object.name);
        if let Some(error) = problem {
            let message = format!("cannot read {}/{}: {error}", self.source.url, object.name);
            tracing::error!(node = %self.source.node, "{message}");
            self.problems.insert(object.name.clone(), (version(&object), message));
        }
    }

    fn finish(self) -> anyhow::Result<()> {
        self.progress.lock().save().context("cannot store file positions")?;
        match (self.problems.values().next(), self.problems.len()) {
            // A followed source has reported each problem as it came, and gone on.
            (None, _) => Ok(()),
            _ if self.source.interval.is_some() => Ok(()),
            (Some((_, only)), 1) => bail!("{only}"),
            (Some((_, first)), count) => {
                bail!("{count} files were left unfinished, such as: {first}")
            }
        }
    }
}

/// Whether the archive's folder does not exist, which a run that is to end does not wait for.
fn is_missing(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|it| it.kind() == std::io::ErrorKind::NotFound)
}
