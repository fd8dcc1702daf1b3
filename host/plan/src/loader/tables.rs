//! Tables: which nodes fill them, the rules that those nodes must keep, and who may read them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use headrace_connector::{Context, FlowNeeds};
use headrace_connectors::SourceConfig;
use headrace_core::{Graph, NodeSpec, Role};
use headrace_sandbox::Sandbox;

use super::keying::{EVENT_TIME, PARTITION_BY};
use super::shape::{Written, problem_at};
use super::syntax::{ReaderKeys, TableKeys};
use super::{Request, Version};
use crate::yaml::{Entry, Node, Problem, Value};
use crate::{Behaviour, Plan, PluginSource, Table, TableSet};

/// The names of the tables and of all the nodes before them. It goes by what is written, so it can be
/// asked before the flow is wired.
pub fn filling<'a>(nodes: &[Written<'a>]) -> Result<BTreeSet<&'a str>, Problem> {
    let mut next: Vec<_> = nodes.iter().filter(|node| node.is_table).collect();
    let mut found = BTreeSet::new();
    while let Some(node) = next.pop() {
        if found.insert(node.name) {
            let ReaderKeys { from } = node.node.part()?;
            let is_read = |name| from.iter().any(|entry| entry.split('.').next() == Some(name));
            next.extend(nodes.iter().filter(|other| is_read(other.name)));
        }
    }
    Ok(found)
}

/// Checks how the tables are wired, and marks the nodes that read sensitive rows.
pub fn check(
    graph: Graph,
    nodes: &[Written],
    warnings: &mut Vec<String>,
) -> Result<Graph, Problem> {
    let tables: Vec<_> = nodes.iter().filter(|it| it.is_table).map(|it| it.name).collect();
    let specs = graph.nodes();
    for written in nodes {
        let allowed = graph.index_of(written.name).map_or(&[][..], |index| &specs[index].tables);
        if let Some(unknown) = allowed.iter().find(|table| !tables.contains(&&***table)) {
            let message = format!("`{}` may read `{unknown}`, which is not a table", written.name);
            let problem = written.node.near("allow").near("tables").problem(message);
            return Err(match tables[..] {
                [] => {
                    problem.help("name it under `tables:`, with the node that it is filled `from`")
                }
                _ => problem.suggest(unknown, &tables),
            });
        }
    }
    let fault = (0..specs.len()).filter(|&index| specs[index].fills_tables).find_map(|index| {
        own_fault(&specs[index], &tables).or_else(|| later_fault(&graph, index, nodes))
    });
    if let Some((name, message, help)) = fault {
        return Err(problem_at(nodes, &name, message).help(help));
    }
    let is_read = |table: &str| specs.iter().flat_map(|it| &it.tables).any(|it| **it == *table);
    warnings.extend(tables.iter().filter(|table| !is_read(table)).map(|table| {
        format!(
            "nothing reads the table `{table}`: give a processor `allow: {{tables: [{table}]}}`"
        )
    }));

    let sensitive = graph.reached_by_sensitive();
    let marked = specs.iter().map(|spec| NodeSpec {
        reads_sensitive_rows: spec.tables.iter().any(|table| sensitive.contains(table)),
        ..NodeSpec::clone(spec)
    });
    Graph::new(marked.collect()).map_err(Problem::new)
}

/// The node to point at, what is wrong, and advice.
type Fault = (Arc<str>, String, &'static str);

/// Why this node cannot be before a table.
fn own_fault(spec: &NodeSpec, tables: &[&str]) -> Option<Fault> {
    let (cause, help) = match spec.role {
        Role::Sink if tables.contains(&&*spec.name) => return None,
        Role::Sink => (
            "is a sink, and would write its records again whenever the table is rebuilt",
            "have the table read what the sink reads",
        ),
        Role::Processor if spec.inputs.is_empty() => (
            "cannot be read again from its start",
            "write its records to a topic, and fill the table from that",
        ),
        _ if spec.settings.queue.durable => (
            "has a durable queue, whose records would outlast a rebuild",
            "give it `queue: {durable: false}`: the table's source keeps the records",
        ),
        _ => return None,
    };
    let name = &spec.name;
    Some((name.clone(), format!("`{name}` cannot feed a table: it {cause}"), help))
}

/// What is wrong with the nodes that get the records of this one, which is a table or before one.
fn later_fault(graph: &Graph, index: usize, nodes: &[Written]) -> Option<Fault> {
    let specs = graph.nodes();
    let written = |name: &str| nodes.iter().find(|node| node.name == name);
    let (name, failure) = (&specs[index].name, specs[index].relationships.len());
    for edge in graph.edges().iter().filter(|it| it.from == index && it.relationship != failure) {
        let reader = &specs[edge.to].name;
        if written(name).is_some_and(|node| node.is_table) {
            let message = format!("`{reader}` cannot have the table `{name}` in its `from`");
            let help = "a processor reads a table by key, as `lookup` does, and names it in `allow.tables`";
            return Some((reader.clone(), message, help));
        }
        if !specs[edge.to].fills_tables {
            let message = format!(
                "`{name}` feeds a table, so it cannot feed `{reader}`, which leads to none"
            );
            let help =
                "give the table a source of its own: a full queue here would stop its loading";
            return Some((reader.clone(), message, help));
        }
    }
    graph.downstream(index).iter().find_map(|&later| {
        let spec = &specs[later];
        let (cause, help) = if !spec.tables.is_empty() {
            ("read a table", "remove its `allow.tables`: it would wait for a loading that waits for it")
        } else if spec.stateful || written(&spec.name).is_some_and(is_keyed) {
            (
                "keep state, or have `partition-by` or `event-time`",
                "those records come again whenever the table is rebuilt, so do this in another flow",
            )
        } else {
            return None;
        };
        let message = format!(
            "`{}` gets the records of `{name}`, which feeds a table, so it cannot {cause}",
            spec.name
        );
        Some((spec.name.clone(), message, help))
    })
}

fn is_keyed(written: &Written) -> bool {
    [PARTITION_BY, EVENT_TIME].iter().any(|key| written.node.get(key).is_some())
}

/// Gives each table its behaviour, and `with_sources` each source that feeds one.
pub fn add_behaviours(
    plan: &mut Plan,
    nodes: &[Written],
    sandbox: &Sandbox,
    with_sources: bool,
) -> Result<(), Problem> {
    let (sets, sensitive) = (sets(plan, nodes), plan.graph.reached_by_sensitive());
    for written in nodes {
        let Some(set) = sets.get(written.name).cloned() else { continue };
        let behaviour = if written.is_table {
            Behaviour::Table(Arc::new(Table {
                name: written.name.into(),
                set,
                failure_points: failure_points(&plan.graph, written.name),
                is_sensitive: sensitive.contains(written.name),
                key: key_filter(written, sandbox)?,
            }))
        } else if written.role == Role::Source && with_sources {
            Behaviour::TableSource(source(plan, written, nodes)?, set)
        } else {
            continue;
        };
        plan.behaviours.insert(written.name.into(), behaviour);
    }
    Ok(())
}

/// The set that each table, and each node before one, belongs to.
fn sets(plan: &Plan, nodes: &[Written]) -> BTreeMap<Arc<str>, Arc<TableSet>> {
    let (graph, specs) = (&plan.graph, plan.graph.nodes());
    let mut groups: Vec<BTreeMap<&Arc<str>, &NodeSpec>> = Vec::new();
    for index in (0..specs.len()).filter(|&index| specs[index].fills_tables) {
        let own = graph.downstream(index).iter().chain([&index]).map(|&it| &*specs[it]);
        let mut group: BTreeMap<_, _> =
            own.filter(|spec| spec.fills_tables).map(|spec| (&spec.name, spec)).collect();
        let overlapping =
            groups.extract_if(.., |it| it.keys().any(|name| group.contains_key(name)));
        let joined: Vec<_> = overlapping.flatten().collect();
        group.extend(joined);
        groups.push(group);
    }
    let is_table = |name: &str| nodes.iter().any(|it| it.is_table && it.name == name);
    let set = |group: &BTreeMap<&Arc<str>, &NodeSpec>| {
        // Another release may hash differently, which only has it rebuild the tables.
        let mut hasher = DefaultHasher::new();
        for (&name, spec) in group {
            (name, plan.fingerprints.get(name), &spec.plugin).hash(&mut hasher);
        }
        let names = |is_wanted: &dyn Fn(&NodeSpec) -> bool| {
            group.values().filter(|spec| is_wanted(spec)).map(|spec| spec.name.clone()).collect()
        };
        let sources = names(&|spec| spec.role == Role::Source);
        let tables = names(&|spec| is_table(&spec.name));
        Arc::new(TableSet { definition: hasher.finish(), sources, tables })
    };
    let members = groups.iter().flat_map(|group| {
        let set = set(group);
        group.keys().map(move |&name| (name.clone(), set.clone()))
    });
    members.collect()
}

/// The table and the nodes before it, but for those whose `failure` is another way to the table.
fn failure_points(graph: &Graph, table: &str) -> Vec<Arc<str>> {
    let (specs, Some(table)) = (graph.nodes(), graph.index_of(table)) else { return Vec::new() };
    let leads_there = |index: usize| index == table || graph.downstream(index).contains(&table);
    let has_other_way = |index: usize| {
        let failure = (index, specs[index].relationships.len());
        graph.edges().iter().any(|it| (it.from, it.relationship) == failure && leads_there(it.to))
    };
    let points = (0..specs.len()).filter(|&index| leads_there(index) && !has_other_way(index));
    points.map(|index| specs[index].name.clone()).collect()
}

fn key_filter(table: &Written, sandbox: &Sandbox) -> Result<Option<Arc<Version>>, Problem> {
    let TableKeys { key: Some(filter) } = table.node.part()? else { return Ok(None) };
    let text = |text: &str| Node::detached(Value::Quoted(text.to_owned()));
    let with = Node::map([
        Entry::detached("values", Node::map([Entry::detached("success", text(&filter))])),
        Entry::detached("times", Node::map([])),
        Entry::detached("value-setting", text("key")),
    ]);
    let request = Request { name: table.name, base: Path::new(""), with, layers: &[] };
    let source = PluginSource::Bundled("extract".into());
    let plugin = source.load(sandbox)?;
    let version = request.configure(source, plugin, request.setup()?, None);
    let span = Some(table.node.near("key").span.clone());
    version.map(Some).map_err(|problem| Problem { span, ..problem })
}

/// Reads and checks the settings of a source that feeds tables.
fn source(plan: &Plan, source: &Written, nodes: &[Written]) -> Result<SourceConfig, Problem> {
    let (name, config) = (source.name, source.node.part::<SourceConfig>()?);
    let context = Context::detached(name, &plan.base, FlowNeeds::default());
    let opened = config.connector().open_for_tables(&context).map_err(|error| {
        let place = source.connector().map_or(source.node, |entry| &entry.node);
        place.problem(format!("`{name}`: {error:#}"))
    })?;
    let specs = plan.graph.nodes();
    let edges = plan.graph.edges().iter().filter(|edge| *specs[edge.from].name == *name);
    let mut readers =
        edges.flat_map(|edge| nodes.iter().find(|it| *it.name == *specs[edge.to].name));
    match readers.find(|it| it.is_table && it.node.or_null("key").is_null()) {
        Some(table) if !opened.has_keys() => Err(table
            .node
            .problem(format!("`{}` needs a `key`: the records of `{name}` have none", table.name))
            .help("say which part of a record is its key, as in `key: .id`")),
        _ => Ok(config),
    }
}
