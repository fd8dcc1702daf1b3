//! Seeded random schedules of writes, rotations, stops and kills, with Debian's logrotate.
//!
//! `ROTATION_SEEDS=50` runs more of them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use headrace_tests::{Project, Running, cache};

use super::{copying, shell};

const STEPS: usize = 30;
/// Every file begins with this line, as the logs of many programs do.
const BANNER: &str = "# log opened";

#[derive(Clone, Copy, Debug)]
enum Rotator {
    /// With these directives, which commas separate.
    Logrotate(&'static str),
    Kubelet,
}

/// A program that writes numbered lines to `logs/0.log`, and what rotates that log.
struct Application<'a> {
    project: &'a Project,
    rotator: Rotator,
    appends: bool,
    /// Whether it pauses within lines. The half line in a renamed log is read once it has settled.
    pauses: bool,
    file: File,
    /// Whether the open file has its banner.
    has_begun: bool,
    lines: Vec<String>,
    rotations: usize,
}

impl<'a> Application<'a> {
    fn new(project: &'a Project, rotator: Rotator, appends: bool) -> Self {
        let file = Self::open(project, appends);
        let (pauses, has_begun) = (true, false);
        Self { project, rotator, appends, pauses, file, has_begun, lines: Vec::new(), rotations: 0 }
    }

    fn open(project: &Project, appends: bool) -> File {
        let mut options = File::options();
        options.create(true).write(true).append(appends).open(project.path("logs/0.log")).unwrap()
    }

    fn write(&mut self, rng: &mut Rng) {
        let first = self.lines.len();
        if !std::mem::replace(&mut self.has_begun, true) {
            self.lines.push(BANNER.into());
        }
        for _ in 0..rng.choice([1, 1, 3, 40]).unwrap() {
            self.lines.push(format!("{} {}", self.lines.len(), "x".repeat(rng.usize(1..100))));
        }
        // A write may end anywhere, such as right after the banner or within a line.
        let text = self.lines[first..].join("\n") + "\n";
        let cut = if rng.bool() { BANNER.len() + 1 } else { rng.usize(..text.len()) };
        let (front, back) = text.split_at(if self.pauses { cut.min(text.len()) } else { 0 });
        self.file.write_all(front.as_bytes()).unwrap();
        thread::sleep(Duration::from_millis(rng.u64(..60)));
        self.file.write_all(back.as_bytes()).unwrap();
    }

    fn rotate(&mut self, rng: &mut Rng) {
        self.rotations += 1;
        let (renames, compresses_at_once) = match self.rotator {
            Rotator::Logrotate(directives) => {
                self.logrotate(directives);
                let has = |directive| directives.split(", ").any(|own| own == directive);
                (has("create"), has("compress") && !has("delaycompress"))
            }
            Rotator::Kubelet => {
                self.kubelet();
                (true, false)
            }
        };
        if renames {
            // A program goes on writing to the old file until it is told to open the new one.
            if !compresses_at_once && rng.bool() {
                self.pauses = self.project.read("flow.yaml").contains("settle: 1h");
                self.write(rng);
                self.pauses = true;
            }
            self.file = Self::open(self.project, self.appends);
        }
        self.has_begun = false;
    }

    fn logrotate(&self, directives: &str) {
        let log = self.project.path("logs/0.log");
        let directives = directives.replace(", ", "\n");
        let config = format!("{log:?} {{\nrotate 99\ndateformat -%Y%m%d%H%M\n{directives}\n}}\n");
        self.project.write("logrotate.conf", config);
        shell(self.project, "chmod 644 logrotate.conf");
        let mut command = Command::new(cache().join("logrotate/usr/sbin/logrotate"));
        command.args(["--force", "--state", "logrotate.state", "logrotate.conf"]);
        // A time zone that moves east gives each rotation a later date.
        command.env("TZ", format!("UTC-0:{}", self.rotations)).current_dir(self.project.root());
        Running::start(&mut command).finish().succeeds();
    }

    /// The steps of the kubelet's container log manager. Its compressed copies get a new time.
    fn kubelet(&self) {
        let script = format!(
            "for log in logs/0.log.*[0-9]; do
                [ -e $log ] || continue
                gzip <$log >$log.tmp; mv $log.tmp $log.gz; rm $log
            done
            mv logs/0.log logs/0.log.20260131-1200{:02}",
            self.rotations
        );
        shell(self.project, &script);
    }
}

/// Checks the output of each run against the lines that were written.
struct Checker {
    /// How many lines of output earlier runs gave.
    checked: usize,
    /// The lines that the next run may begin at. Only after a kill is there a choice.
    starts: BTreeSet<usize>,
}

impl Checker {
    /// The lines that the current run may have begun at, and how many it has given.
    fn progress(&self, project: &Project, written: &[String]) -> (Vec<usize>, usize) {
        let output = project.lines("out.txt").split_off(self.checked);
        let fits = |start: &usize| written[*start..].starts_with(&output);
        let starts: Vec<_> = self.starts.iter().copied().filter(fits).collect();
        let numbers = Vec::from_iter(output.iter().map(|line| line.split(' ').next().unwrap()));
        assert!(
            !starts.is_empty(),
            "expected consecutive lines from one of {:?}, but got {numbers:?}\n{:?}",
            self.starts,
            project.list("logs")
        );
        (starts, output.len())
    }

    fn catch_up(&self, run: &mut Running, project: &Project, written: &[String]) {
        run.wait_until("the last line", || {
            self.progress(project, written);
            project.lines("out.txt").last() == written.last()
        });
    }

    fn end_run(&mut self, project: &Project, written: &[String], was_killed: bool) {
        let (starts, given) = self.progress(project, written);
        let next = |start| if was_killed { start } else { start + given }..=start + given;
        self.starts = starts.into_iter().flat_map(next).collect();
        self.checked += given;
    }
}

fn run_schedule(rotator: Rotator, path: &str, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let settle = rng.choice(["0s", "300ms", "1h"]).unwrap();
    let project = copying(&format!("path: '{path}', follow: true, settle: {settle}"));
    shell(&project, "mkdir logs logs/old links; ln -s ../logs/0.log links/app.log");
    let mut app = Application::new(&project, rotator, rng.bool());
    let mut checker = Checker { checked: 0, starts: BTreeSet::from([0]) };

    // A run is stopped only once it has shown that it is up, by giving a line.
    let stop = |mut run: Running, app: &mut Application, checker: &mut Checker, rng: &mut Rng| {
        app.write(rng);
        checker.catch_up(&mut run, &project, &app.lines);
        let log = run.stop().succeeds().stderr;
        assert!(!log.contains("ERROR") && !log.contains("WARN"), "{log}");
        checker.end_run(&project, &app.lines, false);
    };
    stop(project.start(), &mut app, &mut checker, &mut rng);
    let mut running = None;
    for _ in 0..STEPS {
        match (rng.usize(..10), running.take()) {
            (0..=2, run) => {
                app.write(&mut rng);
                running = run;
            }
            (3..=5, run) => {
                app.rotate(&mut rng);
                running = run;
            }
            (_, None) => running = Some(project.start()),
            (6 | 7, Some(mut run)) => {
                checker.catch_up(&mut run, &project, &app.lines);
                running = Some(run);
            }
            (8, Some(run)) => stop(run, &mut app, &mut checker, &mut rng),
            (_, Some(run)) => {
                run.kill();
                checker.end_run(&project, &app.lines, true);
            }
        }
    }
    stop(running.unwrap_or_else(|| project.start()), &mut app, &mut checker, &mut rng);
    assert!(checker.starts.contains(&app.lines.len()));
}

/// Runs each kind of rotation with each `path`, all at once. A thread's name says what failed.
fn run_schedules(rotators: &[Rotator], paths: &[&str]) {
    let seeds = std::env::var("ROTATION_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let cases = rotators.iter().flat_map(|rotator| paths.iter().map(move |path| (*rotator, *path)));
    for round in 0..seeds {
        thread::scope(|scope| {
            for (seed, (rotator, path)) in (round * 100..).zip(cases.clone()) {
                let thread =
                    thread::Builder::new().name(format!("{rotator:?}, {path}, seed {seed}"));
                thread.spawn_scoped(scope, move || run_schedule(rotator, path, seed)).unwrap();
            }
        });
    }
}

#[test]
fn logrotate_with_create_loses_and_repeats_nothing() {
    let directives = [
        "create",
        "create, compress",
        "create, compress, delaycompress",
        "create, dateext, compress, delaycompress",
    ];
    run_schedules(&directives.map(Rotator::Logrotate), &["logs/0.log", "logs/*"]);
}

#[test]
fn logrotate_with_copytruncate_loses_and_repeats_nothing() {
    let directives = [
        "copytruncate",
        "copytruncate, compress, delaycompress",
        "copytruncate, dateext",
        "copytruncate, dateext, compress",
    ];
    run_schedules(&directives.map(Rotator::Logrotate), &["logs/0.log", "logs/*"]);
}

#[test]
fn logrotate_with_other_names_or_a_subfolder_loses_and_repeats_nothing() {
    let directives = [
        "create, olddir old",
        "create, olddir old, dateext, compress",
        "copytruncate, olddir old, compress",
        "create, extension .log, compress, delaycompress",
        "copytruncate, extension .log",
        "create, addextension .old",
        "copytruncate, addextension .old, olddir old, compress",
    ];
    run_schedules(&directives.map(Rotator::Logrotate), &["logs/0.log", "logs/**/*"]);
}

#[test]
fn the_kubelets_rotation_loses_and_repeats_nothing() {
    run_schedules(&[Rotator::Kubelet], &["links/*.log", "logs/*.log", "logs/*", "l*/*.log*"]);
}
