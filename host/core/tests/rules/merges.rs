//! Merges and the groups of `batch`.

use super::*;

fn merge(session: &mut Session) -> Ending {
    let parents: Vec<_> = (0..session.batch().len() as u32).collect();
    let joined = parents.iter().map(|&row| text(session, row)).collect::<Vec<_>>().join("+");
    if joined.contains('!') {
        return trap(ErrorKind::Trap);
    }
    let (parent_ends, contents) = (vec![parents.len() as u32], column([&joined]));
    session.settle(&parents).unwrap();
    session.emit(Outputs { parents, parent_ends, contents, ..Outputs::default() }).unwrap();
    Ending::Returned
}

#[test]
fn a_merge_inherits_what_its_parents_share_and_the_latest_timestamp() {
    let parent = |own: &str, timestamp| {
        let mut parent = FlowFile { key: Some(b"key".into()), timestamp, ..coloured("red", own) };
        parent.attributes.insert("own".into(), own.into());
        parent.headers = vec![(b"own".into(), Some(own.into())), (b"shared".into(), None)];
        parent
    };
    let mut rig = Rig::new(|_| {});
    rig.read(vec![parent("a", Some(7)), parent("b", Some(9)), parent("c", None)]);
    rig.run(merge);
    let headers = vec![(b"shared".into(), None)];
    assert_eq!(
        rig.out,
        [FlowFile {
            key: Some(b"key".into()),
            timestamp: Some(9),
            headers,
            ..coloured("red", "a+b+c")
        }]
    );
}

#[test]
fn a_merge_whose_parents_fail_in_part_is_a_contract_trap() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(2));
    rig.run_for(Duration::ZERO, &mut |session: &mut Session| {
        let contents = column(["both"]);
        session
            .emit(Outputs {
                parents: vec![0, 1],
                parent_ends: vec![2],
                contents,
                ..Outputs::default()
            })
            .unwrap();
        session.settle(&[0]).unwrap();
        session.fail(1, RecordError::invalid("no")).unwrap();
        Ending::Returned
    });
    assert!(
        matches!(rig.condition(), Condition::BackingOff { cause, .. } if cause.starts_with("contract"))
    );
    assert_eq!((rig.out.len(), rig.dead.len()), (0, 0));
}

#[test]
fn a_partial_group_goes_out_after_its_wait_or_when_the_lane_ends() {
    let mut rig = Rig::new(|settings| {
        settings.batch = Some(Grouping { records: Some(3), ..Grouping::default() })
    });
    rig.read(numbers(4));
    rig.run_for(5 * SECOND, &mut merge);
    rig.read(numbers(2));
    rig.run(merge);
    assert_eq!(rig.delivered(), ["0+1+2", "3", "0+1"]);
    assert_eq!(rig.trigger_times(), [0, 1000, 5000]);
}

#[test]
fn a_group_stays_within_its_bytes() {
    let mut rig = Rig::new(|settings| {
        settings.batch = Some(Grouping { bytes: Some(4), ..Grouping::default() })
    });
    rig.read(["aa", "bb", "c", "dddddd", "e"].map(FlowFile::new).into());
    rig.run(merge);
    assert_eq!(rig.delivered(), ["aa+bb", "c", "dddddd", "e"]);
}

#[test]
fn a_group_by_attribute_retries_and_fails_whole() {
    let by = Some("colour".into());
    let mut rig =
        Rig::new(|settings| settings.batch = Some(Grouping { by, ..Grouping::default() }));
    rig.read(vec![
        coloured("red", "a"),
        coloured("blue", "b"),
        coloured("red", "!"),
        coloured("blue", "c"),
    ]);
    rig.run(merge);
    assert_eq!((rig.delivered(), rig.trigger_sizes()), (vec!["b+c".to_owned()], vec![2, 2, 2, 2]));
    assert_eq!(rig.dead.iter().map(error_of).collect::<Vec<_>>(), [["trap", "on purpose", "3"]; 2]);
}
