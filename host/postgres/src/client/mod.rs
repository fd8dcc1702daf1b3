//! A blocking connection to PostgreSQL, for simple queries and for replication.
//!
//! tokio-postgres cannot open a replication connection, so this is built on its protocol crate.
//! Messages are read in place, and no read blocks for long, so that one thread can attend to both
//! the server and the flow.

mod login;
mod message;
mod socket;

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use bytes::BytesMut;
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;

pub use self::message::{Cursor, Message, Value};
use self::socket::Socket;
use crate::halt::{Halt, Result};
use crate::url::Server;

/// The longest that a read blocks.
pub const READ_WAIT: Duration = Duration::from_millis(100);
/// How long the server is still waited for once the source has been told to stop.
const LAST_WAIT: Duration = Duration::from_secs(1);
const BUFFER: usize = 256 * 1024;
const HEADER: usize = 5;
const OLDEST_VERSION: u32 = 14;

/// Those that the server does not have are passed over.
const SETTINGS: [(&str, &str); 19] = [
    // How values are written, in the copy and in the log alike.
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "iso_8601"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    // A copy has every row or fails, and reads each table from its first page to its last.
    ("row_security", "off"),
    ("synchronize_seqscans", "off"),
    ("max_parallel_workers_per_gather", "0"),
    // A copy takes as long as the flow needs.
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("transaction_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("tcp_user_timeout", "0"),
    // The server lets go of a host that has vanished within a minute.
    ("tcp_keepalives_idle", "30"),
    ("tcp_keepalives_interval", "10"),
    ("tcp_keepalives_count", "3"),
    ("default_transaction_read_only", "off"),
    ("client_min_messages", "error"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Queries,
    /// Queries, and the commands of logical replication too.
    Replication,
}

/// It is called again and again while the server is waited for, with the time so far. An error ends
/// the wait.
pub type Meanwhile<'a> = &'a mut dyn FnMut(Duration) -> Result<()>;

pub struct Connection<'a> {
    socket: Socket,
    read_timeout: Option<Duration>,
    /// `buffer[start..end]` has been received and not taken.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    is_over: &'a dyn Fn() -> bool,
}

impl<'a> Connection<'a> {
    /// Connects to the first of the URL's hosts that is a primary. Every wait ends soon after
    /// `is_over` has become true.
    pub fn open(server: &Server, purpose: Purpose, is_over: &'a dyn Fn() -> bool) -> Result<Self> {
        let mut outcome = Self::open_host(server, 0, purpose, is_over);
        for index in 1..server.config.get_hosts().len() {
            if matches!(outcome, Err(Halt::Unavailable(_))) {
                outcome = Self::open_host(server, index, purpose, is_over);
            }
        }
        outcome
    }

    fn open_host(
        server: &Server,
        index: usize,
        purpose: Purpose,
        is_over: &'a dyn Fn() -> bool,
    ) -> Result<Self> {
        let (socket, buffer) = (Socket::open(server, index)?, vec![0; BUFFER]);
        let mut connection = Self { socket, read_timeout: None, buffer, start: 0, end: 0, is_over };
        let reported = connection.log_in(&server.config, purpose)?;
        let reported = |name: &str| reported.get(name).map_or("", String::as_str);
        let version = reported("server_version");
        let major = version.split(|it: char| !it.is_ascii_digit()).next();
        if major.and_then(|it| it.parse().ok()).is_some_and(|it: u32| it < OLDEST_VERSION) {
            return Err(Halt::Refused(format!(
                "it has version {version}, and the source needs {OLDEST_VERSION} or later"
            )));
        }
        if reported("in_hot_standby") == "on" {
            return Err(Halt::Unavailable(
                "it is a standby, and the source needs the primary".into(),
            ));
        }

        let pairs = SETTINGS.map(|(name, value)| format!("('{name}', '{value}')")).join(", ");
        connection.execute(&format!(
            "SELECT set_config(name, value, false) FROM (VALUES {pairs}) AS wanted (name, value) \
             WHERE current_setting(name, true) IS NOT NULL"
        ))?;
        // This ends a command that is waiting when its host has gone. A server on Windows refuses it.
        _ = connection.execute("SET client_connection_check_interval = '1s'");
        // Such a database holds any bytes. The server would end the whole stream at the first that
        // are not UTF-8, where we fail only their row.
        if purpose == Purpose::Replication && reported("server_encoding") == "SQL_ASCII" {
            connection.execute("SET client_encoding = 'SQL_ASCII'")?;
        }
        Ok(connection)
    }

    /// Runs a `SELECT`, and reads each row as a struct with its columns' names.
    pub fn select<T: DeserializeOwned>(&mut self, query: &str) -> Result<Vec<T>> {
        let rows = self.execute(&format!("SELECT to_json(answer) FROM ({query}) AS answer"))?;
        let parse = |row: Vec<String>| {
            serde_json::from_str(&row.concat())
                .map_err(|error| Halt::unexpected(&format!("an unexpected row: {error}")))
        };
        rows.into_iter().map(parse).collect()
    }

    /// The value of an SQL expression.
    pub fn evaluate<T: DeserializeOwned>(&mut self, expression: &str) -> Result<T> {
        let rows = self.execute(&format!("SELECT coalesce(to_json({expression}), 'null')"))?;
        serde_json::from_str(&rows.concat().concat())
            .map_err(|error| Halt::unexpected(&format!("an unexpected value: {error}")))
    }

    /// Runs statements, as one transaction unless they say otherwise. Returns the text of each row's
    /// values, which is empty for NULL.
    pub fn execute(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.execute_slow(sql, &mut |_| Ok(()))
    }

    /// Like [`execute`](Self::execute), for statements that can wait for other sessions.
    pub fn execute_slow(&mut self, sql: &str, meanwhile: Meanwhile) -> Result<Vec<Vec<String>>> {
        self.begin(sql)?;
        let (mut rows, mut failure) = (Vec::new(), None);
        loop {
            if let Err(halt) = self.await_message(meanwhile) {
                // The server gives its reason before it hangs up.
                return Err(failure.unwrap_or(halt));
            }
            let text = |value| match value {
                Value::Text(text) => String::from_utf8_lossy(text).into_owned(),
                _ => String::new(),
            };
            match self.take() {
                Ok(Message { tag: b'D', mut body }) => {
                    rows.push(body.row()?.into_iter().map(text).collect());
                }
                Ok(Message { tag: b'Z', .. }) => return failure.map_or(Ok(rows), Err),
                Ok(_) => {}
                Err(error) => failure = Some(error),
            }
        }
    }

    /// Sends a command, whose answer the caller will [`take`](Self::take).
    pub fn begin(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out))
    }

    /// Sends a message of the replication protocol.
    pub fn send_data(&mut self, data: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out)))
    }

    /// Says goodbye, and reads on until the server hangs up. A socket that is closed with unread input
    /// is reset, which can discard what we sent last.
    pub fn close(&mut self) {
        let goodbye = |out: &mut BytesMut| {
            frontend::terminate(out);
            Ok(())
        };
        let (began, mut is_open) = (Instant::now(), self.send(goodbye).is_ok());
        while is_open && began.elapsed() < LAST_WAIT {
            self.start = self.end;
            is_open = self.receive(READ_WAIT).is_ok();
        }
    }

    /// Whether a whole message has been received.
    #[inline]
    pub fn has_message(&self) -> bool {
        self.next_length() <= self.end - self.start
    }

    /// Takes the message that [`has_message`](Self::has_message) has found. An error that the server
    /// reports is returned as one.
    #[inline]
    pub fn take(&mut self) -> Result<Message<'_>> {
        let (start, length) = (self.start, self.next_length());
        self.start += length;
        let (tag, mut body) =
            (self.buffer[start], Cursor(&self.buffer[start + HEADER..self.start]));
        if tag == b'E' { Err(body.error()) } else { Ok(Message { tag, body }) }
    }

    /// Reads from the socket, when there is no whole message. Returns false if nothing came in time.
    pub fn receive(&mut self, timeout: Duration) -> Result<bool> {
        self.make_room();
        if self.read_timeout.replace(timeout) != Some(timeout) {
            self.socket.set_read_timeout(timeout)?;
        }
        match self.socket.stream.read(&mut self.buffer[self.end..]) {
            Ok(0) => Err(Halt::Unavailable("it has closed the connection".into())),
            Ok(count) => {
                self.end += count;
                Ok(true)
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The bytes of the next message, as far as that is known.
    #[inline]
    fn next_length(&self) -> usize {
        match self.buffer[self.start..self.end] {
            [_, a, b, c, d, ..] => HEADER.max(1 + u32::from_be_bytes([a, b, c, d]) as usize),
            _ => HEADER,
        }
    }

    /// The buffer grows only as a large message arrives, whatever length its header claims.
    fn make_room(&mut self) {
        let needed = self.next_length().max(BUFFER);
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(needed.min(self.end * 2), 0);
        } else if self.buffer.len() > needed {
            self.buffer.truncate(needed);
            self.buffer.shrink_to_fit();
        }
    }

    fn await_message(&mut self, meanwhile: Meanwhile) -> Result<()> {
        let began = Instant::now();
        while !self.has_message() {
            if !self.receive(READ_WAIT)? {
                if began.elapsed() >= LAST_WAIT && (self.is_over)() {
                    return Err(Halt::Over);
                }
                meanwhile(began.elapsed())?;
            }
        }
        Ok(())
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut bytes = BytesMut::new();
        write(&mut bytes)?;
        Ok(self.socket.stream.write_all(&bytes)?)
    }
}
