//! Replication slots, and the snapshots that come with them.

use headrace_connector::Intake;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::client::{Connection, Purpose, identifier, literal};
use crate::halt::{Halt, Result};
use crate::lsn::Lsn;
use crate::publication::Since;
use crate::snapshot::Snapshot;
use crate::url::Server;

/// Begins the transaction in which tables are copied.
pub const BEGIN_COPY: &str = "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ";

#[derive(Deserialize)]
pub struct Slot {
    /// It is `None` while the slot is being created.
    pub confirmed: Option<Lsn>,
    pub is_active: bool,
    /// The server has removed a part of the log that the slot needs.
    pub is_lost: bool,
    /// Whether it decodes this database with `pgoutput`.
    pub is_fit: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    Lasting,
    /// The slot goes with its connection.
    Temporary,
}

pub fn look_up(connection: &mut Connection, name: &str) -> Result<Option<Slot>> {
    let found = connection.select(&format!(
        "SELECT confirmed_flush_lsn AS confirmed, active AS is_active,
                (wal_status = 'lost') IS TRUE AS is_lost,
                (plugin = 'pgoutput' AND database = current_database()) IS TRUE AS is_fit
         FROM pg_replication_slots WHERE slot_name = {}",
        literal(name)
    ));
    Ok(found?.pop())
}

/// Fails unless the server has room for one more slot.
pub fn check_room(connection: &mut Connection) -> Result<()> {
    let most: u32 = connection.evaluate("current_setting('max_replication_slots')::int")?;
    if connection.evaluate::<u32>("(SELECT count(*) FROM pg_replication_slots)")? < most {
        return Ok(());
    }
    Err(Halt::Refused(format!(
        "it has no replication slot to spare, with `max_replication_slots` at {most}. Drop a slot \
         that is not needed, or raise that setting and restart the server"
    )))
}

pub fn connect<'a>(server: &Server, is_over: &'a dyn Fn() -> bool) -> Result<Connection<'a>> {
    Connection::open(server, Purpose::Replication, is_over).map_err(|halt| match halt {
        Halt::Refused(cause) => {
            let user = identifier(server.config.get_user().unwrap_or("USER"));
            Halt::Refused(format!(
                "the user may not read the log ({cause}). Run `ALTER ROLE {user} REPLICATION`"
            ))
        }
        other => other,
    })
}

pub fn temporary_name() -> String {
    format!("headrace_temporary_{:016x}", fastrand::u64(..))
}

/// The key of the advisory lock by which hosts take turns at the slot or publication with this name.
pub fn lock_key(name: &str) -> i64 {
    let digest = Sha256::digest(format!("headrace {name}"));
    digest[..7].iter().fold(0, |key, &byte| key << 8 | i64::from(byte))
}

/// Creates a slot, and leaves `data` in a transaction that sees exactly what committed before the slot's
/// first change. `control` is kept from falling idle meanwhile.
pub fn create(
    data: &mut Connection,
    control: &mut Connection,
    intake: &dyn Intake,
    name: &str,
    lifetime: Lifetime,
) -> Result<Since> {
    let temporary = if lifetime == Lifetime::Temporary { "TEMPORARY" } else { "" };
    let name = identifier(name);
    data.execute(BEGIN_COPY)?;
    let command =
        format!("CREATE_REPLICATION_SLOT {name} {temporary} LOGICAL pgoutput USE_SNAPSHOT");
    let mut seconds = 0;
    let rows = data.execute_slow(&command, &mut |waited| {
        if std::mem::replace(&mut seconds, waited.as_secs()) < seconds {
            intake.waiting_for(Some(
                "the copy begins when the transactions that are open have ended",
            ));
            control.execute("")?;
        }
        Ok(())
    })?;
    let lsn = rows.concat().into_iter().nth(1).unwrap_or_default();
    let lsn = Lsn::try_from(lsn).map_err(Halt::unexpected)?;
    let time_ms = data.evaluate("floor(extract(epoch FROM now()) * 1000)::int8")?;
    Ok(Since { lsn, time_ms, snapshot: Snapshot::current(data)? })
}
