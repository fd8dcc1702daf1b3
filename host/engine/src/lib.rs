//! From a flow file to a checked graph to running tasks.

mod plan;

pub use plan::{Behaviour, FAILURE_STORE, Instances, Plan};
