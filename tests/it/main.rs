//! Black-box tests of the binary. They are one executable, so that they link once and share servers.
mod admin;
mod check;
mod connectors;
mod docs;
mod rehearsal;
mod sessions;
mod stored;
