//! What the flow does for copies of its sessions.

use std::sync::Arc;

use super::Flow;
use crate::{Session, SessionCopy};

impl Flow {
    /// Copies a session that has been offered and has not run. The copy may read these tables, and
    /// there is none while one of them is loading. `is_sensitive` makes all its records sensitive.
    pub fn copy_session(
        &self,
        session: &mut Session,
        tables: &[Arc<str>],
        is_sensitive: bool,
    ) -> Option<SessionCopy> {
        let rows = |table: &Arc<str>| Some((table.clone(), self.rows.get(table)?.clone()));
        let node = &self.nodes[&self.sessions.get(&session.id())?.node];
        let mut copy = session.copy(tables.iter().map(rows).collect::<Option<_>>()?);
        // Whatever a guest makes of one record may come from another, or from the node's state.
        let state_is_sensitive = copy.node.stateful && node.may_remember_sensitive;
        if is_sensitive || state_is_sensitive || copy.batch.has_sensitive() {
            copy.batch = copy.batch.marked_sensitive();
        }
        Some(copy)
    }
}
