//! A real OCI registry on loopback, for one test.

use std::net::TcpStream;
use std::path::PathBuf;

use crate::daemon::Daemon;
use crate::{Project, Running, Signal};

pub const USER: &str = "courier";
pub const PASSWORD: &str = "registry-secret";
/// The registry takes only bcrypt, which none of the tests' tools makes.
const PASSWORD_HASH: &str = "$2b$04$nLQadTchZNdYBYmsO3ykgOBKdE.ISrDqf7YP3Sb4VdUjrGeuYCmbG";

/// Settings that admit only [`USER`] with [`PASSWORD`].
pub const WITH_PASSWORD: &[(&str, &str)] =
    &[("REGISTRY_AUTH_HTPASSWD_REALM", "tests"), ("REGISTRY_AUTH_HTPASSWD_PATH", "htpasswd")];
/// Settings for TLS, with what [`Registry::make_certificate`] has made.
pub const WITH_TLS: &[(&str, &str)] =
    &[("REGISTRY_HTTP_TLS_CERTIFICATE", "cert.pem"), ("REGISTRY_HTTP_TLS_KEY", "key.pem")];

pub struct Registry {
    server: Option<Running>,
    daemon: Daemon,
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl Registry {
    /// It is not started yet.
    pub fn new() -> Self {
        let daemon = Daemon::new();
        let config = format!(
            "version: 0.1\nhttp: {{addr: '127.0.0.1:{}'}}\n\
             storage: {{filesystem: {{rootdirectory: '{}'}}, delete: {{enabled: true}}}}\n",
            daemon.port,
            daemon.files.path("data").display()
        );
        daemon.files.write("config.yml", config);
        daemon.files.write("htpasswd", format!("{USER}:{PASSWORD_HASH}\n"));
        Self { server: None, daemon }
    }

    /// One that is open to all, over plain HTTP.
    pub fn started() -> Self {
        let mut registry = Self::new();
        registry.start(&[]);
        registry
    }

    /// Starts it, or starts it again. `settings` are variables, which overrule its configuration.
    pub fn start(&mut self, settings: &[(&str, &str)]) {
        self.stop();
        let mut command = self.daemon.command("docker-registry");
        command.args(["serve", "config.yml"]).envs(settings.iter().copied());
        let mut server = Running::start(&mut command);
        server.wait_until("the registry's port", || TcpStream::connect(self.address()).is_ok());
        self.server = Some(server);
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// From now on it takes connections, and answers none.
    pub fn freeze(&mut self) {
        self.server.as_mut().expect("a started registry").signal(Signal::STOP);
    }

    /// Makes `key.pem` and `cert.pem`, which is for 127.0.0.1, and returns the latter's path.
    pub fn make_certificate(&self) -> PathBuf {
        let arguments = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=registry \
            -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
        self.daemon.run("openssl", &Vec::from_iter(arguments.split_whitespace()));
        self.files().path("cert.pem")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.daemon.port)
    }

    /// The reference to `NAME:TAG` or `NAME@DIGEST` in it.
    pub fn reference(&self, path: &str) -> String {
        format!("oci://{}/{path}", self.address())
    }

    pub fn files(&self) -> &Project {
        &self.daemon.files
    }

    /// Where among its [`files`](Self::files) it keeps the blob or the manifest with this digest.
    pub fn stored(digest: &str) -> String {
        let hex = digest.trim_start_matches("sha256:");
        format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2])
    }
}
