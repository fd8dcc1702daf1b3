//! The Kafka sink, exactly once. It writes nothing: its records go into their lane's cut, and the
//! source writes them in the transaction that commits it.

use std::sync::Arc;

use headrace_connector::dead_letters::Sender;
use headrace_connector::{Delivery, Sink, Template};
use headrace_core::RecordError;

use super::at_least_once::AtLeastOnceSink;
use crate::check_topic;

pub struct ExactlyOnceSink {
    topic: Template,
    /// Writes the records that fail on their way to a table, since their source has no transactions.
    direct: AtLeastOnceSink,
}

/// What the source needs to write a sink's records. The flow carries it as text.
pub struct Destination {
    pub topic: Template,
    pub sender: Option<Sender>,
}

impl Destination {
    fn encode(topic: &Template, sender: Option<Sender>) -> Arc<str> {
        serde_json::json!([topic.as_str(), sender]).to_string().into()
    }

    pub fn decode(text: &str) -> Self {
        let (topic, sender) = serde_json::from_str(text).expect("a sink has encoded it");
        Self { topic, sender }
    }
}

impl Sink for ExactlyOnceSink {
    fn write(&mut self, deliveries: Vec<Delivery>) {
        let (direct, deliveries): (Vec<_>, Vec<_>) =
            deliveries.into_iter().partition(|it| it.session().comes_from_table_source());
        self.direct.write(direct);
        deliveries.into_iter().for_each(|delivery| self.leave_to_source(delivery));
    }
}

impl ExactlyOnceSink {
    pub fn new(topic: Template, direct: AtLeastOnceSink) -> Self {
        Self { topic, direct }
    }

    fn leave_to_source(&self, mut delivery: Delivery) {
        let rows = 0..delivery.batch().len();
        let destination = Destination::encode(&self.topic, self.direct.sender(&delivery));
        if !delivery.leave_to_source(&destination) {
            // These records come from the data directory, where an earlier run stored them.
            let reason = "only records of a Kafka source can be written exactly once";
            return delivery.unavailable(reason, None);
        }
        if self.topic.literal().is_some() && !delivery.session().has_earlier_refusals() {
            return delivery.written(rows);
        }
        for row in rows {
            match self.fault(&delivery, row) {
                None => delivery.written([row]),
                Some(error) => {
                    if delivery.refuse(row, error) {
                        break;
                    }
                }
            }
        }
    }

    /// Why the record would make its transaction fail.
    fn fault(&self, delivery: &Delivery, row: usize) -> Option<RecordError> {
        let topic = match self.topic.render(delivery.batch().get(row)) {
            Ok(topic) => topic,
            Err(error) => return Some(error),
        };
        let bad_name = check_topic(&topic).err().map(RecordError::invalid);
        bad_name.or_else(|| delivery.session().earlier_refusal(row, &topic))
    }
}
