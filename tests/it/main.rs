//! Black-box tests of the binary. They are one executable, so that they link once and share servers.
mod admin;
mod capabilities;
mod check;
mod connectors;
mod docs;
mod languages;
mod probe;
mod rehearsal;
mod reload;
mod sessions;
mod stored;
mod kafka;
mod orders;
mod rehearsal;
mod sessions;
mod stored;
