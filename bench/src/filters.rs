//! What everyday filters, conditions and keys cost.
//!
//! Copies of a node read the same records side by side, since in a chain only the first would get
//! whole orders. The slope between few copies and many leaves the connectors out.

use anyhow::Result;

use crate::measure::heading;
use crate::rig::{Order, RECORD, REWRITE, Rig};
use crate::stages::slope;
use crate::versus;

const COPIES: [usize; 2] = [1, 4];
const FEW_IDS: u64 = 100;

struct Case {
    title: String,
    /// The node's keys, but for `from` and `drop`.
    node: String,
    /// Those that it has, of which the first is counted.
    relationships: &'static [&'static str],
    /// How many different orders the input cycles through.
    orders: u64,
    /// Whether one of those goes to the first relationship.
    passes: fn(Order) -> bool,
}

pub fn run(rig: &Rig) -> Result<()> {
    heading("Everyday filters, conditions and keys", &["node", "ns of CPU a record"]);
    for_each_case(rig, |case, records, lines| {
        let runs = rig.take_turns(&COPIES, |&copies| rig.run(&case.flow(copies), lines))?;
        println!("| {} | {} |", case.title, slope(&runs, &COPIES, records));
        Ok(())
    })
}

/// Compares whole runs with many copies, since a ratio of slopes would double the noise.
pub fn versus(rigs: &[&Rig; 2]) -> Result<()> {
    for_each_case(rigs[0], |case, _, lines| {
        let flow = case.flow(COPIES[1]);
        versus::row(
            &case.title,
            &rigs[0].take_turns(rigs, |rig| Ok(rig.run(&flow, lines)?.into()))?,
        );
        Ok(())
    })
}

/// Writes each case's input, and calls `run` with the numbers of records that go in and come out.
fn for_each_case(rig: &Rig, run: impl Fn(&Case, u64, u64) -> Result<()>) -> Result<()> {
    let (records, mut written) = (rig.scaled(1_000_000), 0);
    for case in cases(records) {
        if written != case.orders {
            rig.write_records("records.jsonl", (0..records).map(|nth| nth % case.orders), RECORD)?;
            written = case.orders;
        }
        let lines = (0..case.orders).map(Order::new).filter(|&order| (case.passes)(order)).count();
        run(&case, records, lines as u64)?;
    }
    Ok(())
}

fn cases(records: u64) -> [Case; 10] {
    let case = |title, node, relationships, passes| Case {
        title,
        node,
        relationships,
        orders: records,
        passes,
    };
    let all: fn(Order) -> bool = |_| true;
    let large: fn(Order) -> bool = |order| order.amount >= 50_000;
    let jq = |filter: &str, passes| {
        let node = format!("plugin: jq, with: {{filter: '{filter}'}}");
        case(format!("`jq`: `{}`", filter.replace('|', "\\|")), node, &["success"], passes)
    };
    let route = |condition: &str| {
        let node = format!("plugin: route, with: {{routes: {{large: '{condition}'}}}}");
        case(format!("`route`: `{condition}`"), node, &["large", "unmatched"], large)
    };
    let dedupe = |which: &str, orders| {
        let (title, node) =
            (format!("`dedupe`: `.id`, {which}"), "plugin: dedupe, with: {key: .id}");
        Case { orders, ..case(title, node.into(), &["success", "duplicate"], all) }
    };
    [
        case(
            "a stage that only rewrites".into(),
            format!("plugin: '{REWRITE}'"),
            &["success"],
            all,
        ),
        jq(".user.id", all),
        jq("{id, user: .user.id, amount}", all),
        jq("select(.amount >= 50000)", large),
        jq("select(.amount >= 50000) | {id, user: .user.id, amount}", large),
        jq(".items[0].sku", all),
        route(".amount >= 50000"),
        route(r#".user.tier == "gold" and .amount >= 50000"#),
        dedupe("each one new: the key, a lookup and a stored write", records),
        dedupe("only 100 ids: the key and a lookup", FEW_IDS.min(records)),
    ]
}

impl Case {
    /// The first copy's records are counted, and the others' are dropped.
    fn flow(&self, copies: usize) -> String {
        let copy = |nth: usize| {
            let dropped = self.relationships[usize::from(nth == 0)..].join(", ");
            format!("  n{nth}: {{from: in, {}, drop: [{dropped}]}}\n", self.node)
        };
        format!(
            "sources: {{in: {{file: {{path: records.jsonl}}}}}}\nprocessors:\n{}\
             sinks: {{out: {{from: n0.{}, file: {{path: '-'}}}}}}\n",
            (0..copies).map(copy).collect::<String>(),
            self.relationships[0],
        )
    }
}
