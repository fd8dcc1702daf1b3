//! Putting the flow's events into the log, without repeating itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_core::{Consequence, Event, RecordError, Trouble};
use headrace_sandbox::sanitize;
use humantime::format_duration;
use parking_lot::Mutex;

use super::Observer;

/// How many messages a node may log on one subject in each window. Further ones are only counted.
const BURST: usize = 5;
const WINDOW: Duration = Duration::from_secs(30);

const FAILED: &str = "failed records";
const PENALTIES: &str = "penalties";
const BATCHES: &str = "failed batches";

type Key = (Arc<str>, &'static str);

#[derive(Default)]
pub(crate) struct Journal(Arc<Mutex<BTreeMap<Key, Subject>>>);

/// What one node has logged, and what was left out, on one subject in the current window.
struct Subject {
    since: Instant,
    said: usize,
    /// How much was left out of the log. For failures and penalties this counts records, and
    /// otherwise messages.
    unsaid: usize,
    /// The last cause that was left out. The summary shows it, since it may still apply.
    last_unsaid: Option<String>,
    /// The last message of a failed batch.
    last: Option<Arc<str>>,
}

impl Observer for Journal {
    fn observe(&self, event: &Event) {
        match event {
            Event::Trouble(trouble) => self.trouble(trouble),
            Event::Untold { node, failed, penalized } => {
                self.leave_out(node, FAILED, *failed, None);
                self.leave_out(node, PENALTIES, *penalized, None);
            }
            Event::Waiting { node, reason } => self.waiting(node, Some(reason)),
            Event::Resumed { node } => self.waiting(node, None),
            Event::Backoff { node, duration } => {
                tracing::debug!(%node, "backing off for {}", format_duration(*duration));
            }
            Event::Broken { node, records, .. } => tracing::error!(
                %node,
                "the plugin is taken to be broken: {records} records in a row have trapped. \
                 Records stay queued until one gets through or the plugin is replaced"
            ),
            Event::Recovered { node } => {
                tracing::info!(%node, "a record got through, so the plugin is in use again")
            }
            Event::RolledBack { node, rollback, plugin, error } => {
                let (plugin, cause) =
                    (plugin.as_deref().unwrap_or_default(), example(error.as_ref()));
                tracing::warn!(
                    %node,
                    "rolled back to its previous version {rollback}. It runs {plugin} until its files \
                     change or the run ends{cause}"
                );
            }
            Event::FailedProbation { node, score, barrier, error } => tracing::error!(
                %node,
                "the node is broken, because {score}. It cannot be rolled back, since {barrier}. \
                 Records stay queued until the version is replaced, or the node has `probation: off`{}",
                example(error.as_ref())
            ),
            Event::Fault { node, fault } => {
                if self.admit(node, "faults of the host", 1, &fault.0) {
                    tracing::error!(%node, "its records stay queued, because {}", sanitize(&fault.0));
                }
            }
            // The summary would later show a cause that was left out, and that cause may quote a
            // record that is now sensitive.
            Event::BecameSensitive { node } => {
                let mut subjects = self.0.lock();
                let own = subjects.iter_mut().filter(|((owner, _), _)| owner == node);
                own.for_each(|(_, subject)| subject.last_unsaid = None);
            }
            Event::Step(_) | Event::Finished { .. } => {}
        }
    }
}

/// A sentence to end a message with, about one of the errors of a version that was rejected.
fn example(error: Option<&RecordError>) -> String {
    error.map(|error| format!(". One error: {}", sanitize(&error.to_string()))).unwrap_or_default()
}

impl Journal {
    fn waiting(&self, node: &Arc<str>, reason: Option<&str>) {
        match reason {
            _ if !self.admit(node, "waits", 1, reason.unwrap_or("no longer waiting")) => {}
            Some(reason) => tracing::warn!(%node, "waiting: {}", sanitize(reason)),
            None => tracing::info!(%node, "no longer waiting"),
        }
    }

    /// Logs how many messages were left out, for each node and subject.
    pub fn summarize(&self) {
        self.0.lock().iter_mut().for_each(|(key, subject)| subject.summarize(key));
    }

    fn trouble(&self, Trouble { node, error, origin, records, consequence, .. }: &Trouble) {
        let (kind, cause) = (error.kind, sanitize(&error.message));
        let origin =
            origin.as_ref().map(|origin| tracing::field::display(sanitize(&origin.to_string())));
        let what = if *records == 1 {
            "the record".to_owned()
        } else {
            format!("a group of {records} records")
        };
        let admit = |about, count| self.admit(node, about, count, &cause);
        match *consequence {
            // A failed batch is halved to find the record at fault. Each half repeats the message,
            // so it is logged only once.
            Consequence::Narrowing if !self.is_news(node, &error.message) => {}
            Consequence::Narrowing if *records == 0 && admit(BATCHES, 1) => {
                tracing::warn!(%node, %kind, "a trigger failed after it had committed all its records: {cause}");
            }
            Consequence::Narrowing if *records > 0 && admit(BATCHES, 1) => {
                tracing::warn!(%node, %kind, "a batch failed, and is searched for the record at fault: {cause}");
            }
            Consequence::Retry { attempts, penalty, held } if admit(PENALTIES, *records) => {
                let (held, penalty) =
                    (if held { "is held, and " } else { "" }, format_duration(penalty));
                let attempt = attempts.max(1);
                tracing::warn!(%node, origin, %kind, attempt, "{what} {held}waits out a penalty of {penalty}: {cause}");
            }
            Consequence::Failed { attempts } if admit(FAILED, *records) => {
                tracing::error!(%node, origin, %kind, attempt = attempts, "{what} goes to failure: {cause}");
            }
            Consequence::TickDropped if admit("failed ticks", 1) => {
                tracing::warn!(%node, %kind, "a tick failed, and is dropped: {cause}");
            }
            _ => {}
        }
    }

    fn is_news(&self, node: &Arc<str>, message: &Arc<str>) -> bool {
        self.with(node, BATCHES, |subject| {
            subject.last.replace(message.clone()).as_ref() != Some(message)
        })
    }

    /// Whether the node may say one more thing on this subject now. If not, it is counted.
    fn admit(&self, node: &Arc<str>, about: &'static str, count: usize, cause: &str) -> bool {
        let admitted = self.with(node, about, |subject| {
            if subject.since.elapsed() >= WINDOW {
                subject.summarize(&(node.clone(), about));
                (subject.since, subject.said) = (Instant::now(), 0);
            }
            subject.said += 1;
            subject.said <= BURST
        });
        if !admitted {
            self.leave_out(node, about, count, Some(cause));
        }
        admitted
    }

    fn leave_out(&self, node: &Arc<str>, about: &'static str, count: usize, cause: Option<&str>) {
        let first_in_window = self.with(node, about, |subject| {
            subject.unsaid += count;
            subject.last_unsaid = cause.map(str::to_owned).or(subject.last_unsaid.take());
            (count > 0 && subject.unsaid == count).then_some(subject.since + WINDOW)
        });
        let Some(end) = first_in_window else { return };
        // A timer logs the summary when the window ends. Otherwise a node that logs nothing more
        // would have its count shown only at the end of the run.
        let (subjects, key) = (self.0.clone(), (node.clone(), about));
        let _ = headrace_threads::spawn("journal", move || {
            std::thread::sleep(end.saturating_duration_since(Instant::now()));
            subjects.lock().entry(key.clone()).and_modify(|subject| subject.summarize(&key));
        });
    }

    fn with<T>(
        &self,
        node: &Arc<str>,
        about: &'static str,
        change: impl FnOnce(&mut Subject) -> T,
    ) -> T {
        let new =
            || Subject { since: Instant::now(), said: 0, unsaid: 0, last_unsaid: None, last: None };
        change(self.0.lock().entry((node.clone(), about)).or_insert_with(new))
    }
}

impl Subject {
    fn summarize(&mut self, (node, about): &Key) {
        let last = self.last_unsaid.take().map(|cause| format!(". The last: {}", sanitize(&cause)));
        let unsaid = std::mem::take(&mut self.unsaid);
        if unsaid > 0 {
            tracing::warn!(%node, "{about} that were not logged: {unsaid}{}", last.unwrap_or_default());
        }
    }
}
