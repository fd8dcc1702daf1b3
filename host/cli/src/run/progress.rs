//! The live table on a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use headrace_engine::{Handle, Snapshot};
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};

use super::words;

/// A run that is over sooner shows only its summary.
const REFRESH: Duration = Duration::from_millis(500);

/// What is drawn now, which a log line must step around.
static DRAWN: Mutex<Option<MultiProgress>> = Mutex::new(None);

/// Shows progress until it is dropped.
pub struct Progress {
    _stop: Sender<()>,
}

pub fn show(flow: Handle) -> io::Result<Option<Progress>> {
    if !io::stderr().is_terminal() || crate::logging::is_json() {
        return Ok(None);
    }
    let (stop, stopped) = channel();
    *DRAWN.lock().unwrap_or_else(PoisonError::into_inner) = Some(MultiProgress::new());
    headrace_threads::spawn("progress", move || {
        let (mut before, mut bars) = (flow.snapshot(), Vec::new());
        while stopped.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
            let now = flow.snapshot();
            if let Some(drawn) = &*DRAWN.lock().unwrap_or_else(PoisonError::into_inner) {
                draw(drawn, &mut bars, lines(&now, &before));
            }
            before = now;
        }
    })?;
    Ok(Some(Progress { _stop: stop }))
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(drawn) = DRAWN.lock().unwrap_or_else(PoisonError::into_inner).take() {
            // A terminal that has gone needs no clearing.
            drawn.clear().ok();
            drawn.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        }
    }
}

fn draw(drawn: &MultiProgress, bars: &mut Vec<ProgressBar>, lines: Vec<String>) {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
    bars.drain(lines.len().min(bars.len())..).for_each(|bar| drawn.remove(&bar));
    bars.resize_with(lines.len(), || drawn.add(ProgressBar::no_length().with_style(style.clone())));
    bars.iter().zip(lines).for_each(|(bar, line)| bar.set_message(line));
}

fn lines(now: &Snapshot, before: &Snapshot) -> Vec<String> {
    let nodes = || now.nodes.iter().filter(|node| super::summary::is_worth_a_row(node));
    let width = nodes().map(|node| node.status.spec.name.len()).fold("node".len(), usize::max);
    let seconds = now.at.since(before.at).as_secs_f64();
    let row = |name: &str, [records, rate, queued, dropped, failed]: [&str; 5], condition: &str| {
        format!(
            "{name:width$} {records:>13} {rate:>10} {queued:>8} {dropped:>11} {failed:>8}  {condition}"
        )
    };
    let mut lines = vec![row("node", ["in", "in/s", "queued", "dropped", "failed"], "")];
    lines.extend(nodes().map(|node| {
        let (name, stats) = (&node.status.spec.name, &node.status.stats);
        let earlier = before.node(name).map_or(0, |node| node.status.stats.records_in);
        let rate = stats.records_in.saturating_sub(earlier) as f64 / seconds;
        let queued = node.status.queue.records() as u64;
        let counts = [stats.records_in, rate as u64, queued, stats.dropped(), stats.failed()];
        let counts = counts.map(|count| HumanCount(count).to_string());
        row(name, counts.each_ref().map(String::as_str), &words::condition(node, now.at))
    }));
    lines
}

/// Standard error, for log lines that appear above the progress.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(line).map(|()| line.len());
        match &*DRAWN.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(drawn) => drawn.suspend(write),
            None => write(),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
