//! Reading and writing content a piece at a time.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use super::{Abort, ITEM_COST, Session, require};
use crate::{Content, HostFault, Spool};

const MAX_READ: u32 = 4 * 1024 * 1024;
/// Each may hold a file open.
const MAX_OPEN: usize = 64;

#[derive(Default)]
pub(super) struct Staged {
    open: BTreeMap<u32, Spool>,
    created: u32,
    written: u64,
}

impl Session {
    pub fn stream_size(&self, input: u32) -> Result<u64, Abort> {
        Ok(self.content_of("size", input)?.size())
    }

    pub fn stream_read(&self, input: u32, offset: u64, length: u32) -> Result<Vec<u8>, Abort> {
        let content = self.content_of("read", input)?;
        let length = u64::from(length.min(MAX_READ)).min(content.size().saturating_sub(offset));
        let mut bytes = vec![0; length as usize];
        content.reader(offset).read_exact(&mut bytes).map_err(|error| fault("read", &error))?;
        Ok(bytes)
    }

    pub fn stream_create(&mut self) -> Result<u32, Abort> {
        self.spend(ITEM_COST)?;
        let streams = &mut self.streams;
        require!(
            streams.open.len() < MAX_OPEN,
            "streams.create: more than {MAX_OPEN} are not attached"
        );
        streams.open.insert(streams.created, Spool::new(self.offer.blobs.clone()));
        streams.created += 1;
        Ok(streams.created - 1)
    }

    pub fn stream_append(&mut self, content: u32, bytes: &[u8]) -> Result<(), Abort> {
        let limit = self.offer.node.settings.limits.stream;
        self.streams.written += bytes.len() as u64;
        if self.streams.written > limit {
            return Err(Abort::Limit(format!(
                "the session's streams passed limits.stream ({limit} bytes)"
            )));
        }
        let spool =
            self.streams.open.get_mut(&content).ok_or_else(|| not_open("append", content))?;
        // Only what stays in memory counts as output.
        self.spent -= spool.in_memory();
        let written = spool.write_all(bytes);
        self.spent += spool.in_memory();
        written.map_err(|error| fault("write", &error))?;
        self.check_room(0)
    }

    pub fn stream_attach(&mut self, content: u32, output: u32) -> Result<(), Abort> {
        self.name_output("streams.attach", output)?;
        let spool =
            self.streams.open.remove(&content).ok_or_else(|| not_open("attach", content))?;
        let content = spool.finish().map_err(|error| fault("write", &error))?;
        self.replace_content(output as usize, content);
        Ok(())
    }

    fn content_of(&self, call: &str, input: u32) -> Result<Content<'_>, Abort> {
        let offered = self.batch().len();
        require!(
            (input as usize) < offered,
            "streams.{call}: there is no input {input} among {offered}"
        );
        Ok(self.batch().get(input as usize).content())
    }
}

fn not_open(call: &str, content: u32) -> Abort {
    Abort::Contract(format!("streams.{call}: content {content} is not being written"))
}

fn fault(verb: &str, error: &std::io::Error) -> Abort {
    HostFault(format!("cannot {verb} large content: {error}")).into()
}
