//! What the host's own processors can do in a session, beyond what a guest can.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Abort, Histories, Offer, Session};
use crate::keyed::{Extracted, NodeMark, Roster, SentAs, TickFacts};
use crate::runs::Runs;
use crate::{
    Batch, CrossingShape, Ending, FlowFileId, HostFault, NodeSpec, Order, Pack, Parents, Processor,
    Role, Write,
};

/// What the flow tells a session of an input part about its lane.
#[derive(Clone, Default)]
pub(crate) struct InputTerms {
    /// No session of this part has settled anything since the lane opened.
    pub is_first: bool,
    /// The lane brings failures back, which are in no order and move no mark.
    pub is_replay: bool,
    /// Whether the lane has a way here with no other `event-time` on it, and whether it has one with.
    pub is_direct: bool,
    pub is_timed: bool,
    /// For each input, the sequence number of the source record that it comes from.
    pub sequences: Runs<u64>,
    /// It is `None` if the records go straight to their node.
    pub crossing: Option<CrossingShape>,
    /// It is set if the lane has yet to announce it.
    pub roster: Option<Arc<Roster>>,
    /// The facts of the tick among the inputs, if there is one.
    pub tick: TickFacts,
    /// How long ago the lane's last record came to the part.
    pub quiet: Duration,
    /// For a replay, the node's mark in the lane that it shares its state with.
    pub owner_mark: Option<i64>,
    /// See [`Flow::set_host_number`](crate::Flow::set_host_number).
    pub host: u64,
}

/// What a session of a part has made of the inputs that it settled.
#[derive(Default)]
pub(crate) struct PartResult {
    /// These go to the part's owner.
    pub records: Batch,
    pub parents: Parents,
    pub packs: Vec<Pack>,
    /// The owner's mark, after those records.
    pub mark: Option<NodeMark>,
    /// It covers all the records, if they come out of packs.
    pub sent_as: Vec<SentAs>,
}

impl Session {
    pub(crate) fn input_terms(&self) -> &InputTerms {
        self.offer.input_terms.as_ref().expect("the flow gives an input part its terms")
    }

    pub(crate) fn input_ids(&self) -> &Runs<FlowFileId> {
        &self.offer.history.ids
    }

    pub(crate) fn end_part(&mut self, result: PartResult) {
        self.part_result = Some(result);
    }

    /// Reads a value of the part's state, or gives the default if there is none.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self, key: &[u8]) -> Result<T, Abort> {
        let table = self.offer.table.as_ref().expect("parts are stateful");
        let Some(Some(bytes)) = table.get(&[key], self.now().as_millis())?.pop() else {
            return Ok(T::default());
        };
        let damaged = |error| HostFault(format!("its stored marks cannot be read: {error}"));
        Ok(postcard::from_bytes(&bytes).map_err(damaged)?)
    }

    pub(crate) fn store(&mut self, input: u32, key: &'static [u8], value: &impl Serialize) {
        let value = postcard::to_stdvec(value).expect("marks have known lengths");
        let write =
            Write { key: Bytes::from_static(key), value: Some(value.into()), expires_ms: None };
        self.writes.all.push((input, write));
    }

    /// Whether an earlier session's write to this key could still be lost in a crash.
    pub(crate) fn has_unstored(&self, key: &[u8]) -> bool {
        self.offer.table.as_ref().is_some_and(|table| table.has_unstored(&[key])[0])
    }

    /// Runs the inputs that have an entry through `extractor`, in a session of their own. Each appears
    /// to have come by its entry. The error is the ending of a trigger that did not return.
    pub(crate) fn extract(
        &self,
        entries: &[Option<&Arc<str>>],
        extractor: &mut dyn Processor,
    ) -> Result<Extracted, Ending> {
        let rows: Vec<_> = (0..entries.len()).filter(|&row| entries[row].is_some()).collect();
        let mut results = vec![None; entries.len()];
        if rows.is_empty() {
            return Ok(Extracted { outputs: Batch::default(), results });
        }
        let mut node = NodeSpec::new(self.node().owner(), Role::Processor);
        node.settings.order = Order::Any;
        let report = Self::new(Offer {
            node: Arc::new(node),
            batch: match rows.len() == entries.len() {
                true => self.offer.batch.clone(),
                false => self.batch().select(rows.iter().copied()).into(),
            },
            history: Histories::came_by(entries.iter().flatten().copied()),
            table: None,
            needs_fresh: false,
            marks_forks: false,
            terms: Default::default(),
            input_terms: None,
            lane_name: self.lane_name().clone(),
            blobs: self.offer.blobs.clone(),
            rows: Vec::new(),
            ..self.offer
        })
        .run(extractor);
        if report.ending != Ending::Returned {
            return Err(report.ending);
        }
        let parents = report.outputs.iter().flat_map(|produced| produced.parents.all());
        for (output, &parent) in parents.enumerate() {
            results[rows[parent as usize]] = Some(Ok(output));
        }
        report.failed().for_each(|(input, error)| results[rows[input]] = Some(Err(error.clone())));
        Ok(Extracted { outputs: report.outputs(0), results })
    }
}
