//! PostgreSQL. A run of like changes is one statement with one JSON parameter, from which the
//! server reads each value as its column's type.

use std::collections::HashSet;
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::FuturesOrdered;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::change::Change;
use super::postgres_url::Server;
use super::table::{Column, TableName};
use super::{Database, Fault};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const WORK_TIMEOUT: Duration = Duration::from_secs(60);

/// A name as it is written wins over its lower-case form, which is what an unquoted name becomes.
const COLUMNS: &str = "
    WITH found AS (
        SELECT c.oid, format('%I.%I', n.nspname, c.relname) AS quoted
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relname::text IN ($1, lower($1)) AND c.relkind IN ('r', 'p', 'v', 'f')
          AND n.nspname NOT IN ('pg_catalog', 'information_schema')
          AND coalesce(n.nspname::text IN ($2, lower($2)), pg_table_is_visible(c.oid))
        ORDER BY c.relname::text = $1 DESC, n.nspname::text = $2 DESC LIMIT 1
    )
    SELECT quoted, attname::text, format_type(atttypid, atttypmod),
           t.typcategory = 'S' OR t.typname IN ('json', 'jsonb', 'bytea')
    FROM found JOIN pg_attribute ON attrelid = found.oid JOIN pg_type t ON t.oid = atttypid
    WHERE attnum > 0 AND NOT attisdropped ORDER BY attnum";

pub struct Postgres {
    server: Server,
    setup: Option<String>,
    connection: Option<Connection>,
}

/// Dropping the runtime closes the socket, whatever state it is in.
struct Connection {
    client: Client,
    runtime: Runtime,
}

impl Postgres {
    pub fn new(server: Server, setup: Option<String>) -> Self {
        Self { server, setup, connection: None }
    }

    fn connect(&self) -> Result<Connection, String> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let client = runtime.block_on(async {
            let connecting = self.server.config.connect(self.server.tls.clone());
            let connected = timeout(CONNECT_TIMEOUT, connecting).await;
            let (client, io) = connected.map_err(|_| "it does not answer")?.map_err(explain)?;
            tokio::spawn(io);
            if let Some(setup) = &self.setup {
                let done = timeout(WORK_TIMEOUT, client.batch_execute(setup)).await;
                done.map_err(|_| "`setup` takes too long")?
                    .map_err(|error| format!("`setup`: {}", explain(error)))?;
            }
            Ok::<_, String>(client)
        })?;
        Ok(Connection { client, runtime })
    }

    fn with_client<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let unavailable = |why| Fault::Unavailable(format!("{}: {why}", self.server.shown));
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
        let Connection { mut client, runtime } = connection.map_err(unavailable)?;
        match runtime.block_on(async { timeout(WORK_TIMEOUT, work(&mut client)).await }) {
            Err(_) => Err(unavailable("it does not answer".into())),
            Ok(Err(Fault::Unavailable(why))) => Err(unavailable(why)),
            Ok(outcome) => {
                self.connection = Some(Connection { client, runtime });
                outcome
            }
        }
    }
}

impl Database for Postgres {
    fn describe(&mut self, name: &TableName) -> Result<(String, Vec<Column>), Fault> {
        self.with_client(async |client| {
            let (table, schema) = (&name.table, &name.schema);
            let rows =
                client.query_typed(COLUMNS, &[(table, Type::TEXT), (schema, Type::TEXT)]).await?;
            let missing = || Fault::Unavailable(format!("there is no table `{name}`"));
            let columns = rows.iter().map(|row| Column {
                name: row.get(1),
                declared_type: row.get(2),
                holds_text: row.get(3),
            });
            Ok((rows.first().ok_or_else(missing)?.get(0), columns.collect()))
        })
    }

    fn apply(&mut self, changes: &[&Change]) -> Result<(), Fault> {
        self.with_client(async |client| {
            let client = &*client;
            client.batch_execute("BEGIN; SET LOCAL lock_timeout = '5s'").await?;
            // They are sent in order, without waiting for each other's answers.
            let statements = runs(changes).into_iter().map(async |run| {
                client.query_typed(&statement(run[0]), &[(&rows(run), Type::TEXT)]).await.map(drop)
            });
            let outcome: Result<(), _> = FuturesOrdered::from_iter(statements).try_collect().await;
            let ended =
                client.batch_execute(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }).await;
            Ok(outcome.and(ended)?)
        })
    }
}

/// One statement cannot change a row twice, so a key that comes again starts another.
fn runs<'a>(changes: &'a [&'a Change]) -> Vec<&'a [&'a Change]> {
    let mut keys = HashSet::new();
    let joins = |before: &&'a Change, next: &&'a Change| {
        keys.insert(before.key());
        let joins =
            before.is_like(next) && (next.table.key.is_empty() || !keys.contains(&next.key()));
        if !joins {
            keys.clear();
        }
        joins
    };
    changes.chunk_by(joins).collect()
}

fn statement(change: &Change) -> String {
    let table = &change.table;
    // The fields are numbered, so that no name has to be escaped for JSON too.
    let field = |at: usize| format!("c{at} {}", table.columns[at].declared_type);
    let fields: Vec<_> = change.columns().map(field).collect();
    let rows = format!("SELECT * FROM json_to_recordset($1::json) AS given({})", fields.join(", "));
    if change.deletes {
        let key = table.join(change.columns(), ", ", |name, _| name);
        return format!("DELETE FROM {} WHERE ({key}) IN ({rows})", table.quoted);
    }
    table.upsert(change.columns(), &rows)
}

fn rows(run: &[&Change]) -> String {
    let mut json = String::new();
    for change in run {
        json.push_str(if json.is_empty() { "[" } else { "}," });
        for (index, (column, value)) in change.values.iter().enumerate() {
            let opening = if index == 0 { "{\"c" } else { ",\"c" };
            json.extend([opening, itoa::Buffer::new().format(*column), "\":", value.get()]);
        }
    }
    json + "}]"
}

fn explain(error: tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) => match error.detail() {
            Some(detail) => format!("{}: {detail}", error.message()),
            None => error.message().into(),
        },
        None => format!("{:#}", anyhow::Error::from(error)),
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        // A row changed twice, bad data, a constraint, a check option, a value past a limit, a
        // trigger's exception, and a value for a generated column.
        const OF_A_ROW: [&str; 7] = ["21", "22", "23", "44", "54", "P0", "428C9"];

        let code = error.code().map_or("", |state| state.code());
        if OF_A_ROW.iter().any(|class| code.starts_with(class)) {
            Self::Refused(explain(error))
        } else {
            Self::Unavailable(explain(error))
        }
    }
}
