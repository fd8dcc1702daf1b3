//! `until: end` on several hosts, which each see ends of their own.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

#[test]
fn a_source_that_has_finished_leaves_its_partitions_while_its_host_waits_for_another() {
    let mut pipe = Pipe::new(2);
    let (other, other_group) = (pipe.kafka.topic("other", 1), unique("group"));
    pipe.source()["until"] = json!("end");
    pipe.flow["sources"]["more"] = json!({"kafka": {
        "brokers": pipe.kafka.address, "topics": [other], "group": other_group, "until": "end",
    }});
    pipe.flow["processors"]["gate"] =
        json!({"from": "more", "plugin": "fault", "with": {"action": "yield"}});
    pipe.flow["sinks"]["out"]["from"] = json!(["in", "gate"]);
    pipe.kafka.produce(&other, records(0..1));
    let spread =
        |ids: Range<u64>| ids.map(|id| Message { partition: Some(id as i32 % 2), ..record(id) });

    let mut early = pipe.produce(spread(1..100)).start_host("early");
    pipe.catch_up(&mut early);
    let mut late = pipe.produce(spread(100..200)).start_host("late");
    pipe.catch_up(&mut late);
    pipe.flow["processors"]["gate"]["with"]["action"] = json!("pass");
    pipe.save();
    for host in [early, late] {
        host.finish().succeeds();
    }
    assert_none_lost(&pipe.outputs(), 0..200);
}

#[test]
fn hosts_that_start_together_all_end_while_the_input_goes_on_growing() {
    const PARTITIONS: u64 = 48;
    let mut pipe = Pipe::new(PARTITIONS as i32);
    pipe.source()["until"] = json!("end");
    let round = |nth: u64| {
        let message = |id| Message { partition: Some((id % PARTITIONS) as i32), ..record(id) };
        (nth * PARTITIONS..(nth + 1) * PARTITIONS).map(message)
    };
    pipe.produce(round(0));
    let (writer, is_over) = (pipe.kafka.writer(&[("linger.ms", "0")]), AtomicBool::new(false));
    let input = &pipe.input;
    let outcomes = std::thread::scope(|scope| {
        scope.spawn(|| {
            let rounds = (1..5000).take_while(|_| !is_over.load(Ordering::Relaxed));
            rounds.for_each(|nth| writer.write(input, round(nth)));
        });
        let outcomes = ["a", "b", "c"].map(|data| pipe.start_host(data)).map(Running::finish);
        is_over.store(true, Ordering::Relaxed);
        outcomes
    });
    outcomes.into_iter().for_each(|outcome| _ = outcome.succeeds());
    let written = BTreeSet::from_iter(ids(&pipe.outputs()));
    assert!((0..PARTITIONS).all(|id| written.contains(&id)));
    assert_eq!(written.len() as i64, pipe.offsets().done());
}
