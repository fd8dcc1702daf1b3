//! `partition-by` and `event-time`: deciding how records get to a node's lanes, and giving the node
//! the parts that take them there.

mod parts;
mod syntax;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    EventTime, Feeder, Graph, Keying, NodeSpec, PartKind, Role, Transport, add_parts, feeders,
};
use headrace_sandbox::{Demands, Sandbox, Secrets, Setup};

pub use self::parts::InputPart;
use self::parts::unpack_part;
pub use self::syntax::{EVENT_TIME, KeyingKeys, PARTITION_BY};
use self::syntax::{EventTimeKeys, Filters, LANE};
use crate::Behaviour;
use crate::yaml::{Node, Problem, Value};

/// Whether the processor is written so that records may cross to it from other lanes.
pub fn may_cross(written: &Node) -> bool {
    let by = written.get(PARTITION_BY);
    by.map_or(written.get(EVENT_TIME).is_some(), |by| !matches!(by.text(), Ok(LANE)))
}

/// Adds the parts of one node after another, in the order in which records reach them.
pub struct Expansion<'a> {
    sandbox: &'a Sandbox,
    secrets: &'a Secrets,
    graph: &'a Graph,
    nodes: Vec<NodeSpec>,
    /// The sources that can carry crossings, in the order written.
    carriers: Vec<Arc<str>>,
    /// For each crossing that a source carries, the source in the flow file that it is named after.
    pub homes: BTreeMap<Arc<str>, Arc<str>>,
    /// By the name of the node that each belongs to.
    pub input_parts: BTreeMap<Arc<str>, Arc<InputPart>>,
    /// Each `event-time.ahead` is raised to at least this.
    pub least_ahead: Duration,
}

/// One processor, as the flow file and its plugin describe it.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub written: &'a Node,
    pub demands: &'a Demands,
    /// Its input part in the running flow.
    pub previous: Option<&'a Arc<InputPart>>,
}

impl<'a> Expansion<'a> {
    pub fn new(
        sandbox: &'a Sandbox,
        secrets: &'a Secrets,
        graph: &'a Graph,
        carriers: Vec<Arc<str>>,
    ) -> Self {
        let nodes = graph.nodes().iter().map(|node| NodeSpec::clone(node)).collect();
        let (homes, input_parts, least_ahead) = Default::default();
        Self { sandbox, secrets, graph, nodes, carriers, homes, input_parts, least_ahead }
    }

    /// Checks a processor's `partition-by` and `event-time`, and adds its parts if it needs any.
    pub fn add(&mut self, candidate: &Candidate) -> Result<(), Problem> {
        let Candidate { name, written, demands, previous } = *candidate;
        let index = self.graph.index_of(name).expect("the graph has each processor");
        let (spec, feeders) = (&self.graph.nodes()[index], feeders(&self.nodes, name));
        if let Some(wanted) = demands.inputs.filter(|&wanted| wanted != spec.inputs.len()) {
            return Err(written.near("from").problem(match wanted {
                0 => format!("the plugin of `{name}` is a source, so the node can have no `from`"),
                _ => format!(
                    "the plugin of `{name}` needs {wanted} `from` entries, and it has {}",
                    spec.inputs.len()
                ),
            }));
        }
        let partition_by = written.or_null(PARTITION_BY);
        let values = match partition_by.text() {
            _ if partition_by.is_null() => {
                self.check_need_not_choose(candidate, &feeders)?;
                Filters::default()
            }
            Ok(LANE) => Filters::default(),
            _ => Filters::read(&partition_by, PARTITION_BY, &spec.inputs)?,
        };
        let timing = written.or_null(EVENT_TIME);
        let is_timed = demands.event_time || written.get(EVENT_TIME).is_some();
        let keys = is_timed.then(|| EventTimeKeys::read(&timing)).transpose()?;
        let keys = keys.map(|keys| keys.with_least_ahead(self.least_ahead));
        if values.0.is_empty() && !is_timed {
            return Ok(());
        }

        let (key, place) = match values.0.is_empty() {
            true => (EVENT_TIME, written.near(EVENT_TIME)),
            false => (PARTITION_BY, &partition_by),
        };
        self.check_shape(index, demands, key).map_err(|problem| problem.at(&place.span))?;
        if is_timed {
            self.check_marks_arrive(name, &feeders).map_err(|it| it.at(&timing.span))?;
        }
        let (transport, fingerprint) = match values.0.is_empty() {
            true => (Transport::SameLane, Keying::BY_LANE.to_owned()),
            false => self.transport(name, &values, &feeders).map_err(|it| it.at(&place.span))?,
        };

        let times = read_times(&timing, spec)?;
        let (node, secrets) = (spec.name.clone(), self.secrets.clone());
        let setup = Setup { node, secrets, limits: spec.settings.limits, ..Setup::default() };
        let filters = (&values, keys.as_ref().map(|keys| (&times, keys)));
        let part =
            InputPart::configure(self.sandbox, setup, filters, previous).map_err(|problem| {
                let is_of_time = problem.message.contains(EVENT_TIME);
                problem.at(if is_of_time { &timing.near("from").span } else { &place.span })
            })?;
        self.input_parts.insert(spec.name.clone(), part);

        let event_time = keys.map(|keys| EventTime {
            grace: keys.grace(),
            passed_grace: keys.passed_grace(),
            idle: keys.idle(),
            takes_ticks: demands.event_time,
            lag: Duration::from_millis(demands.mark_lag),
        });
        let (has_values, inputs) = (!values.0.is_empty(), spec.inputs.clone());
        let fingerprint = fingerprint.into();
        let keying = Keying { has_values, transport, event_time, inputs, feeders, fingerprint };
        add_parts(&mut self.nodes, name, keying);
        Ok(())
    }

    /// The graph with all the parts. Those that are processors get their behaviours.
    pub fn finish(&self, behaviours: &mut BTreeMap<Arc<str>, Behaviour>) -> Result<Graph, Problem> {
        for spec in self.nodes.iter().filter(|spec| spec.role == Role::Processor) {
            let instances = match &spec.part_of {
                None => continue,
                Some(part) if part.kind == PartKind::Input => self.input_parts[&part.owner].clone(),
                Some(_) => unpack_part(),
            };
            behaviours.insert(spec.name.clone(), Behaviour::Processor(instances));
        }
        Graph::new(self.nodes.clone()).map_err(Problem::new)
    }

    /// The source in the flow file whose settings serve for the lanes that begin at this node.
    fn carrier_of(&self, origin: &str) -> Option<&Arc<str>> {
        self.homes.get(origin).or_else(|| self.carriers.iter().find(|it| ***it == *origin))
    }

    /// Refuses a node without `partition-by` if equal keys must meet in it, and might not.
    fn check_need_not_choose(
        &self,
        candidate: &Candidate,
        feeders: &[Feeder],
    ) -> Result<(), Problem> {
        let Candidate { name, written, demands, .. } = *candidate;
        let lanes = match feeders {
            _ if !demands.partitioned => return Ok(()),
            [first, second, ..] => {
                format!("both `{}` and `{}`", self.owner(&first.origin), self.owner(&second.origin))
            }
            [only] if self.carrier_of(&only.origin).is_some() => {
                format!("the several lanes of `{}`", self.owner(&only.origin))
            }
            _ => return Ok(()),
        };
        let key = written.get("with").and_then(|with| with.get("key")?.text().ok());
        let filter = key.map_or(".KEY".to_owned(), as_scalar);
        let width = filter.len().max(LANE.len());
        Err(written
            .problem(format!("`{name}` needs `partition-by`: equal keys must meet in it, and it is fed by {lanes}"))
            .help(format!(
                "add one of these lines to `{name}`:\n\
                 partition-by: {filter:width$}  # equal values meet, whichever lane read them; other order is lost\n\
                 partition-by: {LANE:width$}  # each lane keeps its own state and its order, as without this line before"
            )))
    }

    fn owner<'b>(&'b self, name: &'b str) -> &'b str {
        self.nodes.iter().find(|node| *node.name == *name).map_or(name, |node| node.owner())
    }

    fn check_shape(&self, index: usize, demands: &Demands, key: &str) -> Result<(), Problem> {
        let NodeSpec { name, inputs, settings, .. } = &*self.graph.nodes()[index];
        let (cause, help) = if inputs.is_empty() {
            ("reads nothing", "give it `from`")
        } else if self.graph.downstream(index).contains(&index) {
            (
                "lies on a cycle, where records have no order to be put in",
                "use `attempts` and `penalty` to try records again",
            )
        } else if demands.event_time && settings.batch.is_some() {
            ("has a `batch`, whose records its mark could overtake", "remove `batch`")
        } else {
            return Ok(());
        };
        Err(Problem::new(format!("`{name}` cannot have `{key}`: it {cause}")).help(help))
    }

    /// After a crossing has mixed lanes, or a node has held records for their time, only the marks that
    /// are passed on can say what is late.
    fn check_marks_arrive(&self, name: &str, feeders: &[Feeder]) -> Result<(), Problem> {
        if let Some((durable, timed)) = feeders.iter().find_map(|it| it.loses_marks.as_ref()) {
            let message = format!(
                "`{name}` needs the marks of `{timed}`, and the durable queue of `{durable}` cannot carry them"
            );
            return Err(
                Problem::new(message).help(format!("give `{durable}` `queue: {{durable: false}}`"))
            );
        }
        let mut direct = feeders.iter().filter(|feeder| feeder.is_direct).map(|it| &*it.origin);
        let Some(earlier) = direct.find_map(|it| Some(self.owner(it)).filter(|owner| *owner != it))
        else {
            return Ok(());
        };
        Err(Problem::new(format!(
            "`{name}` cannot tell which records are late: they come through `{earlier}`, whose \
             `partition-by` mixes lanes and keeps no marks"
        ))
        .help(format!("give `{earlier}` the same `event-time`")))
    }

    /// Chooses how records get to the lanes of their values, and returns the node's fingerprint too.
    fn transport(
        &mut self,
        name: &str,
        values: &Filters,
        feeders: &[Feeder],
    ) -> Result<(Transport, String), Problem> {
        let (filters, carrier) = (values.summary(), |it: &Feeder| self.carrier_of(&it.origin));
        let is_feeding = |source: &&Arc<str>| feeders.iter().any(|it| carrier(it) == Some(source));
        let Some(home) = self.carriers.iter().find(is_feeding).cloned() else {
            return Ok(match feeders.len() {
                1 => (Transport::SameLane, filters),
                _ => (Transport::Local, format!("{filters} (across several sources)")),
            });
        };
        let refuse = |cause: String, help: &str| {
            let message =
                format!("`{name}` cannot move the records of `{home}` between hosts: {cause}");
            Err(Problem::new(message).help(format!("{help}, or write `partition-by: lane`")))
        };
        if let Some(other) = feeders.iter().find(|it| carrier(it).is_none()) {
            let other = self.owner(&other.origin);
            let cause = format!("it also reads `{other}`, whose records stay on this host");
            return refuse(cause, "bring those into a topic with another flow, make them a table");
        }
        if let Some(node) = feeders.iter().find_map(|it| it.durable.as_ref()) {
            let cause =
                format!("they pass the durable queue of `{node}`, which stays on this host");
            return refuse(cause, "remove `durable`");
        }
        let fingerprint = format!("{filters} (across the group of {home})");
        self.homes.insert(PartKind::Crossing.name(name), home);
        Ok((Transport::Source, fingerprint))
    }
}

fn read_times(timing: &Node, spec: &NodeSpec) -> Result<Filters, Problem> {
    let from = timing.or_null("from");
    if let Value::List(_) = from.value {
        return Err(
            from.problem("`event-time.from` needs one filter, or one for each `from` entry")
        );
    }
    Filters::read(&from, "event-time.from", &spec.inputs)
}

/// A filter as it must be written in YAML to be read as one text.
fn as_scalar(filter: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "._$".contains(c);
    if filter.chars().all(is_plain) {
        filter.to_owned()
    } else {
        serde_json::json!(filter).to_string()
    }
}
