//! A request for each record, with several at once.

use std::collections::VecDeque;
use std::time::Duration;

use headrace_requests::Trouble;
use headrace_sdk::http::{Answer, InFlight, Response, Uri};
use headrace_sdk::{Error, Record, Result, SUCCESS, Session};

use crate::Timing;
use crate::call::Call;

pub(crate) fn send(session: &Session, call: &mut Call, timing: &Timing, most_requests: usize) {
    let mut run =
        Run { session, slots: VecDeque::new(), first: 0, requests: call.in_flight(), outage: None };
    loop {
        while run.requests.tags().len() < most_requests
            && timing.allows_a_request(session)
            && let Some(record) = run.claim()
        {
            run.start(call, record, timing.timeout);
        }
        let Some((request, outcome)) = run.requests.next_answer() else { break };
        run.conclude(call, request, outcome);
        run.settle_front(call);
    }
    // What is still open now was turned away, and waits for the yield.
    for slot in run.slots {
        slot.settle(call);
    }
    if let Some((reason, rest)) = run.outage {
        session.postpone(rest, &reason);
    }
}

/// One trigger's requests. They end in any order, and their records leave in the order in which they came.
struct Run<'s> {
    session: &'s Session,
    /// The claimed records from the oldest that is not settled.
    slots: VecDeque<Slot<'s>>,
    /// How many slots have left the front.
    first: usize,
    requests: InFlight<'s, Request<'s>>,
    /// Why the node must yield, and for how long the server has asked it to.
    outage: Option<(String, Option<Duration>)>,
}

struct Request<'s> {
    slot: usize,
    key: Option<&'s [u8]>,
    url: Uri,
}

struct Slot<'s> {
    record: Record<'s>,
    progress: Progress,
}

enum Progress {
    Open,
    Answered(Response<Vec<u8>>),
    /// A tombstone or a tick.
    Skipped,
    Failed,
}

impl<'s> Run<'s> {
    /// The next record, unless it must wait for a request with its key.
    fn claim(&self) -> Option<Record<'s>> {
        let key = self.session.peek().filter(|_| self.outage.is_none())?.key();
        if key.is_some()
            && self.session.keeps_key_order()
            && self.requests.tags().any(|request| request.key == key)
        {
            return None;
        }
        self.session.records().next()
    }

    fn start(&mut self, call: &mut Call, record: Record<'s>, timeout: Duration) {
        let slot = self.first + self.slots.len();
        let skipped = record.is_tombstone() || record.is_tick();
        self.slots.push_back(Slot {
            record,
            progress: if skipped { Progress::Skipped } else { Progress::Open },
        });
        match (!skipped).then(|| call.request(record)) {
            Some(Ok(request)) => {
                self.requests.start(
                    Request { slot, key: record.key(), url: request.uri().clone() },
                    request,
                    timeout,
                );
            }
            Some(Err(error)) => self.slots[slot - self.first].fail(error),
            None => {}
        }
    }

    fn conclude(&mut self, call: &mut Call, request: Request, outcome: Result<Answer>) {
        let slot = &mut self.slots[request.slot - self.first];
        match call.conclude(slot.record, &request.url, outcome) {
            Ok(response) => slot.progress = Progress::Answered(response),
            Err(Trouble::Failed(error)) => slot.fail(error),
            Err(Trouble::Outage { reason, rest }) => {
                let earlier = self.outage.take().and_then(|(_, rest)| rest);
                self.outage = Some((reason, rest.max(earlier)));
            }
        }
    }

    /// Settles the records that no open one is ahead of, and checkpoints them.
    fn settle_front(&mut self, call: &mut Call) {
        while let Some(slot) =
            self.slots.pop_front_if(|slot| !matches!(slot.progress, Progress::Open))
        {
            slot.settle(call);
            self.first += 1;
        }
        self.session.commit();
    }
}

impl Slot<'_> {
    fn fail(&mut self, error: Error) {
        self.record.fail(error);
        self.progress = Progress::Failed;
    }

    fn settle(self, call: &mut Call) {
        match self.progress {
            Progress::Open | Progress::Failed => {}
            Progress::Answered(response) => self.record.finish(call.emit(self.record, &response)),
            Progress::Skipped => {
                if self.record.is_tombstone() {
                    self.record.transfer(SUCCESS);
                }
                self.record.settle();
            }
        }
    }
}
