//! What counts against `limits.time`.

use std::thread::{available_parallelism, sleep};
use std::time::Duration;

use headrace_tests::Signal;

use super::*;

#[test]
fn guests_that_take_turns_on_the_cores_do_not_time_out() {
    // Each needs a few hundredths of a second, and all of them begin together after the sleep.
    let work = "(call $sleep (i64.sub (i64.const 100) (i64.rem_u (call $now) (i64.const 100))))
        (call $spin (i32.const 40000000))";
    let project = project("", &format!("{WIDE}, limits: {{time: 500ms}}"), work);
    let count = (50 * available_parallelism().unwrap().get()).min(400);
    let mut run = project.start();
    run.send(numbers(count));
    assert_eq!(finish(&project, run), numbers(count));
}

#[test]
fn time_for_which_the_process_was_stopped_is_not_charged() {
    let keys = "from: input, limits: {time: 5s}";
    let project =
        Project::with_flow(&flow("", &[("busy", keys), ("asleep", keys)], "busy, asleep"));
    let busy = "(local.set $until (i64.add (call $now) (i64.const 5500))) (call $say)
        (loop $again (call $spin (i32.const 100000))
            (br_if $again (i64.lt_u (call $now) (local.get $until))))";
    project.write("busy.wasm", plugin::doing(busy));
    project.write("asleep.wasm", plugin::doing("(call $say) (call $sleep (i64.const 6000))"));
    let mut run = project.start();
    run.send("one\n").wait_for_log_times("the guest has begun", 2).signal(Signal::STOP);
    sleep(Duration::from_millis(5500));
    run.signal(Signal::CONT);
    assert_eq!(finish(&project, run), "one\none\n");
}

#[test]
fn a_guest_that_spins_sleeps_or_does_both_times_out() {
    let both =
        "(loop $again (call $spin (i32.const 1000)) (call $sleep (i64.const 1)) (br $again))";
    for work in ["(loop $again (br $again))", SLEEP_FOR_EVER, both] {
        let project = project("", "limits: {time: 200ms}", work);
        let mut run = project.start();
        run.send("one\n");
        run.finish().succeeds();
        assert_eq!(project.json_lines("dead")[0]["attributes"]["error.kind"], "timeout", "{work}");
    }
}
