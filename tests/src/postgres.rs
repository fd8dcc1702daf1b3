//! A real PostgreSQL server on loopback, for one test.

use std::path::PathBuf;
use std::process::Command;

use crate::daemon::{Daemon, installed};
use crate::{Running, Signal};

pub const PASSWORD: &str = "pg-secret";

pub struct Postgres {
    server: Option<Running>,
    daemon: Daemon,
}

impl Postgres {
    /// It asks for a password, and offers TLS with a certificate for `localhost`.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// Like [`start`](Self::start), with these further lines in `postgresql.conf`.
    pub fn start_with(settings: &str) -> Self {
        let daemon = Daemon::new();
        daemon.files.write("password", PASSWORD);
        let init = "data --no-sync -U headrace --pwfile password -E UTF8 --no-locale \
                    --auth-host scram-sha-256 --auth-local trust";
        daemon.run(program("initdb"), &Vec::from_iter(init.split_whitespace()));
        let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
                       -keyout data/server.key -out data/server.crt";
        daemon.run("openssl", &Vec::from_iter(certify.split_whitespace()));
        daemon.files.append("data/postgresql.conf", settings);
        let mut postgres = Self { server: None, daemon };
        postgres.start_again();
        postgres
    }

    pub fn start_again(&mut self) {
        let mut command = self.daemon.command(program("postgres"));
        command.args([
            "-D",
            "data",
            "-l",
            "-F",
            "-h",
            "127.0.0.1",
            "-p",
            &self.daemon.port.to_string(),
        ]);
        let mut server = Running::start(command.arg("-k").arg(self.daemon.files.root()));
        server.wait_for_log("ready to accept connections");
        self.server = Some(server);
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::INT);
            server.finish();
        }
    }

    /// Restarts it as if its transaction ids had wrapped around once, and then reached this one.
    pub fn wrap_transaction_ids_to(&mut self, next: u32) {
        self.stop();
        self.daemon.run(program("pg_resetwal"), &["-e", "1", "-x", &next.to_string(), "data"]);
        self.start_again();
    }

    pub fn url(&self) -> String {
        self.url_of("headrace", "postgres")
    }

    /// For a user that has [`PASSWORD`] too.
    pub fn url_of(&self, user: &str, database: &str) -> String {
        format!("postgres://{user}:{PASSWORD}@127.0.0.1:{}/{database}", self.daemon.port)
    }

    pub fn certificate(&self) -> PathBuf {
        self.daemon.files.path("data/server.crt")
    }

    /// Runs SQL, and returns each row with `|` between its values.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.sql_in("postgres", sql)
    }

    #[track_caller]
    pub fn sql_in(&self, database: &str, sql: &str) -> Vec<String> {
        let printed =
            Running::start(self.psql(database).args(["-c", sql])).finish().succeeds().stdout;
        printed.trim().lines().map(String::from).collect()
    }

    /// A session of the superuser, which runs its standard input unless it is given a command.
    pub fn psql(&self, database: &str) -> Command {
        let (socket, port) = (self.daemon.files.root().display(), self.daemon.port);
        let address = format!(
            "host={socket} port={port} user=headrace dbname={database} client_encoding=UTF8"
        );
        let mut command = self.daemon.command(program("psql"));
        command.args(["-XqAt", "-P", "null=NULL", "-v", "ON_ERROR_STOP=1", "-d", &address]);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

fn program(name: &str) -> PathBuf {
    installed("/usr/lib/postgresql", "bin/initdb").with_file_name(name)
}
