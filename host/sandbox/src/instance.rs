//! One running copy of a plugin, and the three calls into it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use headrace_core::{Ending, Session, Shortage};
use tokio::task::coop::unconstrained;
use wasmtime::{Store, UpdateDeadline};

use crate::bindings::types::Trigger;
use crate::bindings::{Processor as Exports, ProcessorPre};
use crate::budget::{Account, NodeBudget, Slot};
use crate::call_timer::CallTimer;
use crate::carried::CarriedFiles;
use crate::guest::Guest;
use crate::guest_log::GuestLog;
use crate::memory::Memory;
use crate::shape::Shape;
use crate::trap::{Death, explain};
use crate::{Description, Sandbox, Setup};

/// Starting may mean loading a table or warming an interpreter, whatever one trigger is given.
const MIN_START_TIME: Duration = Duration::from_secs(5);
/// Keeps deadlines clear of what an `Instant` can hold.
const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// Beyond `limits.output`, which the session enforces exactly once it has the arguments.
const ARGUMENT_SLACK: usize = 4 * 1024 * 1024;
const MAX_REFUSAL: usize = 4 * 1024;

/// After a trap it must not be called again.
pub(crate) struct Instance {
    cell: Cell,
    exports: Exports,
    start_time: Duration,
    trigger_time: Duration,
}

impl Instance {
    pub fn start(
        sandbox: &Sandbox,
        linked: &ProcessorPre<Guest>,
        files: &Arc<CarriedFiles>,
        setup: &Setup,
        log: &Arc<GuestLog>,
        budget: &Arc<NodeBudget>,
    ) -> anyhow::Result<Self> {
        let timer = CallTimer::new();
        let account = Arc::new(Account::open(budget, timer.clone().into()));
        let memory = Memory::new(setup.limits.memory, account.clone())?;
        let guest = Guest::new(setup, log, files, timer.clone(), memory)?;
        let mut store = Store::try_new(linked.engine(), guest)?;
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(setup.limits.output.saturating_add(ARGUMENT_SLACK));
        store.epoch_deadline_callback(|store| {
            let Guest { timer, memory, .. } = store.data();
            end_if_displaced(&memory.account.slot)?;
            timer.check()?;
            Ok(UpdateDeadline::Continue(1))
        });

        let trigger_time = setup.limits.time.min(MAX_TIME);
        let start_time = trigger_time.max(MIN_START_TIME);
        let mut cell = Cell { sandbox: sandbox.clone(), store, timer, account };
        let exports = cell.call(start_time, async |store| linked.instantiate_async(store).await);
        let exports = exports.map_err(|death| died("starting", death))?;
        Ok(Self { cell, exports, start_time, trigger_time })
    }

    pub fn describe(&mut self) -> anyhow::Result<Description> {
        let plugin = self.exports.headrace_processor_plugin();
        let json = self.cell.call(self.start_time, async |store| plugin.call_describe(store).await);
        let json = json.map_err(|death| died("describing itself", death))?;
        Description::parse(&json)
            .map_err(|error| self.quote(&format!("{error:#}")))
            .context("the plugin's description is not valid")
    }

    pub fn configure(&mut self, properties: &str) -> anyhow::Result<Shape> {
        let plugin = self.exports.headrace_processor_plugin();
        let configure = async |store: &mut _| plugin.call_configure(store, properties).await;
        let json = (self.cell.call(self.start_time, configure))
            .map_err(|death| died("being configured", death))?
            .map_err(|refusal| self.quote(&refusal))
            .context("the plugin refused its properties")?;
        Shape::parse(&json)
            .map_err(|error| self.quote(&format!("{error:#}")))
            .context("what the plugin's `configure` returned is not valid")
    }

    pub fn trigger(&mut self, session: Session) -> (Session, Ending) {
        let settings = &session.node().settings;
        let trigger = Trigger {
            lane: session.lane_name().to_string(),
            count: session.batch().len() as u32,
            now_ms: session.now().as_millis(),
            order: settings.order.name().into(),
            time_limit_ms: self.trigger_time.as_millis() as u64,
            output_limit: settings.limits.output as u64,
        };
        if session.batch().has_sensitive() {
            self.cell.store.data().output.lock().withhold();
        }
        // A plugin that ticks and has no state can keep what it gathers only in its memory.
        let may_hold_records = settings.every.is_some() && !session.node().stateful;
        self.cell.account.slot.set_may_hold_records(may_hold_records);
        let time_limit = session.cutoff().unwrap_or(self.trigger_time);
        self.cell.store.data_mut().session = Some(session);
        let plugin = self.exports.headrace_processor_plugin();
        let on_trigger = async |store: &mut _| plugin.call_on_trigger(store, &trigger).await;
        let outcome = self.cell.call(time_limit, on_trigger);

        let guest = self.cell.store.data_mut();
        if outcome.is_ok() {
            guest.memory.end_trigger();
        }
        let ending = match outcome {
            Ok(Ok(())) => Ending::Returned,
            Ok(Err(error)) => Ending::Error(error.into_core(&guest.log.secrets)),
            Err(Death::Trap(error)) => Ending::Trap(error),
            Err(Death::Fault(fault)) => Ending::Fault(fault),
            Err(Death::Shortage(shortage)) => Ending::Shortage(shortage),
        };
        (guest.session.take().expect("no call takes the session"), ending)
    }

    pub fn memory(&self) -> usize {
        self.cell.store.data().memory.used()
    }

    pub fn account(&self) -> &Account {
        &self.cell.account
    }

    fn quote(&self, text: &str) -> anyhow::Error {
        anyhow!(self.cell.store.data().log.secrets.clean(text, MAX_REFUSAL))
    }
}

struct Cell {
    sandbox: Sandbox,
    store: Store<Guest>,
    timer: Arc<CallTimer>,
    /// It comes after the store, so the budget gets its room back only once the memory is freed.
    account: Arc<Account>,
}

impl Cell {
    /// Runs the guest on this thread. Epochs stop it if it is busy, and the timer if it waits.
    fn call<T>(
        &mut self,
        time_limit: Duration,
        call: impl AsyncFnOnce(&mut Store<Guest>) -> wasmtime::Result<T>,
    ) -> Result<T, Death> {
        let _running = self.sandbox.enter();
        self.store.set_epoch_deadline(1);
        let call = unconstrained(call(&mut self.store));
        let outcome = self.timer.run(time_limit, call, || end_if_displaced(&self.account.slot));
        let outcome = outcome.map_err(|error| explain(&error, self.store.data()));
        self.store.data().output.lock().end_call();
        outcome
    }
}

/// Repeats `start` while its instance has to give way to another. It is for loading a plugin, where
/// there is no session to offer again.
pub(crate) fn until_not_displaced<T>(start: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    loop {
        match start() {
            Err(error) if error.downcast_ref() == Some(&Shortage::Displaced) => {}
            outcome => return outcome,
        }
    }
}

fn end_if_displaced(slot: &Slot) -> wasmtime::Result<()> {
    if slot.is_displaced() { Err(Shortage::Displaced.into()) } else { Ok(()) }
}

fn died(doing: &str, death: Death) -> anyhow::Error {
    if let Death::Shortage(shortage) = death {
        return shortage.into();
    }
    anyhow::Error::new(death).context(format!("the plugin died while {doing}"))
}
