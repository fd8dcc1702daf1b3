//! What a connector's settings tell the planner, which knows no connector by name.

use std::path::Path;
use std::time::Duration;

use crate::dead_letters::DeadLetters;
use crate::{Context, FlowNeeds, Sink, SinkConnection, Source};

/// The settings under a source's key in the flow file.
pub trait SourceConnector {
    /// Checks the settings, and reads no record. `headrace check` calls it too, and drops the
    /// source, so it connects to nothing and changes nothing. An error is a bad flow.
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>>;

    /// `base` is the flow file's folder.
    fn abilities(&self, base: &Path) -> SourceAbilities;

    /// Like [`open`](Self::open), for a source that feeds tables.
    fn open_for_tables(&self, _context: &Context) -> anyhow::Result<Box<dyn crate::TableSource>> {
        anyhow::bail!("this kind of source cannot feed a table, because it cannot be read again")
    }

    /// If this source can carry crossings, the settings by which others find one that is named after it.
    /// Such a source has several lanes, which may be read on several hosts.
    fn crossing_home(&self) -> Option<SinkConnection> {
        None
    }

    /// The name under which several hosts share this source's lanes, if they can. No other flow has it.
    fn group(&self) -> Option<&str> {
        None
    }

    /// Keeps the needs that make a difference to this source, which is then opened with them. A source
    /// that keeps any must call [`Intake::take_update`](crate::Intake::take_update) while it runs,
    /// because a reload that changes them stops its lanes until it has.
    fn relevant(&self, _needs: FlowNeeds) -> FlowNeeds {
        FlowNeeds::default()
    }
}

/// The settings under a sink's key in the flow file.
pub trait SinkConnector {
    /// Checks the settings, as [`SourceConnector::open`] does. A sink connects at its first write.
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>>;

    /// How a source can write this sink's records in its own transactions, or `None` if no source can.
    fn connection(&self) -> Option<SinkConnection> {
        None
    }

    /// For a *rolling* sink, the longest that a record may wait for its lane's roll. Such a sink has a
    /// [`Stager`](crate::Stager). What it marks as written need not survive a crash, because its lanes'
    /// cuts are committed only with the files that it stages. So it keeps an exactly-once flow's promise.
    fn rolls_after(&self) -> Option<Duration> {
        None
    }

    /// Whether a record can take the place of an earlier one that has the same name. The outputs of
    /// one record then come with the attribute `fork.identifier`, so that the sink can keep them all.
    fn replaces_by_name(&self) -> bool {
        false
    }

    /// Whether the failed records that it writes can be read back, by
    /// [`open_dead_letters`](Self::open_dead_letters).
    fn keeps_dead_letters(&self) -> bool {
        false
    }

    /// Connects to where the sink writes. It must return within seconds even when its server is down.
    fn open_dead_letters(&self, _context: &Context) -> anyhow::Result<Box<dyn DeadLetters>> {
        anyhow::bail!("this kind of sink cannot be read back")
    }
}

/// What a source can do, and what it needs from the flow. By default it does none of this.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceAbilities {
    /// The next run gets the records that this one did not finish.
    pub can_read_again: bool,
    /// It tells its senders that their records are stored, which holds only if the nodes that read
    /// it have durable queues.
    pub needs_durable_readers: bool,
    /// Its position is kept outside the data directory, and outlasts it.
    pub commits_elsewhere: bool,
    /// It commits the state of the nodes in [`FlowNeeds::stateful`] to a log of its own.
    pub logs_state: bool,
    /// It can commit the output of sinks together with its position.
    pub has_transactions: bool,
    /// It takes any bytes as a record, and so sends nothing to `failure`.
    pub never_fails_records: bool,
    /// If it reads several separate things, what they are called, such as "topics".
    pub reads_several: Option<&'static str>,
}

/// The error from `open` when the settings are sound, but do not fit what the flow
/// [needs](Context::needs). The planner first opens a connector with empty needs and ignores this
/// error, so every other check must come before it.
#[derive(Debug, thiserror::Error)]
#[error("it {cause}")]
pub struct Objection {
    /// The rest of a sentence that begins with the node's name.
    pub cause: String,
    pub help: &'static str,
}
