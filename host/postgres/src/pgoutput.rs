//! The messages of a replication stream, with version 1 of the `pgoutput` plugin's protocol.
//!
//! In that version the server keeps a transaction until it has committed, on its disk if need be, and
//! then sends it one change at a time.

use crate::client::{Cursor, Value};
use crate::halt::{Halt, Result};
use crate::lsn::Lsn;

/// PostgreSQL counts time from the year 2000.
const EPOCH_MS: i64 = 946_684_800_000;

pub enum Event<'a> {
    /// The server has sent every transaction that committed before this point.
    Keepalive(Lsn),
    Begin {
        commit: Lsn,
        time_ms: i64,
    },
    Commit {
        end: Lsn,
    },
    /// Comes before a table's first change, and again when the table may have been altered.
    Relation(Relation),
    Change(Change<'a>),
    Truncate {
        tables: Vec<u32>,
    },
    Other,
}

#[derive(PartialEq)]
pub struct Relation {
    pub oid: u32,
    pub columns: Vec<RelationColumn>,
}

#[derive(PartialEq)]
pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    /// It is false for all columns unless the table has the default replica identity.
    pub is_primary_key: bool,
}

/// An insert has only `new`, and a delete only `old`. An update has `old` if the key has changed or is
/// a large value, or if the replica identity is FULL. Without FULL, `old` is NULL but for the key.
pub struct Change<'a> {
    pub table: u32,
    /// Where the change itself is in the log. The rows of one `COPY` can share it.
    pub lsn: Lsn,
    pub is_update: bool,
    pub old: Option<Vec<Value<'a>>>,
    pub new: Option<Vec<Value<'a>>>,
}

pub fn parse(mut body: Cursor<'_>) -> Result<Event<'_>> {
    let (kind, lsn) = (body.u8()?, Lsn(body.u64()?));
    match kind {
        b'k' => return Ok(Event::Keepalive(lsn)),
        // The end of the server's log, and its clock.
        b'w' => body.bytes(16)?,
        _ => return Ok(Event::Other),
    };
    Ok(match body.u8()? {
        b'B' => {
            let (commit, micros) = (Lsn(body.u64()?), body.u64()? as i64);
            Event::Begin { commit, time_ms: EPOCH_MS + micros / 1000 }
        }
        b'C' => {
            // Flags, and the commit's own LSN.
            body.bytes(9)?;
            Event::Commit { end: Lsn(body.u64()?) }
        }
        b'R' => Event::Relation(relation(&mut body)?),
        kind @ (b'I' | b'U' | b'D') => {
            let (table, is_update) = (body.u32()?, kind == b'U');
            let mut change = Change { table, lsn, is_update, old: None, new: None };
            while !body.0.is_empty() {
                let row = if body.u8()? == b'N' { &mut change.new } else { &mut change.old };
                *row = Some(tuple(&mut body)?);
            }
            Event::Change(change)
        }
        b'T' => {
            let (count, _options) = (body.u32()?, body.u8()?);
            Event::Truncate { tables: (0..count).map(|_| body.u32()).collect::<Result<_>>()? }
        }
        _ => Event::Other,
    })
}

/// Tells the server that every transaction which committed before `confirmed` may be forgotten.
pub fn status_update(confirmed: Lsn, now_ms: i64) -> Vec<u8> {
    let (lsn, clock) = (confirmed.0.to_be_bytes(), ((now_ms - EPOCH_MS) * 1000).to_be_bytes());
    // What was written, flushed and applied, the time, and no request for an answer.
    [&b"r"[..], &lsn, &lsn, &lsn, &clock, &[0]].concat()
}

fn relation(body: &mut Cursor<'_>) -> Result<Relation> {
    let (oid, _schema, _name, identity) = (body.u32()?, body.string()?, body.string()?, body.u8()?);
    let count = body.u16()?;
    let column = |_| {
        let (flags, name, type_oid, _modifier) =
            (body.u8()?, body.string()?, body.u32()?, body.u32()?);
        Ok(RelationColumn { name, type_oid, is_primary_key: identity == b'd' && flags & 1 != 0 })
    };
    Ok(Relation { oid, columns: (0..count).map(column).collect::<Result<_>>()? })
}

fn tuple<'a>(body: &mut Cursor<'a>) -> Result<Vec<Value<'a>>> {
    let count = body.u16()?;
    let mut values = Vec::with_capacity(count.into());
    for _ in 0..count {
        values.push(match body.u8()? {
            b'n' => Value::Null,
            b'u' => Value::Unchanged,
            b't' => {
                let length = body.u32()?;
                Value::Text(body.bytes(length as usize)?)
            }
            _ => return Err(Halt::unexpected("a value that is not text")),
        });
    }
    Ok(values)
}
