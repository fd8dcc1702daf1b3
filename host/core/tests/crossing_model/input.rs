//! The model's input, and the outputs that it must give.

use std::collections::BTreeMap;

use fastrand::Rng;

/// The sizes of the two windows, and the grace of the first, in milliseconds.
pub const SMALL: i64 = 10;
pub const LARGE: i64 = 30;
pub const GRACE: i64 = 4;
/// An event with this value fails in the filters, and moves no mark.
pub const INVALID: u8 = 0;

/// A partition value and a time.
pub type Event = (u8, i64);
/// A source record, which is split into its events. One with none is filtered out.
pub type SourceRecord = Vec<Event>;

/// One lane's records, which come roughly in the order of their times. Some lanes are empty.
pub fn random_lane(rng: &mut Rng) -> Vec<SourceRecord> {
    let (mut time, pace) = (rng.i64(20..60), rng.i64(1..8));
    let records = *rng.choice(&[0, 3, 25, 50]).unwrap();
    let record = |_| {
        time += rng.i64(0..=pace);
        let children = *rng.choice(&[0, 1, 1, 1, 3]).unwrap();
        (0..children).map(|_| (rng.u8(..8), time + rng.i64(-15..8))).collect()
    };
    (0..records).map(record).collect()
}

pub fn end_of_window(time: i64, size: i64) -> i64 {
    time - time % size + size
}

/// All that the sink must get, sorted.
pub fn expected(lanes: &[Vec<SourceRecord>]) -> Vec<String> {
    let (mut outputs, mut small, mut large) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for (lane, records) in lanes.iter().enumerate() {
        let mut highest = i64::MIN + GRACE;
        for (position, events) in records.iter().enumerate() {
            let mark = highest - GRACE;
            for (child, &(value, time)) in events.iter().enumerate() {
                let (event, end) = (
                    format!("{value} {time} 1 {lane}.{position}.{child}"),
                    end_of_window(time, SMALL),
                );
                if value == INVALID {
                    outputs.push(event);
                    continue;
                }
                highest = highest.max(time);
                if end <= mark {
                    outputs.push(event);
                } else {
                    *small.entry((value, end)).or_insert(0) += 1;
                    *large.entry((1 + value % 2, end_of_window(time, LARGE))).or_insert(0) += 1;
                }
            }
        }
    }
    for (windows, size, name) in [(small, SMALL, "small"), (large, LARGE, "large")] {
        let line = |((value, end), count): ((u8, i64), u32)| {
            format!("{value} {} {count} {name}", end - size)
        };
        outputs.extend(windows.into_iter().map(line));
    }
    outputs.sort();
    outputs
}
