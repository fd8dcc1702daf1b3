//! Saying why a guest died, in words that its author can act on.

use headrace_core::{Abort, ErrorKind, HostFault, RecordError, Shortage};
use wasmtime::component::ResourceTableError;
use wasmtime::{FrameInfo, ThrownException, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use crate::guest::{Guest, MAX_HANDLES};
use crate::sanitize;

const SHOWN_FRAMES: usize = 8;
const MAX_PART: usize = 300;
/// The frames of a language's own way of dying, which say nothing about the cause.
const DYING: [&str; 8] = [
    "abort",
    "core::panicking",
    "std::panicking",
    "std::process::abort",
    "std::sys::",
    "__rust",
    "rust_panic",
    "wit-component:",
];

/// A call has run out of time.
#[derive(Debug, thiserror::Error)]
#[error("the plugin was still running after {} (limits.time)", humantime::format_duration(*.0))]
pub(crate) struct TimedOut(pub std::time::Duration);

/// How a call ends its instance.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Death {
    #[error(transparent)]
    Trap(RecordError),
    #[error(transparent)]
    Fault(HostFault),
    #[error(transparent)]
    Shortage(Shortage),
}

pub(crate) fn explain(error: &wasmtime::Error, guest: &Guest) -> Death {
    if let Some(shortage) = guest.memory.shortage_behind(error) {
        return Death::Shortage(shortage);
    }
    if let Some(Abort::Fault(fault)) = error.downcast_ref() {
        return Death::Fault(fault.clone());
    }
    let (kind, cause) = classify(error);
    let words =
        (kind == ErrorKind::Trap).then(|| guest.output.lock().take_crash_output()).flatten();
    let on_purpose =
        error.is::<I32Exit>() || error.downcast_ref() == Some(&Trap::UnreachableCodeReached);
    let message = match words {
        Some(words) if on_purpose && names_a_line(&words) => words,
        words => {
            let frames = error.downcast_ref().map(backtrace).unwrap_or_default();
            let host = [cause].into_iter().chain(frames);
            let host = host.map(|part| guest.log.secrets.clean(&part, MAX_PART));
            words.into_iter().chain(host).collect::<Vec<_>>().join("\n")
        }
    };
    Death::Trap(RecordError::new(kind, sanitize(&message)))
}

fn classify(error: &wasmtime::Error) -> (ErrorKind, String) {
    let cause = error.root_cause().to_string();
    if let Some(abort) = error.downcast_ref() {
        let limit = matches!(abort, Abort::Limit(_));
        (if limit { ErrorKind::Memory } else { ErrorKind::Contract }, cause)
    } else if error.is::<TimedOut>() {
        (ErrorKind::Timeout, cause)
    } else if let Some(I32Exit(status)) = error.downcast_ref() {
        (ErrorKind::Trap, format!("the plugin exited with status {status}"))
    } else if let Some(ResourceTableError::Full) = error.downcast_ref() {
        let cause =
            format!("the plugin has more than {MAX_HANDLES} files, streams and requests open");
        (ErrorKind::Memory, cause)
    } else if let Some(trap) = error.downcast_ref() {
        let cause = match trap {
            Trap::StackOverflow => "stack overflow".into(),
            Trap::UnreachableCodeReached => "the plugin aborted".into(),
            Trap::MemoryOutOfBounds => "a bad pointer or a stack overflow".into(),
            _ => cause,
        };
        (ErrorKind::Trap, cause)
    } else if error.is::<ThrownException>() {
        (ErrorKind::Trap, "an uncaught exception".into())
    } else if cause.contains("fuel allocated for hostcalls") {
        // Wasmtime does not export this error's type.
        (ErrorKind::Memory, "one call's arguments passed limits.output".into())
    } else {
        // What is left is the canonical ABI's and WASI's own rules, such as strings being UTF-8.
        (ErrorKind::Contract, cause)
    }
}

/// Whether the text has `file:12` or Python's `, line 12` in it.
fn names_a_line(text: &str) -> bool {
    let numbered = |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit());
    [":", ", line "].iter().any(|before| text.split(before).skip(1).any(numbered))
}

fn backtrace(trace: &WasmBacktrace) -> Vec<String> {
    let mut frames: Vec<_> = trace.frames().iter().filter_map(describe).collect();
    frames.dedup();
    frames.truncate(SHOWN_FRAMES);
    frames
}

fn describe(frame: &FrameInfo) -> Option<String> {
    let name = format!("{:#}", rustc_demangle::demangle(frame.func_name()?));
    if DYING.iter().any(|dying| name.starts_with(dying)) {
        return None;
    }
    let place = frame.symbols().iter().find_map(|symbol| symbol.file().zip(symbol.line()));
    Some(match place {
        Some((file, line)) => format!("in {name} at {file}:{line}"),
        None => format!("in {name}"),
    })
}
