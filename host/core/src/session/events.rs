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
        for origin in self.batch().iter().map(|record| record.origin()) {
            column.push_with(|bytes| origin.iter().for_each(|it| write_sortable(it, bytes)));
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
fn write_sortable(Origin { name, part, number, .. }: &Origin, bytes: &mut Vec<u8>) {
    bytes.extend(name.bytes().chain([0]));
    match part.parse::<u32>() {
        Ok(partition) => bytes.extend([0].into_iter().chain(partition.to_be_bytes())),
        Err(_) => bytes.extend([1].into_iter().chain(part.bytes()).chain([0])),
    }
    bytes.extend(number.unwrap_or(0).to_be_bytes());
}
