//! SQLite.

use std::path::PathBuf;
use std::time::Duration;

use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, params_from_iter};
use serde_json::value::RawValue;

use super::change::Change;
use super::table::{Column, TableName, quote};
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
    fn describe(&mut self, name: &TableName) -> Result<(String, Vec<Column>), Fault> {
        let schema = name.schema.as_deref().unwrap_or("main");
        self.with_connection(|connection| {
            let mut query = connection
                .prepare_cached("SELECT name, upper(type) FROM pragma_table_info(?, ?)")?;
            let columns = query.query_map([&name.table, schema], |row| {
                let declared_type: String = row.get(1)?;
                let holds_text = is_text(&declared_type) || is_untyped(&declared_type);
                Ok(Column { name: row.get(0)?, declared_type, holds_text })
            })?;
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            if columns.is_empty() {
                return Err(Fault::Unavailable(format!("there is no table `{name}`")));
            }
            Ok((format!("{}.{}", quote(schema), quote(&name.table)), columns))
        })
    }

    fn apply(&mut self, changes: &[&Change]) -> Result<(), Fault> {
        self.with_connection(|connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for run in changes.chunk_by(|a, b| a.is_like(b)) {
                let sql = statement(run[0]);
                let mut statement = transaction.prepare_cached(&sql)?;
                let mut execute = |values: Result<Vec<Value>, String>| {
                    let values = params_from_iter(values.map_err(Fault::Refused)?);
                    statement.execute(values).map_err(|error| blame(error, &transaction, &sql))
                };
                for Change { table, values, key_as_number, .. } in run {
                    let column = |at: usize| &table.columns[at];
                    execute(values.iter().map(|(at, json)| value(json, column(*at))).collect())?;
                    if let (Some(number), &[key]) = (key_as_number, &table.key[..])
                        && is_untyped(&column(key).declared_type)
                    {
                        execute(value(number, column(key)).map(|number| vec![number]))?;
                    }
                }
            }
            Ok(transaction.commit()?)
        })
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

/// SQLite's rule for which columns keep everything as text.
fn is_text(declared_type: &str) -> bool {
    ["CHAR", "CLOB", "TEXT"].iter().any(|word| declared_type.contains(word))
}

/// Such a column casts nothing, so in it 1 and '1' differ.
fn is_untyped(declared_type: &str) -> bool {
    matches!(declared_type, "" | "ANY" | "BLOB")
}

/// SQLite itself casts a string that spells a number, if the column is numeric.
fn value(json: &RawValue, column: &Column) -> Result<Value, String> {
    let (json, declared) = (json.get(), column.declared_type.as_str());
    let text = match json.as_bytes()[0] {
        b'n' => return Ok(Value::Null),
        b'"' => {
            serde_json::from_str(json).map_err(|error| format!("`{}`: {error}", column.name))?
        }
        b't' | b'f' if !is_text(declared) => return Ok(Value::Integer((json == "true").into())),
        b'-' | b'0'..=b'9' if !is_text(declared) => match (json.parse(), json.parse()) {
            (Ok(integer), _) => return Ok(Value::Integer(integer)),
            (_, Ok(real)) if json.contains(['.', 'e', 'E']) => return Ok(Value::Real(real)),
            _ => json.to_owned(),
        },
        _ => json.to_owned(),
    };
    let digits = text.strip_prefix('-').unwrap_or(&text);
    let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if declared.contains("INT") && is_integer && text.parse::<i64>().is_err() {
        return Err(format!("{text} does not fit in the integer column `{}`", column.name));
    }
    let truth =
        declared.starts_with("BOOL").then(|| text.to_ascii_lowercase().parse::<bool>().ok());
    Ok(truth.flatten().map_or(Value::Text(text), |truth| Value::Integer(truth.into())))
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
