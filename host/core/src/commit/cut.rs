//! What a save tells a source about one of its lanes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Batch, CrossingShape, Finished, LaneId, Pack, Position, Refusals, RollId, Writes};

/// How a source commits one of its lanes.
#[derive(Clone, Debug)]
pub struct LaneSetup {
    /// The lane's last cut. The flow passes over these records if they arrive again.
    pub finished: Finished,
    /// The most ranges that the source can store with a position. Cuts shrink to fit.
    pub max_ranges: usize,
    /// The nodes whose state the source commits to a log of its own. Their writes come in the
    /// lane's cuts, and are stored only after [`Flow::committed`](crate::Flow::committed).
    pub logged: Vec<Arc<str>>,
    /// Whether sinks may leave their records for the source to write, as the [`Output`]s of its cuts.
    pub takes_outputs: bool,
    /// The outputs that were refused when these records were read before.
    pub refusals: Arc<Refusals>,
    /// It is set if the source stores its cuts in the data directory before it logs them. Each cut then
    /// has its [`unlogged`](Cut::unlogged) writes. The value is those of the cut that the lane begins
    /// from, which the source must commit with its first transaction.
    pub unlogged: Option<Vec<Writes>>,
    /// By node, the crossings to which the source writes the [`packs`](Cut::packs) of this lane's cuts.
    pub crossings: BTreeMap<Arc<str>, CrossingShape>,
    /// Whether the source reports the lane's lag. If so, the lane can be idle only while that is 0.
    pub reports_lag: bool,
    /// Whether input may be waiting for a source that cannot count its lag. The lane cannot be idle
    /// until [`Flow::set_backlog`](crate::Flow::set_backlog) has cleared this.
    pub has_backlog: bool,
    /// Whether the lane begins stopped, and so gets no ticks until it is resumed.
    pub is_stopped: bool,
    /// The [`roll`](Cut::roll) of the cut that the lane begins from. Only a source that commits
    /// rolls together with its position sets it.
    pub roll: Option<RollId>,
}

impl Default for LaneSetup {
    fn default() -> Self {
        Self {
            finished: Finished::default(),
            max_ranges: 1000,
            logged: Vec::new(),
            takes_outputs: false,
            refusals: Arc::default(),
            unlogged: None,
            crossings: BTreeMap::new(),
            reports_lag: false,
            has_backlog: false,
            is_stopped: false,
            roll: None,
        }
    }
}

/// A lane's finished records. Their state writes are stored already, or else are in `writes` here
/// or in an earlier cut.
#[derive(Clone, Debug)]
pub struct Cut {
    pub lane: LaneId,
    /// The number of the save that made this cut.
    pub number: u64,
    /// Every record that has finished since the lane began, and not only since the last cut.
    pub finished: Finished,
    /// The writes of the lane's [`logged`](LaneSetup::logged) nodes since the last cut, in order.
    pub writes: Vec<Writes>,
    /// All the writes of the logged nodes that the source has not committed, these included. They are
    /// given only if the lane's setup asks for them.
    pub unlogged: Vec<Writes>,
    /// What sinks have left for the source since the last cut, in order. These may come from records
    /// that have not finished, so only a complete cut may be committed with them.
    pub outputs: Vec<Output>,
    /// The packs of exactly those records that have joined since the last cut, in order.
    pub packs: Vec<Pack>,
    /// The lane's latest roll. Its files and those of earlier rolls have exactly what these records
    /// gave to rolling sinks.
    pub roll: Option<RollId>,
    pub completeness: Completeness,
}

/// Records that a sink has left for the lane's source to write in its transaction.
#[derive(Clone, Debug)]
pub struct Output {
    pub sink: Arc<str>,
    /// Where the records go, in the words of the sink's connector, such as the template of a topic.
    pub destination: Arc<str>,
    pub batch: Batch,
    /// For each record, the position of the source record that it came from. A merge or a tick has none.
    pub positions: Vec<Option<Position>>,
}

/// Whether a cut leaves any of its lane's records behind in the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Completeness {
    /// The lane may still have records in the flow that are not in the cut.
    Partial,
    /// No record is left. The lane was stopped, and does nothing more until it is resumed.
    Drained,
    /// No record is left, and the lane's input has ended.
    Last,
}

impl Cut {
    /// Adds the lane's next cut to one that its source has not taken yet.
    pub fn absorb(&mut self, mut later: Self) {
        self.number = later.number;
        self.finished = later.finished;
        self.writes.append(&mut later.writes);
        self.unlogged = later.unlogged;
        self.outputs.append(&mut later.outputs);
        self.packs.append(&mut later.packs);
        self.roll = later.roll;
        self.completeness = self.completeness.max(later.completeness);
    }
}
