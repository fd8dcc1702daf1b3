//! What a guest says, through `log` or standard output and error, on its way to the host's log.

use std::collections::VecDeque;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use headrace_core::RecordError;
use parking_lot::Mutex;
use tracing::Level;
use tracing::level_filters::LevelFilter;

use crate::secrets::GuestSecrets;

const MAX_LINE: usize = 4 * 1024;
/// A node may log this many lines at once, and then one more each `LINE_INTERVAL`.
const BURST: u32 = 1000;
const LINE_INTERVAL: Duration = Duration::from_millis(10);
const DROP_NOTICE_INTERVAL: Duration = Duration::from_secs(10);
/// Leaves room in an error's message for margins and a backtrace.
const MAX_HELD: usize = RecordError::MAX_MESSAGE * 3 / 4;
/// Rust's advice after a panic, which cannot be followed here.
const RUST_ADVICE: &str = "note: run with `RUST_BACKTRACE=1`";

/// A node's share of the log. Its instances share it, so a trap buys no new allowance.
pub(crate) struct GuestLog {
    node: Arc<str>,
    pub secrets: GuestSecrets,
    allowance: Mutex<Allowance>,
    /// The log says once that a sensitive node's lines are left out.
    withholding_notice: Once,
}

struct Allowance {
    /// When the lines logged so far will have been earned back.
    restored: Instant,
    next_notice: Instant,
}

impl GuestLog {
    pub fn new(node: Arc<str>, secrets: GuestSecrets) -> Self {
        let now = Instant::now();
        let allowance = Mutex::new(Allowance { restored: now, next_notice: now });
        Self { node, secrets, allowance, withholding_notice: Once::new() }
    }

    pub fn write(&self, level: Level, text: &str) {
        if level > LevelFilter::current() || !self.take_allowance() {
            return;
        }
        let (node, text) = (&self.node, self.secrets.clean(text, MAX_LINE));
        match level {
            Level::ERROR => tracing::error!(%node, "{text}"),
            Level::WARN => tracing::warn!(%node, "{text}"),
            Level::INFO => tracing::info!(%node, "{text}"),
            _ => tracing::debug!(%node, "{text}"),
        }
    }

    fn leave_out(&self, level: Level) {
        if level <= LevelFilter::current() {
            self.withholding_notice.call_once(|| {
                tracing::warn!(
                    node = %self.node,
                    "what the plugin logs and prints is left out, because it may quote sensitive records"
                );
            });
        }
    }

    fn take_allowance(&self) -> bool {
        let (mut allowance, now) = (self.allowance.lock(), Instant::now());
        if allowance.restored < now + LINE_INTERVAL * BURST {
            allowance.restored = allowance.restored.max(now) + LINE_INTERVAL;
            return true;
        }
        if allowance.next_notice <= now {
            allowance.next_notice = now + DROP_NOTICE_INTERVAL;
            tracing::warn!(node = %self.node, "the plugin logs too much, so lines are left out");
        }
        false
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Channel {
    Stdout,
    Stderr,
}

/// One instance's output.
///
/// Standard error is held back until the call ends. If the guest dies, that is its panic text or
/// traceback, which belongs in the error and not, once for each narrowing down, in the log.
pub(crate) struct Output {
    log: Arc<GuestLog>,
    /// The unfinished line of each channel. What passes `line_room` is left out.
    lines: [Vec<u8>; 2],
    line_room: usize,
    held: VecDeque<String>,
    held_bytes: usize,
    /// A guest without WASI has only `log` to tell of a panic.
    last_error: Option<String>,
    /// The instance has been given a sensitive record.
    is_withheld: bool,
}

impl Output {
    pub fn new(log: Arc<GuestLog>) -> Self {
        Self {
            line_room: MAX_LINE + log.secrets.reach() + 1,
            log,
            lines: Default::default(),
            held: VecDeque::new(),
            held_bytes: 0,
            last_error: None,
            is_withheld: false,
        }
    }

    /// Keeps all that the instance says from now on out of the log. It lasts beyond the call, since
    /// the guest may keep a record in its memory, or in a buffer that it flushes later.
    pub fn withhold(&mut self) {
        self.is_withheld = true;
    }

    pub fn log(&mut self, level: Level, text: &str) {
        self.forward(level, text);
        if level == Level::ERROR {
            self.last_error = Some(self.log.secrets.clean(text, MAX_HELD));
        }
    }

    pub fn write(&mut self, channel: Channel, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut self.lines[channel as usize];
            line.extend_from_slice(&piece[..piece.len().min(self.line_room - line.len())]);
            if piece.ends_with(b"\n") {
                self.end_line(channel);
            }
        }
    }

    /// Logs all that is left of a call's output.
    pub fn end_call(&mut self) {
        self.end_line(Channel::Stdout);
        self.end_line(Channel::Stderr);
        self.release(0);
        self.last_error = None;
    }

    /// Takes what the guest said before it died, cleaned.
    pub fn take_crash_output(&mut self) -> Option<String> {
        self.end_line(Channel::Stderr);
        self.held_bytes = 0;
        let lines = self.held.drain(..).filter(|line| !line.starts_with(RUST_ADVICE));
        let lines: Vec<_> = lines.map(|line| self.log.secrets.clean(&line, MAX_LINE)).collect();
        if lines.is_empty() { self.last_error.take() } else { Some(lines.join("\n")) }
    }

    fn forward(&self, level: Level, text: &str) {
        if self.is_withheld { self.log.leave_out(level) } else { self.log.write(level, text) }
    }

    fn end_line(&mut self, channel: Channel) {
        let line = std::mem::take(&mut self.lines[channel as usize]);
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        match channel {
            _ if line.is_empty() => {}
            Channel::Stdout => self.forward(Level::INFO, &line),
            Channel::Stderr => {
                self.held_bytes += held_size(&line);
                self.held.push_back(line.into_owned());
                self.release(MAX_HELD);
            }
        }
    }

    /// Logs the oldest held lines until at most `keep` bytes are left.
    fn release(&mut self, keep: usize) {
        while self.held_bytes > keep
            && let Some(line) = self.held.pop_front()
        {
            self.held_bytes -= held_size(&line);
            self.forward(Level::INFO, &line);
        }
    }
}

/// About what the line will take in a message, margin included.
fn held_size(line: &str) -> usize {
    line.len().min(MAX_LINE) + 8
}
