//! Traps, backoff and the search for the record at fault.

use super::*;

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
fn a_broken_plugin_tries_each_record_once_and_then_one_for_each_backoff() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(500));
    rig.run_for(3600 * SECOND, &mut traps_on(|_| true));
    assert!(matches!(rig.condition(), Condition::BackingOff { broken: true, .. }));
    assert_eq!(rig.trigger_times().into_iter().filter(|&at| at > 10).count(), 357);
    assert_eq!((rig.dead.len(), rig.committed), (0, 0));
    rig.reload();
    rig.run(each(pass));
    assert_eq!((rig.out.len(), rig.committed, rig.elapsed()), (500, 500, 3600 * SECOND));
}

#[test]
fn a_broken_plugin_rests_after_every_thousand_records() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(5000));
    rig.run_for(5 * SECOND, &mut traps_on(|_| true));
    assert!((1000..1200).contains(&rig.status().queue.penalized));
    assert!(matches!(rig.condition(), Condition::BackingOff { broken: true, .. }));
}

#[test]
fn good_records_wait_under_a_second_behind_a_burst_of_traps_in_batches_of_any_size() {
    for (batch, good) in [(1, 20), (10, 200), (1000, 20_000)] {
        let mut rig = Rig::new(|_| {});
        rig.limit_batches(batch);
        rig.read(numbers(300 + good));
        rig.run_for(SECOND, &mut traps_on(|number| number < 300));
        assert_eq!((rig.out.len(), rig.dead.len()), (good, 0), "{batch}");
    }
}

#[test]
fn the_retries_of_a_burst_do_not_hold_up_later_records() {
    let mut rig = Rig::new(|_| {});
    let mut guest = traps_on(|number| number < 300);
    rig.read(numbers(300));
    for second in 1..=300 {
        rig.read(vec![FlowFile::new("1000")]);
        rig.run_for(SECOND, &mut guest);
        assert!(rig.out.len() + 10 >= second);
    }
    assert_eq!((rig.dead.len(), rig.committed), (300, 600));
}

#[test]
fn input_that_ends_in_a_burst_finishes_if_more_records_have_passed_than_are_left() {
    for burst in [100, 300] {
        let mut rig = Rig::new(|_| {});
        rig.read(numbers(2 * burst + 1));
        rig.run(traps_on(|number| number > burst));
        assert_eq!((rig.out.len(), rig.dead.len()), (burst + 1, burst));
        assert!(rig.dead.iter().all(|record| error_of(record) == ["trap", "on purpose", "3"]));
        assert!(rig.elapsed() < 91 * SECOND);
    }
}

#[test]
fn input_that_ends_in_a_burst_cannot_finish_otherwise_unless_the_records_are_held() {
    let outcome = |hold: &[ErrorKind]| {
        let mut rig = Rig::new(|settings| settings.hold = hold.into());
        rig.read(numbers(300));
        rig.run_for(SECOND, &mut traps_on(|number| number >= 150));
        assert_eq!(rig.settle_broken_nodes(), Ok(()), "more records may come");
        rig.end();
        let outcome = rig.settle_broken_nodes().map_err(|broken| (broken.passed, broken.left));
        rig.run_for(600 * SECOND, &mut traps_on(|number| number >= 150));
        assert_eq!((rig.dead.len(), rig.committed), (0, 150));
        outcome
    };
    assert_eq!(outcome(&[]), Err((150, 150)));
    assert_eq!(outcome(&[ErrorKind::Trap]), Ok(()));
}

#[test]
fn a_run_of_poison_is_got_past_since_untried_records_go_first() {
    let mut rig = Rig::new(|_| {});
    rig.read(numbers(200));
    rig.run(traps_on(|number| number < 110));
    assert_eq!((rig.out.len(), rig.dead.len()), (90, 110));
}
