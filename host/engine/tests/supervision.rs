//! It has a process to itself, because the flow that was started last hears of every panic.

use std::time::Duration;

use headrace_engine::{RunOptions, Runtime};
use headrace_plan::{DataDirChoice, Loader};
use headrace_sandbox::Sandbox;

#[test]
fn a_panic_in_any_thread_ends_the_run_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let flow = folder.path().join("flow.yaml");
    let never_ending = "
        sources: {in: {file: {path: 'in/*', follow: true}}}
        sinks: {out: {from: in, file: {path: out.txt}}}";
    std::fs::write(&flow, never_ending).unwrap();
    let loader = Loader::new(Sandbox::new(None).unwrap(), DataDirChoice::Default);
    let plan = loader.load(&flow, None).unwrap();
    let options = RunOptions {
        flow,
        data_dir: folder.path().join("data"),
        fresh: false,
        drain: Duration::from_secs(3600),
        watch: None,
        observers: Vec::new(),
        on_rename: |_| {},
    };
    let runtime = Runtime::start(loader, plan, options, drop).unwrap();

    headrace_threads::spawn::<()>("kafka-commit", || panic!("planted")).unwrap();
    let error = runtime.wait().error.unwrap().to_string();
    assert!(error.contains("`kafka-commit` stopped on a bug"), "{error}");
}
