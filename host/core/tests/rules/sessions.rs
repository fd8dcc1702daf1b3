//! Checkpoints, remainders, rollbacks, yields and outputs.

use super::*;

#[test]
fn a_checkpoint_survives_a_trap() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(3));
    rig.run_for(Duration::ZERO, &mut |session: &mut Session| {
        pass(session, 0).unwrap();
        session.add_count("kept", 1).unwrap();
        session.commit().unwrap();
        pass(session, 1).unwrap();
        session.add_count("lost", 1).unwrap();
        trap(ErrorKind::Trap)
    });
    assert_eq!((rig.delivered(), rig.committed), (vec!["0".to_owned()], 1));
    assert_eq!(rig.status().stats.counters, [("kept".to_owned(), 1)].into());
}

#[test]
fn a_trap_after_the_last_checkpoint_is_still_a_trap() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(2));
    rig.run_for(Duration::ZERO, &mut |session: &mut Session| {
        each(pass)(session);
        session.commit().unwrap();
        trap(ErrorKind::Trap)
    });
    assert_eq!((rig.committed, rig.status().stats.traps), (2, 1));
    assert!(matches!(rig.condition(), Condition::BackingOff { .. }));
}

#[test]
fn what_children_inherit_counts_as_output() {
    let mut rig = Rig::new(|settings| (settings.limits.output, settings.attempts) = (100_000, 1));
    rig.read(vec![coloured(&"x".repeat(10_000), "parent")]);
    rig.run(|session: &mut Session| {
        let children =
            Outputs { parents: vec![0; 20], contents: column([""; 20]), ..Outputs::default() };
        session.emit(children).unwrap_err().into()
    });
    assert_eq!(error_of(&rig.dead[0])[0], "memory");
}

/// Emits the first letter of the first input, and leaves its other letters as a remainder.
fn first_letter(session: &mut Session) -> Ending {
    let text = text(session, 0);
    let (contents, relationships) = match text.split_at(1) {
        (letter, "") => (column([letter]), vec![0]),
        (letter, others) => (column([letter, others]), vec![0, REMAINDER]),
    };
    let parents = vec![0; relationships.len()];
    session.emit(Outputs { parents, relationships, contents, ..Outputs::default() }).unwrap();
    session.settle(&[0]).unwrap();
    Ending::Returned
}

#[test]
fn a_remainder_keeps_its_records_place_and_holds_its_offset_back() {
    let mut rig = Rig::new(|_| {});
    rig.read(["abc", "de"].map(FlowFile::new).into());
    rig.run_for(Duration::ZERO, &mut |session: &mut Session| {
        if text(session, 0) != "c" {
            return first_letter(session);
        }
        assert_eq!(&*session.history(0).came_by, "(remainder)");
        Ending::Returned
    });
    assert_eq!((rig.delivered().concat(), rig.committed), ("ab".into(), 0));
    rig.run(first_letter);
    assert_eq!((rig.delivered().concat(), rig.committed), ("abcde".into(), 2));
    assert_eq!(rig.status().stats.records_in, 2);
}

#[test]
fn a_remainder_that_is_overtaken_doubled_or_merged_breaks_the_contract() {
    let cases = [
        (vec![0], vec![], 1, "no later input may overtake"),
        (vec![0, 1], vec![], 2, "at most one remainder"),
        (vec![0, 1], vec![2], 1, "has one parent"),
    ];
    for (parents, parent_ends, count, rule) in cases {
        let node = NodeSpec::new("stage", Role::Processor);
        let (inputs, state) = (numbers(2).into_iter().collect(), Arc::new(MemoryState::default()));
        let mut session = Session::detached(node, inputs, state, Time::default());
        let contents = std::iter::repeat_n(Some(&b""[..]), count).collect();
        let outputs =
            Outputs { parents, parent_ends, relationships: vec![REMAINDER; count], contents };
        let settled = session.emit(outputs).and_then(|()| session.settle(&[0, 1]));
        let broken = settled.and_then(|()| session.commit()).unwrap_err();
        assert!(broken.to_string().contains(rule), "{broken}");
    }
}

#[test]
fn a_rollback_counts_no_attempt_and_rests_or_penalizes() {
    for (penalize, wait) in [(false, 1000), (true, 30_000)] {
        let mut rig = Rig::new(|settings| settings.attempts = 1);
        rig.read(numbers(2));
        let mut rollbacks = 0..3;
        rig.run(|session: &mut Session| {
            assert_eq!(session.attempts(), [0, 0]);
            each(pass)(session);
            if rollbacks.next().is_some() {
                session.rollback(penalize, None);
            }
            Ending::Returned
        });
        assert_eq!(rig.trigger_times(), [0, wait, 2 * wait, 3 * wait]);
        assert_eq!(rig.delivered(), ["0", "1"]);
    }
}

#[test]
fn a_yield_commits_what_was_claimed_and_leaves_the_rest_queued() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(3));
    rig.run(|session: &mut Session| {
        pass(session, 0).unwrap();
        session.yield_for(Some(5 * SECOND), "the service is busy");
        Ending::Returned
    });
    assert_eq!((rig.trigger_times(), rig.trigger_sizes()), (vec![0, 5000, 10_000], vec![3, 2, 1]));
}

#[test]
fn a_trigger_that_claims_nothing_is_a_yield() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(1));
    rig.run_for(2 * SECOND, &mut |_: &mut Session| Ending::Returned);
    assert_eq!(rig.trigger_times(), [0, 1000, 2000]);
}

#[test]
fn a_penalized_output_waits_in_the_next_queue() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(2));
    rig.run(|session: &mut Session| {
        each(pass)(session);
        session.penalize(&[0], None).unwrap();
        Ending::Returned
    });
    assert_eq!(
        (rig.delivered(), rig.elapsed()),
        (["1", "0"].map(String::from).into(), 30 * SECOND)
    );
}

#[test]
fn a_fault_of_the_host_backs_off_and_counts_no_attempt() {
    let mut rig = Rig::new(|settings| settings.attempts = 1);
    rig.read(numbers(2));
    let mut faults = 0..3;
    rig.run(|session: &mut Session| match faults.next() {
        Some(_) => Ending::Fault(HostFault("disk".into())),
        None => each(pass)(session),
    });
    assert_eq!((rig.trigger_times(), rig.out.len()), (vec![0, 10, 30, 70], 2));
}

#[test]
fn a_displaced_session_is_offered_again_at_once_and_counts_no_attempt() {
    let mut rig = Rig::new(|settings| settings.attempts = 1);
    rig.read(numbers(1));
    let mut shortages = 0..3;
    rig.run(|session: &mut Session| match shortages.next() {
        Some(_) => Ending::Shortage(headrace_core::Shortage::Displaced),
        None => each(pass)(session),
    });
    assert_eq!((rig.trigger_times(), rig.out.len()), (vec![0; 4], 1));
}

#[test]
fn a_batch_with_no_room_is_halved_and_a_single_record_backs_off() {
    let mut rig = Rig::new(|settings| settings.attempts = 1);
    rig.read(numbers(4));
    let mut sizes = Vec::new();
    rig.run(|session: &mut Session| {
        sizes.push(session.batch().len());
        match sizes.len() {
            ..=3 => Ending::Shortage(headrace_core::Shortage::NoRoom(HostFault("full".into()))),
            _ => each(pass)(session),
        }
    });
    assert_eq!((&sizes[..4], &rig.trigger_times()[..4]), (&[4, 2, 1, 1][..], &[0, 0, 0, 10][..]));
    assert_eq!(rig.out.len(), 4);
}

#[test]
fn a_record_that_is_claimed_and_forgotten_is_a_contract_trap() {
    let mut rig = Rig::new(|settings| settings.attempts = 1);
    rig.read(numbers(1));
    rig.run(|session: &mut Session| {
        session.claim(1).unwrap();
        Ending::Returned
    });
    assert_eq!(error_of(&rig.dead[0])[0], "contract");
}

#[test]
fn a_record_that_loops_back_through_failure_arrives_penalized() {
    let mut rig =
        Rig::with(|stage| stage.inputs.push(headrace_core::Input::new("stage", "failure")));
    rig.read(numbers(1));
    rig.run(each(|session, row| match session.came_by().get(0) {
        Some(b"failure") => pass(session, row),
        _ => Err(RecordError::invalid("no")),
    }));
    assert_eq!((rig.trigger_times(), rig.out.len()), (vec![0, 30_000], 1));
}

#[test]
fn a_guest_can_replace_each_part_of_a_record() {
    let pairs = |entries: &[(&str, Option<&str>)]| {
        let mut pairs = Pairs::default();
        pairs.push_row();
        entries
            .iter()
            .for_each(|(name, value)| pairs.push_entry(name.as_bytes(), value.map(str::as_bytes)));
        pairs
    };
    let mut rig = Rig::new(|_| {});
    rig.read(vec![FlowFile {
        key: Some(b"old".into()),
        timestamp: Some(1),
        ..coloured("red", "content")
    }]);
    rig.run(each(|session, row| {
        pass(session, row)?;
        session.set_keys(&[0], Column::from_iter([None])).unwrap();
        session.set_timestamps(&[0], &[2]).unwrap();
        session.set_headers(&[0], pairs(&[("twice", None), ("twice", Some(""))])).unwrap();
        session.set_attributes(&[0], pairs(&[("colour", None), ("size", Some("small"))])).unwrap();
        session.set_attributes(&[0], pairs(&[("size", Some("large"))])).unwrap();
        Ok(())
    }));
    let expected = FlowFile {
        timestamp: Some(2),
        headers: vec![(b"twice".into(), None), (b"twice".into(), Some(Vec::new()))],
        attributes: [("size".into(), "large".into())].into(),
        ..FlowFile::new("content")
    };
    assert_eq!(rig.out, [expected]);
}
