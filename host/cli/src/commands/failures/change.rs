//! `failures replay` and `failures drop`.

use anyhow::anyhow;
use headrace_plan::yaml::Document;
use headrace_store::{Claims, CommandAccess, Filter};
use hyper::Method;
use serde_json::json;

use super::letter_changes::{self, LetterReplay, Replayed};
use super::letters::Letters;
use super::selection::{Places, Selected, Selection};
use crate::admin::client::Client;
use crate::exit::{Error, OrBadInput, Outcome, Status};
use crate::{output, stored};

/// Send failed records back into the node that failed them
///
/// They wait in the data directory, with no attempts counted. A running flow takes them at once, and
/// otherwise the next `headrace run` does. They come after records that were read later, even those
/// with the same key. Input that a source could not read, such as a malformed CSV row, is left out.
/// A dead letter stays in its topic, and is replayed only once.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace failures replay flow.yaml --node decode --kind trap")]
pub struct Replay {
    #[command(flatten)]
    selection: Selection,
    /// Replay every failure, as when nothing is picked
    #[arg(long, conflicts_with_all = FILTERS)]
    all: bool,
    /// Send them into this node instead
    #[arg(long, value_name = "NODE")]
    to: Option<String>,
    /// Also send on the input that a source could not read, as the bytes that it is
    #[arg(long)]
    raw: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// Delete failed records for good
///
/// A dead letter stays in its topic, and is marked as handled.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace failures drop flow.yaml --kind invalid --until 7d")]
pub struct Remove {
    #[command(flatten)]
    selection: Selection,
    /// Drop every failure
    #[arg(long, conflicts_with_all = FILTERS)]
    all: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

const FILTERS: [&str; 8] = ["ids", "node", "kind", "since", "until", "origin", "text", "cause"];

impl Replay {
    pub fn run(self) -> Outcome {
        if self.selection.handled && self.selection.is_everything() && !self.all {
            return Err(Error::bad_input(anyhow!(
                "with --handled, records may be replayed a second time, so say which: give ids, a \
                 filter or --all"
            )));
        }
        let places = self.selection.open()?;
        let claims = self.take_claims(&places)?;
        let Some(selected) = self.selection.select(&places)? else {
            return self.report(&places, &Replayed::default(), "");
        };
        let access = places.access.as_ref().expect("failures or claims were found in it");
        let targets = self.targets(&selected)?;
        let running = access.is_running()?;
        let mut replayed = match selected.letters.zip(claims.as_ref()) {
            Some((letters, claims)) => self.replay_letters(letters, claims, running)?,
            None => Replayed::default(),
        };
        if let Some(store) = selected.store {
            self.replay_stored(store, &selected.filter, &mut replayed)?;
        }

        let unreadable =
            (replayed.unreadable > 0).then(|| why_unreadable_stays(replayed.unreadable));
        let mut obstacles: Vec<_> = replayed.explanations().chain(unreadable).collect();
        let refusal = obstacles.pop_if(|_| replayed.records == 0);
        obstacles.iter().for_each(|obstacle| tracing::warn!("{obstacle}"));
        if let Some(refusal) = refusal {
            return Err(Error::bad_input(anyhow!(refusal)));
        }
        tracing::warn!(
            "a replay is out of order: these records come after ones that were read later, even \
             those with the same key"
        );
        if replayed.may_wait {
            tracing::info!(
                "a record that needs its partition's state or transactions waits in {} until this \
                 host reads that partition",
                self.selection.location.path().display()
            );
        }
        let when = if running { "now" } else { "at the next `headrace run`" };
        self.report(&places, &replayed, &format!(", to enter `{targets}` {when}"))
    }

    /// Waits for other replays of dead letters into this data directory, and ends any that was interrupted.
    fn take_claims<'a>(&self, places: &'a Places) -> Result<Option<Claims<'a>>, Error> {
        let Some(letters) = &places.letters else { return Ok(None) };
        let Some(access) = &places.access else {
            return Err(Error::bad_input(anyhow!(
                "a replay goes through the data directory of one of the flow's hosts, and there is \
                 none at {}. Run this on a host, with the --data-dir that `run` was given",
                self.selection.location.path().display()
            )));
        };
        let claims = access.claims(letters.name())?;
        letter_changes::settle_claims(letters, &claims)?;
        Ok(Some(claims))
    }

    fn replay_letters(
        &self,
        letters: &Letters,
        claims: &Claims<'_>,
        running: bool,
    ) -> Result<Replayed, Error> {
        let ask = || Client::new(&self.selection.location)?.ask(Method::GET, &["lanes"]);
        let (open_lanes, to) = (running.then(ask).transpose()?, self.to.as_deref());
        Ok(LetterReplay { letters, claims, open_lanes, to, raw: self.raw }.run()?)
    }

    fn replay_stored(
        &self,
        store: &CommandAccess,
        filter: &Filter,
        replayed: &mut Replayed,
    ) -> Result<(), Error> {
        let part = |unreadable| Filter { unreadable, ..filter.clone() };
        if !self.raw {
            let unreadable = store.failures().count(&part(Some(true)))?;
            replayed.unreadable += unreadable.iter().map(|(.., count)| count).sum::<u64>();
        }
        let wanted = part((!self.raw).then_some(false));
        replayed.records += store.replay(&wanted, self.to.as_deref(), stored::now())?.records;
        Ok(())
    }

    fn report(&self, places: &Places, replayed: &Replayed, rest: &str) -> Outcome {
        let Replayed { records, unreadable, .. } = *replayed;
        if self.json {
            let mut report = json!({"replayed": records, "unreadable": unreadable});
            if places.letters.is_some() {
                report["left"] = json!(replayed.left());
            }
            output::print(report)?;
        } else {
            output::print(format_args!(
                "replayed {}{rest}",
                output::count(records as usize, "record")
            ))?;
        }
        Ok(Status::Done)
    }

    /// Records that were queued for a node that is gone would wait for ever.
    fn targets(&self, selected: &Selected) -> Result<String, Error> {
        let path = &self.selection.location.flow;
        let (_, flow) = Document::read(path).or_bad_input()?;
        let exists = |name: &str| {
            let sections = ["sources", "processors", "sinks"];
            sections.iter().any(|section| flow.or_null(section).get(name).is_some())
        };
        let mut targets = match &self.to {
            Some(to) => vec![to.as_str()],
            None => selected.nodes.iter().map(String::as_str).collect(),
        };
        // A source fails only what it cannot read, and that is left out.
        if self.to.is_none() && !self.raw {
            targets.retain(|name| flow.or_null("sources").get(name).is_none());
        }
        match targets.iter().find(|name| !exists(name)) {
            None => Ok(targets.join("`, `")),
            Some(name) => Err(Error::bad_input(anyhow!(
                "{} has no node `{name}`, so nothing was replayed. Name one with --to",
                path.display()
            ))),
        }
    }
}

impl Remove {
    pub fn run(self) -> Outcome {
        if self.selection.is_everything() && !self.all {
            return Err(Error::bad_input(anyhow!(
                "the failure store may hold the only copy of a record, so say which to drop: give \
                 ids, a filter or --all"
            )));
        }
        let (places, mut records) = (self.selection.open()?, 0);
        if let Some(Selected { store, letters, filter, .. }) = self.selection.select(&places)? {
            if let Some(store) = store {
                records += store.remove(&filter, stored::now())?.records;
            }
            records += letters.map_or(Ok(0), letter_changes::discard)?;
        }
        if self.json {
            output::print(json!({"dropped": records}))?;
        } else {
            output::print(format_args!("dropped {}", output::count(records as usize, "record")))?;
        }
        Ok(Status::Done)
    }
}

/// A row cannot be parsed again without its file, which has the header and the encoding. Sent on as
/// it is, it would reach nodes that expect what the source makes of a row.
pub fn why_unreadable_stays(failures: u64) -> String {
    format!(
        "a replay leaves {} in the store, as input that a source could not read. Correct that in a \
         file for the source to read, and drop it from the store. `headrace failures replay --raw` \
         sends it on unparsed",
        output::count(failures as usize, "failure")
    )
}
