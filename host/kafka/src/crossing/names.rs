//! The names of a crossing's topics. They are stored in Kafka, so the way they are made must never
//! change.

use headrace_connector::Crossing;

use crate::changelog::{self, LONGEST_NAME};
use crate::{digest, legal};

const PACKS: &str = "crossing";
const STATE: &str = "changelog";
const DIGITS: usize = 16;

/// Both begin as the group's changelogs do, so the rights on that prefix cover them. Both end in a
/// digest of the group and the node, so no other flow has them and they need no claim.
pub struct Names {
    pub packs: String,
    pub changelog: String,
}

impl Names {
    pub fn of(crossing: &Crossing) -> Self {
        Self::new(&super::home(crossing).group, &crossing.node)
    }

    pub fn new(group: &str, node: &str) -> Self {
        let mut start = changelog::usual_name(group, &legal(node));
        start.truncate(LONGEST_NAME - ".".len() - STATE.len() - "-".len() - DIGITS);
        let digits = digest([PACKS, group, node]);
        Self {
            packs: format!("{start}.{PACKS}-{digits}"),
            changelog: format!("{start}.{STATE}-{digits}"),
        }
    }
}

/// Whether this is the name of a topic that holds packs.
pub fn is_one(topic: &str) -> bool {
    let end = topic.rsplit('.').next().and_then(|last| last.split_once('-'));
    changelog::is_one(topic)
        && end.is_some_and(|(kind, digits)| kind == PACKS && digits.len() == DIGITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_fixed() {
        // The digits are those of `printf 'crossing\0billing:v1\0fresh\0' | sha256sum`.
        let Names { packs, changelog } = Names::new("billing:v1", "fresh");
        assert_eq!(packs, "headrace.state.billing_v1.fresh.crossing-b9b1770124e357b6");
        assert_eq!(changelog, "headrace.state.billing_v1.fresh.changelog-b9b1770124e357b6");
        assert!(is_one(&packs) && !is_one(&changelog));
    }

    #[test]
    fn groups_that_look_alike_have_different_names() {
        assert_ne!(Names::new("billing:v1", "n").packs, Names::new("billing_v1", "n").packs);
        assert_ne!(Names::new("a.b", "c").packs, Names::new("a", "b.c").packs);
    }

    #[test]
    fn any_group_and_node_give_names_that_kafka_allows() {
        let Names { packs, changelog } = Names::new(&"é".repeat(300), "größe");
        assert_eq!([packs, changelog].map(|name| crate::check_topic(&name)), [Ok(()), Ok(())]);
    }
}
