//! New versions on probation, and going back to the previous one.

use fastrand::Rng;
use headrace_core::{Barrier, RollbackError, Score};

use super::versions_rig::{Act, VersionsRig};
use super::*;

fn good() -> VersionsRig {
    VersionsRig::new(1, |_| {}, |_| Act::Pass)
}

fn is_broken(rig: &VersionsRig) -> bool {
    matches!(rig.status().condition, Condition::BackingOff { broken: true, .. })
}

fn has_rolled_back(rig: &VersionsRig) -> bool {
    let status = rig.status();
    assert_eq!(status.rollback.is_some(), status.spec.plugin.as_deref() == Some("first"));
    status.rollback.is_some()
}

#[test]
fn the_previous_version_gets_the_batch_that_tripped_and_stays_in_charge() {
    let mut rig = good();
    rig.deploy(|_| Act::Invalid);
    assert_eq!(rig.status().probation_until, Some(rig.now + 600 * SECOND));
    rig.read(20_000, 0);
    rig.run_for(SECOND);
    assert!(rig.out[0].iter().copied().eq(0..20_000));
    let status = rig.status();
    let score = Score { records: 1000, new_failed: 1000, previous_failed: 0 };
    assert_eq!((status.rollback.unwrap().score, status.probation_until), (Some(score), None));
    assert_eq!(status.stats.sessions, 20, "the trial's result is committed, and not made again");
}

#[test]
fn a_version_that_finds_every_record_invalid_fails_fewer_than_a_hundred_however_they_arrive() {
    for (lanes, at_once) in [(1, 1), (1, 33), (1, 99), (1, 100), (8, 7), (8, 1000)] {
        let mut rig = VersionsRig::new(lanes, |it| it.settings.concurrency = 4, |_| Act::Pass);
        rig.deploy(|_| Act::Invalid);
        for _ in 0..2000 / at_once {
            rig.read(at_once, 0);
            rig.run_for(Duration::from_millis(10));
        }
        assert!(has_rolled_back(&rig) && rig.dead.len() < 100, "{lanes} {at_once}");
        let delivered = rig.out.concat().len();
        assert_eq!(delivered + rig.dead.len(), lanes * (2000 / at_once) * at_once);
    }
}

#[test]
fn fifty_traps_in_a_hundred_trip_and_forty_nine_do_not() {
    for traps in [49, 50] {
        let mut rig = good();
        rig.deploy(move |number| if number % 100 < traps { Act::Trap } else { Act::Pass });
        rig.read(1000, 0);
        rig.run_for(SECOND);
        assert_eq!(has_rolled_back(&rig), traps == 50);
    }
}

#[test]
fn a_version_that_spins_on_everything_is_rolled_back_within_half_a_minute() {
    let mut rig = good();
    rig.deploy(|_| Act::Spin);
    rig.read(1000, 0);
    rig.run_for(30 * SECOND);
    assert!(has_rolled_back(&rig) && rig.out[0].iter().copied().eq(0..1000));
}

#[test]
fn a_stricter_version_is_left_alone() {
    let mut rig = good();
    rig.deploy(|number| if number % 100 == 0 { Act::Pass } else { Act::Invalid });
    rig.read(5000, 0);
    rig.run_for(SECOND);
    assert_eq!((rig.compared, rig.dead.len()), (0, 4950));
}

#[test]
fn a_burst_of_bad_data_does_not_roll_a_good_version_back() {
    let acts = [Act::Invalid, Act::Trap];
    for (old, new) in acts.into_iter().flat_map(|old| acts.map(|new| (old, new))) {
        let on_burst = |act| move |it| if (700..2300).contains(&it) { act } else { Act::Pass };
        let mut rig = VersionsRig::new(1, |_| {}, on_burst(old));
        rig.deploy(on_burst(new));
        rig.read(5000, 0);
        rig.end();
        for _ in 0..20 {
            rig.run_for(10 * SECOND);
            rig.flow.settle_broken_nodes(|_| true).unwrap();
        }
        assert!(rig.compared > 0 && !has_rolled_back(&rig));
        assert_eq!((rig.out[0].len(), rig.dead.len()), (3400, 1600));
    }
}

#[test]
fn the_previous_version_must_fail_under_half_as_many() {
    for failed in [49, 50] {
        let old = move |number| if number < failed { Act::Invalid } else { Act::Pass };
        let mut rig = VersionsRig::new(1, |_| {}, old);
        rig.deploy(|_| Act::Invalid);
        rig.read(100, 0);
        rig.run_for(SECOND);
        let expected = if failed == 49 { (true, 49) } else { (false, 100) };
        assert_eq!((has_rolled_back(&rig), rig.dead.len()), expected);
    }
}

#[test]
fn a_record_that_kills_the_previous_version_does_not_excuse_the_new_one() {
    let mut rig = VersionsRig::new(1, |_| {}, |it| if it == 3 { Act::Trap } else { Act::Pass });
    rig.deploy(|_| Act::Invalid);
    rig.read(5000, 0);
    rig.run_for(SECOND);
    assert!(has_rolled_back(&rig) && rig.dead.len() < 100);
}

#[test]
fn records_stay_queued_while_the_previous_version_yields() {
    let mut rig = VersionsRig::new(1, |_| {}, |_| Act::Yield);
    rig.deploy(|_| Act::Invalid);
    rig.read(500, 0);
    rig.run_for(599 * SECOND);
    assert_eq!((has_rolled_back(&rig), rig.dead.len()), (false, 0));
}

#[test]
fn nothing_trips_after_the_probation_or_with_none() {
    for (probation, wait) in [(Some(600 * SECOND), 600 * SECOND), (None, Duration::ZERO)] {
        let mut rig = VersionsRig::new(1, |it| it.settings.probation = probation, |_| Act::Pass);
        rig.deploy(|_| Act::Invalid);
        rig.run_for(wait);
        rig.read(500, 0);
        rig.run_for(SECOND);
        assert_eq!((rig.status().probation_until, rig.dead.len()), (None, 500));
        assert_eq!(rig.roll_back(), Ok(()));
    }
}

fn barred(barrier: Barrier) -> VersionsRig {
    let mut rig = VersionsRig::new(1, |stage| stage.stateful = true, |_| Act::Pass);
    let first = if barrier == Barrier::WroteState { Act::WriteState } else { Act::Pass };
    let change = |stage: &mut NodeSpec| match barrier {
        Barrier::Relationships => stage.relationships.push("other".into()),
        Barrier::DroppedState => stage.stateful = false,
        _ => {}
    };
    rig.deploy_with(change, move |number| if number < 300 { first } else { Act::Invalid });
    rig.flow.declare_barrier(rig.stage, Some(barrier).filter(|&it| it == Barrier::Secret));
    rig.read(300, 0);
    rig.run_for(SECOND);
    rig
}

#[test]
fn behind_a_barrier_the_node_is_broken_and_keeps_its_records_until_it_is_fixed() {
    use Barrier::{DroppedState, Relationships, Secret, WroteState};
    for barrier in [Secret, Relationships, DroppedState, WroteState] {
        let mut rig = barred(barrier);
        rig.read(500, 0);
        rig.run_for(3600 * SECOND);
        assert!(is_broken(&rig));
        assert_eq!((rig.out[0].len(), rig.dead.len(), rig.compared), (300, 0, 500));
        assert_eq!(rig.roll_back(), Err(RollbackError::Barred(barrier)));
        rig.deploy(|_| Act::Pass);
        rig.run_for(SECOND);
        assert!(rig.out[0].iter().copied().eq(0..800));
    }
}

#[test]
fn a_fix_that_is_no_better_is_compared_with_the_last_good_version() {
    let mut rig = barred(Barrier::WroteState);
    rig.read(500, 0);
    rig.run_for(SECOND);
    rig.deploy(|_| Act::Invalid);
    rig.run_for(SECOND);
    assert!(is_broken(&rig) && rig.dead.is_empty());

    rig.edit(|stage| stage.settings.probation = None);
    rig.run_for(10 * SECOND);
    assert_eq!((is_broken(&rig), rig.dead.len()), (false, 500));
}

#[test]
fn a_node_that_failed_its_probation_follows_the_rule_for_the_end_of_its_input() {
    for (left, dead) in [(299, 299), (300, 0)] {
        let mut rig = barred(Barrier::Secret);
        rig.read(left, 0);
        rig.end();
        rig.run_for(SECOND);
        assert_eq!(rig.flow.settle_broken_nodes(|_| true).is_ok(), dead > 0);
        rig.run_for(SECOND);
        assert_eq!(rig.dead.len(), dead);
    }
}

#[test]
fn the_writes_of_the_session_that_tripped_are_no_barrier() {
    let mut rig = VersionsRig::new(1, |stage| stage.stateful = true, |_| Act::Pass);
    rig.deploy(|number| if number == 0 { Act::WriteState } else { Act::Invalid });
    rig.read(500, 0);
    rig.run_for(SECOND);
    assert!(has_rolled_back(&rig) && rig.out[0].iter().copied().eq(0..500));
}

#[test]
fn relationships_keep_their_readers_if_the_versions_number_them_differently() {
    let names = |names: [&str; 2]| names.map(Arc::from).to_vec();
    let first = |stage: &mut NodeSpec| stage.relationships = names(["success", "other"]);
    let mut rig = VersionsRig::new(1, first, |_| Act::Pass);
    rig.deploy_with(|stage| stage.relationships = names(["other", "success"]), |_| Act::Invalid);
    rig.read(2000, 0);
    rig.run_for(SECOND);
    assert!(rig.out[0].iter().copied().eq(0..2000));
}

#[test]
fn a_rollback_by_hand_needs_a_previous_version_and_discards_running_sessions() {
    let mut rig = good();
    assert_eq!(rig.roll_back(), Err(RollbackError::NoPreviousVersion));
    rig.deploy(|_| Act::Invalid);
    rig.read(10, 0);
    rig.run_for(Duration::ZERO);
    assert_eq!(rig.roll_back(), Ok(()));
    assert_eq!(rig.roll_back(), Err(RollbackError::AlreadyRolledBack));
    rig.run_for(SECOND);
    assert!(rig.out[0].iter().copied().eq(0..10));
}

#[test]
fn under_load_and_with_rewinds_a_rollback_loses_doubles_and_reorders_nothing() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (lanes, keys) = (rng.usize(1..4), rng.choice([0, 1000]).unwrap());
        let configure = |stage: &mut NodeSpec| {
            (stage.stateful, stage.settings.concurrency) = (rng.bool(), rng.usize(1..4));
        };
        let mut rig = VersionsRig::new(lanes, configure, |_| Act::Pass);
        let (bad, deployed_at) = (rng.choice([Act::Trap, Act::Invalid]).unwrap(), rng.usize(..10));
        let mut read = 0;
        for step in 0..40 {
            if step == deployed_at {
                rig.deploy(move |_| bad);
            }
            // Batches of this size trip at once, so no record is failed before the rollback.
            if step < 20 {
                let count = rng.usize(100..300);
                rig.read(count, keys);
                read += count;
            }
            rig.run_for(Duration::from_micros(rng.u64(..1500)));
            match rng.u8(..20) {
                0..3 => rig.rewind(rng.usize(..lanes), keys),
                3 => _ = rig.roll_back(),
                _ => {}
            }
        }
        rig.run_for(10 * SECOND);
        assert!(has_rolled_back(&rig) && rig.dead.is_empty(), "seed {seed}");
        assert!(rig.out.iter().all(|out| out.iter().copied().eq(0..read)), "seed {seed}");
    }
}
