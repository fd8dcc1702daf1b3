//! `fixtures/format-1` is a data directory that [`fill`] made when format 1 was released. Every
//! release must find all of it, so the fixture is never made again.

use std::path::Path;
use std::process::Command;

use headrace_core::attribute::{ERROR_KIND, ERROR_MESSAGE, ERROR_PROCESSOR, KAFKA_OFFSET};
use headrace_core::{
    Batch, ErrorKind, FlowFile, FlowFileId, Note, RecordError, Role, Time, change,
};
use headrace_store::{CommandAccess, End, EntryId, Filter, Progress};
use tempfile::tempdir;

use crate::provenance::{read, step, trace};
use crate::{blob_files, delete, history, loaded, open, parcel, put, scope, store, with_blob};

const FAR_FUTURE: i64 = 1 << 50;

fn queued() -> [FlowFile; 3] {
    let full = FlowFile {
        key: Some(vec![0xff]),
        headers: vec![(b"h".into(), None), (b"h".into(), Some(b"v".into()))],
        timestamp: Some(1234),
        attributes: [(KAFKA_OFFSET.into(), "7".into()), ("a".into(), "b".into())].into(),
        ..FlowFile::new("retried")
    };
    [FlowFile::new("finished"), full, FlowFile::default()]
}

fn failed() -> FlowFile {
    let attributes = [(ERROR_PROCESSOR, "out"), (ERROR_KIND, "invalid"), (ERROR_MESSAGE, "no")];
    let attributes = attributes.map(|(name, value)| (name.into(), value.into())).into();
    FlowFile { attributes, ..FlowFile::new("failed") }
}

fn fill(path: &Path) {
    let (data, scope) = (open(path), scope("seen", "in"));
    store(&data, &scope, [put("in a file", "1", None), put("deleted", "2", None)], 0);
    // Enough to be worth a flush, and gone before it.
    store(&data, &scope, [put("ballast", vec![0; 1 << 20], None)], 0);
    store(&data, &scope, [delete("ballast"), put("expiring", "3", Some(FAR_FUTURE))], 0);
    data.bookmarks("in", Role::Source).save(&[("mark".into(), Some(vec![1, 2]))]).unwrap();

    let batch: Batch = queued().into_iter().chain([with_blob(&data, "large")]).collect();
    data.queues().append("out", &[parcel(&batch)]).unwrap();
    let mut entry = data.queues().next("out", "in", EntryId::default()).unwrap().unwrap();
    entry.tags[1].history.attempts = 2;
    entry.tags[1].history.penalized_until = Some(Time::from_millis(2000));
    let left = entry.tags.split_off(1);
    data.queues().advance(&[Progress { id: entry.id, left, shrink: true }]).unwrap();
    let batch = Batch::from_iter([failed()]);
    data.failures().add(&[parcel(&batch)], Time::from_millis(3000), u64::MAX).unwrap();

    let mut split = step("split", Role::Processor, &[&[1], &[1]], 2, &["merge"]);
    split.plugin = Some("sha256:00".into());
    split.transfers[0].changes = vec![change::CONTENT; 2];
    let error = Some(RecordError::new(ErrorKind::Transient, "later"));
    split.notes = vec![(FlowFileId(1), Note::Retry { error, attempts: 1, until: split.at })];
    let merge = step("merge", Role::Processor, &[&[2, 3]], 4, &["out"]);
    for step in [read([7], 1, &["split"]), split, merge, step("out", Role::Sink, &[&[4]], 5, &[])] {
        data.recorder().take_turn().record([&step]);
    }
    data.close();
    store(&data, &scope, [put("in a row", "4", None), delete("deleted")], 0);
}

fn check(path: &Path) {
    // Before a host opens it, which deletes old provenance.
    let events = trace(path, 7);
    let types = |event: &headrace_store::Event| {
        Vec::from_iter(event.types.iter().map(|kind| kind.name())).join(" ")
    };
    let fork = "FORK CONTENT_MODIFIED";
    assert!(events.iter().map(types).eq(["RECEIVE", "RETRY", fork, fork, "JOIN", "JOIN", "SEND"]));
    assert_eq!(events[1].error, Some(("transient".into(), "later".into())));
    assert_eq!(events[2].plugin.as_deref(), Some("sha256:00"));
    assert_eq!((events[5].end, events[6].end), (Some(End::Merged(4)), Some(End::Written)));

    let (access, all) = (CommandAccess::open(path).unwrap().unwrap(), Filter::default());
    let failures: Vec<_> = access.failures().list(&all).unwrap().map(Result::unwrap).collect();
    let [failure] = &failures[..] else { panic!("{failures:?}") };
    assert_eq!((failure.id, failure.at.as_millis(), &*failure.node), (1, 3000, "out"));
    assert_eq!(FlowFile::from(failure.record()), failed());

    let (data, scope) = (open(path), scope("seen", "in"));
    let state = |now| data.state().scan(&scope, b"", None, 10, now).unwrap();
    let alive = [("expiring", "3"), ("in a file", "1"), ("in a row", "4")];
    let alive = alive.map(|(key, value)| (key.into(), value.into()));
    assert_eq!((state(FAR_FUTURE - 1), state(FAR_FUTURE)), (alive.to_vec(), alive[1..].to_vec()));
    assert_eq!(data.bookmarks("in", Role::Source).load().unwrap(), [("mark".into(), vec![1, 2])]);

    let first = data.queues().next("out", "in", EntryId::default()).unwrap().unwrap();
    assert_eq!(loaded(&first.batch), queued()[1..]);
    assert_eq!((first.tags[0].history.attempts, &first.tags[1].history), (2, &history(3)));
    assert_eq!(first.tags[0].history.penalized_until, Some(Time::from_millis(2000)));
    let second = data.queues().next("out", "in", first.id).unwrap().unwrap();
    assert_eq!((loaded(&second.batch), blob_files(path)), (vec![FlowFile::new("large")], 1));
}

#[test]
fn the_fixture_opens_whole() {
    let folder = tempdir().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/.");
    assert!(
        Command::new("cp").args(["-R", fixture]).arg(folder.path()).status().unwrap().success()
    );
    check(folder.path());
}

#[test]
fn what_this_release_writes_opens_whole() {
    let folder = tempdir().unwrap();
    fill(folder.path());
    check(folder.path());
}
