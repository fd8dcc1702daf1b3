//! The bundled `fault` plugin.

use std::hint::black_box;
use std::time::Duration;

use headrace_sdk::{Error, Record, Refusal, Result, SUCCESS, Session, SessionProcessor, Setup};
use memchr::memmem::Finder;

headrace_sdk::choices! {
    enum Action {
        Pass = "pass",
        Invalid = "invalid",
        Transient = "transient",
        Yield = "yield",
        Trap = "trap",
        Overflow = "overflow",
        Spin = "spin",
        Sleep = "sleep",
        Allocate = "allocate",
        Forget = "forget",
    }
}

headrace_sdk::properties! {
    /// Misbehaves on purpose, to rehearse how a flow copes.
    ///
    /// A record that it does not misbehave on is read, and written to `success`.
    ///
    /// ```yaml
    /// plugin: fault
    /// with: {action: transient, match: poison, times: 2}
    /// ```
    struct Config {
        /// What to do. `invalid` and `transient` are the typed errors, `yield` leaves the record queued, `trap` panics,
        /// and `overflow` overflows the stack. `spin`, `sleep` and `allocate` go on without end. `forget` claims the
        /// record and never settles it.
        action: Action = "pass",
        /// Misbehave only on records that contain this text. By default, on all.
        r#match: Option<String>,
        /// Misbehave only on a record's first so many attempts. By default, always. A yield counts no attempt, so for
        /// `yield` this is the number of yields before each record passes.
        times: Option<u32>,
    }
}

struct Fault {
    action: Action,
    text: Option<Finder<'static>>,
    times: Option<u32>,
    /// How often this instance has yielded since it last let a matching record pass.
    yields: u32,
}

impl SessionProcessor for Fault {
    type Config = Config;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        let text = config.r#match.map(|text| Finder::new(&text).into_owned());
        Ok(Self { action: config.action, text, times: config.times, yields: 0 })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        for record in session.records() {
            match self.action_for(record) {
                Action::Pass => pass(record),
                Action::Invalid => record.fail(Error::invalid("fault: invalid on purpose")),
                Action::Transient => record.fail(Error::transient("fault: transient on purpose")),
                Action::Yield => session.postpone(None, "fault: yielding on purpose"),
                Action::Trap => panic!("fault: trap on purpose"),
                Action::Overflow => _ = black_box(recurse(0)),
                Action::Spin => loop {
                    std::hint::spin_loop();
                },
                Action::Sleep => loop {
                    std::thread::sleep(Duration::from_secs(3600));
                },
                Action::Allocate => loop {
                    black_box(Vec::<u8>::with_capacity(16 << 20).leak());
                },
                Action::Forget => {}
            }
        }
        Ok(())
    }
}

impl Fault {
    fn action_for(&mut self, record: Record) -> Action {
        if self.action == Action::Pass
            || self.text.as_ref().is_some_and(|text| text.find(record.content()).is_none())
        {
            return Action::Pass;
        }
        let misbehaves = match self.times {
            None => true,
            Some(times) if self.action == Action::Yield => {
                self.yields = if self.yields < times { self.yields + 1 } else { 0 };
                self.yields > 0
            }
            Some(times) => record.attempts() < times,
        };
        if misbehaves { self.action } else { Action::Pass }
    }
}

fn pass(record: Record) {
    if record.is_tombstone() {
        record.transfer(SUCCESS);
    } else if record.size() > 1 << 20 {
        let mut writer = record.writer(SUCCESS);
        std::io::copy(&mut record.reader(), &mut writer).expect("streams do not fail");
        writer.finish();
    } else if !record.is_tick() {
        record.emit(SUCCESS, record.content());
    }
    record.settle();
}

fn recurse(depth: u64) -> u64 {
    // The result passes through `black_box` so that the compiler cannot make a loop of this.
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

headrace_sdk::export!(Fault as "fault");
