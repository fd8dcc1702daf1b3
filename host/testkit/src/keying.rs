//! The inputs, `partition-by` and `event-time` of a plugin that is tested without a flow file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use headrace_core::{Graph, Input};
use headrace_plan::yaml::{Node, Problem, Value};
use headrace_plan::{Behaviour, Candidate, Expansion, Instances, Version, setting_keys};
use headrace_sandbox::{Sandbox, Secrets};

/// The source of a lone plugin that names none, and so the name of its lane.
const INPUT: &str = "(input)";

/// The keys that a lone plugin's settings may have.
pub fn lone_setting_keys() -> Vec<&'static str> {
    [&setting_keys()[..], &["from", "partition-by", "event-time"]].concat()
}

/// What it takes to give a lone plugin the hidden parts that it would have in a flow.
pub struct Keying<'a> {
    pub sandbox: &'a Sandbox,
    pub secrets: Secrets,
    /// All the layers of settings as one.
    pub settings: Node,
    /// Each `event-time.ahead` is raised to at least this.
    pub least_ahead: Duration,
}

type Parts = BTreeMap<Arc<str>, Arc<dyn Instances>>;

impl Keying<'_> {
    /// The plugin's `from` entries, each of which gets a source of that name. Without `from`, they are
    /// those that the filters are given for.
    pub fn inputs(&self, version: &Version) -> Result<Vec<String>, Problem> {
        let (from, wanted) = (self.settings.or_null("from"), version.demands().inputs);
        let filters = [
            self.settings.or_null("partition-by"),
            self.settings.or_null("event-time").or_null("from"),
        ];
        let by_entry = filters.iter().find(|it| matches!(it.value, Value::Map(_)));
        let names: Vec<&str> = match (by_entry, wanted) {
            _ if !from.items().is_empty() => {
                from.items().iter().map(Node::text).collect::<Result<_, _>>()?
            }
            (Some(filters), _) => filters.entries()?.iter().map(|entry| &*entry.key).collect(),
            (None, Some(wanted @ 2..)) => {
                let message = format!("the plugin needs {wanted} inputs");
                let help = "name them in `settings`, as in `from: [orders, payments]`, and give each record a `source`";
                return Err(Problem::new(message).help(help));
            }
            (None, _) => vec![INPUT],
        };
        Ok(names.into_iter().map(|name| Input::shorten(name).to_owned()).collect())
    }

    /// The graph with the parts of the node `name`, if it needs any, and what runs those.
    pub fn expand(
        &self,
        graph: &Graph,
        name: &str,
        version: &Version,
    ) -> Result<(Graph, Parts), Problem> {
        let mut expansion = Expansion::new(self.sandbox, &self.secrets, graph, Vec::new());
        expansion.least_ahead = self.least_ahead;
        let (written, demands) = (&self.settings, version.demands());
        expansion.add(&Candidate { name, written, demands, previous: None })?;
        let mut behaviours = BTreeMap::new();
        let graph = expansion.finish(&mut behaviours)?;
        let parts = behaviours.into_iter().filter_map(|(name, behaviour)| match behaviour {
            Behaviour::Processor(instances) => Some((name, instances)),
            _ => None,
        });
        Ok((graph, parts.collect()))
    }
}
