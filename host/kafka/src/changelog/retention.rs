//! Whether a changelog's settings keep state for as long as it is needed.

use std::collections::BTreeMap;

/// Kafka keeps a tombstone for a day by default. A cache that is older could miss a deletion.
pub const CACHE_LIFE_MS: i64 = 12 * 60 * 60 * 1000;

type Settings = BTreeMap<String, String>;

/// If Kafka deletes a topic's messages for their age or size, returns the settings that say so.
pub fn deletes(settings: &Settings) -> Option<String> {
    let policy = settings.get("cleanup.policy").filter(|policy| policy.contains("delete"))?;
    let is_limited = |name: &&str| settings.get(*name).is_none_or(|value| !value.starts_with('-'));
    let limit = ["retention.ms", "retention.bytes"].into_iter().find(is_limited)?;
    let value = settings.get(limit).map(|value| format!(" and `{limit}={value}`"));
    Some(format!("`cleanup.policy={policy}`{}", value.unwrap_or_default()))
}

/// For how long a cache of the topic can be brought up to date: half the life of a tombstone.
pub fn cache_life_ms(settings: &Settings) -> i64 {
    let tombstones = settings.get("delete.retention.ms").and_then(|ms| ms.parse::<i64>().ok());
    tombstones.map_or(CACHE_LIFE_MS, |ms| CACHE_LIFE_MS.min(ms / 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deletes_with(policy: &str, ms: &str, bytes: &str) -> Option<String> {
        let settings =
            [("cleanup.policy", policy), ("retention.ms", ms), ("retention.bytes", bytes)];
        deletes(&settings.map(|(name, value)| (name.into(), value.into())).into())
    }

    #[test]
    fn a_topic_keeps_state_if_it_is_only_compacted_or_has_no_limits() {
        assert_eq!(deletes_with("compact", "1000", "1000"), None);
        assert_eq!(deletes_with("delete", "-1", "-1"), None);
        assert_eq!(
            deletes_with("compact,delete", "1000", "-1").as_deref(),
            Some("`cleanup.policy=compact,delete` and `retention.ms=1000`")
        );
        assert_eq!(
            deletes_with("delete", "-1", "1000").as_deref(),
            Some("`cleanup.policy=delete` and `retention.bytes=1000`")
        );
    }

    #[test]
    fn a_cache_does_not_outlive_the_tombstones() {
        let life = |ms: &str| cache_life_ms(&[("delete.retention.ms".into(), ms.into())].into());
        assert_eq!((life("60000"), life("604800000")), (30_000, CACHE_LIFE_MS));
    }
}
