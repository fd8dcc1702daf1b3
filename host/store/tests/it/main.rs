//! Tests of the data directory through its public interface.

mod format_1;
mod provenance;
mod queues;
mod state;

use std::fs;
use std::io::Write as _;
use std::path::Path;

use headrace_core::{
    Batch, Body, FlowFile, FlowFileId, History, SUCCESS, Scope, Time, Write, Writes,
};
use headrace_store::{DataDir, Options, Parcel};

fn open(path: impl AsRef<Path>) -> DataDir {
    DataDir::open(path, Options::default()).unwrap()
}

fn scope(node: &str, lane: &str) -> Scope {
    Scope { node: node.into(), lane: lane.into() }
}

fn put(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>, expires_ms: Option<i64>) -> Write {
    Write { key: key.into().into(), value: Some(value.into().into()), expires_ms }
}

fn delete(key: &'static str) -> Write {
    Write { key: key.into(), value: None, expires_ms: None }
}

fn store(data: &DataDir, scope: &Scope, writes: impl IntoIterator<Item = Write>, now_ms: i64) {
    let writes = Writes { scope: scope.clone(), writes: writes.into_iter().collect() };
    data.state().store(&[writes], now_ms).unwrap();
}

fn history(id: u64) -> History {
    let (came_by, arrived) = (SUCCESS.into(), Time::from_millis(1000));
    History { id: FlowFileId(id), attempts: 0, came_by, arrived, penalized_until: None }
}

fn parcel(batch: &Batch) -> Parcel<'_> {
    Parcel {
        lane: "in",
        from_disk: false,
        is_provisional: false,
        batch,
        history: (1..=batch.len() as u64).map(history).collect(),
    }
}

fn with_blob(data: &DataDir, content: &str) -> FlowFile {
    let mut writer = data.blobs().create().unwrap();
    writer.write_all(content.as_bytes()).unwrap();
    FlowFile { content: Body::Blob(writer.finish().unwrap()), ..FlowFile::default() }
}

/// With each blob's bytes in its place.
fn loaded(batch: &Batch) -> Vec<FlowFile> {
    let load = |record: headrace_core::Record<'_>| FlowFile {
        content: record.content().load().unwrap().map_or(Body::Null, |all| Body::Bytes(all.into())),
        ..record.into()
    };
    batch.iter().map(load).collect()
}

fn blob_files(path: impl AsRef<Path>) -> usize {
    fs::read_dir(path.as_ref().join("blobs")).unwrap().count()
}
