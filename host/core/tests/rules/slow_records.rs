//! Records that spin or are slow, and the records behind them.

use super::versions_rig::{Act, VersionsRig};
use super::*;

fn spins_on_one_in_a_thousand(number: usize) -> Act {
    if number % 1001 == 500 { Act::Spin } else { Act::Pass }
}

#[test]
fn twenty_thousand_good_records_get_past_twenty_spinners_within_twenty_seconds() {
    for (keys, stateful) in [(0, false), (usize::MAX, false), (0, true)] {
        let mut rig = VersionsRig::new(1, |it| it.stateful = stateful, spins_on_one_in_a_thousand);
        rig.read(20_020, keys);
        rig.run_for(20 * SECOND);
        assert!(rig.out[0].iter().copied().eq((0..20_020).filter(|number| number % 1001 != 500)));

        // Each spinner gets three whole attempts all the same. The first also timed out on a used instance.
        rig.run_for(570 * SECOND);
        assert!(rig.dead.len() < 20);
        rig.run_for(60 * SECOND);
        assert_eq!((rig.dead.len(), rig.status().stats.traps), (20, 61));
    }
}

#[test]
fn a_record_that_is_set_aside_holds_back_its_key() {
    let mut rig = VersionsRig::new(1, |_| {}, spins_on_one_in_a_thousand);
    rig.read(3000, 50);
    rig.run_for(20 * SECOND);
    let is_behind_a_spinner =
        |number: &usize| [500, 1501, 2502].iter().any(|it| number >= it && number % 50 == it % 50);
    assert!(rig.out[0].iter().copied().eq((0..3000).filter(|it| !is_behind_a_spinner(it))));
    rig.run_for(200 * SECOND);
    assert_eq!((rig.out[0].len(), rig.dead.len()), (2997, 3));
    assert!((0..50).all(|key| rig.out[0].iter().filter(|&it| it % 50 == key).is_sorted()));
}

#[test]
fn slow_records_keep_their_order_as_long_as_none_runs_out_of_time_alone() {
    let plugin = |number| if number % 7 == 3 { Act::PassAfter(6 * SECOND) } else { Act::Pass };
    let mut rig = VersionsRig::new(1, |_| {}, plugin);
    for _ in 0..3 {
        rig.read(50, 0);
        rig.run_for(100 * SECOND);
    }
    assert!(rig.out[0].iter().copied().eq(0..150));
    assert_eq!(rig.status().stats.penalties, 0);
}

#[test]
fn a_slow_record_that_is_set_aside_passes_once_and_uses_no_attempt() {
    let plugin = |number| match number {
        0 => Act::Spin,
        5 | 25 => Act::PassAfter(SECOND),
        _ => Act::Pass,
    };
    let mut rig = VersionsRig::new(1, |stage| stage.settings.attempts = 1, plugin);
    rig.read(10, 0);
    rig.run_for(20 * SECOND);
    assert_eq!((&rig.out[0][..], &rig.dead[..]), (&[1, 2, 3, 4, 6, 7, 8, 9, 5][..], &[0][..]));

    // The node has learned that a good record can take this long.
    rig.read(20, 0);
    rig.run_for(20 * SECOND);
    assert!(rig.out[0][9..].iter().copied().eq(10..30));
}

#[test]
fn a_plugin_that_may_have_side_effects_is_never_interrupted() {
    let mut rig = VersionsRig::new(1, |_| {}, spins_on_one_in_a_thousand);
    rig.flow.set_free_of_side_effects(rig.stage, false);
    rig.read(1000, 0);
    rig.run_for(9 * SECOND);
    assert_eq!(rig.status().stats.sessions, 0);
    rig.run_for(200 * SECOND);
    assert_eq!((rig.out[0].len(), &rig.dead[..]), (999, &[500][..]));
}

#[test]
fn a_new_version_gets_the_records_that_were_set_aside_even_during_their_trial() {
    let mut rig = VersionsRig::new(1, |_| {}, spins_on_one_in_a_thousand);
    rig.read(5000, 0);
    rig.run_for(15 * SECOND);
    rig.deploy(|_| Act::Pass);
    rig.run_for(100 * SECOND);
    assert_eq!(rig.out[0][4995..], [500, 1501, 2502, 3503, 4504]);
    assert_eq!((rig.status().condition, rig.dead.len()), (Condition::Idle, 0));
}
