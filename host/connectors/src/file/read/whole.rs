//! `format: whole`: one record of any size.

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;

use headrace_core::{Blobs, Spool};

use super::framed::content_of;
use super::text::CHUNK;
use super::{Gather, Reader, Status, Trouble};

pub struct Whole {
    input: Box<dyn Read>,
    /// Gone once the record is made.
    spool: Option<Spool>,
    size: u64,
    piece: Vec<u8>,
}

impl Whole {
    pub fn new(input: Box<dyn Read>, blobs: Arc<dyn Blobs>) -> Self {
        Self { input, spool: Some(Spool::new(blobs)), size: 0, piece: Vec::new() }
    }
}

impl Reader for Whole {
    fn read(&mut self, into: &mut Gather<'_>) -> Result<Status, Trouble> {
        self.piece.clear();
        let status = match self.input.by_ref().take(CHUNK as u64).read_to_end(&mut self.piece) {
            Ok(CHUNK) => Status::More,
            Ok(_) => Status::Ended,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Status::Waiting,
            Err(error) => return Err(error.into()),
        };
        if let Some(spool) = &mut self.spool {
            spool.write_all(&self.piece).map_err(Trouble::Spool)?;
            self.size += self.piece.len() as u64;
        }
        let complete = self.spool.take_if(|_| status == Status::Ended);
        if let Some(spool) = complete.filter(|_| into.wants(self.size)) {
            let spooled = spool.finish().map_err(Trouble::Spool)?;
            into.record(self.size).push(content_of(&spooled), None, None);
        }
        Ok(status)
    }

    fn holds_part(&self) -> bool {
        self.spool.is_some()
    }
}
