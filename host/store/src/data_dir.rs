//! The data directory, as the host that runs the flow holds it.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use headrace_core::{Blobs, FlowFileId, Role, StateStore};
use parking_lot::Mutex;

use crate::blobs::BlobFiles;
use crate::database::{Database, Durability};
use crate::error::{At, Result};
use crate::folder::{BLOBS, DATABASE, Folder, PROVENANCE, SIGNALS, STATE, create_private};
use crate::state::State;
use crate::{
    FORMAT, Failures, NodeBookmarks, Queues, Recorder, SensitiveNodes, provisional, sensitive,
};

/// Rows hold batches, and SQLite makes a system call or two for each page.
const PAGE: u64 = 32 << 10;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Forget all state and the sources' bookmarks.
    pub fresh: bool,
    pub limits: Limits,
    /// Of the flow that is about to run.
    pub sensitive: SensitiveNodes,
}

/// How much the data directory keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// In bytes. A failure store of this size takes no more records.
    pub failure_store: u64,
    /// `None` turns provenance off.
    pub provenance: Option<Retention>,
}

/// The oldest provenance is deleted to stay within both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// In bytes.
    pub size: u64,
    pub age: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { failure_store: 1 << 30, provenance: Some(Retention::default()) }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self { size: 256 << 20, age: Duration::from_secs(7 * 24 * 60 * 60) }
    }
}

/// An open data directory. It stays locked until every clone, and its state, is gone.
#[derive(Clone)]
pub struct DataDir {
    folder: Folder,
    database: Arc<Database>,
    pub(crate) state: Arc<State>,
    pub(crate) blobs: BlobFiles,
    recorder: Recorder,
    limits: Arc<Mutex<Limits>>,
    first_id: u64,
}

impl DataDir {
    /// Opens the directory, or makes it. One of an older format is upgraded.
    pub fn open(path: impl AsRef<Path>, options: Options) -> anyhow::Result<Self> {
        let folder = Folder::new(path.as_ref());
        if !folder.is_marked()? {
            folder.create()?;
        }
        let lock = Arc::new(folder.lock()?);
        let format = folder.format()?;
        let database = Arc::new(match format {
            Some(_) => Database::open(&folder.join(DATABASE))?,
            None => Database::create(&folder.join(DATABASE), PAGE, include_str!("schema.sql"))?,
        });
        database.check_commits()?;
        database.check()?;
        for path in [BLOBS, STATE, SIGNALS].map(|name| folder.join(name)) {
            create_private(&path).at("create", &path)?;
        }

        // First, since what a crash left may be what fills the disk.
        BlobFiles::new(folder.join(BLOBS), database.clone(), Some(0)).sweep()?;
        // A new database starts with the tables of format 1, and takes the same steps as an old one.
        let upgrades = format != Some(FORMAT);
        let first_id = begin_run(&database, &options, upgrades)?;
        if upgrades {
            folder.mark()?;
        }
        let blobs = BlobFiles::new(folder.join(BLOBS), database.clone(), Some(first_id));
        // The provisional entries that `begin_run` has deleted may have had blobs.
        blobs.sweep()?;
        let state = Arc::new(State::open(folder.join(STATE), database.clone(), lock)?);
        let retention = options.limits.provenance.unwrap_or_default();
        let recorder = Recorder::start(folder.join(PROVENANCE), retention)?;
        let limits = Arc::new(options.limits.into());
        Ok(Self { folder, database, state, blobs, recorder, limits, first_id })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn state(&self) -> Arc<dyn StateStore> {
        self.state.clone()
    }

    /// Whether the node has stored state in any lane.
    pub fn has_state(&self, node: &str, now_ms: i64) -> Result<bool> {
        self.state.has_any(node, now_ms)
    }

    pub fn blobs(&self) -> Arc<dyn Blobs> {
        Arc::new(self.blobs.clone())
    }

    pub fn bookmarks(&self, node: &str, role: Role) -> NodeBookmarks {
        let of_source = role == Role::Source;
        NodeBookmarks { database: self.database.clone(), node: node.into(), of_source }
    }

    pub fn queues(&self) -> Queues {
        Queues { database: self.database.clone(), blobs: self.blobs.clone() }
    }

    pub fn failures(&self) -> Failures {
        Failures { database: self.database.clone(), blobs: self.blobs.clone() }
    }

    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    pub fn limits(&self) -> Limits {
        *self.limits.lock()
    }

    /// For a reload.
    pub fn set_limits(&self, limits: Limits) {
        *self.limits.lock() = limits;
        self.recorder.set_retention(limits.provenance.unwrap_or_default());
    }

    /// For a reload, after which `next` is the first new flowfile's id.
    pub fn set_sensitive(&self, nodes: &SensitiveNodes, next: FlowFileId) -> Result<()> {
        self.database.write(Durability::Synced, |db| nodes.store(db, next))
    }

    /// The nodes that sensitive records could reach at some time since state was last forgotten.
    pub fn once_sensitive(&self) -> Result<Vec<String>> {
        self.database.read(sensitive::reached_before)
    }

    /// Where this run's flowfile ids begin. No earlier run has used this id or a higher one.
    pub fn first_flowfile_id(&self) -> FlowFileId {
        FlowFileId(self.first_id)
    }

    /// A random number that tells this directory from those of other hosts. With `keep`, later runs get
    /// the same one. Only the links in provenance depend on that, so a disk that fails is no error here.
    pub fn host_number(&self, keep: bool) -> u64 {
        let bookmarks = self.bookmarks("(host)", Role::Sink);
        let stored = bookmarks.load().unwrap_or_default().pop();
        if let Some(bytes) = stored.and_then(|(_, bytes)| bytes.try_into().ok()) {
            return u64::from_le_bytes(bytes);
        }
        let number = RandomState::new().hash_one(self.first_id);
        if keep
            && let Err(fault) =
                bookmarks.note(&[("number".into(), Some(number.to_le_bytes().into()))])
        {
            tracing::debug!("cannot store the host's number: {fault}");
        }
        number
    }

    /// A folder in which something is created whenever a command has replayed or dropped failures.
    pub fn signals(&self) -> PathBuf {
        self.folder.join(SIGNALS)
    }

    /// Gives unused disk space back.
    pub fn tidy(&self) -> Result<()> {
        self.blobs.sweep()?;
        self.database.tidy()
    }

    /// Writes the last provenance, and leaves the directory small and quick to open. Nothing else
    /// depends on this call, so what goes wrong is only logged.
    pub fn close(&self) {
        self.recorder.close();
        if let Err(error) = self.state.close().and_then(|()| self.tidy()) {
            tracing::warn!("the data directory was not tidied: {error}");
        }
    }
}

/// Returns the run's first id, for flowfiles and for blobs.
///
/// No run gives out an id every nanosecond, so the time since the last one began is a gap that it
/// cannot have crossed, and running costs no writes.
fn begin_run(database: &Database, options: &Options, upgrades: bool) -> Result<u64> {
    /// In case the clock was set back a little during the last run, or a lot since.
    const MARGIN: i64 = 1 << 36;
    const CLOCK_SET_BACK: i64 = 1 << 52;

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    database.write(Durability::Synced, |db| {
        let (last_id, started): (i64, i64) =
            db.query_row("SELECT first_id, started FROM last_run", (), |row| row.try_into())?;
        let first_id = match started {
            0 => 1,
            _ if now < started => last_id + CLOCK_SET_BACK,
            _ => last_id + (now - started) + MARGIN,
        };
        db.execute("UPDATE last_run SET first_id = ?, started = ?", (first_id, now.max(1)))?;
        if upgrades {
            options.sensitive.upgrade(db, FlowFileId(first_id as u64))?;
        }
        options.sensitive.store(db, FlowFileId(first_id as u64))?;
        db.execute(provisional::TABLE, ())?;
        provisional::discard(db)?;
        if options.fresh {
            sensitive::forget_state(db)?;
            db.execute_batch(
                "DELETE FROM bookmarks WHERE of_source;
                 DELETE FROM state_trees; DELETE FROM state_writes",
            )?;
        }
        Ok(first_id as u64)
    })
}
