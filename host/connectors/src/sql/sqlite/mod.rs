//! SQLite: the connection, and one transaction for each set of changes.

mod value;

use std::path::PathBuf;
use std::time::Duration;

use rusqlite::types::Value;
use rusqlite::{
    CachedStatement, Connection, ErrorCode, OpenFlags, TransactionBehavior, params_from_iter,
};

use self::value::{is_untyped, kind, value};
use super::change::Change;
use super::table::{Column, Description, TableName, quote};
use super::{Database, Fault};

const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Sqlite {
    path: PathBuf,
    setup: Option<String>,
    connection: Option<Connection>,
}

impl Sqlite {
    pub fn new(path: PathBuf, setup: Option<String>) -> Self {
        Self { path, setup, connection: None }
    }

    fn connect(&self) -> anyhow::Result<Connection> {
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        if let (Some(_), Some(folder)) = (&self.setup, self.path.parent()) {
            std::fs::create_dir_all(folder)?;
            flags |= OpenFlags::SQLITE_OPEN_CREATE;
        } else if !self.path.exists() {
            anyhow::bail!("there is no such file: create it, or give the sink a `setup` that does");
        }
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // With less, a commit in the default journal mode can be undone by a power cut.
        connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON")?;
        if let Some(setup) = &self.setup {
            connection.execute_batch(setup).map_err(|error| anyhow::anyhow!("`setup`: {error}"))?;
        }
        Ok(connection)
    }

    fn with_connection<T>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let unavailable = |why| Fault::Unavailable(format!("{}: {why}", self.path.display()));
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().map_err(|error| unavailable(error.to_string()))?,
        };
        match work(&mut connection) {
            Err(Fault::Unavailable(why)) => Err(unavailable(why)),
            outcome => {
                self.connection = Some(connection);
                outcome
            }
        }
    }
}

impl Database for Sqlite {
    fn describe(&mut self, name: &TableName) -> Result<Description, Fault> {
        let schema = name.schema.as_deref().unwrap_or("main");
        self.with_connection(|connection| {
            let mut query = connection
                .prepare_cached("SELECT name, upper(type) FROM pragma_table_info(?, ?)")?;
            let columns = query.query_map([&name.table, schema], |row| {
                let declared_type: String = row.get(1)?;
                Ok(Column { name: row.get(0)?, kind: kind(&declared_type), declared_type })
            })?;
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            if columns.is_empty() {
                return Err(Fault::Unavailable(format!("there is no table `{name}`")));
            }
            let quoted = format!("{}.{}", quote(schema), quote(&name.table));
            Ok(Description { quoted, columns, policy_limits_deletes: false })
        })
    }

    fn apply(&mut self, changes: &[&Change]) -> Result<(), Fault> {
        self.with_connection(|connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for run in changes.chunk_by(|a, b| a.is_like(b)) {
                apply_run(&transaction, run)?;
            }
            Ok(transaction.commit()?)
        })
    }
}

/// Makes changes for which one statement serves.
fn apply_run(connection: &Connection, run: &[&Change]) -> Result<(), Fault> {
    // Even if no row needs the upsert, preparing it shows that the key has its unique index.
    let mut statement = Statement::prepare(connection, statement(run[0]))?;
    let update = run[0].is_partial().then(|| Statement::prepare(connection, update(run[0])));
    let mut update = update.transpose()?;
    for Change { table, values, key_as_number, .. } in run {
        let values = values.iter().map(|(at, json)| value(json, &table.columns[*at]));
        let values = values.collect::<Result<Vec<_>, _>>().map_err(Fault::Refused)?;
        if let Some(update) = &mut update
            && update.execute(&values)?
        {
            continue;
        }
        statement.execute(&values)?;
        if let (Some(number), &[key]) = (key_as_number, &table.key[..])
            && is_untyped(&table.columns[key].declared_type)
        {
            statement.execute(&[value(number, &table.columns[key]).map_err(Fault::Refused)?])?;
        }
    }
    Ok(())
}

struct Statement<'c> {
    connection: &'c Connection,
    prepared: CachedStatement<'c>,
    sql: String,
}

impl<'c> Statement<'c> {
    fn prepare(connection: &'c Connection, sql: String) -> Result<Self, Fault> {
        Ok(Self { connection, prepared: connection.prepare_cached(&sql)?, sql })
    }

    /// Returns whether it changed or, if it is a query, found a row.
    fn execute(&mut self, values: &[Value]) -> Result<bool, Fault> {
        let values = params_from_iter(values);
        let outcome = match self.prepared.column_count() {
            0 => self.prepared.execute(values).map(|changed| changed > 0),
            _ => self.prepared.exists(values),
        };
        outcome.map_err(|error| blame(error, self.connection, &self.sql))
    }
}

/// An expression that fails on a row's values has only the general error code. So has a cached
/// statement that no longer fits the schema, but that one cannot be prepared again.
fn blame(error: rusqlite::Error, connection: &Connection, sql: &str) -> Fault {
    if error.sqlite_error_code() == Some(ErrorCode::Unknown) && connection.prepare(sql).is_ok() {
        Fault::Refused(error.to_string())
    } else {
        error.into()
    }
}

fn statement(change: &Change) -> String {
    let table = &change.table;
    if change.deletes {
        let matches = table.join(change.columns(), " AND ", |name, _| format!("{name} = ?"));
        return format!("DELETE FROM {} WHERE {matches}", table.quoted);
    }
    let marks = table.join(change.columns(), ", ", |_, _| "?".into());
    table.upsert(change.columns(), &format!("VALUES ({marks})"))
}

/// Updates the row, or only looks for it if the change has nothing but the key. It takes the same
/// parameters as the upsert.
fn update(change: &Change) -> String {
    let table = &change.table;
    let (mut matches, mut updates) = (Vec::new(), Vec::new());
    for (number, at) in (1..).zip(change.columns()) {
        let list = if table.key.contains(&at) { &mut matches } else { &mut updates };
        list.push(format!("{} = ?{number}", quote(&table.columns[at].name)));
    }
    let (matches, updates) = (matches.join(" AND "), updates.join(", "));
    if updates.is_empty() {
        format!("SELECT 1 FROM {} WHERE {matches}", table.quoted)
    } else {
        format!("UPDATE {} SET {updates} WHERE {matches}", table.quoted)
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
                Self::Refused(error.to_string())
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
