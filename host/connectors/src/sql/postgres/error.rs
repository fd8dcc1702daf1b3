//! Whether an error is the fault of a row, which then fails alone, or of the database, which is
//! waited for.

use tokio_postgres::Error;

use crate::sql::Fault;

#[derive(PartialEq)]
pub enum Cause {
    /// The connection, the server, or how it is set up.
    Database,
    Row,
    /// The code does not say. A type of an extension may refuse a value with any code, even that of
    /// a syntax error or an internal error, which a statement can also get.
    Unknown,
}

/// Goes by the class of the SQLSTATE and, where one code has two meanings, by the server's function
/// that reported it. Unlike the message, neither depends on the server's language.
pub fn cause(error: &Error) -> Cause {
    let Some(error) = error.as_db_error() else { return Cause::Database };
    let (code, routine) = (error.code().code(), error.routine().unwrap_or_default());
    match (code.get(..2).unwrap_or_default(), code, routine) {
        // A sequence, or the server's transaction ids, have run out.
        (_, "2200H", _) | (_, _, "GetNewTransactionId" | "GetNewMultiXactId") => Cause::Database,
        // The connection, the transaction's state, the login, a missing database, a
        // deadlock, resources, a lock, a shutdown or timeout, the system, and a foreign server.
        ("08" | "25" | "28" | "3D" | "40" | "53" | "55" | "57" | "58" | "F0" | "HV", ..) => {
            Cause::Database
        }
        // A row changed twice, bad data, a constraint, a check option, a limit, and PL/pgSQL's own.
        ("21" | "22" | "23" | "27" | "44" | "54" | "P0", ..) => Cause::Row,
        // A value for a generated column.
        (_, "428C9", _) => Cause::Row,
        // A policy has the code of a missing grant, and a trigger may raise any code.
        (_, _, "ExecWithCheckOptions" | "exec_stmt_raise") => Cause::Row,
        // A mistake in SQL has a position or comes from PL/pgSQL. Any other syntax error is in a
        // value that a trigger, a check or a generated column has parsed.
        (_, "42601", _) if error.position().is_none() && error.file() != Some("pl_exec.c") => {
            Cause::Row
        }
        _ => Cause::Unknown,
    }
}

pub fn explain(error: Error) -> String {
    match error.as_db_error() {
        Some(error) => match error.detail() {
            Some(detail) => format!("{}: {detail}", error.message()),
            None => error.message().into(),
        },
        None => format!("{:#}", anyhow::Error::from(error)),
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match cause(&error) {
            Cause::Row => Self::Refused(explain(error)),
            Cause::Database | Cause::Unknown => Self::Unavailable(explain(error)),
        }
    }
}
