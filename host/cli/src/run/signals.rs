//! SIGINT and SIGTERM drain, and SIGHUP reloads.

use std::io;

use headrace_connectors::units::Span;
use headrace_engine::Handle;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Signals that are being caught, and kept until there is a flow to give them to.
pub struct Signals {
    runtime: Runtime,
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

pub fn catch() -> io::Result<Signals> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let entered = runtime.enter();
    let interrupt = signal(SignalKind::interrupt())?;
    let terminate = signal(SignalKind::terminate())?;
    let hangup = signal(SignalKind::hangup())?;
    // Caught and never read, so that a write past a limit on file size is an error like any other.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    drop(entered);
    Ok(Signals { runtime, interrupt, terminate, hangup })
}

impl Signals {
    pub fn forward(self, flow: Handle, drain: Span) -> io::Result<()> {
        let Self { runtime, mut interrupt, mut terminate, mut hangup } = self;
        let forward = async move {
            let mut draining = false;
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    _ = hangup.recv() => {
                        flow.reload();
                        continue;
                    }
                }
                if !std::mem::replace(&mut draining, true) {
                    tracing::info!("draining for up to {drain}; a second signal stops at once");
                }
                flow.stop();
            }
        };
        std::thread::Builder::new()
            .name("signals".into())
            .spawn(move || runtime.block_on(forward))?;
        Ok(())
    }
}
