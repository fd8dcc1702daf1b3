//! Files that feed tables. They are read whole, and again whenever any of them has changed and settled.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use headrace_connector::{Context, PassEnd, TablePass, TableSource};
use headrace_core::{LaneId, Position};
use serde::{Deserialize, Serialize};

use super::find::{Found, Pattern, Stamp};
use super::{FileSource, FileSourceConfig, Setup};
use crate::file::read::{Format, Gather, Status, Trouble};

/// How often the files are looked at.
const LOOK: Duration = Duration::from_millis(250);

pub struct TableFiles {
    pattern: Pattern,
    setup: Setup,
}

/// Each file's path from the flow file's folder, and its stamp.
type Version = Vec<(String, Stamp)>;

/// The files that the rows come from.
#[derive(Serialize, Deserialize)]
struct Place {
    files: Version,
    /// Whether all their records have finished.
    is_whole: bool,
}

impl TableFiles {
    pub fn open(config: &FileSourceConfig, context: &Context) -> anyhow::Result<Self> {
        let FileSource { pattern, setup } = config.source(context)?;
        let Some(pattern) = pattern.filter(|pattern| pattern.pipe().is_none()) else {
            bail!("standard input or a pipe cannot feed a table, because it cannot be read again");
        };
        ensure!(setup.after.is_none(), "a table's file is read again, so it cannot have `after`");
        Ok(Self { pattern, setup: Setup { follow: false, ..setup } })
    }

    /// Waits until there are files and none has changed for `settle`, or returns `None` if the pass ends
    /// first. The files that the rows were `built` from are returned at once if `may_be_same`, and
    /// otherwise never.
    fn await_files(
        &self,
        pass: &dyn TablePass,
        built: Option<&Version>,
        may_be_same: bool,
    ) -> Option<Vec<Found>> {
        let (intake, mut last) = (pass.intake(), (Version::new(), Instant::now()));
        while !pass.is_over() {
            intake.cuts();
            let (found, errors) = self.pattern.find();
            let version = self.version(&found);
            if version != last.0 {
                last = (version, Instant::now());
            }
            let is_same = built == Some(&last.0);
            let youngest = found.iter().map(|file| file.stamp.age()).min().unwrap_or_default();
            let has_settled = youngest.max(last.1.elapsed()) >= self.setup.settle;
            let trouble = match errors.first() {
                Some((folder, error)) => Some(format!("cannot list {}: {error}", folder.display())),
                None if found.is_empty() => {
                    let path = self.setup.relative(self.pattern.as_path());
                    Some(format!("there is no file at {}", path.display()))
                }
                None => None,
            };
            intake.waiting_for(trouble.as_deref());
            if trouble.is_none() && if is_same { may_be_same } else { has_settled } {
                return Some(found);
            }
            intake.wait(Some(LOOK));
        }
        None
    }

    fn version(&self, files: &[Found]) -> Version {
        let name = |file: &Found| self.setup.relative(&file.path).to_string_lossy().into_owned();
        files.iter().map(|file| (name(file), file.stamp)).collect()
    }

    /// Reads the files, and waits until their records have finished or the pass is over.
    fn load(&self, pass: &dyn TablePass, files: &[Found]) -> anyhow::Result<()> {
        let (intake, lane, mut next) = (pass.intake(), pass.open("", Position(0)), Position(0));
        for file in files {
            next = self.read_file(pass, lane, file, next).with_context(|| {
                format!("cannot read {}", self.setup.relative(&file.path).display())
            })?;
        }
        let mut finished = Position(0);
        while !pass.is_over() {
            finished = intake.cuts().last().map_or(finished, |cut| cut.finished.position());
            if finished >= next {
                break;
            }
            intake.wait(None);
        }
        Ok(())
    }

    /// Admits the file's records from the position `first` on, and returns the position after them.
    fn read_file(
        &self,
        pass: &dyn TablePass,
        lane: LaneId,
        file: &Found,
        first: Position,
    ) -> anyhow::Result<Position> {
        let (intake, setup, label) = (pass.intake(), &self.setup, self.setup.label(&file.path));
        let (input, compression) = (File::open(&file.path)?, setup.compression(&file.path));
        let text = compression.decode(input.try_clone()?, setup.max_expansion)?;
        let mut reader = setup.options.reader_of_file(text, &input, compression)?;
        let mut next = first;
        while !pass.is_over() {
            let room = intake.room(lane);
            if room.is_empty() {
                intake.wait(None);
                continue;
            }
            let mut gather = Gather::new(&label, room, 0, first);
            let status = reader.read(&mut gather)?;
            if let Some(arrival) = gather.finish() {
                next = arrival.next;
                intake.admit(lane, arrival);
            }
            if status == Status::Ended {
                break;
            }
        }
        Ok(next)
    }

    /// Shows why the files cannot be used, until they change or one that could not be opened can be.
    fn await_repair(&self, pass: &dyn TablePass, version: &Version, cause: &anyhow::Error) {
        let is_readable = |file: &Found| File::open(&file.path).is_ok();
        let were_readable = self.pattern.find().0.iter().all(is_readable);
        pass.intake().waiting_for(Some(&format!("{cause:#}")));
        while !pass.is_over() {
            pass.intake().wait(Some(LOOK));
            let (found, _) = self.pattern.find();
            if self.version(&found) != *version || !were_readable && found.iter().all(is_readable) {
                return;
            }
        }
    }
}

impl TableSource for TableFiles {
    fn read(&self, pass: &dyn TablePass) -> anyhow::Result<PassEnd> {
        let changed = || {
            let path = self.setup.relative(self.pattern.as_path());
            Ok(PassEnd::Outdated(format!("{} has changed", path.display())))
        };
        let save = |place: &Place| anyhow::Ok(pass.save_place(&serde_json::to_vec(place)?)?);
        let Ok(stored) = pass.place().map(|it| serde_json::from_slice::<Place>(&it)).transpose()
        else {
            return changed();
        };
        let built = stored.as_ref().map(|place| &place.files);
        let Some(files) = self.await_files(pass, built, true) else {
            return Ok(PassEnd::Interrupted);
        };
        let mut place = Place { files: self.version(&files), is_whole: false };
        if built.is_some_and(|built| *built != place.files) {
            return changed();
        }

        if !stored.is_some_and(|place| place.is_whole) {
            save(&place)?;
            let loaded = self.load(pass, &files);
            if pass.is_over() {
                return Ok(PassEnd::Interrupted);
            }
            if self.version(&self.pattern.find().0) != place.files {
                return changed();
            }
            if let Err(cause) = loaded {
                if matches!(cause.downcast_ref(), Some(Trouble::Spool(_))) {
                    return Err(cause);
                }
                self.await_repair(pass, &place.files, &cause);
                return if pass.is_over() { Ok(PassEnd::Interrupted) } else { changed() };
            }
            place.is_whole = true;
            save(&place)?;
        }
        pass.loaded();
        match self.await_files(pass, Some(&place.files), false) {
            Some(_) => changed(),
            None => Ok(PassEnd::Interrupted),
        }
    }

    fn has_keys(&self) -> bool {
        self.setup.options.format == Format::Envelope
    }
}
