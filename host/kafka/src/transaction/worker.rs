//! The thread that commits cuts, one transaction at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use headrace_connector::Intake;
use headrace_core::{LaneId, Outcome, Refusal};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::PartitionCut;
use super::faults::Faults;
use super::outputs::Outputs;
use super::steps::Transactor;
use crate::client::health::Trouble;
use crate::client::offsets::Offsets;
use crate::client::properties::{Connection, describe};
use crate::crossing::CrossingTopics;
use crate::produce::{BatchLimit, Tag};

const IDLE: Duration = Duration::from_secs(1);
/// Once one record is known to be at fault, how long the search for more goes on. Each further
/// record that is found saves a rewind.
const SEARCH: Duration = Duration::from_secs(3);

pub struct Job {
    pub cuts: Vec<PartitionCut>,
    /// Where the cuts' packs go.
    pub crossings: CrossingTopics,
    /// The member's identity in the group, taken while it still owned all the cuts' partitions.
    pub member: Arc<ConsumerGroupMetadata>,
    pub reply: Sender<Reply>,
}

pub struct Reply {
    pub outcome: Outcome,
    /// After a commit, the offset at which the transaction's state ends in each changelog partition.
    pub logged_to: Offsets,
    /// The broker allows too little metadata for ranges.
    pub metadata_too_large: bool,
    /// The records that Kafka has refused for their own fault.
    pub refusals: Vec<(LaneId, Refusal)>,
}

impl From<Outcome> for Reply {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, logged_to: Offsets::new(), metadata_too_large: false, refusals: Vec::new() }
    }
}

pub struct Worker {
    pub connection: Connection,
    pub transactional_id: String,
    pub trouble: Trouble,
    pub intake: Arc<dyn Intake>,
}

impl Worker {
    pub fn run(self, jobs: &Receiver<Job>) {
        let mut state = Attempts { worker: &self, transactor: None, limit: BatchLimit::default() };
        let (mut last_job, mut rest) = (Instant::now(), Duration::ZERO);
        loop {
            match jobs.recv_timeout(std::mem::replace(&mut rest, IDLE)) {
                Ok(job) => {
                    let _ = job.reply.send(state.attempt(&job));
                    self.intake.wake();
                    last_job = Instant::now();
                }
                // Connect even without a job, because that ends a transaction that a crash left
                // open, which other hosts may be waiting for. Connecting would also fence a
                // successor, so it is done only while the source holds the channel open.
                Err(RecvTimeoutError::Timeout) => {
                    if let Some(mut transactor) = state.connect() {
                        transactor.serve(Duration::ZERO);
                        state.transactor = Some(transactor);
                        if last_job.elapsed() > 5 * IDLE {
                            self.trouble.clear();
                        }
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}

struct Attempts<'a> {
    worker: &'a Worker,
    /// The producer, which is kept between attempts only if it has no open transaction.
    transactor: Option<Transactor>,
    limit: BatchLimit,
}

impl Attempts<'_> {
    fn connect(&mut self) -> Option<Transactor> {
        let Worker { connection, transactional_id, trouble, .. } = self.worker;
        self.transactor.take().or_else(|| {
            let mut config = connection.transactional_producer(transactional_id);
            self.limit.apply(&mut config);
            Transactor::connect(connection, &config, trouble)
                .map_err(|error| self.report(error))
                .ok()
        })
    }

    fn attempt(&mut self, Job { cuts, crossings, member, .. }: &Job) -> Reply {
        let aborted = Outcome::Aborted { is_destination_unusable: false }.into();
        self.transactor.take_if(|transactor| !transactor.may_commit());
        let Some(mut transactor) = self.connect() else { return aborted };
        if let Err(error) = transactor.begin() {
            self.report(error);
            return aborted;
        }
        let outputs = Outputs::of(cuts);
        transactor.send(&outputs, &outputs.tags());
        cuts.iter().for_each(|cut| transactor.send_state(cut));
        transactor.send_packs(cuts, crossings);
        let offsets_sent = transactor.send_offsets(cuts, member);
        let faults = transactor.await_reports();

        // The leases are checked only once Kafka has the offsets. If a lane is withdrawn after this, the
        // look-up of its successor's offset waits for this transaction to end.
        if !faults.any && offsets_sent.is_ok() && cuts.iter().all(|cut| cut.lease.is_held()) {
            return match transactor.commit().map_err(explain) {
                Ok(logged_to) => {
                    self.transactor = Some(transactor);
                    self.worker.trouble.clear();
                    Reply { logged_to, ..Outcome::Committed.into() }
                }
                Err(cause) => {
                    let reason = format!("a transaction's outcome is unknown ({cause})");
                    Outcome::Unknown { reason }.into()
                }
            };
        }
        let code = offsets_sent.as_ref().err().and_then(KafkaError::rdkafka_error_code);
        if let (false, Err(error)) = (faults.any, offsets_sent) {
            self.report(error);
        }
        let is_destination_unusable = faults.topic_unusable;
        self.abort(transactor, &faults);
        let with_ranges = cuts.iter().filter(|cut| !cut.sealed.finished.ranges().is_empty());
        let lanes: Vec<_> = with_ranges.map(|cut| cut.sealed.lane).collect();
        if code == Some(Code::OffsetMetadataTooLarge) && !lanes.is_empty() {
            let reason = "the broker's `offset.metadata.max.bytes` has no room for ranges".into();
            return Reply { metadata_too_large: true, ..Outcome::Refused { lanes, reason }.into() };
        }
        let refusals = self.find_culprits(&outputs, faults);
        if refusals.is_empty() {
            return Outcome::Aborted { is_destination_unusable }.into();
        }
        let reason = format!("Kafka refused {} of a transaction's records", refusals.len());
        let lanes: BTreeSet<_> = refusals.iter().map(|(lane, _)| *lane).collect();
        Reply { refusals, ..Outcome::Refused { lanes: Vec::from_iter(lanes), reason }.into() }
    }

    /// Aborts the transaction, and keeps the producer only if it is fit for the next one. Dropping
    /// it is safe: nobody else can commit its transaction, and the next producer aborts that.
    fn abort(&mut self, transactor: Transactor, faults: &Faults) {
        let usable = transactor.abort();
        faults.too_large.into_iter().for_each(|bytes| self.limit.too_large(bytes));
        if let Some(trouble) = &faults.trouble {
            self.worker.trouble.set(trouble.clone());
        } else if faults.too_large.is_none() {
            self.transactor = usable;
        }
    }

    /// Sends ever smaller parts of the refused batches, in transactions that are never committed.
    /// Returns each record that is refused for its own fault.
    fn find_culprits(
        &mut self,
        outputs: &Outputs<'_>,
        mut faults: Faults,
    ) -> Vec<(LaneId, Refusal)> {
        let (started, mut found, mut groups) = (Instant::now(), Vec::new(), Vec::<Vec<Tag>>::new());
        loop {
            let was_refused = !faults.culprits.is_empty() || !faults.suspects.is_empty();
            let culprits = faults.culprits.into_iter();
            found.extend(culprits.map(|(tag, code, error)| outputs.refusal(tag, code, error)));
            if was_refused && !faults.untried.is_empty() {
                groups.push(faults.untried);
            }
            for mut batch in faults.suspects {
                groups.extend([batch.split_off(batch.len() / 2), batch]);
            }

            let out_of_time =
                started.elapsed() > SEARCH && (!found.is_empty() || faults.too_large.is_some());
            let next = groups.pop().filter(|_| faults.trouble.is_none() && !out_of_time);
            let Some((mut group, mut transactor)) =
                next.and_then(|group| Some((group, self.connect()?)))
            else {
                return found;
            };
            if transactor.begin().is_err() {
                return found;
            }
            group.sort_unstable();
            transactor.send(outputs, &group);
            faults = transactor.await_reports();
            self.abort(transactor, &faults);
        }
    }

    fn report(&self, error: KafkaError) {
        match error.rdkafka_error_code() {
            // The group is rebalancing, which the source learns of by itself.
            Some(
                Code::IllegalGeneration
                | Code::UnknownMemberId
                | Code::RebalanceInProgress
                | Code::StaleMemberEpoch,
            ) => {
                tracing::debug!("a transaction was aborted: {}", explain(error));
            }
            // The client has already reported why it got no answer, which says more than the timeout.
            Some(Code::OperationTimedOut) if self.worker.trouble.get().is_some() => {}
            Some(Code::OffsetMetadataTooLarge) => self.worker.trouble.set(
                "an offset's metadata was refused: set the broker's `offset.metadata.max.bytes` to \
                 its default of 4096, or more"
                    .to_owned(),
            ),
            Some(Code::TransactionalIdAuthorizationFailed) => self.worker.trouble.set(format!(
                "access to the transactional id {} is denied, and it needs Write",
                self.worker.transactional_id
            )),
            _ => self.worker.trouble.set(format!("a transaction failed: {}", explain(error))),
        }
    }
}

fn explain(error: KafkaError) -> String {
    match error {
        KafkaError::Transaction(error) => error.string(),
        other => describe(other),
    }
}
