//! Plugins that are named by an `oci://` reference.

use std::sync::LazyLock;

use headrace_registry::{Error, Puller};

use crate::cache_directory;
use crate::yaml::Problem;

/// There is one for the process, so that a tag means the same wherever it is read.
static PULLER: LazyLock<Puller> =
    LazyLock::new(|| Puller::new(cache_directory().map(|cache| cache.join("pulled"))));

/// Has the next load ask the registries what each tag stands for. Until then, no tag moves.
pub fn resolve_tags_again() {
    PULLER.resolve_tags_again();
}

pub(crate) fn pull(reference: &str) -> Result<Vec<u8>, Problem> {
    PULLER
        .pull(&reference.parse().map_err(registry_problem)?)
        .map_err(|error| registry_problem(error).about(format!("cannot pull `{reference}`")))
}

pub fn registry_problem(error: Error) -> Problem {
    Problem { is_transient: error.is_outage(), help: error.help, ..Problem::new(error.message) }
}
