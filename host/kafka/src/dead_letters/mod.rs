//! Dead letters: the headers that a failed record gains, and reading a topic of them back.

mod client;
mod handled;
mod headers;
mod ledger;
mod reader;

use std::cell::RefCell;

use anyhow::anyhow;
use headrace_connector::dead_letters::{ClaimOutcome, DeadLetters, LetterId, LetterStream};
use rdkafka::error::RDKafkaErrorCode as Code;

use self::client::{Client, Span};
use self::handled::{Entry, Handled};
pub use self::headers::added_headers;
use self::ledger::Ledger;
use self::reader::Reader;
use crate::client::health::topic_trouble;
use crate::client::properties::Connection;

pub struct DeadLetterTopic {
    name: String,
    connection: Connection,
    /// The offsets that each partition had when this was opened.
    spans: Vec<Span>,
    uuid: String,
    ledger: RefCell<Ledger>,
}

impl DeadLetterTopic {
    pub fn open(connection: Connection, name: &str) -> anyhow::Result<Self> {
        let client = Client::connect(&connection)?;
        let missing = || anyhow!(topic_trouble(Code::UnknownTopicOrPartition, name, "Read"));
        let (id, spans) = client.survey(name)?.ok_or_else(missing)?;
        let offsets = spans.iter().map(|span| span.offsets.clone()).collect();
        let handled = Handled::new(id.uuid.clone(), offsets);
        let ledger = Ledger::open(client, connection.clone(), name, handled)?.into();
        Ok(Self { name: name.to_owned(), connection, spans, uuid: id.uuid, ledger })
    }
}

impl DeadLetters for DeadLetterTopic {
    fn name(&self) -> &str {
        &self.name
    }

    fn read(&self, ids: &[LetterId]) -> anyhow::Result<LetterStream> {
        let narrow = |span: &Span| {
            let own = ids.iter().filter(|id| id.partition == span.partition.number as u32);
            let (wanted, all) = (own.map(|id| id.offset), &span.offsets);
            let wanted = wanted.filter(|offset| all.contains(offset));
            let offsets = match ids {
                [] => all.clone(),
                _ => wanted.clone().min()?..wanted.max()? + 1,
            };
            (!offsets.is_empty()).then(|| Span { partition: span.partition.clone(), offsets })
        };
        let spans = self.spans.iter().filter_map(narrow).collect();
        let reader = Reader::start(Client::connect(&self.connection)?, spans)?;
        Ok(Box::new(reader.filter_map(|message| {
            message.map(|(id, batch)| headers::dead_letter(id, batch.get(0))).transpose()
        })))
    }

    fn is_handled(&self, id: LetterId) -> bool {
        self.ledger.borrow().handled.contains(id)
    }

    fn unsettled(&self) -> u64 {
        self.ledger.borrow().handled.unsettled()
    }

    fn claim(&self, claim: &str, ids: &[LetterId]) -> anyhow::Result<Vec<LetterId>> {
        let (mut ledger, letters) = (self.ledger.borrow_mut(), ids.iter().copied().collect());
        ledger.append(&Entry::Claim { claim: claim.into(), topic: self.uuid.clone(), letters })?;
        Ok(ledger.handled.won_by(claim))
    }

    fn settle(&self, claim: &str, outcome: ClaimOutcome) -> anyhow::Result<()> {
        self.ledger.borrow_mut().append(&match outcome {
            ClaimOutcome::Queued => Entry::Queued { claim: claim.into() },
            ClaimOutcome::Released => Entry::Released { claim: claim.into() },
        })
    }

    fn discard(&self, ids: &[LetterId]) -> anyhow::Result<()> {
        let (topic, letters) = (self.uuid.clone(), ids.iter().copied().collect());
        self.ledger.borrow_mut().append(&Entry::Dropped { topic, letters })
    }
}
