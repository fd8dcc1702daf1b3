//! The hosts of a run, and the ways to harm them. None of those waits for the victim to recover.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use headrace_tests::{Project, Running, Signal, wait_until};

use super::logs::Logs;

pub struct Hosts<'a> {
    project: &'a Project,
    logs: &'a Logs,
    random: Rng,
    /// Only these are chosen as victims.
    awake: Vec<Host>,
    /// Each thread wakes its host, and returns it.
    frozen: Vec<JoinHandle<Host>>,
    /// Each thread waits for its host to end well, and returns the name of its data directory.
    leaving: Vec<JoinHandle<String>>,
    /// The data directories of removed hosts. An added host takes one, with its outdated state.
    spare: Vec<String>,
    /// How many processes have been started, which gives each its number.
    started: usize,
}

struct Host {
    number: usize,
    /// The name of its data directory.
    data: String,
    process: Running,
}

impl Host {
    fn has_read(&self) -> bool {
        self.process.stderr().contains("reading")
    }
}

impl<'a> Hosts<'a> {
    pub fn start(count: usize, project: &'a Project, logs: &'a Logs, random: Rng) -> Self {
        let (awake, frozen, leaving, spare) = Default::default();
        let mut hosts = Self { project, logs, random, awake, frozen, leaving, spare, started: 0 };
        (0..count).for_each(|_| hosts.add());
        hosts
    }

    pub fn add(&mut self) {
        let data = self.spare.pop();
        self.start_one(data);
    }

    pub fn remove(&mut self) {
        let Host { data, process, .. } = self.take_victim(Host::has_read);
        self.leaving.push(thread::spawn(move || {
            process.stop().succeeds();
            data
        }));
    }

    pub fn kill(&mut self) {
        let data = self.kill_any();
        self.start_one(Some(data));
    }

    pub fn kill_with_disk(&mut self) {
        let data = self.project.path(&self.kill_any());
        // A host that was killed as it started may not have made it yet.
        if data.exists() {
            std::fs::remove_dir_all(data).unwrap();
        }
        self.start_one(None);
    }

    pub fn freeze(&mut self, time: Duration) {
        let mut host = self.take_victim(Host::has_read);
        host.process.signal(Signal::STOP);
        self.frozen.push(thread::spawn(move || {
            thread::sleep(time);
            host.process.signal(Signal::CONT);
            host
        }));
    }

    /// Like [`wait_until`], but fails at once if a host ends by itself or fails to stop well.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        self.wait_for_hosts(what, |_| condition());
    }

    /// Waits until there is a victim for every kind of fault.
    pub fn await_one_reading(&mut self) {
        self.wait_for_hosts("a host to read", |hosts| hosts.awake.iter().any(Host::has_read));
    }

    pub fn await_all_awake(&mut self) {
        self.wait_for_hosts("hosts to wake or leave", |hosts| {
            hosts.frozen.is_empty() && hosts.leaving.is_empty()
        });
    }

    #[track_caller]
    fn wait_for_hosts(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            self.awake.extend(take_finished(&mut self.frozen));
            self.spare.extend(take_finished(&mut self.leaving));
            for host in &mut self.awake {
                assert!(host.process.is_running(), "host {} has ended by itself", host.number);
            }
            condition(self)
        });
    }

    /// Kills a host, which may be starting or restoring, and returns its data directory's name.
    fn kill_any(&mut self) -> String {
        let Host { number, data, process } = self.take_victim(|_| true);
        let end = process.kill();
        assert_eq!(end.code, None, "host {number} has ended by itself{end}");
        data
    }

    fn take_victim(&mut self, is_fit: fn(&Host) -> bool) -> Host {
        self.random.shuffle(&mut self.awake);
        let host = self.awake.swap_remove(self.awake.iter().position(is_fit).unwrap());
        self.logs.note(format!("the victim is host {}", host.number));
        host
    }

    /// Starts a host on this data directory, or on a new one.
    fn start_one(&mut self, data: Option<String>) {
        self.started += 1;
        let number = self.started;
        let data = data.unwrap_or_else(|| format!("data-{number}"));
        let mut command = self.project.command(&["run", "flow.yaml", "--data-dir", &data]);
        let log = self.logs.folder().join(format!("host-{number}.log"));
        let process = Running::start_with_log(&mut command, &log);
        self.logs.note(format!("host {number} starts on {data}"));
        self.awake.push(Host { number, data, process });
    }
}

impl Drop for Hosts<'_> {
    fn drop(&mut self) {
        // After a failure, these threads still own processes that must not outlive the test.
        self.frozen.drain(..).for_each(|thread| drop(thread.join()));
        self.leaving.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// Takes out the threads that have ended, and returns their results.
fn take_finished<T>(threads: &mut Vec<JoinHandle<T>>) -> Vec<T> {
    let finished = threads.extract_if(.., |thread| thread.is_finished());
    finished.map(|thread| thread.join().expect("a host that obeys its signal")).collect()
}
