//! One stream of xz data. The library's own reader cannot go on after `WouldBlock`.

use std::io::{self, BufRead, ErrorKind, Read};

use lzma_rust2::{Action, Status, XzStream};

/// The data says how much memory it takes to decode. That of `xz -9` takes 65 MiB.
const MAX_MEMORY_MIB: u32 = 256;

pub struct Xz<R> {
    input: R,
    stream: XzStream,
}

impl<R: BufRead> Xz<R> {
    pub fn new(input: R) -> Self {
        Self { input, stream: XzStream::new_mem_limit(false, MAX_MEMORY_MIB * 1024) }
    }

    pub fn into_input(self) -> R {
        self.input
    }
}

impl<R: BufRead> Read for Xz<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.input.fill_buf()?;
            let action = if input.is_empty() { Action::Finish } else { Action::Run };
            let step = self.stream.process(input, buffer, action).map_err(explain)?;
            self.input.consume(step.bytes_consumed);
            if step.bytes_produced > 0 || step.status == Status::StreamEnd || buffer.is_empty() {
                return Ok(step.bytes_produced);
            }
            if action == Action::Finish {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

fn explain(error: io::Error) -> io::Error {
    if error.kind() != ErrorKind::OutOfMemory {
        return error;
    }
    io::Error::other(format!(
        "that takes more than {MAX_MEMORY_MIB} MiB of memory: decompress it with `xz -d`"
    ))
}
