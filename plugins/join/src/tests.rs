use std::collections::BTreeSet;

use headrace_agenda::Memory;

use crate::buffer::{Arrival, Buffer};
use crate::groups::Groups;
use crate::progress::Progress;
use crate::waiting::{Details, Side, Unmatched, Waiting};

struct Lane {
    memory: Memory,
    buffer: Buffer,
    progress: Progress,
    within: i64,
    limit: usize,
}

fn arrival<'a>(value: &'a [u8], side: Side, time: i64, json: &'a [u8]) -> Arrival<'a> {
    Arrival { value, side, time, origin: b"", json, resume: b"" }
}

impl Lane {
    fn new(within: i64, limit: usize) -> Self {
        let (memory, progress): (Memory, _) = Default::default();
        Self { buffer: Buffer::load(&memory, within, limit), memory, progress, within, limit }
    }

    /// A lane that bundles nothing.
    fn of_groups(within: i64, limit: usize) -> Self {
        let mut lane = Self::new(within, limit);
        lane.progress.economy.note_bundled_in_vain(1 << 30);
        lane
    }

    /// Ends a trigger, and begins the next.
    fn write(&mut self) {
        self.buffer.write(&self.memory, &mut self.progress);
        self.buffer = Buffer::load(&self.memory, self.within, self.limit);
    }

    /// Adds a record, and returns the time and JSON of its partners. It finds at most `room` at a time.
    fn add(&mut self, arrival: Arrival, room: usize) -> Vec<(i64, Vec<u8>)> {
        let (mut partners, mut resume) = (Vec::new(), Vec::new());
        loop {
            let record =
                (Arrival { resume: &resume, ..arrival }, || [("name", "value")].into_iter());
            let (progress, upcoming) = (&mut self.progress, std::iter::empty());
            let rest = self.buffer.add(&self.memory, progress, record, upcoming, |time, json| {
                partners.push((time, json.to_vec()));
                partners.len() % room != 0
            });
            let Some(rest) = rest else { return partners };
            resume = rest;
            self.write();
        }
    }

    /// One mark tick, or with no mark the closing tick. Says whether it has finished.
    fn tick(&mut self, mark: Option<i64>, note: impl FnMut(Unmatched)) -> bool {
        self.buffer.write(&self.memory, &mut self.progress);
        let is_finished = match mark {
            Some(mark) => self.buffer.expire(&self.memory, &mut self.progress, mark, note),
            None => self.buffer.expire_all(&self.memory, &mut self.progress, Some(1000), note),
        };
        self.write();
        is_finished
    }

    /// Takes a stream in which each value has a record on each side, one time step apart, and gives the bytes of state
    /// that were read and written, and the number of keys.
    fn cost_of(mut self, values: i64, values_a_trigger: i64) -> (usize, usize) {
        self.memory.room.set(usize::MAX);
        for time in 0..values {
            let value = time.to_be_bytes();
            assert!(self.add(arrival(&value, 0, time, b"1"), usize::MAX).is_empty());
            assert_eq!(self.add(arrival(&value, 1, time + 1, b"2"), usize::MAX).len(), 1);
            if (time + 1) % values_a_trigger == 0 {
                while !self.tick(Some(time), |_| panic!("each record has had a partner")) {}
            }
        }
        while !self.tick(None, |_| panic!("each record has had a partner")) {}
        assert!(self.memory.entries.borrow().is_empty());
        (self.memory.bytes.get(), self.memory.accesses.get())
    }
}

#[test]
fn random_runs_give_the_pairs_of_a_nested_loop() {
    const VALUES: [&[u8]; 12] =
        [b"", b"\0", b"a", b"a\0", b"b", b"c", b"d", b"e", b"f", b"g", b"h", b"i"];
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (within, values) = (random.i64(0..12), random.usize(1..=VALUES.len()));
        // Large records make pages, and a slow clock gives many records the same time.
        let (largest, slowness) = ([1, 1500, 6000, 20_000][random.usize(..4)], random.i64(1..10));
        let mut lane = Lane::new(within, [0, 2000, 20_000, usize::MAX][random.usize(..4)]);
        let (mut taken, mut pairs, mut unmatched) = (Vec::new(), Vec::new(), Vec::new());
        let (mut mark, grouped_share) = (-100, [0, 0, 1, 8][random.usize(..4)]);
        for serial in 0..200_u8 {
            // Each record goes to a group or to a bundle by chance, unless the lane is left to choose.
            if grouped_share > 0 {
                lane.progress.economy = Default::default();
                lane.progress
                    .economy
                    .note_bundled_in_vain((random.u8(..10) < grouped_share).into());
            }
            let (value, side) = (VALUES[random.usize(..values)], u8::from(random.u8(..4) == 0));
            let time = i64::from(serial) / slowness - 50 - random.i64(0..20);
            assert_eq!(lane.progress.is_late(within, time, Some(mark)), time < mark);
            if time >= mark {
                let json = vec![serial; random.usize(1..=largest)];
                let partners = lane.add(arrival(value, side, time, &json), random.usize(1..40));
                assert!(partners.is_sorted_by_key(|(time, json)| (*time, json[0])), "seed {seed}");
                pairs.extend(partners.iter().map(|(_, partner)| (partner[0], serial)));
                taken.push((serial, value, side, time));
            }
            if random.u8(..4) == 0 {
                lane.write();
            } else if random.u8(..8) == 0 {
                mark = mark.max(time - 10);
                lane.memory.room.set(random.usize(..20));
                lane.tick(Some(mark), |Unmatched { side, record, details }| {
                    assert!(mark - record.time() > within);
                    assert_eq!(details.attributes, [("name", "value")]);
                    unmatched.push((record.time(), details.value.to_vec(), side, record.json()[0]));
                });
                // Whatever the marks say from now on, nothing can be paired with a record that has gone out.
                assert!(unmatched.iter().all(|it| lane.progress.is_late(
                    within,
                    it.0 + within,
                    None
                )));
            }
        }
        let mut note = |Unmatched { side, record, details }: Unmatched| {
            unmatched.push((record.time(), details.value.to_vec(), side, record.json()[0]));
        };
        while !lane.tick(None, &mut note) {}

        let all = taken.iter().flat_map(|a| taken.iter().map(move |b| (a, b)));
        let expected = all
            .filter(|(a, b)| a.0 < b.0 && a.1 == b.1 && a.2 != b.2 && (a.3 - b.3).abs() <= within);
        pairs.sort_unstable();
        assert_eq!(pairs, Vec::from_iter(expected.map(|(a, b)| (a.0, b.0))), "seed {seed}");
        let paired: BTreeSet<_> = pairs.iter().flat_map(|&(a, b)| [a, b]).collect();
        let alone = taken.iter().filter(|(serial, ..)| !paired.contains(serial));
        let alone = alone.map(|&(serial, value, side, time)| (time, value.to_vec(), side, serial));
        assert_eq!(unmatched, Vec::from_iter(BTreeSet::from_iter(alone)), "seed {seed}");
        assert!(lane.memory.entries.borrow().is_empty(), "seed {seed}");
        assert!(lane.progress.is_late(within, 1000 + within, None));
        assert!(!lane.progress.is_late(within, 1001 + within, None));
    }
}

#[test]
fn a_hot_key_costs_no_more_than_its_records_and_pairs() {
    let mut lane = Lane::of_groups(10, usize::MAX);
    for serial in 0..10_000 {
        let side = (serial % 2) as Side;
        assert!(lane.add(arrival(b"hot", side, 11 * i64::from(side), b"1"), usize::MAX).is_empty());
        lane.write();
    }
    assert!(lane.memory.accesses.get() < 10_000 * 10);
    assert!(lane.memory.entries.borrow().values().all(|value| value.len() < 10_000));
}

#[test]
fn a_group_takes_one_read_and_one_write_to_add_and_as_many_to_remove() {
    let mut lane = Lane::of_groups(10, usize::MAX);
    for value in (0..1000_u32).map(u32::to_be_bytes) {
        assert!(lane.add(arrival(&value, 0, 5, b"1"), usize::MAX).is_empty());
        assert_eq!(lane.add(arrival(&value, 1, 6, b"2"), usize::MAX), [(5, b"1".to_vec())]);
    }
    lane.memory.room.set(usize::MAX);
    assert!(lane.tick(Some(17), |_| panic!("each record has had a partner")));
    assert!(lane.memory.entries.borrow().is_empty());
    assert!(lane.memory.accesses.get() < 4 * 1000 + 20);
}

#[test]
fn a_lane_that_catches_up_touches_few_keys() {
    let (_, keys) = Lane::new(100, 8 << 20).cost_of(20_000, 1000);
    assert!(keys < 20_000 / 50, "{keys}");
}

#[test]
fn a_lane_with_many_triggers_in_its_window_costs_little_more_than_groups_alone() {
    for values_a_trigger in [1, 10, 100] {
        let [chosen, grouped] = [Lane::new, Lane::of_groups].map(|new| {
            let (bytes, keys) = new(10_000, 1 << 20).cost_of(20_000, values_a_trigger);
            // The host takes about as long over one key as over so many bytes.
            bytes + keys * 4096
        });
        assert!(chosen < grouped + grouped / 4, "{values_a_trigger}: {chosen} and {grouped}");
    }
}

#[test]
fn a_hot_key_that_is_searched_in_vain_leaves_the_bundles() {
    let mut lane = Lane::new(0, 8 << 20);
    for time in 0..6000 {
        assert!(lane.add(arrival(b"hot", (time % 2) as Side, time, b"1"), usize::MAX).is_empty());
    }
    lane.write();
    assert!(lane.progress.economy.is_paused());
}

#[test]
fn a_record_may_need_more_bundles_than_fit_in_memory() {
    let mut lane = Lane::new(10, 100_000);
    for value in 0..20_000_u32 {
        lane.add(arrival(&(value % 5000).to_be_bytes(), 0, 5, b"1"), usize::MAX);
        if lane.buffer.is_full() {
            lane.write();
        }
    }
    assert_eq!(lane.add(arrival(&7_u32.to_be_bytes(), 1, 5, b"2"), usize::MAX).len(), 4);
    assert!(lane.buffer.size() < 4 * 100_000);
}

#[test]
fn records_that_do_not_fit_in_one_tick_are_taken_in_order() {
    for new in [Lane::new, Lane::of_groups] {
        takes_in_order(new(10, 2000));
    }
}

fn takes_in_order(mut lane: Lane) {
    let mut values = Vec::from_iter(0..3000_u32);
    fastrand::Rng::with_seed(1).shuffle(&mut values);
    for values in values.chunks(100) {
        for value in values {
            lane.add(arrival(&value.to_be_bytes(), 0, 5, b"1"), usize::MAX);
        }
        lane.write();
    }
    let mut unmatched = Vec::new();
    lane.memory.room.set(usize::MAX);
    while !lane.tick(None, |it| unmatched.push(it.details.value.to_vec())) {}
    assert!(unmatched.into_iter().eq((0..3000_u32).map(u32::to_be_bytes)));
}

#[test]
fn a_record_from_a_bundle_may_be_earlier_than_those_that_its_group_has_just_lost() {
    let (memory, mut progress, mut groups) = <(Memory, Progress, Groups)>::default();
    let insert = |groups: &mut Groups, progress: &mut Progress, time: i64| {
        let (mut bytes, details) = (Vec::new(), Details { value: b"k", attributes: Vec::new() });
        let record = Waiting::new(&mut bytes, (time, b"", 0), &[b'1'; 3000], Some(details));
        let group = groups.open(&memory, b"k", std::iter::empty());
        groups.insert(&memory, progress, (group, 0), record);
    };
    let mut times = Vec::new();
    let mut remove_all = |groups: &mut Groups, progress: &mut Progress| {
        assert!(groups.remove_before(&memory, progress, (100, usize::MAX), |it| {
            times.push(it.record.time());
            true
        }));
    };
    memory.room.set(usize::MAX);
    [20, 30].into_iter().for_each(|time| insert(&mut groups, &mut progress, time));
    groups.write(&memory, &mut progress);
    remove_all(&mut groups, &mut progress);
    insert(&mut groups, &mut progress, 10);
    groups.write(&memory, &mut progress);
    remove_all(&mut groups, &mut progress);
    groups.write(&memory, &mut progress);
    assert_eq!((times, memory.entries.borrow().len()), (vec![20, 30, 10], 0));
}

#[test]
fn the_directory_fits_a_small_limit() {
    let mut lane = Lane::new(1 << 20, 16 << 10);
    for time in 0..20_000_i64 {
        lane.add(arrival(&time.to_be_bytes(), 0, time, b"1"), usize::MAX);
        lane.write();
    }
    assert!(lane.memory.entries.borrow().values().all(|value| value.len() < 4 << 10));
}

#[test]
fn a_record_may_be_larger_than_a_value_of_state() {
    let (mut lane, large) = (Lane::new(10, usize::MAX), vec![b'1'; 3 << 20]);
    for time in [0, 50] {
        lane.add(arrival(&large[..9000], 0, time, &large), 1);
        lane.write();
    }
    assert!(lane.add(arrival(&large[..9000], 1, 5, b"2"), 1) == [(0, large.clone())]);
    let mut unmatched = Vec::new();
    let mut note = |Unmatched { record, details, .. }: Unmatched| {
        unmatched.push((record.time(), record.json() == large, details.value.len()));
    };
    while !lane.tick(None, &mut note) {}
    assert_eq!((unmatched, lane.memory.entries.borrow().len()), (vec![(50, true, 9000)], 0));
}
