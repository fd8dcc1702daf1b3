//! Seeded orders and payments, out of order and on uneven lanes.

use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use headrace_tests::Project;
use serde_json::{Value, json};

use super::flow::OUTPUTS;
use super::rows::Expected;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
/// As in processors.yaml.
const GRACE: i64 = 30 * MINUTE;
/// 2025-03-29 and 2025-10-25. On the next day, Berlin's clocks change.
const STARTS: [i64; 2] = [1_743_206_400_000, 1_761_350_400_000];
/// The input covers three days.
const RECORDS: i64 = 3000;
const SPACING: i64 = 72 * HOUR / RECORDS;
const SHOPS: [&str; 7] = ["Ulm", "Ulm", "Ulm", "Köln", "Bonn", "Essen", "Trier"];

#[derive(Clone, Copy)]
pub enum Kind {
    Order,
    Payment,
}

/// Which lanes get each kind of record. A lane that is named more often gets more.
pub struct Layout {
    pub orders: &'static [usize],
    pub payments: &'static [usize],
}

pub struct Record {
    /// Lanes are numbered in the order of their origins.
    pub lane: usize,
    pub content: String,
}

pub struct Input {
    /// In the order in which they are written.
    pub records: Vec<Record>,
    start: i64,
    random: Rng,
}

impl Input {
    pub fn new(seed: u64, layout: &Layout) -> Self {
        let start = STARTS[seed as usize % 2];
        let mut input = Self { records: Vec::new(), start, random: Rng::with_seed(seed) };
        for index in 0..RECORDS {
            let (kind, lanes) = match input.random.u8(..3) {
                0 => (Kind::Payment, layout.payments),
                _ => (Kind::Order, layout.orders),
            };
            // The first lane in the list is silent for the last third, and the last for the first.
            let lanes = match index * 3 / RECORDS {
                _ if lanes.len() == 1 => lanes,
                0 => &lanes[..lanes.len() - 1],
                1 => lanes,
                _ => &lanes[1..],
            };
            let lane = lanes[input.random.usize(..lanes.len())];
            // Each lane's clock is further behind than the last, by more than the grace.
            input.add(lane, kind, start + index * SPACING - lane as i64 * 50 * MINUTE);
        }
        input
    }

    /// Adds a record so much later than the others that it closes all their windows, and returns
    /// the mark that it gives its lane.
    pub fn add_last(&mut self, lane: usize, kind: Kind) -> i64 {
        let (id, at) = (self.records.len(), self.start + 30 * 24 * HOUR + 45 * MINUTE);
        let content = match kind {
            Kind::Order => json!({
                "id": id, "kind": "order", "at": at, "shop": "Ulm", "user": 0, "basket": -1,
                "parcels": [at],
            }),
            Kind::Payment => json!({"id": id, "kind": "payment", "when": at, "pays": -2}),
        };
        self.records.push(Record { lane, content: content.to_string() });
        at - GRACE
    }

    pub fn expected(&self, project: &Project) -> Expected {
        let lines = self.records.iter().enumerate().map(|(position, Record { lane, content })| {
            json!({"lane": lane, "position": position, "content": content}).to_string()
        });
        let expected =
            Expected::by_duckdb(project.write_lines("input.jsonl", lines), "streams.sql");
        for output in OUTPUTS {
            // What a node with `event-time` puts out is never late at the next.
            let is_empty = ["shifts.late", "outcomes.late"].contains(&output);
            assert_eq!(expected.count(output) == 0, is_empty, "the input's rows for {output}");
        }
        expected
    }

    fn add(&mut self, lane: usize, kind: Kind, now: i64) {
        let (id, at) = (self.records.len(), self.time_before(now));
        let basket = (at - self.start) / (2 * HOUR) * 100 + self.random.i64(0..20);
        let mut record = match kind {
            Kind::Order => self.order(id, at, basket, now),
            Kind::Payment => {
                json!({"id": id, "kind": "payment", "when": self.spell(at), "pays": basket})
            }
        };
        if self.random.u8(..50) == 0 {
            record["flaky"] = json!(true);
        }
        // Numbers with more digits than a double has are strings until here.
        let content = record.to_string().replace("\"<", "").replace(">\"", "");
        self.records.push(Record { lane, content });
    }

    fn order(&mut self, id: usize, at: i64, basket: i64, now: i64) -> Value {
        let parcels =
            Vec::from_iter((0..self.random.u8(..3)).map(|_| self.time_before(now + HOUR)));
        let (spelt, random) = (self.spell(at), &mut self.random);
        let sign = if random.u8(..5) == 0 { "-" } else { "" };
        let mut order = json!({
            "id": id, "kind": "order", "at": spelt, "basket": basket, "parcels": parcels,
            "shop": SHOPS[random.usize(..SHOPS.len())],
            "user": random.u8(..30),
            "stars": random.u8(1..=4),
            "note": format!("note {id}"),
            "price": format!("<{sign}{}.{:02}>", random.u8(1..), random.u8(..100)),
            "long": format!("<{sign}{}.{}>", random.u64(1..), random.u32(..1_000_000)),
        });
        for member in ["stars", "note", "price", "long"] {
            if random.u8(..6) == 0 {
                order[member] = Value::Null;
            }
        }
        match random.u8(..200) {
            0 => order["at"] = Value::Null,
            1 => order["at"] = json!(at / 1000),
            2 => order["at"] = json!("2999-01-01T00:00:00Z"),
            // This one is never late, so that its price is its only fault.
            3 => (order["price"], order["at"]) = (json!("free"), json!(now)),
            // This one is too old to move a mark, whether or not it counts as having arrived.
            4 => (order["shop"], order["at"]) = (Value::Null, json!(self.start - 48 * HOUR)),
            _ => {}
        }
        order
    }

    /// Times are whole five minutes, or 1 ms off, so that many are equal or on a boundary.
    fn time_before(&mut self, now: i64) -> i64 {
        let delay = match self.random.u8(..40) {
            0 => self.random.i64(0..30 * HOUR),
            1..=8 => self.random.i64(0..2 * HOUR),
            _ => self.random.i64(0..GRACE),
        };
        let nudge = if self.random.u8(..8) == 0 { self.random.i64(-1..=1) } else { 0 };
        (now - delay) / (5 * MINUTE) * (5 * MINUTE) + nudge
    }

    /// A time as a number, as text in UTC, or as text with an offset.
    fn spell(&mut self, time: i64) -> Value {
        let text = |time: i64| {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time as u64))
        };
        match self.random.u8(..4) {
            0 => json!(text(time).to_string()),
            1 => json!(text(time + 330 * MINUTE).to_string().replace('Z', "+05:30")),
            _ => json!(time),
        }
    }
}
