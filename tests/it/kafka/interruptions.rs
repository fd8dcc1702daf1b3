//! Transactions that are interrupted at the worst moment. A proxy finds that moment every time, where
//! the fault harness meets it once in a thousand faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use headrace_tests::kafka::proxy::{Answer, api};
use headrace_tests::{PATIENCE, wait_until};

use super::*;

/// Kafka's error codes. A client tries again after the first.
const COORDINATOR_IS_LOADING: i16 = 14;
const GROUP_IS_DENIED: i16 = 30;
const MEMBER_IS_FENCED: i16 = 110;

/// How far a test's script has got. It stays at 0 while the host starts, and ends at [`Step::DONE`].
#[derive(Default)]
struct Step(AtomicU8);

impl Step {
    const DONE: u8 = u8::MAX;

    fn get(&self) -> u8 {
        self.0.load(SeqCst)
    }

    fn go_to(&self, step: u8, answer: Answer) -> Answer {
        self.0.store(step, SeqCst);
        answer
    }
}

/// Copies three records exactly once, one in each transaction. `script` handles the second one's.
fn assert_survives(script: fn(&Step, i16) -> Answer) {
    let (mut pipe, step) = (Pipe::new(1), Arc::<Step>::default());
    let shared = step.clone();
    let proxy = pipe.kafka.proxy(move |request| script(&shared, request));
    pipe.flow["delivery"] = json!("exactly-once");
    pipe.source()["brokers"] = json!(proxy);
    pipe.source()["config"] = json!({"group.protocol": "consumer"});
    for sink in pipe.flow["sinks"].as_object_mut().unwrap().values_mut() {
        sink["kafka"]["brokers"] = json!(proxy);
        sink["kafka"]["config"] = json!({"transaction.timeout.ms": PATIENCE.as_millis()});
    }
    let mut host = pipe.start();
    pipe.produce(records(0..1)).catch_up(&mut host);
    step.0.store(1, SeqCst);
    pipe.produce(records(1..2));
    host.wait_until("the script to end", || step.get() == Step::DONE);
    pipe.catch_up(&mut host);
    pipe.produce(records(2..3)).catch_up(&mut host);
    host.stop().succeeds();
    assert_eq!(ids(&pipe.outputs()), [0, 1, 2]);
}

/// The broker writes a message, but its answer is lost, and the transaction fails before the message is
/// sent again. librdkafka gives the next message the same sequence number.
#[test]
fn a_message_is_not_taken_for_a_repeat_of_one_in_an_aborted_transaction() {
    assert_survives(|step, request| match (step.get(), request) {
        (1, api::ADD_OFFSETS_TO_TRANSACTION) => Answer::Error(COORDINATOR_IS_LOADING),
        (1, api::PRODUCE) => step.go_to(2, Answer::Lost),
        (2, api::API_VERSIONS) => {
            wait_until("the transaction to be aborted", || step.get() == Step::DONE);
            Answer::AsGiven
        }
        (2, api::ADD_OFFSETS_TO_TRANSACTION) => Answer::Error(GROUP_IS_DENIED),
        (2, api::END_TRANSACTION) => step.go_to(Step::DONE, Answer::AsGiven),
        _ => Answer::AsGiven,
    });
}

/// The member loses its partition and gets it back with the same epoch, all before a transaction of its
/// old lane has sent its offsets. The group would accept those offsets.
#[test]
fn a_withdrawn_lanes_transaction_is_not_committed_after_the_partition_has_come_back() {
    assert_survives(|step, request| match (step.get(), request) {
        (1, api::ADD_OFFSETS_TO_TRANSACTION) => {
            step.go_to(2, Answer::Error(COORDINATOR_IS_LOADING))
        }
        (2 | 3, api::ADD_OFFSETS_TO_TRANSACTION) => Answer::Error(COORDINATOR_IS_LOADING),
        (2, api::CONSUMER_GROUP_HEARTBEAT) => step.go_to(3, Answer::Error(MEMBER_IS_FENCED)),
        (3, api::OFFSET_FETCH) => step.go_to(Step::DONE, Answer::AsGiven),
        _ => Answer::AsGiven,
    });
}
