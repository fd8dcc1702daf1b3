//! The bundled `join` plugin.

mod buffer;
mod bundles;
mod groups;
mod list;
mod progress;
#[cfg(test)]
mod tests;
mod waiting;

use std::time::Duration;

use headrace_agenda::Store;
use headrace_filter::{Document, Format};
use headrace_primitives::append;
use headrace_sdk::{
    Context, Error, Output, REMAINDER, Record, Refusal, Relationship, Result, SUCCESS, Session,
    SessionProcessor, Setup,
};

use buffer::{Arrival, Buffer};
use progress::Progress;
use waiting::{Details, Side, Unmatched};

const LONGEST: Duration = Duration::from_secs(1000 * 366 * 86_400);
/// The key of the [`Progress`].
const PROGRESS: &[u8] = b"p";
/// A remainder's attribute, which has its [`Arrival::resume`] as JSON.
const RESUME: &str = "join.resume";
/// A trigger holds at most about so many bytes of state in memory.
const MOST_BUFFERED: u64 = 8 << 20;

headrace_sdk::properties! {
    /// Pairs the records of two inputs that have the same key, and are close in event time.
    ///
    /// The key is the node's `partition-by` value, or with `partition-by: lane` the record's own key. Each pair that is
    /// at most `within` apart goes to `success` as soon as both records have come. Its members are named after the
    /// entries of `from`, in their order:
    ///
    /// ```json
    /// {"orders":{"id":7,"at":"2026-01-01T10:00:00Z"},"payments":{"order_id":7,"at":"2026-01-01T10:02:00Z"}}
    /// ```
    ///
    /// A record that has had no partner goes to `unmatched` when the mark has passed it by more than `within`, in the
    /// same shape, with `null` for the other side. For an outer join, read both relationships. A record that is behind
    /// its mark goes to `late` unchanged. A tombstone, a record that is not JSON, and one with no key are `invalid`.
    ///
    /// An output has the key, and no headers. A pair has the later of its two times as its timestamp, and no attributes.
    /// An unmatched record has its own time and attributes.
    ///
    /// ```yaml
    /// from: [orders, payments]
    /// plugin: join
    /// partition-by: {orders: .id, payments: .order_id}
    /// event-time: {from: .at}
    /// with: {within: 15m}
    /// drop: [late, unmatched]
    /// ```
    struct Config {
        /// How far apart the two records of a pair may be, in either order.
        within: Duration,
    }
}

struct Join {
    within: i64,
    unmatched: Relationship,
    late: Relationship,
    document: Document,
    /// The current record as compact JSON.
    json: Vec<u8>,
}

/// What one trigger knows of its lane.
struct Lane<'s> {
    buffer: Buffer,
    /// The first and the last of the records whose changes to the buffer have not been written.
    unwritten: Option<(Record<'s>, Record<'s>)>,
    progress: Progress,
    stored: Progress,
    layout: Layout,
}

/// How the two sides appear in an output.
struct Layout {
    /// The side of the first entry of `from`.
    first_side: Side,
    /// The two entries of `from`, as JSON.
    names: [String; 2],
}

impl SessionProcessor for Join {
    type Config = Config;

    fn new(Config { within }: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        if within > LONGEST {
            return Err("`within` must be at most 1000 years".into());
        }
        setup.partitioned();
        setup.event_time();
        setup.inputs(2);
        setup.mark_lag(within);
        Ok(Self {
            within: within.as_millis() as i64,
            unmatched: setup.relationship("unmatched"),
            late: setup.relationship("late"),
            document: Document::new([]),
            json: Vec::new(),
        })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        let Some(first) = session.peek() else { return Ok(()) };
        // The buffer's writes count against the output limit, and claims go on until half of that is used.
        let limit = MOST_BUFFERED.min(session.output_limit() / 4) as usize;
        let mut lane = Lane::load(first, Buffer::load(first, self.within, limit));
        lane.buffer.expect(&lane.progress, session.offered());
        // A record is settled only when its writes are made, since `fail` hands the host all that is pending.
        let mut taken = Vec::with_capacity(session.offered());
        for record in session.records() {
            if record.is_mark_tick() {
                lane.write();
                self.expire(record, &mut lane);
            } else if !record.is_tick()
                && let Err(error) = self.add(record, &mut lane)
            {
                record.fail(error);
                continue;
            }
            taken.push(record);
            if lane.buffer.is_full() {
                break;
            }
        }
        lane.write();
        taken.into_iter().for_each(Record::settle);
        Ok(())
    }
}

/// What the record is joined by.
fn join_value(record: Record<'_>) -> Option<&[u8]> {
    record.partition_value().or_else(|| record.key())
}

impl Join {
    fn add<'s>(&mut self, record: Record<'s>, lane: &mut Lane<'s>) -> Result {
        let time = record.event_time();
        let resume = record.is_remainder().then(|| record.attribute(RESUME)).flatten();
        if resume.is_none() && lane.progress.is_late(self.within, time, record.mark()) {
            record.transfer(self.late);
            return Ok(());
        }
        let resume: Option<Vec<u8>> =
            resume.map(serde_json::from_str).transpose().or_invalid(RESUME)?;
        let resume = resume.as_deref().unwrap_or_default();
        let side = lane.side_of(record)?;
        let value = join_value(record).or_invalid(
            "the record has no key to join by; give the node a `partition-by` filter, such as `.id`",
        )?;
        self.read_json(record)?;
        // Nothing fails from here on, so the lane's writes are not discarded.
        lane.unwritten.get_or_insert((record, record)).1 = record;

        let (json, origin) = (&self.json[..], record.origin());
        let emit_pair = |partner_time, partner: &[u8]| {
            let pair = lane.layout.emit(record, SUCCESS, side, json, partner);
            // Which of the two records came second differs from run to run, so nothing of it may show.
            pair.set_key(value).set_timestamp(Some(time.max(partner_time)));
            if record.headers().next().is_some() {
                pair.set_headers::<&str, &[u8]>([]);
            }
            record.attributes().for_each(|(name, _)| _ = pair.remove_attribute(name));
            Store::has_room(record)
        };
        let arrival = Arrival { value, side, time, origin, json, resume };
        let attributes = || record.attributes().filter(|(name, _)| *name != RESUME);
        let upcoming = record.session().unclaimed().take_while(|it| !it.is_mark_tick());
        let upcoming = upcoming.filter_map(join_value);
        if let Some(resume) =
            lane.buffer.add(record, &mut lane.progress, (arrival, attributes), upcoming, emit_pair)
        {
            let resume = serde_json::Value::from(resume).to_string();
            record.transfer(REMAINDER).set_attribute(RESUME, resume);
        }
        Ok(())
    }

    fn read_json(&mut self, record: Record) -> Result {
        if record.is_tombstone() {
            return Err(Error::invalid(
                "the record is a tombstone, which has nothing to put in a pair; drop tombstones before this node",
            ));
        }
        let content = self.document.load(record, Format::Json)?;
        self.json.clear();
        self.document.write(content, Format::Json, &mut self.json);
        Ok(())
    }

    fn expire(&self, tick: Record, lane: &mut Lane) {
        let Lane { buffer, progress, layout, .. } = lane;
        let unmatched = |Unmatched { side, record, details }: Unmatched| {
            let Details { value, attributes } = details;
            let output = layout.emit(tick, self.unmatched, side, record.json(), b"null");
            output.set_key(value).set_timestamp(Some(record.time()));
            attributes.iter().for_each(|(name, value)| _ = output.set_attribute(name, value));
        };
        let is_finished = match tick.try_event_time() {
            highest if tick.is_closing_tick() => {
                buffer.expire_all(tick, progress, highest, unmatched)
            }
            Some(mark) => buffer.expire(tick, progress, mark, unmatched),
            None => true,
        };
        lane.write_for(tick);
        if !is_finished {
            tick.tick_again();
        }
    }
}

impl Lane<'_> {
    fn load(record: Record, buffer: Buffer) -> Self {
        let stored: Progress = record.load(PROGRESS).unwrap_or_default();
        let [first, second] = record.session().inputs() else {
            unreachable!("the host has checked that there are two inputs")
        };
        // If the flow has swapped its inputs, the records in state keep their sides.
        let is_swapped = stored.inputs[0] == *second || stored.inputs[1] == *first;
        let mut progress = stored.clone();
        progress.inputs =
            if is_swapped { [second, first] } else { [first, second] }.map(String::clone);
        let names = [first, second].map(|name| serde_json::Value::from(name.as_str()).to_string());
        let layout = Layout { first_side: is_swapped.into(), names };
        Self { buffer, unwritten: None, progress, stored, layout }
    }

    /// Writes the changes that records have made.
    fn write(&mut self) {
        if let Some((first, last)) = self.unwritten.take() {
            self.write_for(headrace_agenda::on_behalf_of(first, last));
        }
    }

    fn write_for(&mut self, record: Record) {
        self.buffer.write(record, &mut self.progress);
        if self.progress != self.stored {
            record.save(PROGRESS, &self.progress);
            self.stored.clone_from(&self.progress);
        }
    }

    fn side_of(&self, record: Record) -> Result<Side> {
        let side = self
            .progress
            .inputs
            .iter()
            .position(|input| Some(input.as_str()) == record.came_from());
        let side =
            side.or_invalid("the record did not come by either entry of the node's `from`")?;
        Ok(side as Side)
    }
}

impl Layout {
    /// Makes an output in which `own` is the member for this side, and `other` is the other member.
    fn emit<'s>(
        &self,
        parent: Record<'s>,
        to: Relationship,
        side: Side,
        own: &[u8],
        other: &[u8],
    ) -> Output<'s> {
        let (first, second) = if side == self.first_side { (own, other) } else { (other, own) };
        let [first_name, second_name] = self.names.each_ref().map(String::as_bytes);
        let output = parent.emit_with(to, |json| {
            for (before, name, value) in [(b'{', first_name, first), (b',', second_name, second)] {
                json.push(before);
                append(json, name);
                json.push(b':');
                append(json, value);
            }
            json.push(b'}');
            Ok(())
        });
        output.expect("writing the pieces does not fail")
    }
}

headrace_sdk::export!(Join as "join");
