//! Typed errors, penalties and the order of keys.

use super::*;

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
