use std::path::PathBuf;

use headrace_connector::units::Span;
use headrace_engine::{Handle, RunOptions, Runtime, load_latest};
use headrace_plan::{DataDirChoice, Loader, data_directory, open_sandbox};

use crate::admin::{self, Admin};
use crate::exit::{OrBadInput, Outcome, Status};
use crate::run::signals::{self, Request};
use crate::run::{progress, summary};

/// Run a flow until its sources end and every record has finished
///
/// SIGINT or SIGTERM drains the flow, and a second one cuts the drain short. The flow file and its
/// plugins are reloaded when they change, and on SIGHUP, which also resolves oci:// tags again.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  headrace run orders.yaml --data-dir /var/lib/headrace/orders")]
pub struct Args {
    /// The flow file
    flow: PathBuf,
    /// Where state, queues and failed records are kept [default: .headrace/FILE beside FILE.yaml]
    #[arg(long, value_name = "DIR", env = "HEADRACE_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// Forget file positions and state (never queued or failed records)
    #[arg(long)]
    fresh: bool,
    /// How long to go on finishing records after SIGINT or SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    drain: Span,
    /// Reload on SIGHUP only
    #[arg(long)]
    no_watch: bool,
    #[command(flatten)]
    admin: admin::Options,
}

impl Args {
    pub fn run(self) -> Outcome {
        let sandbox = open_sandbox()?;
        let mut admin = Admin::start(&self.admin, sandbox.clone())?;
        let data_dir = data_directory(&self.flow, self.data_dir.as_deref());
        admin.announce_start(&data_dir);
        let loader = Loader::new(sandbox, DataDirChoice::of(self.data_dir.as_deref()));
        crate::logging::mask(loader.secrets());
        let (plan, watch) = if self.no_watch {
            (loader.load(&self.flow, None), None)
        } else {
            let (plan, began) = load_latest(&loader, &self.flow)?;
            (plan, Some(began))
        };
        let plan = match plan {
            // A supervisor starts the flow again after a runtime error, but not after a bad flow.
            Err(error) if error.is_transient => return Err(error.into()),
            loaded => loaded.or_bad_input()?,
        };
        crate::logging::name_flow(&plan.name);
        plan.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

        let options = RunOptions {
            data_dir,
            flow: self.flow.clone(),
            fresh: self.fresh,
            drain: self.drain.0,
            watch,
            observers: admin.observers(),
            on_rename: crate::logging::name_flow,
        };
        let runtime = Runtime::start(loader, plan, options, |flow| obey_signals(flow, self.drain))?;
        admin.attach(runtime.handle());
        let progress = progress::show(runtime.handle())?;
        let mut ended = runtime.wait();
        drop(progress);

        summary::print(&ended, &self.flow, self.data_dir.as_deref());
        match ended.error.take() {
            Some(error) => Err(error.into()),
            None if ended.stored_failures() > 0 => Ok(Status::StoredFailures),
            None => Ok(Status::Done),
        }
    }
}

/// From here on records may be in flight, so a request to stop drains the flow.
fn obey_signals(flow: Handle, drain: Span) {
    let mut draining = false;
    signals::handle(move |request| match request {
        Request::Reload => {
            headrace_plan::resolve_tags_again();
            flow.reload();
        }
        Request::Stop => {
            if !std::mem::replace(&mut draining, true) {
                tracing::info!("draining for up to {drain}; a second signal stops at once");
            }
            flow.stop();
        }
    });
}
