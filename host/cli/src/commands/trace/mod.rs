pub mod json;
mod text;
pub mod words;

use std::io::Write;

use anyhow::anyhow;
use headrace_core::{FlowFileId, Origin};
use headrace_store::{CommandAccess, Filter, Unfold, Wanted};

use crate::exit::{Error, Outcome};
use crate::stored::{Location, stream};

const AFTER_HELP: &str = "\
Example:
  headrace trace flow.yaml orders/3@1042
  headrace trace flow.yaml --file orders.csv --line 17
  headrace trace flow.yaml --failure 7";

const WHAT: [&str; 6] = ["record", "topic", "file", "failure", "flowfile", "tick"];

/// Print where one record and its descendants ended, and all that happened on the way
///
/// This reads the flow's provenance, whether or not the flow is running.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(group(clap::ArgGroup::new("what").args(WHAT).required(true)))]
#[command(override_usage = "headrace trace [OPTIONS] <FLOW> <RECORD>")]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// TOPIC/PARTITION@OFFSET or FILE:LINE, as logs and `failures list` name a record
    record: Option<String>,
    /// The Kafka topic that the record was read from
    #[arg(long, requires_all = ["partition", "offset"])]
    topic: Option<String>,
    /// Its partition
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<u32>,
    /// Its offset
    #[arg(long, value_name = "N", requires = "topic")]
    offset: Option<u64>,
    /// The file that the record was read from
    #[arg(long, value_name = "PATH")]
    file: Option<String>,
    /// The line on which it starts, counting from 1, unless the file was read whole
    #[arg(long, value_name = "N", requires = "file")]
    line: Option<u64>,
    /// Trace exactly the record that the failure store has under this id
    #[arg(long, value_name = "ID")]
    failure: Option<u64>,
    /// Trace exactly this flowfile, as `tap --json` and the console's links name one
    #[arg(long, value_name = "ID")]
    flowfile: Option<u64>,
    /// Trace the latest tick of this node instead
    #[arg(long, value_name = "NODE")]
    tick: Option<String>,
    /// Show this piece of a split too, even if it went the way of another
    #[arg(long, value_name = "N")]
    piece: Option<usize>,
    /// Show every piece and every retry
    #[arg(long, conflicts_with = "piece")]
    all: bool,
    /// Print one JSON object a line for each event
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let nothing = || anyhow!("no provenance has been recorded for this flow");
        let access = self.location.open_data()?.ok_or_else(nothing)?;
        let wanted = self.wanted(&access)?;
        let provenance = access.provenance()?.ok_or_else(nothing)?;
        let trace = provenance.trace(&wanted)?;
        if trace.events.is_empty() {
            return Err(anyhow!(words::why_not_found(&provenance, &wanted)?).into());
        }
        let unfold = match self.piece {
            _ if self.all => Unfold::Everything,
            piece => piece.map_or(Unfold::Nothing, Unfold::Piece),
        };
        stream(|out| {
            if !self.json {
                return Ok(text::write(&trace, unfold, out)?);
            }
            let mut events = trace.events.iter().enumerate();
            Ok(events
                .try_for_each(|(index, event)| writeln!(out, "{}", json::event(index, event)))?)
        })
    }

    fn wanted(&self, access: &CommandAccess) -> Result<Wanted, Error> {
        if let Some(id) = self.failure {
            let found =
                access.failures().latest(&Filter { ids: vec![id], ..Filter::default() }, 1)?;
            let missing = anyhow!("there is no failure {id}: it may have been replayed or dropped");
            let failure = found.first().ok_or_else(|| Error::bad_input(missing))?;
            return Ok(Wanted::FlowFile(failure.flowfile));
        }
        let kafka = self.topic.as_ref().zip(self.partition).zip(self.offset);
        let origin = (self.record.as_deref().and_then(Origin::parse))
            .or(kafka.map(|((topic, partition), offset)| Origin::kafka(topic, partition, offset)))
            .or(self.file.as_ref().and_then(|path| Origin::file(path, self.line)));
        (origin.map(Wanted::Origin))
            .or(self.flowfile.map(|id| Wanted::FlowFile(FlowFileId(id))))
            .or(self.tick.clone().map(|node| Wanted::Tick { node }))
            .ok_or_else(|| {
                Error::bad_input(anyhow!("name a record, such as orders/3@1042 or orders.csv:17"))
            })
    }
}
