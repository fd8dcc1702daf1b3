//! When a lane rolls, and what its cut then has.

use fastrand::Rng;
use headrace_core::{Completeness, Finished, LaneSetup, Position, RollId};

use super::rolls_rig::{AGE, RollsRig};
use super::*;

fn pieces(records: std::ops::Range<u64>) -> Vec<u64> {
    records.flat_map(|record| [record, record]).collect()
}

#[test]
fn nothing_is_committed_until_the_roll_is_staged_and_the_lane_reads_on_meanwhile() {
    let mut rig = RollsRig::new();
    rig.read(3);
    assert!(rig.work().is_none() && rig.flow.poll_roll().is_none());
    assert_eq!(rig.flow.roll_alarm(), Some(rig.now + AGE));

    rig.now = rig.now + AGE;
    assert!(rig.work().is_none());
    assert!(!rig.flow.room(rig.lane).is_empty());
    rig.read(2);
    assert!(rig.work().is_none());
    assert_eq!((rig.spool.len(), rig.stored_count()), (10, 0));
    assert_eq!(rig.flow.lane_statuses()[0].unfinished, 5);

    let (staged, cut) = rig.roll();
    assert_eq!(rig.flow.lane_statuses()[0].unfinished, 2);
    assert_eq!(
        (staged, cut.finished, rig.stored_count()),
        (pieces(0..3), Finished::before(Position(3)), 3)
    );
}

#[test]
fn a_roll_leaves_out_the_pieces_of_a_record_that_another_sink_still_has() {
    let mut rig = RollsRig::new();
    rig.troubled[1].insert(2);
    rig.read(4);
    rig.work();
    rig.now = rig.now + AGE;
    rig.work();
    assert_eq!(rig.spool, pieces(0..4));
    assert_eq!(rig.roll().0, pieces(0..2));
}

#[test]
fn a_full_sink_waits_until_the_roll_before_is_published() {
    let mut rig = RollsRig::new();
    rig.full_at = 2;
    for _ in 0..3 {
        rig.read(1);
        rig.work();
    }
    assert_eq!(rig.roll().0, pieces(0..1));
    assert_eq!((rig.flow.poll_roll(), rig.spool.len()), (None, 4));
    rig.flow.roll_published(rig.lane);
    rig.work();
    assert!(rig.flow.poll_roll().is_some());
}

#[test]
fn a_lane_that_ends_rolls_at_once_and_closes_when_that_is_published() {
    let mut rig = RollsRig::new();
    rig.read(2);
    rig.flow.end(rig.lane);
    rig.work();
    assert_eq!(rig.roll().1.completeness, Completeness::Last);
    assert!(!rig.flow.is_done());
    rig.flow.roll_published(rig.lane);
    rig.work();
    assert!(rig.flow.is_done());
}

#[test]
fn a_lane_that_is_stopped_rolls_what_can_join_a_cut() {
    let mut rig = RollsRig::new();
    rig.troubled[0].insert(1);
    rig.read(2);
    rig.work();
    rig.flow.stop(rig.lane);
    rig.work();
    let (staged, cut) = rig.roll();
    assert_eq!((staged, cut.completeness), (pieces(0..1), Completeness::Partial));
}

#[test]
fn a_cut_with_no_records_for_files_does_not_wait() {
    let mut rig = RollsRig::new();
    rig.invalid.insert(0);
    rig.read(1);
    let cut = rig.work().unwrap();
    assert_eq!((cut.finished.position(), cut.roll, rig.stored_count()), (Position(1), None, 1));
}

#[test]
fn writes_that_fill_half_the_budget_roll_the_lane_early() {
    let mut rig = RollsRig::with(LaneSetup::default(), 20_000, Arc::default());
    for _ in 0..1000 {
        assert!(!rig.flow.room(rig.lane).is_empty());
        rig.read(1);
        rig.work();
        if rig.flow.poll_roll().is_some() {
            return;
        }
    }
    panic!("the lane never rolled");
}

#[test]
fn outputs_wait_for_the_roll_and_the_lane_drains_for_it() {
    let setup = LaneSetup { takes_outputs: true, ..LaneSetup::default() };
    let mut rig = RollsRig::with(setup, 1 << 30, Arc::default());
    rig.troubled[1].insert(1);
    rig.read(3);
    rig.work();
    rig.now = rig.now + AGE;
    assert!(
        rig.work().is_none() && rig.flow.poll_roll().is_none() && rig.flow.is_stopped(rig.lane)
    );

    rig.troubled[1].clear();
    rig.now = rig.now + SECOND;
    assert!(rig.work().is_none() && !rig.flow.is_stopped(rig.lane));
    let (staged, cut) = rig.roll();
    let outputs: usize = cut.outputs.iter().map(|output| output.batch.len()).sum();
    assert_eq!((staged, outputs, cut.completeness), (pieces(0..3), 6, Completeness::Drained));
}

#[test]
fn a_lane_that_is_withdrawn_takes_its_withheld_writes_with_it() {
    let mut rig = RollsRig::new();
    rig.read(3);
    rig.work();
    rig.flow.withdraw(rig.lane);
    rig.lane =
        rig.flow.open(headrace_core::Entry::Source(rig.flow.node("source").unwrap()), "source");
    rig.spool.clear();
    rig.read(1);
    rig.flow.end(rig.lane);
    rig.work();
    rig.roll();
    assert_eq!(rig.stored_count(), 1);
}

#[test]
fn only_the_rolls_of_its_own_chain_up_to_itself_are_superseded() {
    let first = RollId::first(Time::from_millis(5), u64::MAX);
    let (won, lost) = (first.next(1), first.next(2));
    assert!(won.supersedes(lost) && won.follows(first) && !won.follows(lost));
    assert!(
        !won.supersedes(won.next(1)) && !won.supersedes(RollId::first(Time::from_millis(5), 0))
    );
    assert_eq!(RollId::of_name(&format!("{won}-lake-00000.part")), Some(won));
}

/// Takes the driver's steps in a random order, with penalties and crashes. Every cut must have exactly
/// the records of the files that it commits, and of the state and the outputs that go with it.
#[test]
fn every_cut_has_exactly_the_records_of_its_files() {
    let mut rolls = 0;
    for seed in 0..200_u64 {
        let mut rng = Rng::with_seed(seed);
        let (takes_outputs, state) = (seed.is_multiple_of(2), Arc::<MemoryState>::default());
        let (mut finished, mut files, mut outputs) = (Finished::default(), Vec::new(), 0);
        let is_invalid = |record: &u64| record.is_multiple_of(7);
        for is_last_run in [false, false, true] {
            let setup =
                LaneSetup { finished: finished.clone(), takes_outputs, ..LaneSetup::default() };
            let mut rig = RollsRig::with(setup, 1 << 30, state.clone());
            (rig.full_at, rig.invalid) = (rng.u64(1..30), (0..1000).filter(is_invalid).collect());
            let (mut staged, mut is_publishing, mut steps) = (None, false, 0);
            while steps < 300 || (is_last_run && !rig.flow.is_done()) {
                steps += 1;
                assert!(steps < 5000, "seed {seed}: the lane does not end");
                if steps == 300 {
                    rig.flow.end(rig.lane);
                }
                match rng.u8(..10) {
                    0 if !rig.flow.room(rig.lane).is_empty() => rig.read(rng.u64(1..5)),
                    1..=3 => _ = rig.step(["count", "archive", "other"][rng.usize(..3)]),
                    4 => {
                        rig.now = rig.now + SECOND * rng.u32(..20);
                        let troubled = |_| finished.position().0 + rng.u64(..20);
                        rig.troubled[steps % 2] =
                            (0..2 * u8::from(steps < 300)).map(troubled).collect();
                    }
                    5 => staged = rig.flow.poll_roll().map(|roll| rig.stage(roll)).or(staged),
                    6 if std::mem::take(&mut is_publishing) => rig.flow.roll_published(rig.lane),
                    _ => {
                        let Some(cut) = rig.save() else { continue };
                        if let Some((_, pieces)) = staged.take_if(|(id, _)| cut.roll == Some(*id)) {
                            files.extend(pieces);
                            (is_publishing, rolls) = (true, rolls + 1);
                        }
                        finished = cut.finished;
                        let records =
                            (0..finished.end().0).filter(|&it| finished.contains(Position(it)));
                        let count = records.clone().count();
                        let expected = records.filter(|it| !is_invalid(it)).flat_map(|it| [it, it]);
                        files.sort_unstable();
                        assert_eq!(files, expected.collect::<Vec<_>>(), "seed {seed}");
                        assert_eq!(rig.stored_count(), count as u64, "seed {seed}");
                        outputs += cut.outputs.iter().map(|it| it.batch.len()).sum::<usize>();
                        assert_eq!(
                            outputs,
                            if takes_outputs { 2 * count } else { 0 },
                            "seed {seed}"
                        );
                    }
                }
            }
        }
    }
    assert!(rolls > 500, "{rolls}");
}
