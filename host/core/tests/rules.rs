//! Each rule of sessions and errors by itself, with exact times and counts.

mod rig;

use std::sync::Arc;
use std::time::Duration;

use headrace_core::{
    Body, Column, Condition, Content, Ending, ErrorKind, FlowFile, Grouping, HostFault,
    MemoryState, NodeSpec, Order, Outputs, Pairs, REMAINDER, RecordError, Role, Session, Time,
};
use rig::{Rig, column, each, keyed, pass, text, trap};

const SECOND: Duration = Duration::from_secs(1);

fn numbers(count: usize) -> Vec<FlowFile> {
    (0..count).map(|number| FlowFile::new(number.to_string())).collect()
}

fn error_of(record: &FlowFile) -> [&str; 3] {
    ["error.kind", "error.message", "error.attempts"].map(|name| &*record.attributes[name])
}

#[test]
fn an_invalid_record_fails_at_once_and_keeps_its_bytes() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(3));
    rig.run(each(|session, row| match row {
        1 => {
            session
                .emit(Outputs {
                    parents: vec![1],
                    contents: column(["half done"]),
                    ..Outputs::default()
                })
                .unwrap();
            Err(RecordError::invalid("no"))
        }
        _ => pass(session, row),
    }));
    assert_eq!(rig.delivered(), ["0", "2"]);
    assert_eq!(rig.dead[0].content, FlowFile::new("1").content);
    assert_eq!(error_of(&rig.dead[0]), ["invalid", "no", "1"]);
    assert_eq!(rig.dead[0].attributes["error.processor"], "stage");
    assert_eq!(rig.dead[0].attributes["error.plugin"], "sha256:test");
    assert_eq!((rig.committed, rig.elapsed()), (3, Duration::ZERO));
}

#[test]
fn a_transient_record_waits_out_one_penalty_for_each_attempt() {
    let mut rig = Rig::new(|settings| {
        settings.penalty = vec![SECOND, 10 * SECOND];
        settings.attempts = 4;
    });
    rig.read(numbers(1));
    rig.run(each(|_, _| Err(RecordError::transient("later"))));
    assert_eq!(rig.trigger_times(), [0, 1000, 11_000, 21_000]);
    assert_eq!(error_of(&rig.dead[0]), ["transient", "later", "4"]);
}

#[test]
fn a_guest_may_choose_the_penalty() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(1));
    rig.run(each(|_, _| Err(RecordError::transient("later").with_penalty(Some(2 * SECOND)))));
    assert_eq!(rig.trigger_times(), [0, 2000, 4000]);
}

#[test]
fn the_offset_stays_at_a_penalized_record_while_later_ones_finish() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(1000));
    let mut guest = each(|session, row| {
        match (text(session, row).as_str(), session.attempts()[row as usize]) {
            ("5", 0) => Err(RecordError::transient("later")),
            _ => pass(session, row),
        }
    });
    rig.run_for(29 * SECOND, &mut guest);
    assert_eq!((rig.out.len(), rig.committed), (999, 5));
    rig.run(guest);
    assert_eq!((rig.out.len(), rig.committed), (1000, 1000));
}

fn first_fails_once(order: Order, heeds_the_host: bool) -> Vec<String> {
    let mut rig = Rig::new(|settings| settings.order = order);
    rig.read(vec![keyed("a", "a1"), keyed("b", "b1"), keyed("a", "a2"), FlowFile::new("keyless")]);
    rig.run(|session: &mut Session| {
        for row in 0..session.batch().len() as u32 {
            if text(session, row) != "a1" || session.attempts()[row as usize] > 0 {
                pass(session, row).unwrap();
            } else if session.fail(row, RecordError::transient("later")).unwrap() && heeds_the_host
            {
                break;
            }
        }
        Ending::Returned
    });
    rig.delivered()
}

#[test]
fn a_penalized_record_holds_back_only_its_own_key() {
    assert_eq!(first_fails_once(Order::Key, true), ["b1", "keyless", "a1", "a2"]);
}

#[test]
fn a_guest_that_goes_on_regardless_cannot_break_key_order() {
    assert_eq!(first_fails_once(Order::Key, false), ["b1", "keyless", "a1", "a2"]);
}

#[test]
fn with_any_order_nothing_is_held_back() {
    assert_eq!(first_fails_once(Order::Any, true), ["b1", "a2", "keyless", "a1"]);
}

#[test]
fn a_held_error_never_reaches_failure_and_flows_when_the_fix_arrives() {
    let mut rig = Rig::new(|settings| settings.hold = vec![ErrorKind::Invalid]);
    rig.read(numbers(1));
    rig.run_for(100 * SECOND, &mut each(|_, _| Err(RecordError::invalid("no"))));
    assert_eq!(
        (rig.trigger_times(), rig.dead.len(), rig.committed),
        (vec![0, 30_000, 60_000, 90_000], 0, 0)
    );
    rig.reload();
    rig.run(each(pass));
    assert_eq!((rig.delivered(), rig.elapsed()), (vec!["0".to_owned()], 100 * SECOND));
}

fn traps_on(is_poison: impl Fn(usize) -> bool) -> impl FnMut(&mut Session) -> Ending {
    move |session| {
        for row in 0..session.batch().len() as u32 {
            if is_poison(text(session, row).parse().unwrap()) {
                return trap(ErrorKind::Trap);
            }
            pass(session, row).unwrap();
        }
        Ending::Returned
    }
}

#[test]
fn a_trap_is_narrowed_down_in_halves_and_its_outputs_never_escape() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(8));
    rig.run(traps_on(|number| number == 5));
    assert_eq!(rig.delivered(), ["0", "1", "2", "3", "4", "6", "7"]);
    // Record 5 is alone a second time because record 4 had used the instance.
    assert_eq!(rig.trigger_sizes(), [8, 4, 4, 2, 1, 1, 1, 2, 1, 1]);
    assert_eq!(rig.trigger_times(), [0, 10, 10, 10, 10, 10, 10, 10, 30_010, 60_010]);
    assert_eq!(error_of(&rig.dead[0]), ["trap", "on purpose", "3"]);
}

#[test]
fn after_a_timeout_records_are_offered_one_at_a_time_and_later_batches_are_smaller() {
    let mut rig = Rig::new(|_| {});
    let mut guest = |session: &mut Session| match session.batch().len() {
        5.. => trap(ErrorKind::Timeout),
        _ => each(pass)(session),
    };
    rig.read(numbers(8));
    rig.run_for(SECOND, &mut guest);
    rig.read(numbers(8));
    rig.run(guest);
    assert_eq!(rig.trigger_sizes(), [8, 1, 1, 1, 1, 1, 1, 1, 1, 4, 4]);
    assert_eq!((rig.out.len(), rig.dead.len()), (16, 0));
}

#[test]
fn a_typed_error_from_the_whole_trigger_is_narrowed_down_without_a_backoff() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(4));
    rig.run(|session: &mut Session| match traps_on(|number| number == 2)(session) {
        Ending::Trap(_) => Ending::Error(RecordError::invalid("somewhere")),
        ending => ending,
    });
    assert_eq!(
        (rig.delivered(), rig.elapsed()),
        (["0", "1", "3"].map(String::from).into(), Duration::ZERO)
    );
    assert_eq!(error_of(&rig.dead[0]), ["invalid", "somewhere", "1"]);
}

#[test]
fn backoff_doubles_up_to_its_limit_and_a_commit_resets_it() {
    let mut rig = Rig::new(|settings| settings.backoff = Duration::from_millis(50));
    let mut rests = Vec::new();
    for number in [1, 1, 1, 1, 1, 0, 1] {
        rig.read(vec![FlowFile::new(number.to_string())]);
        rig.run_for(Duration::ZERO, &mut traps_on(|number| number == 1));
        if let Condition::BackingOff { until, .. } = rig.condition() {
            rests.push(until.since(rig.now).as_millis());
            rig.now = until;
        }
    }
    assert_eq!(rests, [10, 20, 40, 50, 50, 10]);
}

#[test]
fn one_poison_record_in_a_thousand_costs_ten_milliseconds_each() {
    let mut rig = Rig::new(|settings| settings.attempts = 1);
    for _ in 0..150 {
        rig.read(numbers(1000));
    }
    rig.run(traps_on(|number| number == 500));
    assert_eq!(
        (rig.out.len(), rig.dead.len(), rig.elapsed()),
        (149_850, 150, Duration::from_millis(1500))
    );
}

#[test]
fn a_broken_plugin_gets_one_batch_for_each_backoff_and_fails_nothing() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(500));
    rig.run_for(3600 * SECOND, &mut traps_on(|_| true));
    assert!(matches!(rig.condition(), Condition::BackingOff { broken: true, .. }));
    assert_eq!(rig.trigger_times().into_iter().filter(|&at| at > 10).count(), 359);
    assert_eq!((rig.dead.len(), rig.committed), (0, 0));
    rig.reload();
    rig.run(each(pass));
    assert_eq!((rig.out.len(), rig.committed, rig.elapsed()), (500, 500, 3600 * SECOND));
}

#[test]
fn a_run_of_poison_is_got_past_since_untried_records_go_first() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(200));
    rig.run(traps_on(|number| number < 110));
    assert_eq!((rig.out.len(), rig.dead.len()), (90, 110));
}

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
fn a_failed_record_leaves_no_write_behind() {
    let mut rig = Rig::with(|stage| stage.stateful = true);
    rig.read(numbers(3));
    rig.run(each(|session, row| {
        let seen = session.state_get(&column(["last"])).unwrap();
        assert_eq!(seen.get(0), [None, Some(&b"0"[..]), Some(b"0")][row as usize]);
        let own = text(session, row);
        session
            .state_put(&[row, row], column(["last", &own]), column([&own, "seen"]), &[])
            .unwrap();
        if row == 1 { Err(RecordError::invalid("no")) } else { pass(session, row) }
    }));
    assert_eq!(rig.stored_state(), ["0=seen", "2=seen", "last=2"]);
}

#[test]
fn state_expires_by_the_hosts_time() {
    let mut rig = Rig::with(|stage| stage.stateful = true);
    let mut found = Vec::new();
    for wait in [999, 1, 0] {
        rig.read(numbers(1));
        rig.run_for(
            Duration::from_millis(wait),
            &mut each(|session, row| {
                found.push(session.state_get(&column(["key"])).unwrap().get(0).is_some());
                if found.len() == 1 {
                    session.state_put(&[row], column(["key"]), column([""]), &[1000]).unwrap();
                }
                pass(session, row)
            }),
        );
    }
    assert_eq!(found, [false, true, false]);
}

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

fn coloured(colour: &str, content: &str) -> FlowFile {
    FlowFile { attributes: [("colour".into(), colour.into())].into(), ..FlowFile::new(content) }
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

#[test]
fn ticks_come_at_their_interval_and_a_last_one_at_the_end() {
    let mut rig = Rig::new(|settings| settings.every = Some(10 * SECOND));
    let mut guest = each(|session, row| {
        let Content::Tick { last } = session.batch().get(row as usize).content() else {
            return pass(session, row);
        };
        let at = session.timestamps()[row as usize];
        if at == 20_000 {
            return Err(RecordError::transient("dropped, and not tried again"));
        }
        let contents = column([&format!("{at} {last}")]);
        session.emit(Outputs { parents: vec![row], contents, ..Outputs::default() }).unwrap();
        session.settle(&[row]).unwrap();
        Ok(())
    });
    rig.run_for(35 * SECOND, &mut guest);
    rig.read(numbers(1));
    rig.run(guest);
    assert_eq!(rig.delivered(), ["10000 false", "30000 false", "0", "35000 true"]);
    assert!(rig.dead.is_empty());
}

#[test]
fn a_ticks_write_is_stored_with_the_position_of_the_records_that_read_before_it() {
    let mut rig = Rig::with(|stage| {
        stage.stateful = true;
        stage.settings.every = Some(10 * SECOND);
    });
    rig.read(numbers(3));
    let mut guest = each(|session, row| {
        if session.batch().get(row as usize).is_tick() {
            session.state_put(&[row], column(["key"]), column(["value"]), &[]).unwrap();
        }
        pass(session, row)
    });
    rig.run_for(15 * SECOND, &mut guest);
    assert_eq!(rig.stored_positions, [Some(3)]);
}

#[test]
fn a_tick_that_is_passed_on_becomes_a_tombstone() {
    let mut rig = Rig::new(|settings| settings.every = Some(10 * SECOND));
    rig.run_for(15 * SECOND, &mut each(pass));
    assert_eq!(rig.out.iter().map(|record| &record.content).collect::<Vec<_>>(), [&Body::Null]);
}

#[test]
fn a_rate_spreads_records_out() {
    let mut rig = Rig::new(|settings| settings.rate = Some(20.0));
    rig.read(numbers(7));
    rig.run(each(pass));
    assert_eq!(
        (rig.trigger_times(), rig.trigger_sizes()),
        (vec![0, 100, 200, 300], vec![2, 2, 2, 1])
    );
}

#[test]
fn a_record_that_is_queued_too_long_expires() {
    let mut rig = Rig::new(|settings| settings.queue.expire = Some(5 * SECOND));
    rig.read(numbers(1));
    rig.run(each(|_, _| Err(RecordError::transient("later"))));
    assert_eq!((error_of(&rig.dead[0])[0], rig.elapsed()), ("expired", 5 * SECOND));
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
