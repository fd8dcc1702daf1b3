//! The bundled `http` plugin.

mod body;
mod call;
mod template;

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::time::Duration;

use headrace_sdk::http::{Answer, InFlight, Response, Uri};
use headrace_sdk::{
    Error, Map, Record, Refusal, Result, SUCCESS, Secret, Session, SessionProcessor, Setup,
};

use call::{Call, Verdict};

headrace_sdk::choices! {
    enum Method {
        Get = "GET",
        Post = "POST",
        Put = "PUT",
        Patch = "PATCH",
        Delete = "DELETE",
    }
}

headrace_sdk::properties! {
    /// Makes an HTTP request for each record, to deliver it or to enrich it.
    ///
    /// The node's `allow.http` must name the server. Several requests run at once: one for each key, unless the node
    /// has `order: any`. A record that has had its answer is not sent again because another has failed, and so it may
    /// pass an earlier one with another key. Tombstones go to `success` with no request.
    ///
    /// | answer | the record |
    /// |---|---|
    /// | 2xx | goes to `success`, with the attribute `invokehttp.status.code` |
    /// | none, 401, 403, 429, 502, 503, 504 | stays queued while the node yields, for `Retry-After` if there is one |
    /// | 408, 425, another 5xx, or a 2xx whose body does not end | is `transient`, with `Retry-After` as its penalty |
    /// | any other, redirects included | is `invalid` |
    ///
    /// Where the server's name comes from the record, the second row is `transient` too, so that one dead server
    /// holds up only its own records.
    ///
    /// For `into`, an answer is decompressed (`gzip`, `deflate`, `br` or `zstd`) and read in the charset that its
    /// `Content-Type` names, by default UTF-8. If it is not what its headers say, or is larger than 64 MiB or the node's
    /// `limits.output`, the record is `invalid`. Without `into`, the size of an answer does not matter.
    ///
    /// In `url` and `headers`, `{{name}}` is an attribute, and `{{.user.id}}` or `{{$key}}` is a jq filter. A value is
    /// percent-encoded in a path or query. One that is missing, or could change the request's structure, makes the
    /// record `invalid`.
    ///
    /// ```yaml
    /// plugin: http
    /// with:
    ///   url: "https://crm.example.com/customers/{{.customer_id}}"
    ///   method: GET
    ///   into: customer
    /// allow: {http: ["https://crm.example.com"]}
    /// ```
    struct Config {
        /// Where to send the request. A template.
        url: String,
        /// POST, PUT and PATCH send the record's content, as `application/json` unless `headers` says otherwise.
        method: Method = "POST",
        /// Header names, and a template for each.
        headers: Map,
        /// Sent as `Authorization: Bearer ...`.
        token: Option<Secret>,
        /// Adds the response to the record, a JSON object, as this member: as JSON if its `Content-Type` says so, and
        /// otherwise as a string. Without it, the record goes on unchanged.
        into: Option<String>,
        /// How long a request may take. It cannot be more than nine tenths of the node's `limits.time`.
        timeout: Duration = "5s",
        /// The most requests at once, for each of the node's instances.
        requests: NonZeroU32 = 8,
    }
}

/// The connections that the host gives an instance. A request that waited for one would time out.
const MAX_REQUESTS: u32 = 32;

struct Http {
    call: Call,
    timeout: Duration,
    most_requests: usize,
}

impl SessionProcessor for Http {
    type Config = Config;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        if config.timeout.is_zero() {
            return Err("`timeout` must be longer than 0".into());
        }
        if config.requests.get() > MAX_REQUESTS {
            return Err(format!(
                "`requests` is at most {MAX_REQUESTS}: for more, raise the node's `concurrency`"
            )
            .into());
        }
        Ok(Self {
            timeout: config.timeout,
            most_requests: config.requests.get() as usize,
            call: Call::new(config)?,
        })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        let limit = session.time_left();
        let timeout = self.timeout.min(limit.mul_f32(0.9));
        let mut run = Run {
            session,
            slots: VecDeque::new(),
            first: 0,
            requests: self.call.in_flight(),
            outage: None,
        };
        loop {
            // A request starts only if it can time out before the trigger does.
            while run.requests.tags().len() < self.most_requests
                && session.time_left() > timeout + limit / 20
                && let Some(record) = run.claim()
            {
                run.start(&mut self.call, record, timeout);
            }
            let Some((request, outcome)) = run.requests.next_answer() else { break };
            run.conclude(&self.call, request, outcome);
            run.settle_front(&mut self.call);
        }
        // What is still open now was turned away, and waits for the yield.
        for slot in run.slots {
            slot.settle(&mut self.call);
        }
        if let Some((reason, rest)) = run.outage {
            session.postpone(rest, &reason);
        }
        Ok(())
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

    fn conclude(&mut self, call: &Call, request: Request, outcome: Result<Answer>) {
        let slot = &mut self.slots[request.slot - self.first];
        match call.judge(slot.record, &request.url, outcome) {
            Verdict::Done(response) => slot.progress = Progress::Answered(response),
            Verdict::Failed(error) => slot.fail(error),
            Verdict::Outage(reason, rest) => {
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

headrace_sdk::export!(Http as "http");
