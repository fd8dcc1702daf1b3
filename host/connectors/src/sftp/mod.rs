//! The `sftp` sink.

mod algorithms;
mod login;
mod remote;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use headrace_connector::{Context, Secret, Sink, SinkConnector, Template};
use russh::keys::decode_secret_key;
use schemars::JsonSchema;
use serde::Deserialize;

use self::login::{Credential, Login, Trust};
use self::remote::Remote;
use crate::OnConflict;
use crate::file_per_record::FilePerRecordSink;

/// Writes each record as a file on an SSH server.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct SftpSinkConfig {
    /// The server's name or address.
    pub host: String,
    /// Default: 22.
    pub port: Option<u16>,
    /// The account to log in to.
    pub user: String,
    /// The file with the private key to log in with.
    pub key: Option<PathBuf>,
    /// What `key` is encrypted with.
    pub passphrase: Option<Secret>,
    /// The password to log in with, in place of a `key`.
    pub password: Option<Secret>,
    /// The server's key, as `ssh-ed25519 AAAA...`, or its fingerprint, as `SHA256:...`.
    pub host_key: Option<String>,
    /// The file in which to look for the server's key. Default: `~/.ssh/known_hosts`.
    pub known_hosts: Option<PathBuf>,
    /// The folder on the server. Default: the one that the account starts in.
    pub path: Option<String>,
    /// Each file's name within the folder. Default: `{{filename}}`.
    pub name: Option<Template>,
    /// What to do when the name is taken. Default: `fail`.
    pub on_conflict: Option<OnConflict>,
}

impl SinkConnector for SftpSinkConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>> {
        ensure!(
            !self.host.is_empty()
                && !self.host.contains(['/', '@'])
                && self.host.matches(':').count() != 1,
            "`host` is only a name or an address: the rest goes in `user`, `port` and `path`"
        );
        let folder = self.path.as_deref().unwrap_or(".");
        ensure!(!folder.contains("{{"), "`path` is not a template: put the template in `name`");
        let login = Login {
            host: self.host.clone(),
            port: self.port.unwrap_or(22),
            user: self.user.clone(),
            credential: self.credential(&context.base)?,
            trust: match (&self.host_key, &self.known_hosts) {
                (Some(_), Some(_)) => bail!("give `host-key` or `known-hosts`, not both"),
                (Some(text), None) => Trust::parse(text)?,
                (None, file) => {
                    let file = file.as_deref().unwrap_or(Path::new("~/.ssh/known_hosts"));
                    Trust::KnownHosts(local(&context.base, file))
                }
            },
        };
        let remote = Remote::new(login, folder);
        Ok(Box::new(FilePerRecordSink::new(remote, self.name.clone(), self.on_conflict, context)?))
    }

    fn replaces_by_name(&self) -> bool {
        self.on_conflict == Some(OnConflict::Replace)
    }
}

impl SftpSinkConfig {
    fn credential(&self, base: &Path) -> anyhow::Result<Credential> {
        let path = match (&self.key, &self.password) {
            (Some(path), None) => path,
            (None, Some(password)) if self.passphrase.is_none() => {
                return Ok(Credential::Password(password.clone()));
            }
            _ => bail!("give either `key` (with its `passphrase`, if it has one) or `password`"),
        };
        // The key itself is easily put here by mistake, and must not be printed.
        ensure!(
            !path.to_string_lossy().contains("PRIVATE KEY"),
            "`key` is the path of a file, not the key itself"
        );
        let problem = || format!("cannot read the private key {}", path.display());
        let text = std::fs::read_to_string(local(base, path)).with_context(problem)?;
        let key = decode_secret_key(&text, self.passphrase.as_ref().map(Secret::expose));
        Ok(Credential::Key(Arc::new(key.with_context(problem)?)))
    }
}

/// People write the paths of SSH's files from `~`.
fn local(base: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}
