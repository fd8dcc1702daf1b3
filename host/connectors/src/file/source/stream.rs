//! Standard input and pipes, which can be read only once and have no position.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Context;
use headrace_connector::{Intake, Phase};
use headrace_core::{Arrival, LaneSetup, Position};

use super::Setup;
use crate::file::read::{Gather, Lent, OpenRecord, Reader, Status, Trouble};

type Piece = io::Result<Vec<u8>>;

/// Reads the pipe at `path`, or standard input.
pub fn run(path: Option<&Path>, setup: &Setup, intake: &Arc<dyn Intake>) -> anyhow::Result<()> {
    let name = path.unwrap_or(Path::new("stdin"));
    let label = setup.label(name);
    let mut reader = Some(setup.options.reader(Box::new(pump(path, name, setup, intake)?)));
    let lane = intake.open("", LaneSetup { has_backlog: true, ..LaneSetup::default() });
    intake.exhausted();
    let mut last = LastRecord::new(setup);
    intake.hold_drain(last.is_some());

    let (mut next, mut outcome) = (Position(0), Ok(()));
    while let phase @ (Phase::Running | Phase::Draining) = intake.phase() {
        intake.cuts();
        let (room, mut timeout) = (intake.room(lane), None);
        if let Some(mut last) = last.take_if(|_| phase == Phase::Draining) {
            // No later run could read the record again, so it goes out as it is.
            let mut gather = Gather::new(&label, room, next.0, next);
            outcome = outcome.and(last.record.close(&mut gather));
            gather.finish().into_iter().for_each(|arrival| intake.admit(lane, arrival));
            intake.hold_drain(false);
        } else if let Some(open) = reader.as_mut().filter(|_| !room.is_empty()) {
            let gather = Gather::new(&label, room, next.0, next);
            let (arrival, status) = match &mut last {
                Some(last) => last.read(&mut **open, gather),
                None => read(&mut **open, gather),
            };
            if let Some(arrival) = arrival {
                next = arrival.next;
                intake.admit(lane, arrival);
            }
            timeout = last.as_ref().and_then(LastRecord::time_left);
            intake.report_backlog(lane, matches!(status, Ok(Status::More)) || timeout.is_some());
            match status {
                Ok(Status::More) => continue,
                Ok(Status::Waiting) => {}
                // What was read cannot be read again, so even after an error it runs to its end.
                Ok(Status::Ended) | Err(_) => {
                    outcome = status.map(drop);
                    (reader, last) = (None, None);
                    intake.hold_drain(false);
                    intake.end(lane);
                }
            }
        }
        intake.wait(timeout);
    }
    let holds_record = last.is_some_and(|last| !last.record.is_empty());
    if holds_record || reader.is_some_and(|reader| reader.holds_part()) {
        tracing::warn!(node = %setup.node, "stopped with part of {} unread", label.shown);
    }
    outcome.with_context(|| format!("cannot read {}", label.shown))
}

fn read(
    reader: &mut dyn Reader,
    mut gather: Gather<'_>,
) -> (Option<Arrival>, Result<Status, Trouble>) {
    let status = reader.read(&mut gather);
    (gather.finish(), status)
}

/// With `multiline`, the record that may get more lines.
struct LastRecord {
    record: OpenRecord,
    wait: Duration,
    last_line_at: Instant,
}

impl LastRecord {
    fn new(setup: &Setup) -> Option<Self> {
        let wait = setup.options.multiline.as_ref()?.wait();
        Some(Self { record: OpenRecord::new(&setup.options), wait, last_line_at: Instant::now() })
    }

    /// Reads on. The record is closed if the input is over, or has had no line for `wait`.
    fn read<'a>(
        &'a mut self,
        reader: &mut dyn Reader,
        mut gather: Gather<'a>,
    ) -> (Option<Arrival>, Result<Status, Trouble>) {
        let (reach, has_waited) = (self.record.reach(), self.last_line_at.elapsed() >= self.wait);
        gather.lent = Some(Lent::new(&mut self.record, false));
        let mut status = reader.read(&mut gather);
        if let Some(Lent { record, .. }) = gather.lent.take() {
            let has_new_line = record.reach() != reach;
            if has_new_line {
                self.last_line_at = Instant::now();
            }
            let is_over = match status {
                Ok(Status::More) | Err(Trouble::Spool(_)) => false,
                Ok(Status::Waiting) => has_waited && !has_new_line,
                Ok(Status::Ended) | Err(_) => true,
            };
            if is_over {
                let closed = record.close(&mut gather);
                status = status.and_then(|status| closed.map(|()| status));
            }
        }
        (gather.finish(), status)
    }

    /// How long to wait for a line before reading again, if there is a record.
    fn time_left(&self) -> Option<Duration> {
        (!self.record.is_empty()).then(|| self.wait.saturating_sub(self.last_line_at.elapsed()))
    }
}

/// A blocked read cannot be interrupted, so it is left to a thread that nobody waits for.
fn pump(
    path: Option<&Path>,
    name: &Path,
    setup: &Setup,
    intake: &Arc<dyn Intake>,
) -> io::Result<Pumped> {
    let (sender, pieces) = sync_channel(4);
    let (compression, factor) = (setup.compression(name), setup.max_expansion);
    let (path, intake) = (path.map(Path::to_owned), Arc::downgrade(intake));
    let wake = move || intake.upgrade().iter().for_each(|intake| intake.wake());
    headrace_threads::spawn("pipe", move || {
        let input = match path {
            Some(path) => File::open(path).and_then(|pipe| compression.decode(pipe, factor)),
            None => compression.decode(io::stdin(), factor),
        };
        if let Err(error) = input.and_then(|input| forward(input, &sender, &wake)) {
            // Nobody is left to tell if this fails.
            let _ = sender.send(Err(error));
        }
        drop(sender);
        wake();
    })?;
    Ok(Pumped { pieces, current: Cursor::default() })
}

fn forward(mut input: impl Read, sender: &SyncSender<Piece>, wake: impl Fn()) -> io::Result<()> {
    let mut buffer = vec![0; 128 * 1024];
    loop {
        match input.read(&mut buffer) {
            Ok(read) if read > 0 && sender.send(Ok(buffer[..read].to_vec())).is_ok() => wake(),
            Ok(_) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // Whatever its kind was, it must not be taken for a pause.
            Err(error) => return Err(io::Error::other(error)),
        }
    }
}

struct Pumped {
    pieces: Receiver<Piece>,
    current: Cursor<Vec<u8>>,
}

impl Read for Pumped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = match self.pieces.try_recv() {
                Ok(piece) => Cursor::new(piece?),
                Err(TryRecvError::Empty) => return Err(ErrorKind::WouldBlock.into()),
                Err(TryRecvError::Disconnected) => return Ok(0),
            };
        }
        self.current.read(buffer)
    }
}
