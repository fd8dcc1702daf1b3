//! SIGINT and SIGTERM ask the process to stop, and SIGHUP asks it to reload.
//!
//! They are caught as soon as the arguments are known, long before there is a flow to give them to.
//! Until a command [takes them over](handle), a request to reload is kept for it, and a request to
//! stop ends the process with status 0. That is safe because no record has been read, and a
//! compiler that is running ends with this process.

use std::io;

use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::Status;

#[derive(Clone, Copy)]
pub enum Request {
    Stop,
    Reload,
}

enum Recipient {
    StartUp { reload_wanted: bool },
    Command(Box<dyn FnMut(Request) + Send>),
}

static RECIPIENT: Mutex<Recipient> = Mutex::new(Recipient::StartUp { reload_wanted: false });

/// Catches the signals for the rest of the process's life.
pub fn catch() -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let entered = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // Caught and never read, so that a write past a limit on file size is an error like any other.
    drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
    drop(entered);

    let listen = async move {
        loop {
            deliver(tokio::select! {
                _ = interrupt.recv() => Request::Stop,
                _ = terminate.recv() => Request::Stop,
                _ = hangup.recv() => Request::Reload,
            });
        }
    };
    headrace_threads::spawn("signals", move || runtime.block_on(listen))?;
    Ok(())
}

/// Ends the start-up. `handler` gets each later request, and a reload that was asked for meanwhile.
pub fn handle(mut handler: impl FnMut(Request) + Send + 'static) {
    let mut recipient = RECIPIENT.lock();
    if let Recipient::StartUp { reload_wanted: true } = *recipient {
        handler(Request::Reload);
    }
    *recipient = Recipient::Command(Box::new(handler));
}

fn deliver(request: Request) {
    match (&mut *RECIPIENT.lock(), request) {
        (Recipient::Command(handler), _) => handler(request),
        (Recipient::StartUp { reload_wanted }, Request::Reload) => *reload_wanted = true,
        (Recipient::StartUp { .. }, Request::Stop) => {
            // The lock is still held, so the start-up cannot get past `handle` and begin to read.
            tracing::info!("stopped while starting, before any record was read");
            std::process::exit(Status::Done as i32);
        }
    }
}
