//! Black-box tests of the binary. They are one executable, so that they link once and share servers.
mod admin;
mod capabilities;
mod check;
mod connectors;
mod docs;
mod languages;
mod kafka;
mod orders;
mod probe;
mod rehearsal;
mod reload;
mod sessions;
mod stored;
