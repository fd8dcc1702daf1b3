//! Black-box tests of the binary. They are one executable, so that they link once and share servers.
mod admin;
mod capabilities;
mod check;
mod compatibility;
mod connectors;
mod docs;
mod kafka;
mod languages;
mod orders;
mod plugins;
mod probe;
mod rehearsal;
mod reload;
mod sessions;
mod stored;
