//! The bundled `window` plugin.

mod batch;
mod calendar;
mod decimal;
mod fixed;
mod output;
mod sessions;
mod shape;
mod slices;
mod summary;
#[cfg(test)]
mod tests;
mod values;

use std::time::Duration;

use headrace_agenda::Store;
use headrace_filter::{Filter, Format, Value};
use headrace_sdk::{
    Error, Map, Record, Refusal, Relationship, Result, SUCCESS, Session, SessionProcessor, Setup,
};
use jiff::SignedDuration;

use batch::Batch;
use calendar::Calendar;
use output::Formatter;
use shape::{Advance, PROGRESS, Progress, Shape};
use values::{Sampler, Values};

const LONGEST: Duration = Duration::from_secs(1000 * 366 * 86_400);

headrace_sdk::properties! {
    /// Counts, sums and compares the records of each key in windows of event time.
    ///
    /// The key is the node's `partition-by` value, or with `partition-by: lane` the record's own key. When the node's
    /// mark reaches a window's end, the window goes to `success` once, with that key, and with its end less 1 ms as its
    /// timestamp. A window with no records does not come out. `key` is always a string, or `null` if there is none.
    ///
    /// ```json
    /// {"key":"DE","start":"2026-01-01T10:00:00Z","end":"2026-01-01T10:01:00Z","orders":12,"cents":3400}
    /// ```
    ///
    /// A window has its start and not its end. Windows of a `size` are aligned to 1970 in UTC, or to the calendar of
    /// `zone`, in which a day can have 23 or 25 hours and a week starts on Monday. `1month` and `1year` are those of
    /// the calendar. A session starts at its first record and ends `gap` after its last. A record that has missed any of
    /// its windows, or with `gap` one that is behind its mark, goes to `late` and counts in none.
    ///
    /// | value | what it gives |
    /// |---|---|
    /// | `count`, `count(F)` | the number of records, or of the values of the jq filter F |
    /// | `sum(F)` | the exact sum, with as many decimal places as the longest term |
    /// | `mean(F)` | the double that is nearest to the exact mean |
    /// | `min(F)`, `max(F)` | the lowest or highest number, or if there is no number, string |
    /// | `first(F)`, `last(F)` | the value of the earliest or latest record, by time and then by origin |
    /// | `distinct(F)` | the exact number of different values |
    /// | `top(N; F)` | an array of the N records for which F is highest, as `max` compares; of equals, the earliest comes first |
    ///
    /// Nulls are skipped. With nothing else, a count is 0, `top` is `[]`, and the others are `null`. A filter may give
    /// several values, as in `sum(.items[].cents)`. A string that holds a number, such as a field of CSV, is summed and
    /// compared as that number. A record with a value that cannot be summed or compared is `invalid` and counts
    /// nowhere, and so is a tombstone.
    ///
    /// `values` can be changed while windows are open: a new value is `null` in those that began without it. After a
    /// change to `size`, `step`, `gap` or `zone`, a node with open windows waits, and says why.
    ///
    /// ```yaml
    /// plugin: window
    /// partition-by: .country
    /// event-time: {from: .at}
    /// with:
    ///   size: 1m
    ///   values: {orders: count, cents: sum(.cents)}
    /// drop: [late]
    /// ```
    struct Config {
        /// How long each window is.
        size: Option<Duration>,
        /// How often a window starts. By default it is `size`, so that windows do not overlap.
        step: Option<Duration>,
        /// In place of `size`: a key's records are in one session until it has had none for this long.
        gap: Option<Duration>,
        /// The time zone whose calendar the windows follow, such as `Europe/Berlin`.
        zone: Option<String>,
        /// The names of the output's members, and the value of each.
        values: Map,
    }
}

struct Window {
    shape: Shape,
    /// The properties that make the shape, as [`Progress`] keeps them.
    layout: String,
    values: Values,
    sampler: Sampler,
    reads_content: bool,
    needs_origins: bool,
    formatter: Formatter,
    late: Relationship,
}

/// The records that have been added up in memory, and not written to state yet.
#[derive(Default)]
struct Unstored<'s> {
    batch: Batch<'s>,
    /// The first and the last of them.
    records: Option<(Record<'s>, Record<'s>)>,
}

/// The lane's progress, and what state has of it.
struct Tracked {
    now: Progress,
    stored: Progress,
}

impl Tracked {
    fn save(&mut self, record: Record) {
        if self.now != self.stored {
            record.save(PROGRESS, &self.now);
            self.stored.clone_from(&self.now);
        }
    }
}

impl Config {
    fn shape(&self) -> Result<(Shape, String), String> {
        let mut layout = Vec::new();
        let mut length = |name: &str, length: Option<Duration>| match length {
            None => Ok(None),
            Some(length) if length.is_zero() => Err(format!("`{name}` must be at least 1ms")),
            Some(length) if length > LONGEST => Err(format!("`{name}` must be at most 1000 years")),
            Some(length) => {
                let length = length.as_millis() as i64;
                layout.push(format!("{name}: {:#}", SignedDuration::from_millis(length)));
                Ok(Some(length))
            }
        };
        let step = self.step.filter(|_| self.step != self.size);
        let (size, step, gap) =
            (length("size", self.size)?, length("step", step)?, length("gap", self.gap)?);
        let shape = match (size, gap) {
            (Some(size), None) => {
                Shape::Fixed(Calendar::new(size, step.unwrap_or(size), self.zone.as_deref())?)
            }
            (None, Some(gap)) if step.is_none() && self.zone.is_none() => Shape::Sessions { gap },
            (_, Some(_)) => {
                return Err(
                    "`gap` makes sessions, which have no `size`, `step` or `zone`".to_owned()
                );
            }
            (None, None) => {
                return Err(
                    "give `size` for windows of one length, or `gap` for sessions".to_owned()
                );
            }
        };
        layout.extend(self.zone.iter().map(|zone| format!("zone: {zone}")));
        Ok((shape, layout.join(", ")))
    }
}

impl SessionProcessor for Window {
    type Config = Config;

    fn new(config: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        let (shape, layout) = config.shape()?;
        let values = Values::new(config.values, &layout)?;
        setup.partitioned();
        setup.event_time();
        let has_top = values.0.iter().any(|it| matches!(it.function, values::Function::Top(_)));
        let reads_content = has_top || values.filters().any(Filter::may_read_content);
        Ok(Self {
            shape,
            layout,
            sampler: Sampler::new(&values),
            reads_content,
            needs_origins: values.need_origins(),
            values,
            formatter: Formatter::default(),
            late: setup.relationship("late"),
        })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        let Some(first) = session.peek() else { return Ok(()) };
        let stored: Progress = first.load(PROGRESS).unwrap_or_default();
        let mut progress = Tracked { now: stored.clone(), stored };
        if let Err(reason) = progress.now.adopt(first, &self.layout) {
            session.yield_for(None, &reason);
            return Ok(());
        }
        let mut unstored = Unstored::default();
        // A record is settled only when its writes are made, since `fail` hands the host all that is pending.
        let mut taken = Vec::with_capacity(session.offered());
        for record in session.records() {
            if record.is_mark_tick() {
                self.store(std::mem::take(&mut unstored), &mut progress);
                self.close(record, &mut progress);
            } else if !record.is_tick()
                && let Err(error) = self.add(record, progress.now.closed, &mut unstored)
            {
                record.fail(error);
                continue;
            }
            taken.push(record);
        }
        self.store(unstored, &mut progress);
        taken.into_iter().for_each(Record::settle);
        Ok(())
    }
}

impl Window {
    #[inline]
    fn add<'s>(
        &mut self,
        record: Record<'s>,
        closed: Option<i64>,
        unstored: &mut Unstored<'s>,
    ) -> Result {
        let time = record.event_time();
        let Some(slice) = self.shape.slice_of(time, record.mark().max(closed)) else {
            record.transfer(self.late);
            return Ok(());
        };
        if record.is_tombstone() {
            return Err(Error::invalid(
                "the record is a tombstone, which has nothing to add to a window; drop tombstones before this node",
            ));
        }
        let content = if self.reads_content {
            self.sampler.document.load(record, Format::Json)?
        } else {
            self.sampler.document.load_without_content(record);
            Value::NULL
        };
        let origin = if self.needs_origins { record.origin() } else { &[] };
        self.sampler.run(&self.values, content)?;

        let key = record.partition_value().or_else(|| record.key());
        unstored.batch.add(&self.values, key, slice, (time, origin), &mut self.sampler);
        unstored.records.get_or_insert((record, record)).1 = record;
        Ok(())
    }

    fn store(&self, unstored: Unstored, progress: &mut Tracked) {
        let Some((first, last)) = unstored.records else { return };
        let store = headrace_agenda::on_behalf_of(first, last);
        self.shape.store(store, &self.values, unstored.batch, &mut progress.now);
        progress.save(store);
    }

    fn close(&mut self, tick: Record, progress: &mut Tracked) {
        let advance = match tick.try_event_time() {
            highest if tick.is_closing_tick() => Advance::End(highest),
            Some(mark) => Advance::Mark(mark),
            None => return,
        };
        let is_finished =
            self.shape.close(tick, &self.values, advance, &mut progress.now, &mut |window| {
                let output = tick.emit(SUCCESS, self.formatter.format(&self.values, &window));
                output.set_timestamp(Some(window.end - 1));
                if let Some(key) = window.key {
                    output.set_key(key);
                }
            });
        progress.save(tick);
        if !is_finished {
            tick.tick_again();
        }
    }
}

headrace_sdk::export!(Window as "window");
