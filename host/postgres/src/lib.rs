//! The PostgreSQL source: a copy of each table's rows, and then its changes by logical replication.
//!
//! Nothing is missed because of one rule. Each table has a point in the log, its `since`. Every copy
//! of the table sees all the transactions that committed before that point, and every transaction
//! that commits after it is read from the slot. The slot does not move until the copy has finished.
//!
//! - `source` and `table_feed` prepare the database, for a flow and for tables, with `catalog`,
//!   `publication` and `slot`.
//! - `reader` then takes the server's messages while the flow has room. `copy` and `changes` turn
//!   them into records.
//! - `progress` turns the flow's cuts into a bookmark, and into the point that the slot may move to.

mod bookmark;
mod catalog;
mod changes;
mod client;
mod config;
mod copy;
mod gather;
mod halt;
mod json;
mod lsn;
mod pgoutput;
mod progress;
mod publication;
mod reader;
mod slot;
mod snapshot;
mod source;
mod table_feed;
mod table_name;
pub mod url;

pub use config::PostgresSourceConfig;
