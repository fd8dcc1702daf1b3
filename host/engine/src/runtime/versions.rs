//! Each processor's previous version: keeping it, trying it, and putting it back in charge.
//!
//! The flow decides when a node falls back. The pool and the plan follow under the same lock, so no
//! session is offered for one version and run on the other.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_core::{NodeId, Processor, Report, RollbackError, Session, Time, Trial};
use headrace_plan::{Deployment, Instances, Plan};

use super::shared::Shared;
use super::state::State;

/// By the name of the node.
pub(super) type PreviousVersions = BTreeMap<Arc<str>, Deployment>;

/// A trial that is ready to run, with an instance that serves only for it.
pub(super) struct StartedTrial {
    pub node: NodeId,
    pub session: Session,
    pub processor: Box<dyn Processor>,
}

impl State {
    /// Tells the flow about the versions of the present plan, and puts those on probation that are
    /// new since the plan `before`.
    pub(super) fn follow_plan_for_versions(&mut self, before: Option<&Plan>, now: Time) {
        let Self { flow, plan, previous_versions, .. } = self;
        previous_versions.retain(|name, _| plan.deployments.contains_key(name));
        for (name, deployment) in &plan.deployments {
            let Some(node) = flow.node(name) else { continue };
            flow.set_free_of_side_effects(node, !deployment.version.has_side_effects());
            if let Some(before) = before
                && let Some(replaced) = before.deployments.get(name)
                && !Arc::ptr_eq(&replaced.version, &deployment.version)
                && let Some(index) = before.graph.index_of(name)
                && flow.begin_probation(node, before.graph.nodes()[index].clone(), now)
            {
                previous_versions.insert(name.clone(), replaced.clone());
            }
            let previous = previous_versions.get(name);
            flow.declare_barrier(node, previous.and_then(|it| deployment.barrier_to(it)));
            if !plan.withdrawn.contains_key(name) {
                flow.forget_rollback(node);
            }
        }
    }

    /// When some processor next has a trial to run.
    pub(super) fn trial_due(&self) -> Option<Time> {
        self.pool.nodes().filter_map(|node| self.flow.trial_due(node)).min()
    }

    pub(super) fn start_trial(&mut self, now: Time) -> Option<StartedTrial> {
        let (node, session) =
            self.pool.nodes().find_map(|node| Some((node, self.flow.offer_trial(node, now)?)))?;
        let deployments = match session.trial() {
            Some(Trial::PreviousVersion) => &self.previous_versions,
            Some(Trial::SlowRecord) | None => &self.plan.deployments,
        };
        let processor = deployments[&session.node().name].version.processor();
        Some(StartedTrial { node, session, processor })
    }

    pub(super) fn finish_trial(&mut self, shared: &Arc<Shared>, node: NodeId, report: Report) {
        if self.flow.finish_trial(node, report, shared.now()) {
            self.follow_fallback(shared, node);
        }
    }

    pub(super) fn roll_back(
        &mut self,
        shared: &Arc<Shared>,
        node: NodeId,
    ) -> Result<(), RollbackError> {
        self.flow.roll_back(node, shared.now())?;
        self.follow_fallback(shared, node);
        Ok(())
    }

    fn follow_fallback(&mut self, shared: &Arc<Shared>, node: NodeId) {
        let (_, restored) =
            self.flow.nodes().find(|(id, _)| *id == node).expect("it has just fallen back");
        let previous = self.previous_versions.remove(&restored.name);
        let previous = previous.expect("a node on probation has a previous version");
        let instances: Arc<dyn Instances> = previous.version.clone();
        self.plan = Arc::new(self.plan.rolled_back(restored, previous));
        self.pool.assign(shared, &self.flow, [(node, instances)].into());
    }
}
