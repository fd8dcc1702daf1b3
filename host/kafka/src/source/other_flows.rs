//! Warns when the consumer group has members that run another flow.
//!
//! Kafka gives each partition to one member, so two flows in one group each miss records. A member
//! puts its flow's name into its client id, because that is the only text of its own choosing that
//! a broker shows to the others under both group protocols. Only names are compared, since hosts
//! run different versions of one flow during a rolling deploy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Context as _;

use super::KafkaSource;
use crate::client::native::{Group, GroupMember, Handle};

const CLIENT_ID_PREFIX: &str = "headrace.flow.";
/// How often to check the group between rebalances. A member whose own partitions stay the same may
/// never hear that another has joined or left.
const INTERVAL: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(5);

/// The addresses of some members, by the name of the flow that they run.
type HostsByFlow = BTreeMap<String, BTreeSet<String>>;

pub fn client_id(flow: &str) -> String {
    format!("{CLIENT_ID_PREFIX}{flow}")
}

/// Looks at the group on a thread of its own, so that records never wait for the answer. The
/// thread ends when this is dropped.
pub struct OtherFlows {
    requests: SyncSender<()>,
    has_left: Arc<AtomicBool>,
}

impl OtherFlows {
    pub fn watch(source: &KafkaSource, client: Handle) -> anyhow::Result<Self> {
        let (group, own) = (source.config.group.clone(), source.needs.flow_name.clone());
        let node = source.connection.node.clone();
        let (sender, requests) = sync_channel(1);
        let has_left = Arc::<AtomicBool>::default();
        let is_outdated = has_left.clone();
        let watch = move || {
            let (mut watched, mut known) = (Group::new(client, &group), HostsByFlow::new());
            while requests.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Disconnected) {
                match watched.members(TIMEOUT) {
                    _ if is_outdated.load(Ordering::SeqCst) => return,
                    Ok(members) => {
                        let found = other_flows(&members, &own);
                        log_changes(&node, &group, &known, &found);
                        known = found;
                    }
                    // The member itself reports a broker that is down, or a group that is denied.
                    Err(code) => {
                        tracing::debug!(node = &*node, "cannot describe the group: {code}")
                    }
                }
            }
        };
        headrace_threads::spawn("kafka-group", watch).context("cannot start a thread")?;
        Ok(Self { requests: sender, has_left })
    }

    /// Call this before the member leaves. An answer that is still on its way could otherwise show the
    /// member's own successor, which after a change of the flow's name looks like another flow.
    pub fn stop(&self) {
        self.has_left.store(true, Ordering::SeqCst);
    }

    /// Asks for a check of the group now. Call this at a rebalance, which is when members come and go.
    pub fn look_now(&self) {
        // If the channel is full, a look is already due.
        let _ = self.requests.try_send(());
    }
}

/// Groups the members that run another flow by that flow's name. A client id without the prefix is
/// ignored: it may be this flow's, with a `client.id` in `config` or on an older release.
fn other_flows(members: &[GroupMember], own: &str) -> HostsByFlow {
    let mut flows = HostsByFlow::new();
    for GroupMember { client_id, host, .. } in members {
        if let Some(flow) = client_id.strip_prefix(CLIENT_ID_PREFIX).filter(|flow| *flow != own) {
            flows.entry(flow.into()).or_default().insert(host.trim_start_matches('/').into());
        }
    }
    flows
}

fn log_changes(node: &str, group: &str, before: &HostsByFlow, now: &HostsByFlow) {
    for (flow, hosts) in now.iter().filter(|(flow, _)| !before.contains_key(*flow)) {
        let hosts = Vec::from_iter(hosts.iter().map(String::as_str)).join(", ");
        tracing::warn!(
            node,
            "the consumer group {group:?} has members that run another flow, {flow:?} (at {hosts}). \
             Each flow gets only some of the records of a topic that both read. Give each flow a \
             `group` of its own or, if they are one flow, the same `name`"
        );
    }
    for flow in before.keys().filter(|flow| !now.contains_key(*flow)) {
        tracing::info!(node, "the flow {flow:?} has left the consumer group {group:?}");
    }
}
