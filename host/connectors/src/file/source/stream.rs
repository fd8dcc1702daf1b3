//! Standard input and pipes, which can be read only once and have no position.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};

use anyhow::Context;
use headrace_connector::{Intake, Phase};
use headrace_core::{LaneSetup, Position};

use super::Setup;
use crate::file::read::{Gather, Status};

type Piece = io::Result<Vec<u8>>;

/// Reads the pipe at `path`, or standard input.
pub fn run(path: Option<&Path>, setup: &Setup, intake: &Arc<dyn Intake>) -> anyhow::Result<()> {
    let name = path.unwrap_or(Path::new("stdin"));
    let label = setup.label(name);
    let mut reader = Some(setup.options.reader(Box::new(pump(path, name, setup, intake)?)));
    let lane = intake.open("", LaneSetup { has_backlog: true, ..LaneSetup::default() });
    intake.exhausted();

    let (mut next, mut outcome) = (Position(0), Ok(()));
    while !matches!(intake.phase(), Phase::Stopping { .. }) {
        intake.cuts();
        let room = intake.room(lane);
        if let Some(open) = reader.as_mut().filter(|_| !room.is_empty()) {
            let mut gather = Gather::new(&label, room, next.0, next);
            let status = open.read(&mut gather);
            if let Some(arrival) = gather.finish() {
                next = arrival.next;
                intake.admit(lane, arrival);
            }
            intake.report_backlog(lane, matches!(status, Ok(Status::More)));
            match status {
                Ok(Status::More) => continue,
                Ok(Status::Waiting) => {}
                // What was read cannot be read again, so even after an error it runs to its end.
                Ok(Status::Ended) | Err(_) => {
                    outcome = status.map(drop);
                    reader = None;
                    intake.end(lane);
                }
            }
        }
        intake.wait(None);
    }
    if reader.is_some_and(|reader| reader.holds_part()) {
        tracing::warn!(node = %setup.node, "stopped with part of {} unread", label.shown);
    }
    outcome.with_context(|| format!("cannot read {}", label.shown))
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
