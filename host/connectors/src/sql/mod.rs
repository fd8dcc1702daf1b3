//! The `sql` sink. Values are always bound parameters, and names are always quoted.

mod bytes;
mod change;
mod postgres;
mod sink;
mod sqlite;
mod table;

use anyhow::{bail, ensure};
use headrace_connector::{Context, Secret, Sink, SinkConnector, Template};
use schemars::JsonSchema;
use serde::Deserialize;

use self::change::Change;
use self::sink::SqlSink;
use self::table::{Description, TableName, TableTemplate};

/// Writes each record, a JSON object of columns, as a row.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct SqlSinkConfig {
    /// `sqlite:PATH`, or `postgres://USER:PASSWORD@HOST/DATABASE`.
    pub url: Secret,
    /// The table, or `schema.table`. A template.
    pub table: Template,
    /// The columns to upsert and delete by. Without them, rows are only inserted.
    #[serde(default)]
    pub key: Vec<String>,
    /// SQL to run on each new connection, such as `CREATE TABLE IF NOT EXISTS ...`.
    pub setup: Option<String>,
    /// For PostgreSQL: every string for a JSON column is JSON text, and a number is no date, time or interval.
    #[serde(default)]
    pub strict: bool,
}

impl SinkConnector for SqlSinkConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>> {
        let (url, setup) = (self.url.expose().trim(), self.setup.clone());
        let database: Box<dyn Database> = match url.split_once(':') {
            Some(("sqlite", path)) => {
                let path = path.strip_prefix("//").unwrap_or(path);
                ensure!(!matches!(path, "" | ":memory:"), "`url` needs a file: `sqlite:orders.db`");
                ensure!(
                    !self.strict,
                    "`strict` is for PostgreSQL: in SQLite, make the table STRICT"
                );
                Box::new(sqlite::Sqlite::new(context.base.join(path), setup))
            }
            Some(("postgres" | "postgresql", _)) => {
                let server = headrace_postgres::url::parse(url, &context.base)?;
                Box::new(postgres::Postgres::new(server, setup, self.strict))
            }
            _ => bail!("`url` must be `sqlite:PATH` or `postgres://USER:PASSWORD@HOST/DATABASE`"),
        };
        Ok(Box::new(SqlSink::new(database, TableTemplate::new(&self.table)?, self.key.clone())))
    }
}

/// It connects when it is first used, and again after it has been unavailable.
trait Database: Send {
    fn describe(&mut self, name: &TableName) -> Result<Description, Fault>;

    /// Makes all the changes or none, in order.
    fn apply(&mut self, changes: &[&Change]) -> Result<(), Fault>;

    /// A further connection, if the database lets several write at once.
    fn another(&self) -> Option<Box<dyn Database>> {
        None
    }
}

#[derive(Debug)]
enum Fault {
    /// Some record is to blame.
    Refused(String),
    Unavailable(String),
}
