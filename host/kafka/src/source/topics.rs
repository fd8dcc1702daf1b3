//! A source's `topics`: names and patterns.
//!
//! Patterns are matched here, and the group is only ever told names. Left to librdkafka, a pattern
//! would mean different things under the two group protocols: the broker, which matches for the
//! newer one, wants it to cover the whole name and cannot be told to leave out changelogs.

use std::collections::BTreeSet;

use anyhow::{Context as _, anyhow, ensure};
use regex::bytes::{Regex, RegexBuilder};

use crate::changelog;
use crate::{KafkaSourceConfig, check_topic, digest};

#[derive(Clone)]
pub struct Topics {
    pub entries: Vec<Entry>,
    /// The patterns of `topic.blacklist`. Like a changelog, a topic that matches one is read only
    /// if it is named.
    hidden: Vec<Regex>,
}

/// One name or pattern.
#[derive(Clone)]
pub struct Entry {
    pub text: String,
    pattern: Option<Regex>,
}

impl Topics {
    pub fn of_config(config: &KafkaSourceConfig) -> anyhow::Result<Self> {
        let blacklist = config.config.get("topic.blacklist").map_or("", |it| it.expose());
        Self::parse(&config.topics, blacklist)
    }

    /// `blacklist` is librdkafka's `topic.blacklist`: patterns, with commas between them.
    fn parse(topics: &[String], blacklist: &str) -> anyhow::Result<Self> {
        ensure!(!topics.is_empty(), "`topics` is empty");
        for (index, topic) in topics.iter().enumerate() {
            ensure!(!topics[..index].contains(topic), "`topics` has {topic} twice");
        }
        let entries = topics.iter().map(|text| Entry::parse(text)).collect::<anyhow::Result<_>>();
        let hidden = blacklist.split(',').filter(|pattern| !pattern.is_empty());
        let hidden = hidden.map(compile).collect::<anyhow::Result<_>>();
        Ok(Self {
            entries: entries.context("`topics`")?,
            hidden: hidden.context("`config`: `topic.blacklist`")?,
        })
    }

    /// The entries that are names of topics, and not patterns.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|entry| entry.pattern.is_none()).map(|entry| &*entry.text)
    }

    pub fn has_patterns(&self) -> bool {
        self.entries.iter().any(|entry| entry.pattern.is_some())
    }

    /// Whether this entry makes the source read `topic`.
    pub fn brings(&self, entry: &Entry, topic: &str) -> bool {
        let matches = |pattern: &Regex| pattern.is_match(topic.as_bytes());
        match &entry.pattern {
            Some(pattern) => {
                matches(pattern) && !changelog::is_one(topic) && !self.hidden.iter().any(matches)
            }
            None => entry.text == topic,
        }
    }

    /// The topics to read, given those that exist. A named topic is included even if it does not exist.
    pub fn select(&self, existing: &[String]) -> BTreeSet<String> {
        let is_wanted = |topic: &&String| self.entries.iter().any(|it| self.brings(it, topic));
        existing.iter().filter(is_wanted).cloned().chain(self.names().map(String::from)).collect()
    }

    /// The patterns that select none of these topics.
    pub fn unmatched(&self, topics: &BTreeSet<String>) -> Vec<String> {
        let is_unmatched = |entry: &&Entry| !topics.iter().any(|topic| self.brings(entry, topic));
        self.entries.iter().filter(is_unmatched).map(|entry| entry.text.clone()).collect()
    }

    /// A digest of the entries, which does not depend on their order.
    pub fn digest(&self) -> String {
        digest(self.entries.iter().map(|entry| &*entry.text).collect::<BTreeSet<_>>())
    }
}

impl Entry {
    fn parse(text: &str) -> anyhow::Result<Self> {
        let pattern = text.starts_with('^').then(|| compile(text)).transpose()?;
        if pattern.is_none() {
            check_topic(text).map_err(|cause| {
                anyhow!("{cause}. Give several topics as a list; a pattern starts with `^`")
            })?;
        }
        Ok(Self { text: text.to_owned(), pattern })
    }
}

fn compile(pattern: &str) -> anyhow::Result<Regex> {
    // The names of topics are ASCII.
    Ok(RegexBuilder::new(pattern).unicode(false).build()?)
}

#[cfg(test)]
impl Topics {
    pub fn of(topics: &[&str]) -> Self {
        Self::parse(&topics.iter().map(ToString::to_string).collect::<Vec<_>>(), "").unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(topics: &Topics) -> Vec<String> {
        let existing = ["ord-1", "ord-eu", "old-ord-2", "headrace.state.g.ord-1"].map(String::from);
        let existing = [&existing[..], &[crate::crossing::Names::new("g", "ord").packs]].concat();
        topics.select(&existing).into_iter().collect()
    }

    #[test]
    fn a_pattern_need_not_cover_the_whole_name() {
        assert_eq!(selected(&Topics::of(&["^ord-"])), ["ord-1", "ord-eu"]);
        assert_eq!(selected(&Topics::of(&[r"^ord-\d$", "late"])), ["late", "ord-1"]);
        assert_eq!(selected(&Topics::of(&["^ord-[[:alpha:]]+"])), ["ord-eu"]);
    }

    #[test]
    fn no_pattern_brings_a_changelog_a_crossing_or_a_blacklisted_topic() {
        let topics = Topics::parse(&["^.*ord".into()], "eu$,^old").unwrap();
        assert_eq!(selected(&topics), ["ord-1"]);
    }

    #[test]
    fn patterns_that_match_nothing_are_named() {
        let topics = Topics::of(&["^ord-", "^pay-", "late"]);
        assert_eq!(topics.unmatched(&topics.select(&["ord-1".into()])), ["^pay-"]);
    }

    #[test]
    fn the_digest_ignores_the_order_of_entries() {
        assert_eq!(Topics::of(&["a", "b"]).digest(), Topics::of(&["b", "a"]).digest());
        assert_ne!(Topics::of(&["a", "b"]).digest(), Topics::of(&["ab"]).digest());
    }
}
