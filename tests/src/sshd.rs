//! A real OpenSSH server on loopback, for one test.

use crate::daemon::{Daemon, installed};
use crate::{Project, Running};

pub const USER: &str = "courier";
pub const PASSWORD: &str = "ssh-secret";

pub struct Sshd {
    server: Option<Running>,
    daemon: Daemon,
}

impl Default for Sshd {
    fn default() -> Self {
        Self::new()
    }
}

impl Sshd {
    /// Its folder is the home of [`USER`], who can log in with [`PASSWORD`] or the key `id`. The
    /// server's own key is `host`. It is not started yet.
    pub fn new() -> Self {
        let daemon = Daemon::new();
        let (home, (uid, gid)) = (daemon.files.root().display(), daemon.ids);
        let hash = daemon.run("openssl", &["passwd", "-6", PASSWORD]);
        let accounts = format!("{USER}:{hash}:{uid}:{gid}::{home}:/bin/sh\n");
        daemon.files.write("passwd", accounts).write("group", format!("{USER}:x:{gid}:\n"));
        let sshd = Self { server: None, daemon };
        for name in ["host", "id"] {
            sshd.keygen(&["-t", "ed25519", "-N", "", "-f", name]);
        }
        sshd
    }

    /// The server's account database is that folder's `passwd`, so only [`USER`] exists.
    fn command(&self, program: &str) -> std::process::Command {
        let mut command = self.daemon.command(program);
        command.env("LD_PRELOAD", installed("/usr/lib", "libnss_wrapper.so"));
        command.env("NSS_WRAPPER_PASSWD", self.files().path("passwd"));
        command.env("NSS_WRAPPER_GROUP", self.files().path("group"));
        command
    }

    #[track_caller]
    pub fn keygen(&self, args: &[&str]) -> String {
        Running::start(self.command("ssh-keygen").args(args)).finish().succeeds().stdout
    }

    /// `settings` are lines of sshd_config, which overrule the usual ones.
    pub fn start(&mut self, settings: &str) {
        let (home, port) = (self.files().root().display(), self.port());
        let config = format!(
            "{settings}\nListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nPidFile none\n\
             AuthorizedKeysFile id.pub\nStrictModes no\nUsePAM no\nSubsystem sftp internal-sftp\n"
        );
        self.files().write("config", config);
        let mut command = self.command("/usr/sbin/sshd");
        let mut server =
            Running::start(command.args(["-De", "-f"]).arg(self.files().path("config")));
        server.wait_for_log("Server listening on");
        self.server = Some(server);
    }

    /// How many logins the server has accepted since it was started.
    pub fn logins(&self) -> usize {
        self.server.as_ref().map_or(0, |server| server.stderr().matches("Accepted ").count())
    }

    pub fn port(&self) -> u16 {
        self.daemon.port
    }

    pub fn files(&self) -> &Project {
        &self.daemon.files
    }
}
