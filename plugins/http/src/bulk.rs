//! Many records in each request, with one request at a time.

use std::collections::HashSet;
use std::time::Duration;

use headrace_filter::{Filter, Format};
use headrace_requests::{Trouble, server_of, timeout_within};
use headrace_sdk::http::{Answer, Request, StatusCode, Uri};
use headrace_sdk::{Context, Record, Result, SUCCESS, Session};

use crate::call::{Call, note_status};
use crate::{Config, Joining, Timing, Tombstones};

pub(crate) struct Bulk {
    joining: Joining,
    pub(crate) item: Filter,
    sends_tombstones: bool,
    most_bytes: usize,
}

/// A request that is being put together.
#[derive(Default)]
struct Gathered<'s> {
    head: Option<Request<()>>,
    /// Each value of each record, with a separator after it.
    body: Vec<u8>,
    /// The claimed records, each with whether the request has anything of it.
    records: Vec<(Record<'s>, bool)>,
}

/// What one record adds to a request.
struct Item {
    head: Request<()>,
    body: Vec<u8>,
}

impl Bulk {
    pub(crate) fn new(config: &Config) -> Result<Option<Self>, String> {
        let sends_tombstones = config.tombstones == Tombstones::Filter;
        let Some(joining) = config.bulk else {
            if config.item.is_some() || sends_tombstones {
                return Err("`item` and `tombstones` are for requests with `bulk`".to_owned());
            }
            return Ok(None);
        };
        if config.into.is_some() {
            return Err(
                "`into` needs a request for each record, so it cannot go with `bulk`".into()
            );
        }
        let item = Filter::of_property("item", config.item.as_deref().unwrap_or("."))?;
        let most_bytes = config.bulk_bytes.0.try_into().unwrap_or(usize::MAX);
        Ok(Some(Self { joining, item, sends_tombstones, most_bytes }))
    }

    /// An error is about a whole request. The host then offers its records in halves, until the one at fault is alone.
    pub(crate) fn send(&self, session: &Session, call: &mut Call, timing: &Timing) -> Result {
        while timing.allows_a_request(session) && session.peek().is_some() {
            let Gathered { head, body, records } = self.gather(session, call);
            // Records that are at fault by themselves stay failed, whatever comes of the request.
            session.commit();
            let sent: Vec<_> = records.iter().filter(|it| it.1).map(|it| it.0).collect();
            let timeout = timeout_within(timing.timeout, session.time_left());
            let mut outcomes =
                match head.map(|head| self.exchange(call, head, body, &sent, timeout)) {
                    None => Vec::new().into_iter(),
                    Some(Ok(outcomes)) => outcomes.into_iter(),
                    Some(Err(Trouble::Failed(error))) => return Err(error),
                    Some(Err(Trouble::Outage { reason, rest })) => {
                        session.postpone(rest, &reason);
                        return Ok(());
                    }
                };
            let mut outage = None;
            for (record, is_sent) in records {
                match is_sent.then(|| outcomes.next()).flatten() {
                    Some(Err(Trouble::Failed(error))) => record.fail(error),
                    Some(Err(Trouble::Outage { reason, .. })) => outage = Some(reason),
                    status => {
                        let output = record.transfer(SUCCESS);
                        if let Some(Ok(status)) = status {
                            note_status(output, status);
                        }
                        record.settle();
                    }
                }
            }
            if let Some(reason) = outage {
                session.postpone(None, &reason);
                return Ok(());
            }
            session.commit();
        }
        Ok(())
    }

    /// Claims the records that can go into one request.
    fn gather<'s>(&self, session: &'s Session, call: &mut Call) -> Gathered<'s> {
        let (mut gathered, mut keys) = (Gathered::default(), HashSet::new());
        while let Some(next) = session.peek() {
            // If the server refused a record and took a later one with its key, a retry would undo the later one.
            if session.keeps_key_order() && next.key().is_some_and(|key| !keys.insert(key)) {
                break;
            }
            let item = self.item_of(next, call);
            if let (Some(head), Ok(Some(item))) = (&gathered.head, &item)
                && (head.uri() != item.head.uri()
                    || head.headers() != item.head.headers()
                    || gathered.body.len() + item.body.len() > self.most_bytes)
            {
                break;
            }
            let Some(record) = session.records().next() else { break };
            match item {
                Err(error) => record.fail(error),
                Ok(None) if record.is_tick() => record.settle(),
                Ok(None) => gathered.records.push((record, false)),
                Ok(Some(Item { head, body })) => {
                    gathered.head.get_or_insert(head);
                    gathered.body.extend(body);
                    gathered.records.push((record, true));
                }
            }
        }
        gathered
    }

    /// `None` for a record that needs no request.
    fn item_of(&self, record: Record, call: &mut Call) -> Result<Option<Item>> {
        if record.is_tick() || (record.is_tombstone() && !self.sends_tombstones) {
            return Ok(None);
        }
        let content = call.load(record)?;
        let mut values = Vec::new();
        self.item.run(&mut call.document, content, &mut values).or_invalid("item")?;
        if values.is_empty() {
            return Ok(None);
        }
        let mut body = Vec::new();
        for value in values {
            call.document.write(value, Format::Json, &mut body);
            body.push(if self.joining == Joining::Lines { b'\n' } else { b',' });
        }
        Ok(Some(Item { head: call.head(record, content)?, body }))
    }

    /// Makes the request, and returns what came of each of its records.
    fn exchange(
        &self,
        call: &mut Call,
        head: Request<()>,
        mut body: Vec<u8>,
        records: &[Record],
        timeout: Duration,
    ) -> Result<Vec<Outcome>, Trouble> {
        if self.joining == Joining::Array {
            body = [b"[", &body[..body.len() - 1], b"]"].concat();
        }
        let mut requests = call.in_flight();
        requests.start(head.uri().clone(), head.map(|()| body), timeout);
        let (url, outcome) = requests.next_answer().expect("one request was started");
        let answer = call.judge(records, &url, outcome)?;
        // The server has the request, so to narrow an error down would send all of it again and again.
        let fail_all = |error| vec![Err(Trouble::Failed(error)); records.len()];
        Ok(outcomes(call, &url, answer, records.len()).unwrap_or_else(fail_all))
    }
}

/// The request's status, if the server has taken the record.
type Outcome = Result<StatusCode, Trouble>;

fn outcomes(call: &mut Call, url: &Uri, answer: Answer, records: usize) -> Result<Vec<Outcome>> {
    let response = call.response(answer)?;
    let results = match &mut call.results {
        Some(results) => results.of_each(&server_of(url), &response, records)?,
        None => vec![Ok(()); records],
    };
    let outcome = |result: Result<(), Trouble>| {
        result.map(|()| response.status()).map_err(|trouble| call.blamed(trouble))
    };
    Ok(results.into_iter().map(outcome).collect())
}
