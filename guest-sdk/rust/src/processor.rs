//! The traits that a plugin implements, and what it tells the host about itself when it is configured.

use std::time::Duration;

use serde_json::{Value, json};

use crate::column::{BYTES, LARGE, NULL};
use crate::error::millis;
use crate::{Properties, Record, Refusal, Result, Session};

/// A processor that works on one record at a time.
pub trait Processor: Sized + 'static {
    /// The node's `with`, declared by [`properties!`](crate::properties).
    type Config: Properties;

    /// Whether [`Self::process`] sees tombstones. Otherwise they go to `success` unchanged.
    const TOMBSTONES: bool = false;

    /// Called once for each instance. An error refuses the flow before any record is read.
    fn new(config: Self::Config, setup: &mut Setup) -> Result<Self, Refusal>;

    /// Makes the record's outputs: none drops it, several split it. An error fails this record alone.
    fn process(&mut self, record: Record) -> Result;

    /// Called for each tick of the node's `every`, which can have outputs and write state as a record can.
    fn tick(&mut self, _tick: Record) -> Result {
        Ok(())
    }

    /// Called for each [timer](Record::set_timer) when the node's mark reaches its time, in order of time and key.
    /// Make outputs and write state on `tick`. An output's timestamp is `time - 1` unless you set one. After an
    /// error the tick is tried again, with all its timers.
    fn on_timer(&mut self, _tick: Record, _key: &[u8], _time: i64) -> Result {
        Ok(())
    }
}

/// A processor that works on a whole session.
pub trait SessionProcessor: Sized + 'static {
    /// The node's `with`, declared by [`properties!`](crate::properties).
    type Config: Properties;

    /// Called once for each instance. An error refuses the flow before any record is read.
    fn new(config: Self::Config, setup: &mut Setup) -> Result<Self, Refusal>;

    /// Claims records, and settles or fails each. Returning commits the session. An error rolls it
    /// back, and the host narrows the batch down to the record that caused it.
    fn on_trigger(&mut self, session: &Session) -> Result;
}

impl<P: Processor> SessionProcessor for P {
    type Config = P::Config;

    fn new(config: Self::Config, setup: &mut Setup) -> Result<Self, Refusal> {
        let processor = <P as Processor>::new(config, setup)?;
        setup.success_named |= !P::TOMBSTONES;
        Ok(processor)
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        for record in session.records() {
            let mark = record.content_mark();
            if mark == BYTES || mark == LARGE || (P::TOMBSTONES && mark == NULL) {
                record.finish_unless_rolled_back(self.process(record));
            } else {
                handle_tick_or_tombstone(self, record);
            }
        }
        Ok(())
    }
}

/// This is not inlined and returns nothing, because either would slow down the loop over ordinary records.
#[cold]
#[inline(never)]
fn handle_tick_or_tombstone(processor: &mut impl Processor, record: Record) {
    let result = if record.is_mark_tick() {
        record.fire_timers(|key, time| processor.on_timer(record, key, time))
    } else if record.is_tick() {
        processor.tick(record)
    } else {
        record.transfer(SUCCESS);
        Ok(())
    };
    record.finish_unless_rolled_back(result);
}

/// A way out of the node: [`SUCCESS`], or one from [`Setup::relationship`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relationship(u32);

/// The relationship `success`.
pub const SUCCESS: Relationship = Relationship(0);

/// For a record with more outputs than fit in one trigger: an output to this is what is left to do of
/// it. The output takes the record's place in the node's own queue, and the trigger claims no more.
/// Keep in its attributes how far the work has come.
pub const REMAINDER: Relationship = Relationship(u32::MAX);

impl Relationship {
    /// Its place in the list that the host was given.
    #[inline]
    pub(crate) fn index(self, has_success: bool) -> u32 {
        if self == REMAINDER {
            return self.0;
        }
        self.0
            .checked_sub(u32::from(!has_success))
            .expect("`success` is not used after `Setup::omit_success`")
    }
}

/// The groups in which a processor wants its records, unless the flow file has a `batch` of its own.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The most records in a group.
    pub records: Option<u32>,
    /// The most bytes in a group.
    pub bytes: Option<u64>,
    /// How long a group that is not full waits for more.
    pub wait: Option<Duration>,
    /// The attribute that a group's records share.
    pub by: Option<String>,
}

/// What a processor needs of its node.
#[derive(Default)]
pub struct Setup {
    /// Those besides `success`.
    relationships: Vec<String>,
    success_omitted: bool,
    success_named: bool,
    stateful: bool,
    every: Option<Duration>,
    batch: Option<Batch>,
    partitioned: bool,
    event_time: bool,
    mark_lag: Option<Duration>,
    inputs: Option<u32>,
    tables: Vec<String>,
}

/// The part of a [`Setup`] that its sessions need.
#[derive(Clone, Copy)]
pub(crate) struct Declared {
    pub(crate) has_success: bool,
    pub(crate) has_event_time: bool,
}

impl Setup {
    /// Adds a relationship, or finds the one of this name. For `failure`, return an error instead.
    pub fn relationship(&mut self, name: &str) -> Relationship {
        if name == "success" {
            self.success_named = true;
            return SUCCESS;
        }
        let position =
            self.relationships.iter().position(|known| known == name).unwrap_or_else(|| {
                self.relationships.push(name.to_owned());
                self.relationships.len() - 1
            });
        Relationship(position as u32 + 1)
    }

    /// Leaves `success` out, so that flows need not read it. It stays if tombstones are passed to it.
    pub fn omit_success(&mut self) {
        self.success_omitted = true;
    }

    /// Gives the node [`State`](crate::State).
    pub fn stateful(&mut self) {
        self.stateful = true;
    }

    /// Asks for a tick at this interval, unless the flow file has an `every` of its own.
    pub fn every(&mut self, interval: Duration) {
        self.every = Some(interval);
    }

    /// Asks for records in groups.
    pub fn batch(&mut self, batch: Batch) {
        self.batch = Some(batch);
    }

    /// Says that the result depends on equal keys meeting. A flow in which several lanes reach the node must then
    /// give it a `partition-by`.
    pub fn partitioned(&mut self) {
        self.partitioned = true;
    }

    /// Gives each record an [event time](Record::event_time), and the node [timers](Record::set_timer) and state.
    /// The node cannot have a `batch`. State keys that start with the byte `0xff` and then `t`, `c`, `s` or `e` belong
    /// to the timers.
    pub fn event_time(&mut self) {
        (self.event_time, self.stateful) = (true, true);
    }

    /// Says that an output's timestamp can be this far behind the node's mark, so later nodes wait that much longer.
    pub fn mark_lag(&mut self, lag: Duration) {
        self.mark_lag = Some(lag);
    }

    /// Requires exactly so many entries in the node's `from`.
    pub fn inputs(&mut self, count: u32) {
        self.inputs = Some(count);
    }

    /// Says that the processor reads this [table](Session::table), which the node's `allow.tables` must then name.
    pub fn table(&mut self, name: &str) {
        if !self.tables.iter().any(|known| known == name) {
            self.tables.push(name.to_owned());
        }
    }

    pub(crate) fn declared(&self) -> Declared {
        Declared { has_success: self.has_success(), has_event_time: self.event_time }
    }

    fn has_success(&self) -> bool {
        self.success_named || !self.success_omitted
    }

    pub(crate) fn to_json(&self) -> String {
        let success = self.has_success().then_some("success");
        let relationships: Vec<_> =
            success.into_iter().chain(self.relationships.iter().map(String::as_str)).collect();
        let batch = self.batch.as_ref().map(|Batch { records, bytes, wait, by }| {
            without_nulls(
                json!({"records": records, "bytes": bytes, "wait": wait.map(millis), "by": by}),
            )
        });
        without_nulls(json!({
            "relationships": relationships,
            "stateful": self.stateful,
            "every": self.every.map(millis),
            "batch": batch,
            "partitioned": self.partitioned.then_some(true),
            "event-time": self.event_time.then_some(true),
            "mark-lag": self.mark_lag.map(millis),
            "inputs": self.inputs,
            "tables": (!self.tables.is_empty()).then_some(&self.tables),
        }))
        .to_string()
    }
}

pub(crate) fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|_, value| !value.is_null());
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Router<const TOMBSTONES: bool>(Relationship);

    impl<const TOMBSTONES: bool> Processor for Router<TOMBSTONES> {
        type Config = ();
        const TOMBSTONES: bool = TOMBSTONES;

        fn new((): (), setup: &mut Setup) -> Result<Self, Refusal> {
            setup.omit_success();
            Ok(Self(setup.relationship("big")))
        }

        fn process(&mut self, _: Record) -> Result {
            Ok(())
        }
    }

    fn configure<const TOMBSTONES: bool>() -> (Value, u32) {
        let mut setup = Setup::default();
        let router = <Router<TOMBSTONES> as SessionProcessor>::new((), &mut setup).unwrap();
        let answer: Value = serde_json::from_str(&setup.to_json()).unwrap();
        (answer["relationships"].clone(), router.0.index(setup.has_success()))
    }

    #[test]
    fn success_stays_for_as_long_as_tombstones_need_it() {
        assert_eq!(configure::<false>(), (json!(["success", "big"]), 1));
        assert_eq!(configure::<true>(), (json!(["big"]), 0));
    }
}
