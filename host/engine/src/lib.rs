//! From a flow file to a checked graph to running tasks.
