use std::io::Write;

use headrace_sandbox::sanitize;

use crate::admin::client::Client;
use crate::admin::tap::{DEFAULT_RATE, MAX_RATE, Tapped};
use crate::exit::Outcome;
use crate::run::words;
use crate::stored::{Location, stream};

const AFTER_HELP: &str = "\
Example:
  headrace tap flow.yaml decode
  headrace tap flow.yaml decode.failure --limit 1 --json";

/// Print the records that a node of a running flow sends, as it sends them
///
/// A tap never slows the flow: records beyond its rate, or that are not read in time, are skipped
/// and counted. It goes on through reloads, and ends with the run.
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// The node, for all that it sends, or one of its relationships
    #[arg(value_name = "NODE[.RELATIONSHIP]")]
    target: String,
    /// Show at most so many records a second
    #[arg(long, value_name = "N", default_value_t = DEFAULT_RATE)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RATE)))]
    rate: u32,
    /// Stop after so many records
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// Print one JSON object a line, with the key, the headers and the attributes. `try` and
    /// `diff --input` read such lines
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let mut query = vec![("rate", self.rate.to_string())];
        let node = self.target.split_once('.').map_or(&*self.target, |(node, relationship)| {
            query.push(("relationship", relationship.to_owned()));
            node
        });
        query.extend(self.json.then(|| ("whole", true.to_string())));
        let client = Client::new(&self.location)?;
        let mut lines = client.follow(&["nodes", node, "tap"], &query)?;
        tracing::info!("tapping {}", self.target);

        stream(|out| {
            for _ in 0..self.limit.unwrap_or(usize::MAX) {
                let Some(line) = lines.next() else {
                    tracing::info!("the flow has stopped");
                    break;
                };
                if self.json {
                    out.write_all(&line)?;
                } else {
                    writeln!(out, "{}", describe(&serde_json::from_slice(&line)?))?;
                }
                out.flush()?;
            }
            Ok(())
        })
    }
}

fn describe(Tapped { relationship, skipped, record, .. }: &Tapped) -> String {
    let size = record.size;
    let content = match record.parts.as_ref().map(|parts| (&parts.content, parts.truncated)) {
        None => format!("({size} bytes, hidden: sensitive)"),
        Some((None, _)) => "(tombstone)".to_owned(),
        Some((Some(start), true)) => format!("{start}… ({size} bytes)"),
        Some((Some(content), false)) => content.clone(),
    };
    let origin = record.origin.as_deref().unwrap_or("-");
    let line = sanitize(&format!("{relationship}  {origin}  {content}"));
    match skipped {
        0 => line,
        _ => format!("({} skipped)\n{line}", words::records(*skipped)),
    }
}
