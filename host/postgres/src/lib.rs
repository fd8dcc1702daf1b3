//! The PostgreSQL source: a first copy, and then logical replication.
