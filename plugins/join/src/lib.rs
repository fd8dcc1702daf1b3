//! The bundled `join` plugin.

mod buffer;

use std::time::Duration;

use headrace_agenda::Store;
use headrace_filter::{Document, Format};
use headrace_sdk::{
    Context, Error, Output, REMAINDER, Record, Refusal, Relationship, Result, SUCCESS, Session,
    SessionProcessor, Setup,
};

use buffer::{Buffer, Kept, Place, Progress, Side};

const LONGEST: Duration = Duration::from_secs(1000 * 366 * 86_400);
/// The key of the [`Progress`].
const PROGRESS: &[u8] = b"p";
/// A remainder's attribute, which has the key of the last partner that it was paired with, as JSON.
const RESUME: &str = "join.resume";
/// The serial numbers that one write to the progress sets aside.
const SERIALS: u64 = 1 << 20;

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
    buffer: Buffer,
    unmatched: Relationship,
    late: Relationship,
    document: Document,
    /// The current record as compact JSON.
    json: Vec<u8>,
}

/// What one trigger knows of its lane.
struct Lane {
    progress: Progress,
    stored: Progress,
    /// The side of the first entry of `from`.
    first_side: Side,
    /// The two entries of `from`, as JSON.
    names: [String; 2],
    /// The serial numbers that this trigger has set aside and not used.
    serials: std::ops::Range<u64>,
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
            buffer: Buffer { within: within.as_millis() as i64 },
            unmatched: setup.relationship("unmatched"),
            late: setup.relationship("late"),
            document: Document::new([]),
            json: Vec::new(),
        })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        let Some(first) = session.peek() else { return Ok(()) };
        let mut lane = Lane::load(first);
        session.for_each(|record| {
            if record.is_mark_tick() {
                self.expire(record, &mut lane);
            } else if !record.is_tick() {
                self.add(record, &mut lane)?;
            }
            Ok(())
        });
        Ok(())
    }
}

impl Join {
    fn add(&mut self, record: Record, lane: &mut Lane) -> Result {
        let time = record.event_time();
        let resume = record.is_remainder().then(|| record.attribute(RESUME)).flatten();
        if resume.is_none() && self.buffer.is_late(&lane.progress, time, record.mark()) {
            record.transfer(self.late);
            return Ok(());
        }
        let resume = resume.map(serde_json::from_str).transpose().or_invalid(RESUME)?;
        let side = lane.side_of(record)?;
        let value = record.partition_value().or_else(|| record.key()).or_invalid(
            "the record has no key to join by; give the node a `partition-by` filter, such as `.id`",
        )?;
        self.read_json(record)?;
        // Nothing fails from here on, so the lane's writes are not discarded.
        let serial = lane.next_serial(record);

        let place = Place { value, side, time };
        let mut is_matched = resume.is_some();
        let unfinished =
            self.buffer.find_partners(record, place, resume, |partner_time, partner| {
                is_matched = true;
                let pair = lane.emit(record, SUCCESS, side, &self.json, partner);
                // Which of the two records came second differs from run to run, so nothing of it may show.
                pair.set_key(value).set_timestamp(Some(time.max(partner_time)));
                if record.headers().next().is_some() {
                    pair.set_headers::<&str, &[u8]>([]);
                }
                record.attributes().for_each(|(name, _)| _ = pair.remove_attribute(name));
                record.has_room()
            });
        if let Some(key) = unfinished {
            record
                .transfer(REMAINDER)
                .set_attribute(RESUME, serde_json::Value::from(key).to_string());
            return Ok(());
        }
        let attributes = if is_matched { Vec::new() } else { record.attributes().collect() };
        let kept = Kept { json: &self.json, value, attributes };
        Buffer::insert(record, place, record.origin(), serial, &kept, is_matched);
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
        let mut progress = std::mem::take(&mut lane.progress);
        let unmatched = |side, time, record: Kept| {
            let output = lane.emit(tick, self.unmatched, side, record.json, b"null");
            output.set_key(record.value).set_timestamp(Some(time));
            record
                .attributes
                .iter()
                .for_each(|(name, value)| _ = output.set_attribute(name, value));
        };
        let is_finished = match tick.try_event_time() {
            highest if tick.is_closing_tick() => {
                Buffer::expire_all(tick, &mut progress, highest, unmatched)
            }
            Some(mark) => self.buffer.expire(tick, &mut progress, mark, unmatched),
            None => true,
        };
        lane.progress = progress;
        lane.save(tick);
        if !is_finished {
            tick.tick_again();
        }
    }
}

impl Lane {
    fn load(record: Record) -> Self {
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
        Self { progress, stored, first_side: is_swapped.into(), names, serials: 0..0 }
    }

    fn save(&mut self, record: Record) {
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

    /// A number that tells this record's key from those of others with the same time and origin.
    fn next_serial(&mut self, record: Record) -> u64 {
        if self.serials.is_empty() {
            self.serials = self.progress.next_serial..self.progress.next_serial + SERIALS;
            self.progress.next_serial = self.serials.end;
            self.save(record);
        }
        self.serials.next().expect("the range is not empty")
    }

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
        let pieces = [b"{", first_name, b":", first, b",", second_name, b":", second, b"}"];
        let output = parent.emit_with(to, |json| {
            pieces.iter().for_each(|piece| json.extend_from_slice(piece));
            Ok(())
        });
        output.expect("writing the pieces does not fail")
    }
}

headrace_sdk::export!(Join as "join");
