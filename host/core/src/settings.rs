//! The settings of a processor or sink, as the flow file names them.

use std::time::Duration;

use crate::ErrorKind;

const MIB: usize = 1024 * 1024;
const GIB: u64 = 1024 * 1024 * 1024;

/// The most in one arrival, and in one trigger: enough to hide the cost of a session, and little
/// enough to stay in the processor's cache.
pub(crate) const BATCH_RECORDS: usize = 1000;
pub(crate) const BATCH_BYTES: usize = MIB;

/// The default of the flow's `in-flight` budget, in bytes.
pub const DEFAULT_IN_FLIGHT: usize = 128 * MIB;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// One for each attempt; the last serves for all later ones. Not empty.
    pub penalty: Vec<Duration>,
    /// At least 1.
    pub attempts: u32,
    /// Errors that never send a record to `failure`.
    pub hold: Vec<ErrorKind>,
    pub yield_for: Duration,
    pub backoff: Duration,
    pub order: Order,
    /// How many sessions may run at once. At least 1.
    pub concurrency: usize,
    /// The flow file gives no `concurrency`, so that is only a ceiling. The node gets more than one
    /// instance only if it is a bottleneck, and a lane never has two sessions at once.
    pub grows_on_demand: bool,
    pub batch: Option<Grouping>,
    pub queue: QueueSettings,
    pub limits: Limits,
    /// Records a second, above 0.
    pub rate: Option<f64>,
    /// Above 0.
    pub every: Option<Duration>,
    /// How long a processor's new version is on probation, or `None` for not at all.
    pub probation: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            penalty: vec![Duration::from_secs(30)],
            attempts: 3,
            hold: Vec::new(),
            yield_for: Duration::from_secs(1),
            backoff: Duration::from_secs(10),
            order: Order::Key,
            concurrency: 1,
            grows_on_demand: false,
            batch: None,
            queue: QueueSettings::default(),
            limits: Limits::default(),
            rate: None,
            every: None,
            probation: Some(Duration::from_secs(600)),
        }
    }
}

impl Settings {
    /// The defaults of a processor that may grow to one instance for each core. Its queue holds two
    /// batches for each.
    pub fn growing_to(cores: usize) -> Self {
        let usual = QueueSettings::default();
        let queue = QueueSettings {
            records: usual.records.max(2 * cores * BATCH_RECORDS),
            bytes: usual.bytes.max(2 * cores * BATCH_BYTES),
            ..usual
        };
        Self { concurrency: cores, grows_on_demand: true, queue, ..Self::default() }
    }

    /// The penalty after a record's `attempt`th try, counting from 1.
    pub fn penalty_after(&self, attempt: u32) -> Duration {
        let nth = self.penalty.get(attempt.saturating_sub(1) as usize);
        nth.or(self.penalty.last()).copied().unwrap_or_default()
    }

    /// Whether a record stays queued when its `attempt`th try ends in an error of this kind.
    pub fn retries(&self, kind: ErrorKind, attempt: u32) -> bool {
        let hopeless = matches!(kind, ErrorKind::Invalid | ErrorKind::Expired);
        self.hold.contains(&kind) || (!hopeless && attempt < self.attempts)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// A penalized record holds back later ones with its key.
    Key,
    Any,
}

impl Order {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Any => "any",
        }
    }
}

/// The `batch` setting: the host forms groups, and offers one at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grouping {
    pub records: Option<usize>,
    /// Of content. A group stays within this, unless one record alone is larger.
    pub bytes: Option<usize>,
    pub wait: Duration,
    /// The attribute whose value a group's records share.
    pub by: Option<String>,
}

impl Default for Grouping {
    fn default() -> Self {
        Self { records: None, bytes: None, wait: Duration::from_secs(1), by: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSettings {
    /// At least 1. Of a durable queue, these bound the part that is in memory.
    pub records: usize,
    pub bytes: usize,
    pub durable: bool,
    pub expire: Option<Duration>,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self { records: 10_000, bytes: 32 * MIB, durable: false, expire: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Of one instance, all its memories together.
    pub memory: usize,
    /// Of one trigger.
    pub time: Duration,
    /// What one session may pile up in the host's memory. At most [`Limits::MAX_OUTPUT`].
    pub output: usize,
    /// What one session may write as streams.
    pub stream: u64,
    /// The node's stored state, all lanes together.
    pub state: u64,
}

impl Limits {
    pub const MAX_OUTPUT: usize = 1024 * MIB;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 256 * MIB,
            time: Duration::from_secs(10),
            output: 64 * MIB,
            stream: 16 * GIB,
            state: 16 * GIB,
        }
    }
}
