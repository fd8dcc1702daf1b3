//! Putting the flow's events into the log, without repeating itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_core::{Consequence, Event, Trouble};
use headrace_sandbox::sanitize;
use humantime::format_duration;
use parking_lot::Mutex;

use super::Observer;

/// A node may say this many things on one subject in each window. The rest are counted.
const BURST: usize = 5;
const WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Journal(Mutex<BTreeMap<(Arc<str>, &'static str), Subject>>);

struct Subject {
    since: Instant,
    said: usize,
    unsaid: usize,
    /// The last message that was given in full.
    last: Option<Arc<str>>,
}

impl Observer for Journal {
    fn observe(&self, event: &Event) {
        match event {
            Event::Trouble(trouble) => self.trouble(trouble),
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
            Event::Fault { node, fault } => {
                if self.admit(node, "faults of the host") {
                    tracing::error!(%node, "its records stay queued, because {}", sanitize(&fault.0));
                }
            }
            Event::Step(_) | Event::Finished { .. } => {}
        }
    }
}

impl Journal {
    pub fn waiting(&self, node: &Arc<str>, reason: Option<&str>) {
        match reason {
            _ if !self.admit(node, "waits") => {}
            Some(reason) => tracing::warn!(%node, "waiting: {}", sanitize(reason)),
            None => tracing::info!(%node, "no longer waiting"),
        }
    }

    /// Says how much was left out.
    pub fn summarize(&self) {
        self.0
            .lock()
            .iter_mut()
            .for_each(|((node, about), subject)| subject.summarize(node, about));
    }

    fn trouble(&self, Trouble { node, error, origin, records, consequence }: &Trouble) {
        let (kind, cause) = (error.kind, sanitize(&error.message));
        let origin =
            origin.as_ref().map(|origin| tracing::field::display(sanitize(&origin.to_string())));
        let what = if *records == 1 {
            "the record".to_owned()
        } else {
            format!("a group of {records} records")
        };
        match *consequence {
            // Each half fails with the same message, which is worth reading once.
            Consequence::Narrowing if !self.is_news(node, &error.message) => {}
            Consequence::Narrowing if *records == 0 && self.admit(node, "failed batches") => {
                tracing::warn!(%node, %kind, "a trigger failed after it had committed all its records: {cause}");
            }
            Consequence::Narrowing if *records > 0 && self.admit(node, "failed batches") => {
                tracing::warn!(%node, %kind, "a batch failed, and is searched for the record at fault: {cause}");
            }
            Consequence::Retry { attempts, penalty, held } if self.admit(node, "penalties") => {
                let (held, penalty) =
                    (if held { "is held, and " } else { "" }, format_duration(penalty));
                let attempt = attempts.max(1);
                tracing::warn!(%node, origin, %kind, attempt, "{what} {held}waits out a penalty of {penalty}: {cause}");
            }
            Consequence::Failed { attempts } if self.admit(node, "failed records") => {
                tracing::error!(%node, origin, %kind, attempt = attempts, "{what} goes to failure: {cause}");
            }
            Consequence::TickDropped if self.admit(node, "failed ticks") => {
                tracing::warn!(%node, %kind, "a tick failed, and is dropped: {cause}");
            }
            _ => {}
        }
    }

    fn is_news(&self, node: &Arc<str>, message: &Arc<str>) -> bool {
        self.with(node, "failed batches", |subject| {
            subject.last.replace(message.clone()).as_ref() != Some(message)
        })
    }

    /// Whether the node may say one more thing on this subject now.
    fn admit(&self, node: &Arc<str>, about: &'static str) -> bool {
        self.with(node, about, |subject| {
            if subject.since.elapsed() >= WINDOW {
                subject.summarize(node, about);
                (subject.since, subject.said) = (Instant::now(), 0);
            }
            let admitted = subject.said < BURST;
            *(if admitted { &mut subject.said } else { &mut subject.unsaid }) += 1;
            admitted
        })
    }

    fn with<T>(
        &self,
        node: &Arc<str>,
        about: &'static str,
        change: impl FnOnce(&mut Subject) -> T,
    ) -> T {
        let new = || Subject { since: Instant::now(), said: 0, unsaid: 0, last: None };
        change(self.0.lock().entry((node.clone(), about)).or_insert_with(new))
    }
}

impl Subject {
    fn summarize(&mut self, node: &str, about: &str) {
        let unsaid = std::mem::take(&mut self.unsaid);
        if unsaid > 0 {
            tracing::warn!(%node, "{unsaid} more messages about {about} were left out");
        }
    }
}
