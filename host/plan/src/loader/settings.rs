//! Settings come in layers: the plugin's, then `defaults`, then the node's own. Each layer
//! replaces only the values that it names, inside `batch`, `queue` and `limits` too.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use headrace_connector::units::{Size, Span};
use headrace_core::{ErrorKind, Limits, Order, Settings};

use super::syntax::{self, GuestKeys, Hold, SettingKeys, SpanOrOff};
use crate::yaml::{Node, Problem};

/// Each instance is a thread with a memory of its own.
pub const MAX_CONCURRENCY: usize = 1024;

/// Applies the settings that processors and sinks share.
pub fn apply(layer: &Node, settings: &mut Settings) -> Result<(), Problem> {
    let keys: SettingKeys = layer.part()?;
    if let Some(penalty) = keys.penalty {
        require(!penalty.is_empty(), layer, "penalty", "needs at least one duration")?;
        settings.penalty = penalty.into_iter().map(duration).collect();
    }
    set(&mut settings.attempts, keys.attempts.map(NonZeroU32::get));
    set(&mut settings.hold, keys.hold.map(|hold| held_kinds(&hold, layer)).transpose()?);
    set(&mut settings.yield_for, positive(keys.yield_for, layer, "yield")?);
    set(&mut settings.backoff, positive(keys.backoff, layer, "backoff")?);
    set(&mut settings.order, keys.order.map(order));
    set(&mut settings.concurrency, keys.concurrency.map(NonZeroUsize::get));
    settings.grows_on_demand &= keys.concurrency.is_none();
    let at_most = format!("can be at most {MAX_CONCURRENCY}");
    require(settings.concurrency <= MAX_CONCURRENCY, layer, "concurrency", &at_most)?;
    if let Some(rate) = keys.rate {
        require(rate.is_finite() && rate > 0.0, layer, "rate", "must be above 0")?;
        settings.rate = Some(rate);
    }
    if let Some(keys) = keys.batch {
        let batch = settings.batch.get_or_insert_default();
        batch.records = keys.records.map(NonZeroUsize::get).or(batch.records);
        batch.bytes = bytes(keys.bytes, layer.near("batch"), "bytes")?.or(batch.bytes);
        batch.by = keys.by.or(batch.by.take());
        set(&mut batch.wait, keys.wait.map(duration));
    }
    if let Some(keys) = keys.queue {
        let (queue, layer) = (&mut settings.queue, layer.near("queue"));
        set(&mut queue.records, keys.records.map(NonZeroUsize::get));
        set(&mut queue.bytes, bytes(keys.bytes, layer, "bytes")?);
        set(&mut queue.durable, keys.durable);
        queue.expire = positive(keys.expire, layer, "expire")?.or(queue.expire);
    }
    Ok(())
}

/// Applies the settings that only processors have.
pub fn apply_to_guest(layer: &Node, settings: &mut Settings) -> Result<(), Problem> {
    let keys: GuestKeys = layer.part()?;
    settings.every = positive(keys.every, layer, "every")?.or(settings.every);
    if let Some(SpanOrOff(span)) = keys.probation {
        settings.probation = positive(span, layer, "probation")?;
    }
    if let Some(keys) = keys.limits {
        let (limits, layer) = (&mut settings.limits, layer.near("limits"));
        set(&mut limits.memory, bytes(keys.memory, layer, "memory")?);
        set(&mut limits.time, positive(keys.time, layer, "time")?);
        set(&mut limits.output, bytes(keys.output, layer, "output")?);
        set(&mut limits.stream, keys.stream.map(|size| size.0));
        set(&mut limits.state, keys.state.map(|size| size.0));
        require(limits.output <= Limits::MAX_OUTPUT, layer, "output", "can be at most 1GiB")?;
    }
    Ok(())
}

pub fn holds_all(settings: &Settings) -> bool {
    ErrorKind::ALL.iter().all(|kind| settings.hold.contains(kind))
}

/// A size that is above zero.
pub fn bytes(size: Option<Size>, layer: &Node, key: &str) -> Result<Option<usize>, Problem> {
    require(size != Some(Size(0)), layer, key, "must be above 0")?;
    Ok(size.map(Size::as_usize))
}

fn positive(span: Option<Span>, layer: &Node, key: &str) -> Result<Option<Duration>, Problem> {
    let enough = span.is_none_or(|span| span.0 >= Duration::from_millis(1));
    require(enough, layer, key, "must be at least 1ms")?;
    Ok(span.map(duration))
}

fn require(holds: bool, layer: &Node, key: &str, rule: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(layer.near(key).problem(format!("`{key}` {rule}"))) }
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

fn duration(span: Span) -> Duration {
    span.0
}

fn order(order: syntax::Order) -> Order {
    match order {
        syntax::Order::Key => Order::Key,
        syntax::Order::Any => Order::Any,
    }
}

fn held_kinds(holds: &[Hold], layer: &Node) -> Result<Vec<ErrorKind>, Problem> {
    let mut kinds = BTreeSet::new();
    for (hold, place) in holds.iter().zip(layer.near("hold").items()) {
        let unknown = |word| Problem::unknown("value", word, &Hold::words()).at(&place.span);
        kinds.extend(hold.kinds().map_err(unknown)?);
    }
    Ok(kinds.into_iter().collect())
}
