//! Valid plugins that are costly to compile, and the processes that compile them.

use std::fs;

use headrace_tests::{Running, Signal, wait_for, wait_until};
use rustix::process::{Pid, kill_process};

use crate::probe;

/// The probe with one more function, which takes gigabytes to compile.
pub fn greedy() -> Vec<u8> {
    with_modules(probe::version("greedy"), &module(20_000), 1)
}

/// The probe with many more functions, which take little memory and minutes to compile.
pub fn slow() -> Vec<u8> {
    with_modules(probe::version("slow"), &module(2000), 900)
}

/// A module whose one function has `count` locals that are all live across `count` blocks.
fn module(count: usize) -> Vec<u8> {
    let locals = "i32 ".repeat(count);
    let blocks: String = (1..=count)
        .map(|local| format!("(block (br_if 0 (local.get 0)) (local.set {local} (i32.const 1)))"))
        .collect();
    let sum: String = (1..=count).map(|local| format!("local.get {local} i32.add ")).collect();
    let function = format!("(param i32) (result i32) (local {locals}) {blocks} i32.const 0 {sum}");
    wat::parse_str(format!(r#"(module (func (export "f") {function}))"#)).unwrap()
}

fn with_modules(mut component: Vec<u8>, module: &[u8], copies: usize) -> Vec<u8> {
    const CORE_MODULE_SECTION: u8 = 1;
    // The size in LEB128, padded to five bytes.
    let size = [0, 7, 14, 21].map(|shift| (module.len() >> shift) as u8 | 0x80);
    component.extend([&[CORE_MODULE_SECTION][..], &size, &[0], module].concat().repeat(copies));
    component
}

/// A child process of a host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compiler(i32);

impl Compiler {
    /// Waits until the host logs a compile of `plugin`, and returns the process that does it.
    #[track_caller]
    pub fn of(host: &mut Running, plugin: &str) -> Self {
        host.wait_for_log(&format!("INFO compiling the plugin `{plugin}`"));
        wait_for("a child of the host", || Self::all_of(host).pop())
    }

    pub fn all_of(host: &Running) -> Vec<Self> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let processes = names.filter_map(|name| Some(Self(name.to_str()?.parse().ok()?)));
        let parent = format!("\nPPid:\t{}\n", host.pid());
        processes.filter(|process| process.read("status").contains(&parent)).collect()
    }

    /// One of its files in /proc, which reads as empty once it has gone.
    pub fn read(self, name: &str) -> String {
        let bytes = fs::read(format!("/proc/{}/{name}", self.0)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn signal(self, signal: Signal) {
        kill_process(Pid::from_raw(self.0).unwrap(), signal).unwrap();
    }

    #[track_caller]
    pub fn await_end(self) {
        // A process that has ended has no command line, even if nobody has reaped it.
        wait_until("the compiler to end", || self.read("cmdline").is_empty());
    }
}
