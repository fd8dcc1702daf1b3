//! What `partition-by` and `event-time` say about a session's inputs.

use std::sync::Arc;

use super::{Abort, Session, require};
use crate::{Column, EventFields, Input, NO_TIME, Origin};

impl Session {
    pub fn partition_values(&self) -> Column {
        self.events().map(|event| event.value).collect()
    }

    pub fn event_times(&self) -> Vec<i64> {
        self.events().map(|event| event.time.unwrap_or(NO_TIME)).collect()
    }

    pub fn event_marks(&self) -> Vec<i64> {
        self.events().map(|event| event.mark.unwrap_or(NO_TIME)).collect()
    }

    pub fn came_from(&self) -> Column {
        self.events().map(|event| Some(event.came_from).filter(|it| !it.is_empty())).collect()
    }

    /// For each input, bytes that sort as its origin does.
    pub fn origins(&self) -> Column {
        let mut column = Column::with_capacity(self.batch().len(), 0);
        // The last record's bytes up to its number, and that record if its number is the numbered attribute.
        let (mut place, mut last) = (Vec::new(), None);
        for record in self.batch().iter() {
            let parts = record.attribute_parts();
            let mut number = parts.number();
            if !last.is_some_and(|last| record.shares_all_attributes_with(last)) {
                let (origin, numbered) = (record.origin(), parts.shared().numbered.as_deref());
                last =
                    origin.as_ref().filter(|it| numbered == Some(it.scheme.number)).map(|_| record);
                place.clear();
                origin.iter().for_each(|origin| write_sortable_place(origin, &mut place));
                number = origin.map(|origin| origin.number.unwrap_or(0));
            }
            column.push_with(|bytes| {
                bytes.extend_from_slice(&place);
                number.into_iter().for_each(|number| bytes.extend(number.to_be_bytes()));
            });
        }
        column
    }

    /// The node's `from` entries, in the order written.
    pub fn input_entries(&self) -> Vec<Arc<str>> {
        let inputs = self.node().own_keying().map_or(&self.node().inputs, |keying| &keying.inputs);
        inputs.iter().map(Input::entry).collect()
    }

    pub fn node_mark(&self) -> Option<i64> {
        self.offer.node_mark
    }

    pub fn tick_again(&mut self, input: u32) -> Result<(), Abort> {
        self.name_input("tick-again", input)?;
        let is_tick = self.batch().get(input as usize).is_tick();
        require!(is_tick, "tick-again: input {input} is not a tick");
        self.wants_tick_again = true;
        Ok(())
    }

    /// A node with neither setting sees none of the fields that its inputs got from an earlier node.
    fn events(&self) -> impl Iterator<Item = EventFields<'_>> {
        let is_keyed = self.node().own_keying().is_some();
        self.batch().iter().map(move |it| it.event().filter(|_| is_keyed).unwrap_or_default())
    }
}

/// A part that is a number, such as a partition, sorts as a number does.
fn write_sortable_place(Origin { name, part, .. }: &Origin, bytes: &mut Vec<u8>) {
    bytes.extend(name.bytes().chain([0]));
    match part.parse::<u32>() {
        Ok(partition) => bytes.extend([0].into_iter().chain(partition.to_be_bytes())),
        Err(_) => bytes.extend([1].into_iter().chain(part.bytes()).chain([0])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attribute::{KAFKA_OFFSET, KAFKA_PARTITION, KAFKA_TOPIC};
    use crate::{Batch, BatchBuilder, Content, FlowFile, MemoryState, NodeSpec, Role, Time};

    #[test]
    fn origins_do_not_depend_on_how_attributes_are_kept() {
        let read = |partition, numbered| {
            let mut batch = BatchBuilder::default();
            batch.share(KAFKA_TOPIC, "orders").share(KAFKA_PARTITION, partition);
            for offset in 0..4 {
                batch.push(Content::Null, None, None).number(numbered, offset);
                if offset == 2 {
                    batch.attribute(KAFKA_OFFSET, "77");
                }
            }
            batch.finish()
        };
        let shared = Batch::concat([
            &read("10", KAFKA_OFFSET),
            &read("9", "other"),
            &read("9", KAFKA_OFFSET),
        ]);
        let origins = |batch| {
            let node = NodeSpec::new("node", Role::Processor);
            Session::detached(node, batch, Arc::new(MemoryState::default()), Time::default())
                .origins()
        };
        let found = origins(shared.clone());
        assert_eq!(found, origins(shared.iter().map(FlowFile::from).collect()));
        assert!(found.get(8) < found.get(0) && found.get(4) == Some(&[]));
    }
}
