//! `guest-memory`.

use super::*;

#[test]
fn a_thousand_instances_stay_within_the_budget() {
    let work = "(call $hold (i32.const 24)) (call $sleep (i64.const 20))";
    let project = project("guest-memory: 128MiB", WIDE, work);
    let mut run = project.start();
    await_status(&project, |_| true);
    let before = run.peak_rss();

    await_output(&project, run.send(numbers(200)), 200);
    let grown = run.peak_rss() - before;
    assert!(grown < 160 * MIB, "{} MiB", grown / MIB);
    let status = await_status(&project, |_| true);
    assert!((24 * MIB..=128 * MIB).contains(&used(&status)), "{status}");
    assert_eq!(node(&status, "work")["traps"], 0);
    assert_eq!(finish(&project, run), numbers(200));
}

#[test]
fn nodes_that_do_not_fit_together_take_turns() {
    let keys = ["input", "a", "b"].map(|from| format!("from: {from}, batch: {{records: 5}}"));
    let nodes = [("a", &*keys[0]), ("b", &*keys[1]), ("c", &*keys[2])];
    let project = Project::with_flow(&flow("guest-memory: 32MiB", &nodes, "c"));
    // Each has a part of what it needs by the time that the others ask for theirs.
    let work = "(call $hold (i32.const 8)) (call $sleep (i64.const 5)) (call $hold (i32.const 20))";
    nodes
        .iter()
        .for_each(|(name, _)| _ = project.write(&format!("{name}.wasm"), plugin::doing(work)));
    let mut run = project.start();
    run.send(numbers(100));
    finish(&project, run);
    assert_eq!(project.read("out"), numbers(100));
}

#[test]
fn a_node_that_has_all_the_room_gives_some_up_to_another() {
    let wide = format!("from: input, {WIDE}");
    let nodes = [("hog", &*wide), ("work", "from: input")];
    let project = Project::with_flow(&flow("guest-memory: 64MiB", &nodes, "hog, work"));
    project
        .write("hog.wasm", plugin::doing(&format!("(call $hold (i32.const 8)) {SLEEP_FOR_EVER}")));
    project.write("work.wasm", plugin::doing("(call $hold (local.get $count))"));
    let mut run = project.start();
    for count in 1..=10 {
        await_output(&project, run.send("one\n"), count);
    }
    await_status(&project, |status| {
        used(status) > 48 * MIB && node(status, "hog")["waits_for_memory"] == true
    });
    await_output(&project, run.send(numbers(30)), 40);
}

#[test]
fn an_instance_that_may_hold_records_is_the_last_to_be_ended() {
    let nodes =
        [("ticks", "from: input, every: 1h"), ("idle", "from: ticks"), ("work", "from: idle")];
    let project = Project::with_flow(&flow("guest-memory: 36MiB", &nodes, "work"));
    project.write("ticks.wasm", plugin::doing("(call $hold (i32.const 10))"));
    project.write("idle.wasm", plugin::doing("(call $hold (i32.const 8))"));
    project.write("work.wasm", plugin::doing("(call $hold (local.get $bytes))"));
    let mut run = project.start();
    await_output(&project, run.send(format!("{}\n", "x".repeat(16))), 1);
    let status = await_status(&project, |status| node(status, "idle")["memory_bytes"] == 0);
    assert!(node(&status, "ticks")["memory_bytes"].as_u64() > Some(10 * MIB), "{status}");

    await_output(&project, run.send(format!("{}\n", "x".repeat(30))), 2);
    run.wait_for_log("what it kept only in its memory is gone node=ticks");
}

#[test]
fn waiting_for_room_is_shown_and_takes_none_of_the_time_limit() {
    let nodes = [("hog", "from: input"), ("work", "from: input, limits: {time: 1s}")];
    let project = Project::with_flow(&flow("guest-memory: 32MiB", &nodes, "hog, work"));
    project
        .write("hog.wasm", plugin::doing(&format!("(call $hold (i32.const 20)) {SLEEP_FOR_EVER}")));
    project.write("work.wasm", plugin::doing("(call $hold (local.get $bytes))"));
    let mut run = project.start();
    await_output(&project, run.send("x\n"), 1);
    await_status(&project, |status| used(status) > 25 * MIB);

    run.send(format!("{}\n", "x".repeat(16)));
    let uptime = |status: &Value| status["uptime_seconds"].as_f64().unwrap();
    let waits = |status: &Value| node(status, "work")["condition"]["state"] == "waiting";
    let since = uptime(&await_status(&project, waits));
    let shown = project.headrace(&["status", "flow.yaml"]).stdout;
    assert!(shown.contains("of 32.0 MiB") && shown.contains("waiting: guest-memory"), "{shown}");
    assert!(waits(&await_status(&project, |status| uptime(status) > since + 1.5)));

    project.flow(&flow("guest-memory: 64MiB", &nodes, "hog, work"));
    await_output(&project, &mut run, 2);
    assert_eq!(node(&await_status(&project, |_| true), "work")["rollbacks"], 0);
}

#[test]
fn an_instance_that_cannot_fit_keeps_its_records_and_trips_no_probation() {
    let project = project("guest-memory: 16MiB", "", "");
    let mut run = project.start();
    await_output(&project, run.send("first\n"), 1);
    let needy = plugin::doing(
        "(if (i32.eqz (global.get $held)) (then (drop (memory.grow (i32.const 640))) (call $hold (i32.const 1))))",
    );
    project.write("next", needy).rename("next", "work.wasm");
    run.wait_for_log("now runs").send(numbers(200));

    let cause = "one instance needs at least 40.1 MiB, and guest-memory is 16.0 MiB";
    run.wait_for_log(cause);
    await_status(&project, |status| {
        node(status, "work")["condition"]["text"].as_str().unwrap().contains(cause)
    });
    // An edit that is refused leaves the budget as it was.
    project.flow(&single("guest-memory: 64MiB", "attempts: 0"));
    run.wait_for_log("the edit is refused");
    assert_eq!(await_status(&project, |_| true)["guest_memory"]["budget_bytes"], 16 * MIB);

    project.flow(&single("guest-memory: 64MiB", ""));
    await_output(&project, &mut run, 201);
    let status = await_status(&project, |_| true);
    let counts = ["traps", "penalties", "version_rollbacks"].map(|it| &node(&status, "work")[it]);
    assert_eq!(counts, [0, 0, 0]);

    project.flow(&single("guest-memory: 8MiB", ""));
    await_status(&project, |status| used(status) <= 8 * MIB);
    assert_eq!(finish(&project, run), numbers(200) + "first\n");
}

#[test]
fn a_plugin_that_cannot_start_within_the_budget_is_refused() {
    let project = project("guest-memory: 16MiB", "", "");
    project.write("work.wasm", plugin::with_start("(call $hold (i32.const 20))", ""));
    let check = project.headrace(&["check", "flow.yaml"]).exits(2);
    check.says("`work`: one instance needs at least 16.1 MiB, and guest-memory is 16.0 MiB");
}

#[test]
fn a_batch_that_is_too_large_and_a_leak_fail_no_record() {
    let project = project("guest-memory: 16MiB", "", "(call $grow (local.get $count))");
    let mut run = project.start();
    run.send(numbers(100));
    finish(&project, run);
    assert_eq!(project.read("out"), numbers(100));
}

#[test]
fn a_guest_that_passes_its_own_limit_is_charged() {
    let work =
        "(if (i32.gt_u (local.get $bytes) (i32.const 4)) (then (call $hold (i32.const 99))))";
    let keys = "limits: {memory: 16MiB}, batch: {records: 1}";
    let project = project("guest-memory: 16MiB", keys, work);
    let mut run = project.start();
    run.send("one\npoison\ntwo\n");
    run.finish().succeeds();
    assert_eq!(project.read("out"), "one\ntwo\n");
    assert_eq!(project.json_lines("dead")[0]["attributes"]["error.kind"], "memory");
}

#[test]
fn what_a_session_has_handed_to_the_host_counts() {
    // Each emits the same MiB again, so the guest itself stays small.
    let emit = "(call $emit (i32.const 1024) (i32.const 1)
        (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 1048576)
        (i32.const 700) (i32.const 1) (i32.const 0) (i32.const 0))";
    let work = format!(
        "(call $hold (i32.const 1)) (i32.store (i32.const 700) (i32.const 1048576)) {} {SLEEP_FOR_EVER}",
        emit.repeat(12)
    );
    let project = project("guest-memory: 64MiB", WIDE, &work);
    let mut run = project.start();
    run.send(numbers(20));
    let status = await_status(&project, |status| {
        used(status) > 40 * MIB && node(status, "work")["waits_for_memory"] == true
    });
    assert!(used(&status) <= 64 * MIB && project.read("dead").is_empty(), "{status}");
}

#[test]
fn a_candidate_that_leaks_gives_way_to_the_flow() {
    let project = project("guest-memory: 32MiB", "", "(call $hold (local.get $bytes))");
    let leak = format!("(call $grow (i32.const 20)) {SLEEP_FOR_EVER}");
    project.write("leak.wasm", plugin::doing(&leak));
    let mut run = project.start();
    await_status(&project, |_| true);
    let mut diff = project.spawn(&["diff", "flow.yaml", "work", "leak.wasm", "--for", "1h"]);
    diff.wait_for_log("comparing the records of work");
    await_output(&project, run.send("x\n"), 1);
    await_status(&project, |status| used(status) > 25 * MIB);

    let large = format!("{}\n", "x".repeat(24));
    await_output(&project, run.send(&large), 2);
    let ended = diff.finish().exits(1);
    assert!(ended.to_string().contains("of guest-memory (32.0 MiB)"), "{ended}");
    assert_eq!(node(&await_status(&project, |_| true), "work")["rollbacks"], 0);
    assert_eq!(finish(&project, run), format!("x\n{large}"));
}

#[test]
fn the_files_that_a_plugin_carries_count_once_they_are_read() {
    // Sizes are in LEB128, padded to five bytes.
    let size =
        |it: usize| [0, 7, 14, 21, 28].map(|by| (it >> by) as u8 & 0x7f | u8::from(by < 28) << 7);
    let sized = |bytes: &[u8]| [&size(bytes.len()), bytes].concat();
    // A Zstandard frame of 512 blocks, each of which is one byte repeated 128 Ki times.
    let blocks = (0..512).flat_map(|block| [2 | u8::from(block == 511), 0, 0x10, b'x']);
    let frame = Vec::from_iter([0x28, 0xb5, 0x2f, 0xfd, 0, 0x38].into_iter().chain(blocks));
    let file = [sized(b"data/large"), size(64 << 20).into(), sized(&frame)].concat();
    let section = sized(&[sized(b"headrace:files"), file].concat());

    let project = crate::probe::project("");
    let plugin = [project.bytes("plugin/probe.wasm"), vec![0], section].concat();
    let flow = project.read("flow.yaml") + "\nguest-memory: 100MiB\n";
    let mut run = project.write("plugin/probe.wasm", plugin).write("flow.yaml", flow).start();
    // The guest's own copy of the file would fit.
    run.send("read /data/large\n").wait_for_log("one instance needs at least 1");
}
