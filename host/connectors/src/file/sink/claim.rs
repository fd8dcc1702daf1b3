//! Knowing, after a power cut, that the end of a file may be a torn write.
//!
//! The note before each write is not synced, so a power cut can lose it and keep part of the write.
//! A claim is synced, once for each file, and a clean stop removes it. One that outlasts a start of
//! the machine therefore says that the notes are not to be trusted.

use std::fs::{self, Metadata};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::file::FileId;

/// The sink may have written any of the bytes of `file` from `start` on.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    file: FileId,
    start: u64,
    /// Linux gives each start of a machine an id.
    boot: Option<String>,
}

impl Claim {
    pub const KEY: &str = "append-claim";

    pub fn new(file: FileId, start: u64) -> Self {
        Self { file, start, boot: boot_id() }
    }

    pub fn covers(&self, file: &FileId, offset: u64) -> bool {
        self.file == *file && self.start <= offset
    }

    /// Whether the machine has started since the claim was made, or this is another machine. The
    /// time of the claimed file shows that even where a start has no id.
    pub fn predates_boot(&self, claimed: &Metadata) -> bool {
        let uptime = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        let booted = SystemTime::now().checked_sub(uptime);
        self.boot != boot_id() || claimed.modified().is_ok_and(|time| Some(time) < booted)
    }
}

fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
}
