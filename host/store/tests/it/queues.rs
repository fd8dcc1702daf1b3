use std::fs;
use std::io::{Read, Write};

use headrace_core::attribute::{ERROR_PROCESSOR, FILE_LINE, KAFKA_OFFSET};
use headrace_core::{Batch, Body, FlowFile, Time};
use headrace_store::{
    CommandAccess, DataDir, Entry, EntryId, Filter, Parcel, Positions, Progress, Settlement,
};
use tempfile::tempdir;

use crate::{blob_files, loaded, open, parcel, with_blob};

fn entries(data: &DataDir, node: &str) -> Vec<Entry> {
    let next = |after| data.queues().next(node, "in", after).unwrap();
    std::iter::successors(next(EntryId::default()), |entry| next(entry.id)).collect()
}

fn finish_all(data: &DataDir, node: &str) {
    let done = |entry: Entry| Progress { id: entry.id, left: Vec::new(), shrink: false };
    data.queues().advance(&Vec::from_iter(entries(data, node).into_iter().map(done))).unwrap();
}

fn any_record(random: &mut fastrand::Rng) -> FlowFile {
    let mut bytes = || random.choice([None, Some(vec![]), Some(vec![0xff, 0])]).unwrap();
    let (content, key, headers) =
        (bytes(), bytes(), vec![(vec![0xfe], bytes()), (vec![], bytes())]);
    let names = [FILE_LINE, KAFKA_OFFSET, "a", ""].map(String::from);
    let many = (0..random.choice([0, 0, 70]).unwrap()).map(|nth| format!("many.{nth}"));
    let attributes = names.into_iter().chain(many).filter_map(|name| {
        let value = random.choice(["0", "7", "007", "+7", "", "99999999999999999999", "é"])?;
        (random.u8(..8) > 0).then(|| (name, value.into()))
    });
    FlowFile {
        attributes: attributes.collect(),
        content: content.map_or(Body::Null, Body::Bytes),
        key,
        headers: headers[..random.usize(..=2)].to_vec(),
        timestamp: random.choice([None, Some(0), Some(i64::MAX), Some(-2)]).unwrap(),
    }
}

#[test]
fn every_part_of_a_record_comes_back() {
    let folder = tempdir().unwrap();
    let (data, mut random) = (open(&folder), fastrand::Rng::with_seed(3));
    let batches: Vec<Batch> =
        (0..500).map(|nth| (0..=nth % 4).map(|_| any_record(&mut random)).collect()).collect();
    data.queues().append("node", &Vec::from_iter(batches.iter().map(parcel))).unwrap();

    let back = entries(&data, "node");
    assert_eq!(back.len(), batches.len());
    for (entry, batch) in back.iter().zip(&batches) {
        assert_eq!(loaded(&entry.batch), loaded(batch));
        assert!(entry.tags.iter().map(|tag| &tag.history).eq(&parcel(batch).history));
    }
}

#[test]
fn what_is_left_of_an_entry_survives_shrinking_and_restarts() {
    let folder = tempdir().unwrap();
    let batch: Batch = (0..12).map(|nth| FlowFile::new(nth.to_string())).collect();
    open(&folder).queues().append("node", &[parcel(&batch)]).unwrap();

    for (every, shrink) in [(2, true), (4, false), (8, true)] {
        let data = open(&folder);
        let Entry { id, mut tags, .. } = entries(&data, "node").remove(0);
        tags.retain(|tag| tag.row % every == 0);
        tags[1].history.attempts = every;
        tags[1].history.penalized_until = Some(Time::from_millis(5000));
        data.queues().advance(&[Progress { id, left: tags.clone(), shrink }]).unwrap();

        let entry = entries(&data, "node").remove(0);
        assert_eq!(loaded(&entry.batch), loaded(&batch.select((0..12).step_by(every as usize))));
        assert_eq!(entry.tags, tags);
        assert_eq!(data.queues().backlog().unwrap()["node"]["in"], tags.len() as u64);
    }
}

#[test]
fn a_blob_goes_with_the_last_of_memory_queues_and_failures() {
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2], [2, 0, 3, 1]] {
        let folder = tempdir().unwrap();
        let data = open(&folder);
        let records = [FlowFile::new("before"), with_blob(&data, "large"), FlowFile::new("after")];
        let mut memory = Some(Batch::from_iter(records));
        let parcels = [parcel(memory.as_ref().unwrap())];
        data.queues().append("a", &parcels).unwrap();
        data.queues().append("b", &parcels).unwrap();
        data.failures().add(&parcels, Time::default(), u64::MAX).unwrap();
        drop(parcels);

        for holder in order {
            assert_eq!(blob_files(&folder), 1, "{order:?}");
            match holder {
                0 => drop(memory.take()),
                1 => finish_all(&data, "a"),
                2 => finish_all(&data, "b"),
                _ => {
                    let access = CommandAccess::open(folder.path()).unwrap().unwrap();
                    assert!(access.remove(&Filter::default(), Time::default()).unwrap().running);
                    data.tidy().unwrap();
                }
            }
        }
        assert_eq!(blob_files(&folder), 0, "{order:?}");
    }
}

#[test]
fn a_replayed_blob_is_kept_and_one_that_a_crash_left_is_not() {
    let folder = tempdir().unwrap();
    let data = open(&folder);
    let attributes = [(ERROR_PROCESSOR.into(), "node".into())].into();
    let batch = Batch::from_iter([FlowFile { attributes, ..with_blob(&data, "large") }]);
    data.failures().add(&[parcel(&batch)], Time::default(), u64::MAX).unwrap();
    drop((batch, data));
    let access = CommandAccess::open(folder.path()).unwrap().unwrap();
    assert_eq!(access.replay(&Filter::default(), None, Time::default()).unwrap().records, 1);
    fs::write(folder.path().join("blobs/999"), "half written").unwrap();

    let data = open(&folder);
    assert_eq!(blob_files(&folder), 1);
    assert_eq!(loaded(&entries(&data, "node")[0].batch), [FlowFile::new("large")]);
}

#[test]
fn a_blob_that_was_cut_short_is_an_error_and_not_a_shorter_record() {
    let folder = tempdir().unwrap();
    let data = open(&folder);
    let batch = Batch::from_iter([with_blob(&data, "large")]);
    fs::write(folder.path().join("blobs/1"), "lar").unwrap();
    let error = batch.get(0).content().load().unwrap_err();
    assert!(error.to_string().contains("blobs/1 is damaged"), "{error}");
}

#[test]
fn a_blob_reads_the_same_however_it_is_cut_up_and_no_flipped_bit_passes() {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(5));
    let data = open(&folder);
    for size in [1, 8191, 8192, 8193, 300_000] {
        let mut content = vec![0; size];
        random.fill(&mut content);
        let mut writer = data.blobs().create().unwrap();
        content.chunks(random.usize(1..20_000)).for_each(|piece| writer.write_all(piece).unwrap());
        let blob = writer.finish().unwrap();
        let read = |from: usize| {
            let mut bytes = Vec::new();
            blob.reader(from as u64).read_to_end(&mut bytes).map(|_| bytes)
        };
        for from in [0, random.usize(..size), size] {
            assert!(read(from).unwrap() == content[from..], "{from} of {size}");
        }

        let path = folder.path().join(format!("blobs/{}", blob.id()));
        let whole = fs::read(&path).unwrap();
        for place in [0, random.usize(..size), size - 1, size, whole.len() - 1] {
            let mut damaged = whole.clone();
            damaged[place] ^= 1;
            fs::write(&path, damaged).unwrap();
            let error = read(0).unwrap_err().to_string();
            assert!(error.contains("does not match its checksum"), "{place} of {size}: {error}");
        }
    }
}

#[test]
fn one_blobs_file_does_not_pass_for_anothers() {
    let folder = tempdir().unwrap();
    let data = open(&folder);
    let batch = Batch::from_iter([with_blob(&data, "one"), with_blob(&data, "two")]);
    fs::copy(folder.path().join("blobs/2"), folder.path().join("blobs/1")).unwrap();
    assert!(batch.get(0).content().load().is_err() && batch.get(1).content().load().is_ok());
}

#[test]
fn commands_reach_every_failure_across_pages() {
    let folder = tempdir().unwrap();
    let data = open(&folder);
    let failed = |nth: usize| FlowFile {
        attributes: [(ERROR_PROCESSOR.into(), ["a", "b"][nth % 2].into())].into(),
        ..FlowFile::new(nth.to_string())
    };
    let batch: Batch = (0..4200).map(failed).collect();
    data.failures().add(&[parcel(&batch)], Time::default(), u64::MAX).unwrap();
    let access = CommandAccess::open(folder.path()).unwrap().unwrap();
    let of = |node: &str| Filter { nodes: vec![node.into()], ..Filter::default() };

    let everything = Filter::default();
    assert!(access.failures().list(&everything).unwrap().map(|each| each.unwrap().id).eq(1..=4200));
    let latest = access.failures().latest(&Filter { before: Some(9), ..of("a") }, 2).unwrap();
    assert!(latest.iter().map(|failure| failure.id).eq([7, 5]));
    assert_eq!(access.replay(&of("a"), None, Time::default()).unwrap().records, 2100);
    assert_eq!(access.remove(&of("b"), Time::default()).unwrap().records, 2100);
    let queued = entries(&data, "a").into_iter().flat_map(|entry| loaded(&entry.batch));
    assert!(queued.eq((0..4200).step_by(2).map(|nth| FlowFile::new(nth.to_string()))));
    assert_eq!(data.failures().totals().unwrap(), Default::default());
}

#[test]
fn each_record_keeps_its_sensitivity_when_its_entry_is_read_or_shrunk() {
    use headrace_core::Sensitivity;

    let marks = [Sensitivity::Content, Sensitivity::None, Sensitivity::ContentAndOrigin];
    let folder = tempdir().unwrap();
    let queues = open(&folder).queues();
    let batch = Batch::from_iter(marks.map(|_| FlowFile::new("card")));
    queues.append("out", &[parcel(&batch.with_sensitivity(|row, _| marks[row]))]).unwrap();
    for finished in 0..marks.len() {
        let mut entry = queues.next("out", "in", EntryId::default()).unwrap().unwrap();
        assert!(entry.batch.iter().map(|it| it.sensitivity()).eq(marks[finished..].to_vec()));
        let left = entry.tags.split_off(1);
        queues.advance(&[Progress { id: entry.id, left, shrink: true }]).unwrap();
    }
}

#[test]
fn provisional_records_are_read_once_they_are_final_and_the_others_go_at_the_next_start() {
    let folder = tempdir().unwrap();
    let data = open(&folder);
    let batches =
        [["a", "b"], ["c", "d"], ["e", "f"]].map(|it| Batch::from_iter(it.map(FlowFile::new)));
    let parcels = batches.each_ref().map(|batch| Parcel { is_provisional: true, ..parcel(batch) });
    let appended = data.queues().append("node", &parcels).unwrap();
    let readable = |data: &DataDir| -> Vec<_> {
        entries(data, "node")
            .iter()
            .flat_map(|it| it.batch.iter().map(FlowFile::from).collect::<Vec<_>>())
            .collect()
    };
    assert_eq!(readable(&data), []);

    let settled =
        vec![(appended[0].id, Settlement::Finally(2)), (appended[1].id, Settlement::Partly(1))];
    data.store_cuts(&[], &Positions { settled, ..Positions::default() }, 0).unwrap();
    assert_eq!(readable(&data), ["a", "b"].map(FlowFile::new));
    assert_eq!(data.queues().backlog().unwrap()["node"]["in"], 6);
    assert_eq!(data.queues().final_backlog().unwrap()["node"]["in"], 3);

    drop(data);
    assert_eq!(readable(&open(&folder)), ["a", "b", "c"].map(FlowFile::new));
}
