//! Checks the settings of sources and sinks, by opening them as a run would.

use std::path::Path;
use std::sync::Arc;

use headrace_connectors::{Bookmarks, Context, SinkConfig, SourceConfig};
use headrace_core::{HostFault, MemoryBlobs, Role};

use super::shape::Written;
use crate::Behaviour;
use crate::yaml::Problem;

pub fn behaviour(written: &Written, base: &Path) -> Result<Behaviour, Problem> {
    let context = detached_context(written.name, base);
    let (opened, behaviour) = if written.role == Role::Source {
        let config: SourceConfig = written.node.part()?;
        (config.open(&context).map(drop), Behaviour::Source(config))
    } else {
        let config: SinkConfig = written.node.part()?;
        (config.open(&context).map(drop), Behaviour::Sink(config))
    };
    let place = written.connector().map_or(written.node, |entry| &entry.node);
    opened.map_err(|error| place.problem(format!("`{}`: {error:#}", written.name)))?;
    Ok(behaviour)
}

/// For a connector that has no data directory.
pub fn detached_context(node: &str, base: &Path) -> Context {
    Context {
        node: node.into(),
        base: base.to_owned(),
        bookmarks: Arc::new(NoBookmarks),
        blobs: Arc::new(MemoryBlobs),
    }
}

struct NoBookmarks;

impl Bookmarks for NoBookmarks {
    fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault> {
        Ok(Vec::new())
    }

    fn save(&self, _: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault> {
        Ok(())
    }
}
