//! State writes and their expiry.

use super::*;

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
