//! Noticing that a flow's files have changed.
//!
//! Events are only a reason to look. What counts is what each path leads to now, so it makes no
//! difference how a file was replaced: in place, by a rename, or by a link anywhere on its way.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, SystemTime};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;

/// Network and container mounts send no events, nor does a link that is swapped further up.
const LOOK_ANYWAY: Duration = Duration::from_secs(1);
/// Files must stay as they are for this long before they are worth reading.
const SETTLE: Duration = Duration::from_millis(40);
/// A file that is missing or empty is most likely about to be written.
const SETTLE_ABSENT: Duration = Duration::from_secs(1);

/// Stops when it is dropped.
pub struct Watcher {
    files: Arc<Mutex<Files>>,
    wake: SyncSender<()>,
}

struct Files {
    /// Each as it was when the last change was reported.
    reported: Stamps,
    /// When that was, or when watching began.
    since: SystemTime,
}

type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    file: (u64, u64),
    length: u64,
    /// Unlike the modification time, no copy or build tool can set this back.
    changed: SystemTime,
}

impl Stamp {
    /// `None` also for a pipe, such as `/dev/stdin`, which cannot be read a second time.
    fn of(path: &Path) -> Option<Self> {
        let meta = path.metadata().ok().filter(|meta| meta.is_file())?;
        let changed = Duration::new(meta.ctime().try_into().ok()?, meta.ctime_nsec() as u32);
        let changed = SystemTime::UNIX_EPOCH + changed;
        Some(Self { file: (meta.dev(), meta.ino()), length: meta.len(), changed })
    }
}

impl Watcher {
    /// `on_change` is called on the watcher's thread, once for each burst of changes.
    pub fn new(on_change: impl Fn() + Send + 'static) -> anyhow::Result<Self> {
        Self::since(SystemTime::now(), on_change)
    }

    /// Also reports a file that was written after `since`, when loading began.
    pub fn since(since: SystemTime, on_change: impl Fn() + Send + 'static) -> anyhow::Result<Self> {
        let files = Files { reported: Stamps::new(), since };
        let files = Arc::new(Mutex::new(files));
        let (wake, woken) = sync_channel(1);
        let (mut folders, watched) = (Folders::new(wake.clone()), Arc::downgrade(&files));
        headrace_threads::spawn("watch", move || {
            while let Some(changed) = watched.upgrade().map(|files| look(&files, &mut folders)) {
                if changed && watched.strong_count() > 0 {
                    on_change();
                }
                rest(&woken);
            }
        })?;
        Ok(Self { files, wake })
    }

    /// Replaces the set of files, which need not exist.
    ///
    /// A new one counts as changed if it was written after the last report, or after
    /// watching began: that may have been while the flow was being loaded.
    pub fn watch(&self, paths: &[PathBuf]) {
        let mut files = self.files.lock();
        let stamp = |path: &PathBuf| match files.reported.get(path) {
            Some(reported) => *reported,
            None => Stamp::of(path)
                .filter(|stamp| !(files.since..=SystemTime::now()).contains(&stamp.changed)),
        };
        files.reported = paths.iter().map(|path| (path.clone(), stamp(path))).collect();
        // If it is full, the thread is about to wake anyway.
        let _ = self.wake.try_send(());
    }

    /// Adds to the set of files.
    pub fn watch_too(&self, paths: &[PathBuf]) {
        let known: Vec<_> = self.files.lock().reported.keys().cloned().collect();
        if paths.iter().any(|path| !known.contains(path)) {
            self.watch(&[&known[..], paths].concat());
        }
    }
}

/// The pause keeps a busy folder, such as one that a sink writes to, from keeping us busy.
fn rest(woken: &Receiver<()>) {
    thread::sleep(SETTLE / 4);
    let _ = woken.recv_timeout(LOOK_ANYWAY);
}

/// Whether anything has changed. If so, it first waits until the changes stop.
fn look(files: &Mutex<Files>, folders: &mut Folders) -> bool {
    let mut last = files.lock().reported.clone();
    folders.follow(last.keys());
    loop {
        let mut files = files.lock();
        let now: Stamps =
            files.reported.keys().map(|path| (path.clone(), Stamp::of(path))).collect();
        if now == files.reported {
            return false;
        }
        if now == last {
            *files = Files { reported: now, since: SystemTime::now() };
            return true;
        }
        let absent = |stamp: &Option<Stamp>| stamp.is_none_or(|stamp| stamp.length == 0);
        let gone = now.iter().any(|(path, stamp)| absent(stamp) && files.reported[path] != *stamp);
        drop(files);
        thread::sleep(if gone { SETTLE_ABSENT } else { SETTLE });
        last = now;
    }
}

/// The folders whose events wake us. Without them, a change is only noticed a little later.
struct Folders {
    notify: Option<RecommendedWatcher>,
    /// With their inodes, since a folder that is replaced must be watched anew.
    watched: BTreeSet<(PathBuf, u64)>,
}

impl Folders {
    fn new(wake: SyncSender<()>) -> Self {
        // Not each write, of which a sink in the same folder makes thousands a second.
        let kinds =
            (EventKindMask::CORE - EventKindMask::MODIFY_DATA) | EventKindMask::ACCESS_CLOSE;
        let on_event = move |_| _ = wake.try_send(());
        let notify = RecommendedWatcher::new(on_event, Config::default().with_event_kinds(kinds))
            .inspect_err(|error| tracing::debug!("no file events, so files are polled: {error}"));
        Self { notify: notify.ok(), watched: BTreeSet::new() }
    }

    /// Watches the folder of each file, and of what it links to.
    fn follow<'a>(&mut self, files: impl Iterator<Item = &'a PathBuf>) {
        let Some(notify) = &mut self.notify else { return };
        let folder = |file: PathBuf| {
            let folder = file.parent()?.canonicalize().ok()?;
            folder.metadata().ok().map(|meta| (folder, meta.ino()))
        };
        let ways = files.flat_map(|file| [std::path::absolute(file), file.canonicalize()]);
        let wanted: BTreeSet<_> = ways.flatten().filter_map(folder).collect();
        for (folder, _) in self.watched.difference(&wanted) {
            // It fails if the folder has gone, and its watch with it.
            let _ = notify.unwatch(folder);
        }
        for (folder, _) in wanted.difference(&self.watched) {
            if let Err(error) = notify.watch(folder, RecursiveMode::NonRecursive) {
                tracing::debug!("no events from {}, so it is polled: {error}", folder.display());
            }
        }
        self.watched = wanted;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Drives `look` by hand, so that a test can tell that nothing is reported without waiting.
    struct Bench {
        folder: tempfile::TempDir,
        watcher: Watcher,
        folders: Folders,
    }

    impl Bench {
        fn new(since: SystemTime) -> Self {
            let (wake, _) = sync_channel(1);
            let files = Arc::new(Mutex::new(Files { reported: Stamps::new(), since }));
            let folder = tempfile::tempdir().unwrap();
            let folders = Folders::new(wake.clone());
            let bench = Self { folder, folders, watcher: Watcher { files, wake } };
            bench.write("plugin", "one");
            bench.watch();
            bench
        }

        fn write(&self, name: &str, text: &str) {
            fs::write(self.folder.path().join(name), text).unwrap();
        }

        fn watch(&self) {
            self.watcher.watch(&[self.folder.path().join("plugin")]);
        }

        fn changed(&mut self) -> bool {
            look(&self.watcher.files, &mut self.folders)
        }
    }

    #[test]
    fn a_burst_is_reported_once_and_a_neighbour_never() {
        let mut bench = Bench::new(SystemTime::now() + Duration::from_secs(3600));
        bench.write("output", "records");
        assert!(!bench.changed());
        bench.write("plugin", "half");
        bench.write("plugin", "half and half");
        bench.watch();
        assert!(bench.changed(), "naming the same files again forgets no change");
        assert!(!bench.changed());
    }

    #[test]
    fn a_file_that_was_written_while_the_flow_loaded_counts_as_changed() {
        assert!(Bench::new(SystemTime::UNIX_EPOCH).changed());
    }

    #[test]
    fn a_file_in_a_folder_that_does_not_exist_yet_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let (report, reports) = std::sync::mpsc::channel();
        let watcher = Watcher::new(move || _ = report.send(())).unwrap();
        watcher.watch(&[folder.path().join("target/plugin")]);
        fs::create_dir(folder.path().join("target")).unwrap();
        fs::write(folder.path().join("target/plugin"), "one").unwrap();
        reports.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}
