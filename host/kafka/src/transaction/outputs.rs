//! The records that one transaction writes, by their tags.

use headrace_core::{Batch, Flaw, LaneId, Output, RecordError, Refusal};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::PartitionCut;
use crate::produce::Tag;
use crate::sink::Destination;

/// The outputs of some cuts, each with its lane and its destination. A tag's batch is an index into these.
pub struct Outputs<'a>(Vec<(LaneId, &'a Output, Destination)>);

impl<'a> Outputs<'a> {
    pub fn of(cuts: &'a [PartitionCut]) -> Self {
        let destination = |output: &Output| Destination::decode(&output.destination);
        let outputs = cuts.iter().flat_map(|PartitionCut { sealed, .. }| {
            sealed.outputs.iter().map(move |output| (sealed.lane, output, destination(output)))
        });
        Self(outputs.collect())
    }

    pub fn tags(&self) -> Vec<Tag> {
        let lengths = self.0.iter().map(|(_, output, _)| output.batch.len()).enumerate();
        lengths.flat_map(|(batch, rows)| (0..rows).map(move |row| Tag::new(batch, row))).collect()
    }

    /// The batch that has the tagged record, and its destination.
    pub fn batch_of(&self, tag: Tag) -> (&Batch, &Destination) {
        let (_, output, destination) = &self.0[tag.batch()];
        (&output.batch, destination)
    }

    /// Describes a record that Kafka has refused, so that its sink will know it again.
    pub fn refusal(&self, tag: Tag, code: Code, error: RecordError) -> (LaneId, Refusal) {
        let (lane, output, Destination { topic, .. }) = &self.0[tag.batch()];
        let record = output.batch.get(tag.row());
        let flaw = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Flaw::size_of(record),
            Code::InvalidTimestamp if let Some(millis) = record.timestamp() => {
                Flaw::Timestamp(millis)
            }
            _ if record.key().is_none() => Flaw::NoKey,
            _ => Flaw::content_of(record),
        };
        let position = output.positions[tag.row()];
        let destination = topic.render(record).expect("the sink has rendered it").into();
        (*lane, Refusal { sink: output.sink.clone(), destination, position, flaw, error })
    }
}
