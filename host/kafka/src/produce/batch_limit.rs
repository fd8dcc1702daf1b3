//! A limit on the size of batches, so that a batch of good records is not too large for its topic.

use rdkafka::ClientConfig;

/// The topic's own limit is not known, so this is learned from refusals.
#[derive(Clone, Copy, Default)]
pub struct BatchLimit(Option<usize>);

impl BatchLimit {
    /// The limit never falls below this. Batches are measured without their headers, so one record
    /// with large headers could otherwise lower it until nothing is batched.
    const SMALLEST: usize = 2048;

    pub fn too_large(&mut self, bytes: usize) {
        self.0 = Some((bytes / 2).max(Self::SMALLEST).min(self.0.unwrap_or(usize::MAX)));
    }

    /// The batch size to use, given the `configured` value of `batch.size`.
    pub fn within(self, configured: usize) -> usize {
        self.0.map_or(configured, |size| size.min(configured))
    }

    pub fn apply(self, config: &mut ClientConfig) {
        if let Some(configured) = config.get("batch.size").and_then(|size| size.parse().ok()) {
            config.set("batch.size", self.within(configured).to_string());
        }
    }
}
