//! PostgreSQL: the connection, and one transaction for each set of changes.

mod catalog;
mod error;
mod statement;
mod value;

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::FuturesOrdered;
use headrace_postgres::url::Server;
use parking_lot::Mutex;
use postgres_native_tls::MakeTlsConnector;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use self::error::{Cause, cause, explain};
use self::statement::{given_rows, parameter, runs, statement};
use self::value::Rewriter;
use super::change::Change;
use super::table::{Description, TableName};
use super::{Database, Fault};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const WORK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Postgres {
    server: Server,
    /// A sink's connections run it one at a time, because PostgreSQL can fail one of two
    /// `CREATE TABLE IF NOT EXISTS` that overlap.
    setup: Option<Arc<Mutex<String>>>,
    rewriter: Rewriter,
    connection: Option<Connection>,
}

/// Dropping the runtime closes the socket, whatever state it is in.
struct Connection {
    client: Client,
    runtime: Runtime,
}

impl Postgres {
    pub fn new(server: Server, setup: Option<String>, strict: bool) -> Self {
        let setup = setup.map(|sql| Arc::new(Mutex::new(sql)));
        Self { server, setup, rewriter: Rewriter { strict }, connection: None }
    }

    fn connect(&self) -> Result<Connection, String> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let client = runtime.block_on(async {
            let tls = MakeTlsConnector::new(self.server.tls.clone());
            let connecting = self.server.config.connect(tls);
            let connected = timeout(CONNECT_TIMEOUT, connecting).await;
            let (client, io) = connected.map_err(|_| "it does not answer")?.map_err(explain)?;
            tokio::spawn(io);
            Ok::<_, String>(client)
        })?;
        if let Some(setup) = self.setup.as_deref().map(Mutex::lock) {
            let done = runtime
                .block_on(async { timeout(WORK_TIMEOUT, client.batch_execute(&setup)).await });
            done.map_err(|_| "`setup` takes too long")?
                .map_err(|error| format!("`setup`: {}", explain(error)))?;
        }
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
    fn another(&self) -> Option<Box<dyn Database>> {
        let (server, setup) = (self.server.clone(), self.setup.clone());
        Some(Box::new(Self { server, setup, rewriter: self.rewriter, connection: None }))
    }

    fn describe(&mut self, name: &TableName) -> Result<Description, Fault> {
        self.with_client(async |client| catalog::describe(client, name).await)
    }

    fn apply(&mut self, changes: &[&Change]) -> Result<(), Fault> {
        let runs = runs(changes).into_iter().map(|run| {
            Ok(Run { first: run[0], rows: parameter(run, self.rewriter).map_err(Fault::Refused)? })
        });
        let runs = runs.collect::<Result<Vec<_>, Fault>>()?;
        self.with_client(async |client| {
            let client = &*client;
            client.batch_execute("BEGIN; SET LOCAL lock_timeout = '5s'").await?;
            // They are sent in order, without waiting for each other's answers.
            let statements = runs.iter().map(|run| run.execute(client));
            let Err(failure) = FuturesOrdered::from_iter(statements).try_collect::<()>().await
            else {
                return Ok(client.batch_execute("COMMIT").await?);
            };
            client.batch_execute("ROLLBACK").await?;
            Err(match failure {
                Failure::KeptByPolicy => {
                    Fault::Refused("a row-level security policy forbids deleting the row".into())
                }
                Failure::Error(run, error)
                    if cause(&error) == Cause::Unknown
                        && run.has_unreadable_value(client).await =>
                {
                    Fault::Refused(explain(error))
                }
                Failure::Error(_, error) => error.into(),
            })
        })
    }
}

/// The changes that one statement makes.
struct Run<'a> {
    first: &'a Change,
    /// The statement's parameter.
    rows: String,
}

enum Failure<'a> {
    Error(&'a Run<'a>, tokio_postgres::Error),
    KeptByPolicy,
}

impl Run<'_> {
    async fn execute(&self, client: &Client) -> Result<(), Failure<'_>> {
        match client.query_typed(&statement(self.first), &[(&self.rows, Type::TEXT)]).await {
            Ok(kept) if kept.is_empty() => Ok(()),
            Ok(_) => Err(Failure::KeptByPolicy),
            Err(error) => Err(Failure::Error(self, error)),
        }
    }

    /// Whether a column's type refuses one of the values. That is so if merely reading them fails,
    /// while the same query succeeds with no rows.
    async fn has_unreadable_value(&self, client: &Client) -> bool {
        let query = format!("SELECT count(typed.*) FROM ({}) AS typed", given_rows(self.first));
        let read = async |rows: &str| client.query_typed(&query, &[(&rows, Type::TEXT)]).await;
        read(&self.rows).await.is_err_and(|error| cause(&error) != Cause::Database)
            && read("[]").await.is_ok()
    }
}
