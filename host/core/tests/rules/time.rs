//! Ticks, rates and the expiry of records.

use super::*;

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
fn a_low_rate_offers_one_record_at_a_time() {
    let mut rig = Rig::new(|settings| settings.rate = Some(2.0));
    rig.read(numbers(3));
    rig.run(each(pass));
    assert_eq!((rig.trigger_times(), rig.trigger_sizes()), (vec![0, 500, 1000], vec![1, 1, 1]));
}

#[test]
fn a_record_that_is_queued_too_long_expires() {
    let mut rig = Rig::new(|settings| settings.queue.expire = Some(5 * SECOND));
    rig.read(numbers(1));
    rig.run(each(|_, _| Err(RecordError::transient("later"))));
    assert_eq!((error_of(&rig.dead[0])[0], rig.elapsed()), ("expired", 5 * SECOND));
}
