//! Starting while the registry is down, and what is damaged on either side.

use headrace_tests::registry::WITH_PASSWORD;

use super::*;

#[test]
fn a_restart_works_with_the_registry_down_or_hanging() {
    let (mut registry, host) = (Registry::started(), Host::new());
    let prod = registry.reference("probe:prod");
    let pinned = host.push("one", &prod);
    host.flow(&prod, "").runs("one");

    registry.freeze();
    host.runs("one").says(&format!("so it stays {pinned} from the cache")).says("did not answer");
    registry.stop();
    host.runs("one").says("WARN").says("Connection refused");
    assert!(!host.flow(&pinned, "").runs("one").stderr.contains("WARN"));

    // Status 1 has a supervisor try again, which status 2 would not.
    Host::new().flow(&prod, "").start().finish().exits(1).says("cannot reach 127.0.0.1");
    host.headrace(&["push", &prod, &registry.reference("probe:next")]).exits(1).says("cannot pull");
}

#[test]
fn the_cache_does_not_stand_in_for_a_tag_that_is_denied_or_deleted() {
    let (mut registry, host) = (Registry::started(), Host::new());
    let prod = registry.reference("probe:prod");
    let pinned = host.push("one", &prod);
    host.flow(&prod, "").runs("one");

    registry.start(WITH_PASSWORD);
    host.start().finish().exits(2).says("the registry asks for credentials");
    registry.start(&[]);
    curl(&registry, &format!("probe/manifests/{}", manifest_digest(&pinned)), &["-X", "DELETE"]);
    host.start().finish().exits(2).says("the registry has no tag `prod`").says("flow.yaml:4:");
    registry.stop();
    host.start().finish().exits(1).says("cannot reach");
}

#[test]
fn what_is_damaged_in_the_cache_is_pulled_again_and_never_run() {
    let (mut registry, host) = (Registry::started(), Host::new());
    let prod = registry.reference("probe:prod");
    let pinned = host.push("one", &prod);
    let blobs = [manifest_digest(&pinned), &digest(probe::version("one"))].map(Host::cached);
    host.flow(&prod, "").runs("one");

    for (blob, reference) in blobs.iter().flat_map(|blob| [(blob, &prod), (blob, &pinned)]) {
        let whole = host.project.bytes(blob);
        damage(&host.project, blob);
        host.flow(reference, "").runs("one").says("is damaged");
        assert!(host.project.bytes(blob) == whole);
    }
    registry.stop();
    host.project.write(&blobs[1], probe::version("two"));
    host.start().finish().exits(1).says("is damaged").says("cannot reach");
}

#[test]
fn what_is_damaged_in_the_registry_is_refused_and_not_cached() {
    let (registry, host) = (Registry::started(), Host::new());
    let prod = registry.reference("probe:prod");
    let (pinned, plugin) = (host.push("one", &prod), digest(probe::version("one")));
    let refused = |reference: &str| {
        host.headrace(&["inspect", reference]).exits(2).says("does not match its digest");
        assert!(host.project.list("cache/pulled").is_empty());
    };
    registry.files().write(&Registry::stored(&plugin), probe::version("two"));
    refused(&prod);
    registry.files().write(&Registry::stored(&plugin), probe::version("one").repeat(2));
    refused(&prod);

    let other = host.push("two", &registry.reference("probe:other"));
    let manifest = registry.files().bytes(&Registry::stored(manifest_digest(&other)));
    registry.files().write(&Registry::stored(manifest_digest(&pinned)), manifest);
    refused(&pinned);
}

#[test]
fn a_cache_that_cannot_be_written_is_only_a_warning() {
    let (registry, host) = (Registry::started(), Host::new());
    let pinned = host.push("one", &registry.reference("probe:prod"));
    host.project.write("cache/pulled", "a file in the folder's place");
    host.flow(&pinned, "").runs("one").says("the next start needs the registry");
}
