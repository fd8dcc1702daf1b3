use headrace_core::{HostFault, MemoryState};
use parking_lot::Mutex;

use super::*;

#[derive(Default)]
struct MemoryBookmarks(Mutex<Saved>);

impl Bookmarks for MemoryBookmarks {
    fn load(&self) -> Result<Vec<(String, Vec<u8>)>, HostFault> {
        Ok(self.0.lock().clone().into_iter().collect())
    }

    fn save(&self, changes: &[(String, Option<Vec<u8>>)]) -> Result<(), HostFault> {
        for (name, value) in changes.iter().cloned() {
            match value {
                Some(value) => self.0.lock().insert(name, value),
                None => self.0.lock().remove(&name),
            };
        }
        Ok(())
    }
}

fn input() -> PartitionId {
    PartitionId { topic: "orders".into(), number: 0 }
}

fn log() -> Changelog {
    let name = "headrace.state.g.orders".into();
    Changelog { name, id: TopicId::of("first"), cache_life_ms: 1_000_000 }
}

/// It has one key stored.
fn cache() -> Cache {
    let (state, bookmarks) = (Arc::new(MemoryState::default()), Arc::<MemoryBookmarks>::default());
    let writes = vec![Write { key: "k".into(), value: Some("v".into()), expires_ms: None }];
    state.store(&[Writes { scope: scope("node", &input()), writes: writes.into() }], 0).unwrap();
    Cache {
        group: "g".into(),
        crossing_log: None,
        nodes: vec!["node".into()],
        behind_queues: Vec::new(),
        state,
        bookmarks,
    }
}

fn clean_at(offset: u64) -> Cache {
    let cache = cache();
    cache.bookmarks.save(&cache.mark_of_copy(&input(), &log(), offset)).unwrap();
    cache
}

fn plan(cache: &Cache, log: &Changelog, last_state: Option<StateHome>) -> Plan {
    let plan =
        cache.prepare(&[Situation { input: &input(), log, end: 10, last_state }]).unwrap()[0];
    assert_eq!(cache.has_state(&input()).unwrap(), plan != Plan::Reload);
    plan
}

#[test]
fn a_cache_is_trusted_again_after_a_crash() {
    let cache = clean_at(7);
    assert_eq!(plan(&cache, &log(), None), Plan::Resume(7));
    assert_eq!(plan(&cache, &log(), None), Plan::Resume(7));
}

#[test]
fn a_cache_is_wiped_if_it_is_of_another_topic_or_too_old_or_ahead_or_lacks_a_node() {
    let replaced = Changelog { id: TopicId::of("second"), ..log() };
    assert_eq!(plan(&clean_at(7), &replaced, None), Plan::Reload);
    assert_eq!(plan(&clean_at(7), &Changelog { cache_life_ms: 0, ..log() }, None), Plan::Reload);
    assert_eq!(plan(&clean_at(11), &log(), None), Plan::Reload);
    let grown = Cache { nodes: vec!["node".into(), "added".into()], ..clean_at(7) };
    assert_eq!(plan(&grown, &log(), None), Plan::Reload);
}

#[test]
fn local_state_overwrites_the_changelog_only_if_the_last_owner_kept_its_state_locally() {
    let cache = clean_at(7);
    cache.mark_local([&input()].into_iter()).unwrap();
    assert_eq!(plan(&cache, &log(), Some(StateHome::Local)), Plan::Overwrite);
    assert_eq!(plan(&cache, &log(), Some(StateHome::Changelog)), Plan::Merge);
    assert_eq!(plan(&cache, &log(), None), Plan::Merge);

    cache.mark_cached(&input(), &log()).unwrap();
    assert_eq!(plan(&cache, &log(), Some(StateHome::Local)), Plan::Reload);
}

#[test]
fn unmarked_state_is_local_only_where_no_changelog_was_ever_used() {
    assert_eq!(plan(&cache(), &log(), None), Plan::Reload);
    let never_cached = cache();
    never_cached.note_never_cached().unwrap();
    assert_eq!(plan(&never_cached, &log(), None), Plan::Merge);
}

#[test]
fn a_clean_cache_of_the_first_release_is_kept_only_if_another_flow_has_its_changelog() {
    let released = || {
        let cache = cache();
        let clean = br#"{"offset":7,"at_ms":1,"nodes":["node"]}"#.to_vec();
        cache.bookmarks.save(&[("headrace.state.g.orders/0".into(), Some(clean))]).unwrap();
        cache.note_never_cached().unwrap();
        cache
    };
    assert_eq!(plan(&released(), &log(), None), Plan::Reload);
    let moved = Changelog { name: changelog::unique_name("g", "orders").into(), ..log() };
    assert_eq!(plan(&released(), &moved, None), Plan::Merge);
}

#[test]
fn a_changelog_counts_as_used_only_by_the_group_that_used_it() {
    let cache = clean_at(7);
    assert!(cache.has_used("orders", &log().id).unwrap());
    assert!(!cache.has_used("orders", &TopicId::of("second")).unwrap());
    assert!(!Cache { group: "other".into(), ..cache }.has_used("orders", &log().id).unwrap());
}
