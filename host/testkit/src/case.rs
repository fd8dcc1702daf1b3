//! One case of a test file: what goes in, and when.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use headrace_connector::units::Span;
use headrace_core::{Arrival, FlowFile, Position, Time};
use headrace_plan::yaml::{Node, Problem, keys_of};
use serde::Deserialize;

use super::by_node::{ByNode, state_entry};
use super::expect::Expect;
use super::record::{InputRecord, source_of};
use super::simulation::{Halt, Simulation};
use super::subject::Subject;
use super::tables::GivenTables;

/// 2024-01-01T00:00:00Z
const START_MS: i64 = 1_704_067_200_000;
/// How far a record's time may be past that start. Without this, the times of today would be `invalid`.
const AHEAD_OF_START: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// How often a node may try without getting a record any further, before the case ends.
const PATIENCE: u32 = 100;

/// The keys that a case takes over from its file.
pub const SHARED_KEYS: &[&str] = &["with", "settings", "env", "tables"];

#[derive(Deserialize)]
struct CaseKeys {
    name: String,
    start: Option<String>,
    until: Option<Span>,
}

pub struct Case {
    pub name: String,
    pub with: Node,
    /// The file's, and then the case's.
    pub settings: [Node; 2],
    pub env: BTreeMap<String, String>,
    pub start: Time,
    /// Each `event-time.ahead` is raised to at least this. It is zero if the case sets its clock.
    pub least_ahead: Duration,
    pub expect: Expect,
    pub tables: GivenTables,
    until: Option<Time>,
    state: ByNode<(Bytes, Bytes)>,
    input: Vec<Item>,
}

enum Item {
    Record(Box<InputRecord>),
    Wait(Duration),
}

impl Case {
    pub fn read(file: &Node, node: &Node) -> Result<Self, Problem> {
        node.only(&[keys_of::<CaseKeys>(), SHARED_KEYS, &["state", "input", "expect"]])?;
        let CaseKeys { name, start, until } = node.part()?;
        let least_ahead = if start.is_some() { Duration::ZERO } else { AHEAD_OF_START };
        let start = start.map_or(Ok(Time::from_millis(START_MS)), |text| {
            time(&text).ok_or_else(|| {
                let message = format!("`{text}` is not a time such as `2024-01-01T00:00:00Z`");
                node.near("start").problem(message)
            })
        })?;
        let shared = |key| {
            let [below, top] = [file, node].map(|layer| layer.or_null(key));
            below.entries().and(top.entries())?;
            Ok::<_, Problem>(below.overlay(&top))
        };
        let is_flow = file.get("flow").is_some();
        Ok(Self {
            name,
            with: shared("with")?,
            settings: [file, node].map(|layer| layer.or_null("settings")),
            env: shared("env")?.parse()?,
            start,
            least_ahead,
            expect: Expect::read(&node.or_null("expect"), is_flow)?,
            tables: GivenTables::read(&shared("tables")?)?,
            until: until.map(|until| start + until.0),
            state: ByNode::read(&node.or_null("state"), is_flow, state_entry)?,
            input: node.or_null("input").items().iter().map(item).collect::<Result<_, _>>()?,
        })
    }

    /// Returns the simulation as it ended, and what stopped it if it did not finish.
    pub fn play(&self, subject: &Subject) -> Result<(Simulation, Option<Halt>), Problem> {
        let mut simulation = Simulation::new(subject, self.start);
        for (node, entries) in self.state.groups(subject)? {
            simulation.remember(&node, entries).map_err(Problem::new)?;
        }
        self.tables.fill(simulation.tables())?;
        let script = self.script(subject)?;
        let halt = self.perform(script, &mut simulation).err();
        Ok((simulation, halt))
    }

    fn script(&self, subject: &Subject) -> Result<Vec<Action>, Problem> {
        let (mut script, sources) = (Vec::new(), subject.sources());
        let others: Vec<_> =
            sources.iter().filter(|it| !subject.fills_tables(it)).cloned().collect();
        for item in &self.input {
            match item {
                Item::Wait(duration) => script.push(Action::Wait(*duration)),
                Item::Record(record) => {
                    // A record that names no source is for the one that feeds no table.
                    let source =
                        source_of(record, &others).or_else(|_| source_of(record, &sources))?;
                    let flowfile = record.flowfile.clone();
                    // A table changes between the records before this one and those after it.
                    if let Some(Action::Admit(last, _)) = script.last()
                        && subject.fills_tables(last) != subject.fills_tables(&source)
                    {
                        script.push(Action::Wait(Duration::ZERO));
                    }
                    match script.last_mut() {
                        Some(Action::Admit(same, all)) if *same == source => all.push(flowfile),
                        _ => script.push(Action::Admit(source, vec![flowfile])),
                    }
                }
            }
        }
        Ok(script)
    }

    fn perform(&self, script: Vec<Action>, simulation: &mut Simulation) -> Result<(), Halt> {
        let mut next = Position::default();
        for action in script {
            match action {
                Action::Admit(source, flowfiles) => {
                    let arrival = Arrival::consecutive(flowfiles.into_iter().collect(), next);
                    next = arrival.next;
                    simulation.admit(&source, arrival);
                }
                Action::Wait(duration) => match (simulation.now() + duration, self.until) {
                    (end, Some(until)) if until < end => return simulation.run_until(until),
                    (end, _) => simulation.run_until(end)?,
                },
            }
        }
        simulation.end_input();
        match self.until {
            Some(until) => simulation.run_until(until),
            None => simulation.finish(PATIENCE),
        }
    }
}

enum Action {
    Admit(Arc<str>, Vec<FlowFile>),
    Wait(Duration),
}

fn item(node: &Node) -> Result<Item, Problem> {
    match node.get("wait") {
        Some(wait) => node.only(&[&["wait"]]).and(wait.parse()).map(|Span(wait)| Item::Wait(wait)),
        None => InputRecord::read(node).map(|record| Item::Record(Box::new(record))),
    }
}

fn time(text: &str) -> Option<Time> {
    humantime::parse_rfc3339_weak(text).ok().map(Time::from)
}
