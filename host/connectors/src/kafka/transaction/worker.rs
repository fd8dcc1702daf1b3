//! The thread that commits cuts, one transaction at a time.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::producer::{Faults, Outputs, Tag, Transactor};
use super::{Cut, Staging};
use crate::Intake;
use crate::kafka::health::Trouble;
use crate::kafka::letter::BatchLimit;
use crate::kafka::offsets::Offsets;
use crate::kafka::properties::{Connection, describe};

const IDLE: Duration = Duration::from_secs(1);
/// Once one record is known to be at fault, how long the search for more goes on. Each that it
/// finds saves a rewind.
const SEARCH: Duration = Duration::from_secs(3);

pub struct Job {
    pub cuts: Vec<Cut>,
    /// Taken while all the cuts' partitions were ours.
    pub member: Arc<ConsumerGroupMetadata>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the offsets at which its state ends in the changelogs.
    Committed(Offsets),
    /// Nothing of it will ever be seen, and it may be tried again.
    Aborted { topic_unusable: bool },
    /// The lanes must be read again from what is committed, for this reason.
    Rewind(String),
}

pub struct Worker {
    pub connection: Connection,
    pub transactional_id: String,
    pub group: String,
    pub staging: Staging,
    pub trouble: Trouble,
    pub intake: Arc<dyn Intake>,
}

impl Worker {
    pub fn run(self, jobs: &Receiver<Job>, outcomes: &Sender<(Vec<Cut>, Outcome)>) {
        let mut state = Attempts { worker: &self, transactor: None, limit: BatchLimit::default() };
        let mut last_job = Instant::now();
        loop {
            let idle = last_job.elapsed() > 5 * IDLE;
            // Connecting ends the transaction that a crash left open, which others may be waiting for.
            if let Some(mut transactor) = state.connect() {
                transactor.serve(Duration::ZERO);
                state.transactor = Some(transactor);
                if idle {
                    self.trouble.clear();
                }
            }
            match jobs.recv_timeout(IDLE) {
                Ok(job) => {
                    let outcome = state.attempt(&job);
                    let _ = outcomes.send((job.cuts, outcome));
                    self.intake.wake();
                    last_job = Instant::now();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}

struct Attempts<'a> {
    worker: &'a Worker,
    /// Only one that has no transaction open is kept.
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

    fn attempt(&mut self, Job { cuts, member }: &Job) -> Outcome {
        let aborted = Outcome::Aborted { topic_unusable: false };
        let Some(mut transactor) = self.connect() else { return aborted };
        if let Err(error) = transactor.begin() {
            self.report(error);
            return aborted;
        }
        let outputs = Outputs::of(cuts);
        transactor.send(&outputs, &outputs.tags());
        cuts.iter().for_each(|cut| transactor.send_state(&self.worker.group, cut));
        let offsets = cuts.iter().map(|cut| (cut.partition.clone(), cut.offset)).collect();
        let offsets_sent = transactor.send_offsets(&offsets, member);
        let faults = transactor.await_reports();

        if !faults.any && offsets_sent.is_ok() {
            return match transactor.commit().map_err(explain) {
                Ok(logged) => {
                    self.transactor = Some(transactor);
                    self.worker.trouble.clear();
                    Outcome::Committed(logged)
                }
                Err(cause) => {
                    Outcome::Rewind(format!("a transaction's outcome is unknown ({cause})"))
                }
            };
        }
        if let (false, Err(error)) = (faults.any, offsets_sent) {
            self.report(error);
        }
        let topic_unusable = faults.topic_unusable;
        self.abort(transactor, &faults);
        match self.find_culprits(&outputs, faults) {
            0 => Outcome::Aborted { topic_unusable },
            count => Outcome::Rewind(format!("Kafka refused {count} of a transaction's records")),
        }
    }

    /// Without its producer a transaction cannot be committed, and the next producer aborts it.
    fn abort(&mut self, transactor: Transactor, faults: &Faults) {
        let usable = transactor.abort();
        faults.too_large.into_iter().for_each(|bytes| self.limit.too_large(bytes));
        if let Some(trouble) = &faults.trouble {
            self.worker.trouble.set(trouble.clone());
        } else if faults.too_large.is_none() {
            self.transactor = usable;
        }
    }

    /// Sends ever smaller parts of the refused batches, in transactions that are never committed,
    /// and has the sinks remember each record that is refused for its own fault.
    fn find_culprits(&mut self, outputs: &Outputs<'_>, mut faults: Faults) -> usize {
        let (started, mut found, mut groups) = (Instant::now(), 0, Vec::<Vec<Tag>>::new());
        loop {
            let was_refused = !faults.culprits.is_empty() || !faults.suspects.is_empty();
            found += faults.culprits.len();
            for (tag, refusal) in faults.culprits {
                let (cut, output, record) = outputs.get(tag);
                self.worker.staging.remember(&cut.partition, &output.sink, record, refusal);
            }
            if was_refused && !faults.untried.is_empty() {
                groups.push(faults.untried);
            }
            for mut batch in faults.suspects {
                groups.extend([batch.split_off(batch.len() / 2), batch]);
            }

            let out_of_time =
                started.elapsed() > SEARCH && (found > 0 || faults.too_large.is_some());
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
            // The client has said why it got no answer.
            Some(Code::OperationTimedOut) if self.worker.trouble.get().is_some() => {}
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
