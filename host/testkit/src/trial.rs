//! One plugin over one file, with one attempt for each record and no state left behind.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::anyhow;
use headrace_connector::{
    Arrival, Committer, Context, FlowNeeds, Intake, Phase, Room, Source, SourceState, envelope,
};
use headrace_connectors::SourceConfig;
use headrace_core::{Batch, Cut, LaneId, LaneSetup, Mirror, Time};
use headrace_plan::yaml::{Entry, Node, Problem, Value};
use headrace_plan::{PluginSource, Request, Version, set_arguments, with_arguments};
use headrace_sandbox::{Sandbox, Secrets};
use parking_lot::{Condvar, Mutex};

use super::keying::{Keying, lone_setting_keys};
use super::simulation::Simulation;
use super::subject::Subject;
use super::tables::GivenTables;

/// Few, since a yield takes no time here and may be a real server asking for a rest.
const PATIENCE: u32 = 5;
/// While the input is silent, a trial looks this often whether it is to end.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub struct Trial {
    subject: Subject,
    tables: GivenTables,
    source: Box<dyn Source>,
}

impl Trial {
    /// `with`, `set` and `tables` are `key=value` arguments. `input` and `format` are a file source's.
    pub fn new(
        sandbox: &Sandbox,
        source: PluginSource,
        with: &[String],
        set: &[String],
        tables: &[String],
        (input, format): (&str, Option<&str>),
    ) -> anyhow::Result<Self> {
        let base = Path::new("");
        file_source(input, format.unwrap_or("lines"))?;
        let (once, set) = (Node::map([entry("attempts", "1")]), set_arguments(set)?);
        set.only(&[&lone_setting_keys()])?;

        let plugin = source.load(sandbox)?;
        let (name, with) =
            (&plugin.description().name, with_arguments(plugin.description(), with)?);
        let request = Request { name, base, with, layers: &[&once, &set] };
        let (tables, mut setup) = (GivenTables::of_arguments(tables)?, request.setup()?);
        setup.allow.tables.extend(tables.names());
        let version = request.configure(source, plugin.clone(), setup, None)?;
        let (secrets, least_ahead) = (Secrets::default(), Duration::ZERO);
        let keying = Keying { sandbox, secrets, settings: set.clone(), least_ahead };
        let format = input_format(input, format)?;
        check_input_suffices(&keying, &version, format)?;
        let subject = Subject::plugin(request.spec(&version)?, version, &keying)?;
        Self::of(subject, tables, (input, format))
    }

    pub(crate) fn of(
        subject: Subject,
        tables: GivenTables,
        (input, format): (&str, &str),
    ) -> anyhow::Result<Self> {
        let context = Context::detached("input", Path::new(""), FlowNeeds::default());
        Ok(Self {
            subject,
            tables,
            source: file_source(input, format)?.connector().open(&context)?,
        })
    }

    /// Calls `emit` with each relationship's records as they come out. Waits take no time, unless
    /// the input keeps the trial waiting too.
    pub fn run(self, emit: impl FnMut(&str, &Batch) -> io::Result<()>) -> anyhow::Result<()> {
        self.run_mirrored(None, || false, emit)
    }

    /// Also shows the named node's sessions to the mirror, and leaves the rest of the input unread
    /// once `is_over`.
    pub(crate) fn run_mirrored(
        self,
        mirror: Option<(Arc<str>, Arc<dyn Mirror>)>,
        is_over: impl Fn() -> bool,
        mut emit: impl FnMut(&str, &Batch) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let (sender, arrivals) = mpsc::sync_channel(1);
        let intake = Arc::new(Relay::new(sender));
        let reader = headrace_threads::spawn("input", move || {
            let result = self.source.run(intake.clone());
            intake.close();
            result
        })?;

        let start = Time::from(SystemTime::now());
        let mut simulation = Simulation::new(&self.subject, start);
        simulation.mirror = mirror;
        self.tables.fill(simulation.tables())?;
        let input = &self.subject.sources()[0];
        let mut is_open = true;
        while is_open {
            if is_over() {
                return Ok(());
            }
            let (arrival, waited) = next_arrival(&arrivals, &simulation);
            is_open = !matches!(arrival, Err(RecvTimeoutError::Disconnected));
            let progress = simulation.run_until(simulation.now() + waited).and_then(|()| {
                if let Ok(arrival) = arrival {
                    simulation.admit(input, arrival);
                }
                if is_open {
                    return simulation.make_room(input, PATIENCE);
                }
                simulation.end_input();
                simulation.finish(PATIENCE)
            });
            let seen = std::mem::take(&mut simulation.seen);
            seen.outputs.iter().try_for_each(|output| emit(&output.outlet, &output.batch))?;
            seen.tick_errors.iter().for_each(|error| tracing::warn!("a tick failed: {error}"));
            progress?;
        }
        reader.join().map_err(|_| anyhow!("the thread that reads the input panicked"))?
    }
}

fn file_source(input: &str, format: &str) -> Result<SourceConfig, Problem> {
    let file = Node::map([entry("path", input), entry("format", format)]);
    Node::map([Entry::detached("file", file)]).parse()
}

/// The format that was given. Without one, the input is lines unless it is what `tap --json` prints.
pub(crate) fn input_format<'a>(input: &str, given: Option<&'a str>) -> anyhow::Result<&'a str> {
    let is_tap = |reader: &mut dyn BufRead| reader.fill_buf().is_ok_and(envelope::starts_like_tap);
    let is_tap = match (given, input) {
        (Some(format), _) => return Ok(format),
        // What this reads stays in the buffer, from which the source then reads.
        (None, "-") => !io::stdin().is_terminal() && is_tap(&mut io::stdin().lock()),
        // A named pipe is left alone, since what is read from one is gone.
        (None, path) => Path::new(path).is_file() && is_tap(&mut BufReader::new(File::open(path)?)),
    };
    Ok(if is_tap { "envelope" } else { "lines" })
}

/// Refuses a plugin that needs more than one file can give it.
pub(crate) fn check_input_suffices(
    keying: &Keying,
    version: &Version,
    format: &str,
) -> Result<(), Problem> {
    let (name, demands) = (&version.plugin().description().name, version.demands());
    if demands.inputs > Some(1) || keying.inputs(version)?.len() > 1 {
        return Err(Problem::new(format!(
            "`{name}` has several inputs, and a trial reads only one"
        ))
        .help("write a case for `headrace test`, in which each record names its `source`"));
    }
    let timing = keying.settings.get("event-time");
    let is_timed = demands.event_time || timing.is_some();
    let is_plain = timing.is_none_or(|it| it.entries().is_ok() && it.or_null("from").is_null());
    if is_timed && is_plain && format != "envelope" {
        return Err(Problem::new(format!(
            "`{name}` works in event time, and these records have no timestamps"
        ))
        .help("say where each record's time is, as in --set 'event-time={from: .at}'"));
    }
    Ok(())
}

/// Waits for records, but not past what is due. Also returns how long that took.
fn next_arrival(
    arrivals: &Receiver<Arrival>,
    simulation: &Simulation,
) -> (Result<Arrival, RecvTimeoutError>, Duration) {
    let began = Instant::now();
    let timeout = simulation.due().map_or(Duration::MAX, |due| due.since(simulation.now()));
    (arrivals.recv_timeout(timeout.min(LONGEST_WAIT)), began.elapsed())
}

fn entry(key: &str, text: &str) -> Entry {
    Entry::detached(key, Node::detached(Value::Quoted(text.to_owned())))
}

/// Passes a source's one lane on through a channel, whose bound is all the back pressure it needs.
struct Relay {
    /// Until the lane ends.
    arrivals: Mutex<Option<SyncSender<Arrival>>>,
    woken: Mutex<bool>,
    wake: Condvar,
}

impl Relay {
    fn new(arrivals: SyncSender<Arrival>) -> Self {
        Self {
            arrivals: Mutex::new(Some(arrivals)),
            woken: Mutex::new(false),
            wake: Condvar::new(),
        }
    }

    fn close(&self) {
        self.arrivals.lock().take();
        self.wake();
    }
}

impl Intake for Relay {
    fn open(&self, _: &str, _: LaneSetup) -> LaneId {
        LaneId(0)
    }

    fn commit_with(&self, _: Arc<dyn Committer>) {}

    fn room(&self, _: LaneId) -> Room {
        Room { records: 1000, bytes: 1024 * 1024 }
    }

    fn admit(&self, _: LaneId, arrival: Arrival) {
        if let Some(arrivals) = &*self.arrivals.lock() {
            // This fails only when the trial has stopped early, and has said why.
            let _ = arrivals.send(arrival);
        }
    }

    fn end(&self, _: LaneId) {
        self.close();
    }

    fn exhausted(&self) {}

    fn not_exhausted(&self) {}

    fn cuts(&self) -> Vec<Cut> {
        Vec::new()
    }

    fn stop(&self, _: &[LaneId]) {}

    fn resume(&self, _: &[LaneId]) {}

    fn finish(&self, _: &[LaneId], _: Duration) {}

    fn withdraw(&self, _: &[LaneId]) {}

    fn phase(&self) -> Phase {
        match *self.arrivals.lock() {
            Some(_) => Phase::Running,
            None => Phase::Stopping { deadline: Instant::now() },
        }
    }

    fn take_update(&self) -> Option<Context> {
        None
    }

    fn updated(&self) {}

    fn wait(&self, timeout: Option<Duration>) {
        let mut woken = self.woken.lock();
        self.wake.wait_while_for(&mut woken, |woken| !*woken, timeout.unwrap_or(Duration::MAX));
        *woken = false;
    }

    fn wake(&self) {
        *self.woken.lock() = true;
        self.wake.notify_all();
    }

    fn waiting_for(&self, _: Option<&str>) {}

    fn report_lag(&self, _: LaneId, _: u64) {}

    fn state(self: Arc<Self>) -> Option<Arc<dyn SourceState>> {
        None
    }
}
