//! The edits to the flow's files that a reload has refused, so that the running flow differs from them.
//!
//! Each reload replaces the whole list of refusals, so a refusal lasts exactly as long as its cause does.

use std::sync::Arc;

use headrace_core::Time;
use headrace_plan::{Fingerprints, Plan};

/// A part of the flow's files, as they were last read, that could not be applied.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// If true, nothing of the edit was applied. If false, only one processor's new version was refused.
    pub is_whole_edit: bool,
    /// The nodes that do not run what the files say, including those that the edit would add or
    /// remove. Empty if it changes no node, or if the flow file cannot be read far enough to tell.
    pub nodes: Vec<Arc<str>>,
    /// The error as it was logged, including its place in the file and its help text.
    pub cause: String,
    /// When it was first refused for this cause.
    pub since: Time,
}

/// What one reload could not apply.
pub(super) struct Unapplied {
    /// Why nothing was applied, if that is so.
    pub whole_edit: Option<String>,
    /// The processors whose new version did not load, each with the cause.
    pub kept: Vec<(Arc<str>, String)>,
    /// The fingerprints of the nodes as the files now describe them, or `None` if the flow file
    /// could not be read.
    pub written: Option<Fingerprints>,
}

impl Unapplied {
    /// Returns the refusals that replace `earlier`, with a refusal of the whole edit first.
    /// `running` is the plan from before this reload. This may read the plugins' files.
    pub fn into_refusals(self, running: &Plan, earlier: &[Refusal], now: Time) -> Vec<Refusal> {
        let refusal = |is_whole_edit, nodes, cause: String| {
            let since = earlier.iter().find(|old| old.cause == cause).map_or(now, |old| old.since);
            Refusal { is_whole_edit, nodes, cause, since }
        };
        let mut refusals = Vec::new();
        if let Some(cause) = self.whole_edit {
            let nodes = self.written.as_ref().map(|written| outdated_nodes(running, written));
            refusals.push(refusal(true, nodes.unwrap_or_default(), cause));
        }
        if self.written.is_none() {
            // A file that cannot be read says nothing new about the versions that were refused.
            refusals.extend(earlier.iter().filter(|old| !old.is_whole_edit).cloned());
        }
        refusals
            .extend(self.kept.into_iter().map(|(node, cause)| refusal(false, vec![node], cause)));
        refusals
    }
}

fn outdated_nodes(running: &Plan, written: &Fingerprints) -> Vec<Arc<str>> {
    let mut nodes = running.fingerprints.differences(written);
    let replaced = running.versions.iter().filter(|(_, version)| !version.matches_its_source());
    nodes.extend(replaced.map(|(node, _)| node.clone()));
    nodes.into_iter().collect()
}
