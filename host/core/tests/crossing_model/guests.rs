//! The model's plugins. Each event, and each window, is a line of a value, a time, a count and a name.

use fastrand::Rng;
use headrace_core::{
    Column, Content, Ending, HostFault, Outputs, Processor, Record, RecordError, Session,
};

use crate::input::{INVALID, end_of_window};

/// The state key of the end of the last window that was closed. Those of windows sort before it.
const CLOSED: &[u8] = b"\xff";
/// How many windows a tick closes before it asks for another.
const WINDOWS_PER_TICK: usize = 2;

pub fn text(record: Record<'_>) -> &str {
    let Content::Bytes(bytes) = record.content() else { panic!("every record is a line") };
    str::from_utf8(bytes).unwrap()
}

fn field(line: &str, nth: usize) -> i64 {
    line.split(' ').nth(nth).unwrap().parse().unwrap()
}

fn column(bytes: &[u8]) -> Column {
    Column::from_iter([Some(bytes)])
}

fn emit(session: &mut Session, parent: u32, relationship: u32, content: &[u8]) {
    let (parents, relationships) = (vec![parent], vec![relationship]);
    let outputs =
        Outputs { parents, parent_ends: vec![], relationships, contents: column(content) };
    session.emit(outputs).unwrap();
}

/// Works on each input in turn, and now and then fails one for the time being or stops early.
pub fn for_each(
    session: &mut Session,
    rng: &mut Rng,
    mut work: impl FnMut(&mut Session, u32, &mut Rng),
) -> Ending {
    for row in 0..session.batch().len() as u32 {
        match rng.u8(..40) {
            0 | 1 if session.fail(row, RecordError::transient("later")).unwrap() => break,
            0 | 1 => {}
            2 => return Ending::Fault(HostFault("disk".into())),
            3 => break,
            _ => {
                work(session, row, rng);
                session.settle(&[row]).unwrap();
            }
        }
    }
    Ending::Returned
}

/// Sends each line of the record to one of the first `relationships`.
pub fn split(session: &mut Session, row: u32, rng: &mut Rng, relationships: u32) {
    let inputs = session.batch().clone();
    for line in text(inputs.get(row as usize)).lines() {
        emit(session, row, rng.u32(..relationships), line.as_bytes());
    }
}

/// Counts in tumbling windows. A late record goes to the second relationship.
pub fn window(session: &mut Session, row: u32, size: i64) {
    let (inputs, at) = (session.batch().clone(), row as usize);
    let (record, time) = (inputs.get(at), session.event_times()[at]);
    let get = |session: &mut Session, key: &[u8]| {
        let values = session.state_get(&column(key)).unwrap();
        values.get(0).map_or(0, |value| i64::from_be_bytes(value.try_into().unwrap()))
    };
    let put = |session: &mut Session, key: &[u8], value: Option<i64>| {
        let value = value.map(i64::to_be_bytes);
        let values = Column::from_iter([value.as_ref().map(|value| &value[..])]);
        session.state_put(&[row], column(key), values, &[]).unwrap();
    };
    let closed = get(session, CLOSED);
    if !record.is_tick() {
        let end = end_of_window(time, size);
        if end <= session.event_marks()[at].max(closed) {
            return emit(session, row, 1, text(record).as_bytes());
        }
        let key = [&end.to_be_bytes(), session.partition_values().get(at).unwrap()].concat();
        let count = get(session, &key) + field(text(record), 2);
        return put(session, &key, Some(count));
    }

    let is_closing = record.content() == Content::Tick { last: true };
    let mark = if is_closing { end_of_window(time, size) } else { time };
    let end_of = |key: &[u8]| i64::from_be_bytes(key[..8].try_into().unwrap());
    for nth in 0.. {
        let (keys, _) = session.state_scan(&[0], None, 1).unwrap();
        let Some(key) = keys.iter().flatten().find(|key| end_of(key) <= mark) else { return };
        if nth == WINDOWS_PER_TICK {
            return session.tick_again(row).unwrap();
        }
        let (end, count) = (end_of(key), get(session, key));
        let line = format!("{} {} {count} {}", key[8], end - size, session.node().name);
        emit(session, row, 0, line.as_bytes());
        session.set_timestamps(&[session.emitted() - 1], &[end - 1]).unwrap();
        put(session, key, None);
        put(session, CLOSED, Some(end));
    }
}

/// Stands for the plugin that runs the filters. The second window has only two partition values.
pub struct Filters;

impl Processor for Filters {
    fn trigger(&mut self, mut session: Session) -> (Session, Ending) {
        for (row, record) in (0..).zip(session.batch().clone().iter()) {
            let (value, time) = (field(text(record), 0) as u8, field(text(record), 1));
            if value == INVALID {
                session.fail(row, RecordError::invalid("no value")).unwrap();
                continue;
            }
            let value = if *session.node().name == *"large" { 1 + value % 2 } else { value };
            emit(&mut session, row, 0, &[&time.to_le_bytes()[..], &[value]].concat());
            session.settle(&[row]).unwrap();
        }
        (session, Ending::Returned)
    }

    fn is_fresh(&self) -> bool {
        true
    }

    fn discard(&mut self) {}

    fn memory(&self) -> usize {
        0
    }
}
