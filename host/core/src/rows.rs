//! The rows of a table, as the nodes that read it see them.

use bytes::Bytes;

use crate::HostFault;

/// The latest content for each key. Reads come from many threads.
pub trait Rows: Send + Sync {
    /// One answer for each key.
    fn get(&self, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>, HostFault>;
}
