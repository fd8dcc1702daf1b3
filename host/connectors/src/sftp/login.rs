//! Connecting to an SSH server: its key is checked before any credential is sent.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use headrace_connector::Secret;
use russh::client::{self, Config, Handle, Handler, KeyboardInteractiveAuthResponse};
use russh::keys::known_hosts::known_host_keys_path;
use russh::keys::ssh_key::Fingerprint;
use russh::keys::{
    HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate,
    parse_public_key_base64,
};

use super::algorithms;

pub struct Login {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub credential: Credential,
    pub trust: Trust,
}

pub enum Credential {
    Key(Arc<PrivateKey>),
    Password(Secret),
}

/// How the server's key is recognized.
pub enum Trust {
    Key(Box<PublicKey>),
    Fingerprint(Fingerprint),
    /// Read at each connection, so a host can be added while the sink waits.
    KnownHosts(PathBuf),
}

impl Trust {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let key = || PublicKey::from_openssh(text.trim()).map(|key| Self::Key(key.into()));
        let parsed = text.trim().parse().map(Self::Fingerprint).or_else(|_| key());
        parsed.ok().context("`host-key` must be like `ssh-ed25519 AAAA...` or `SHA256:...`")
    }
}

impl Login {
    pub async fn connect(&self) -> anyhow::Result<Handle<Verifier>> {
        let (keys, origin) = match &self.trust {
            Trust::Key(key) => (vec![(**key).clone()], "`host-key`".into()),
            Trust::Fingerprint(_) => (Vec::new(), "`host-key`".into()),
            Trust::KnownHosts(file) => {
                let keys = known_host_keys_path(&self.host, self.port, file)
                    .with_context(|| format!("cannot read {}", file.display()))?;
                (keys.into_iter().map(|(_, key)| key).collect(), file.display().to_string())
            }
        };
        let (preferred, gex) = (algorithms::preferred(), algorithms::group_sizes()?);
        let mut config = Config { nodelay: true, preferred, gex, ..Config::default() };
        // A server has keys of several kinds, and must show one of a kind that we know.
        config.preferred.key.to_mut().sort_by_key(|offered| {
            let rsa = offered.clone().is_rsa();
            !keys
                .iter()
                .map(PublicKey::algorithm)
                .any(|own| own == *offered || (rsa && own.is_rsa()))
        });
        let trusted = match &self.trust {
            Trust::Fingerprint(fingerprint) => vec![*fingerprint],
            _ => keys.iter().map(|key| key.fingerprint(HashAlg::Sha256)).collect(),
        };
        let revoked = match &self.trust {
            Trust::KnownHosts(file) => revoked_keys(file),
            _ => Vec::new(),
        };
        let verifier = Verifier { trusted, revoked, origin };
        let mut ssh = client::connect(Arc::new(config), (&*self.host, self.port), verifier).await?;
        ensure!(self.authenticate(&mut ssh).await?, "the server denies the login");
        Ok(ssh)
    }

    async fn authenticate(&self, ssh: &mut Handle<Verifier>) -> anyhow::Result<bool> {
        let password = match &self.credential {
            Credential::Password(password) => password.expose(),
            Credential::Key(key) => {
                let key = PrivateKeyWithHashAlg::new(
                    key.clone(),
                    ssh.best_supported_rsa_hash().await?.flatten(),
                );
                return Ok(ssh.authenticate_publickey(&self.user, key).await?.success());
            }
        };
        if ssh.authenticate_password(&self.user, password).await?.success() {
            return Ok(true);
        }
        // Some servers take a password only as the answer to a prompt.
        let mut response = ssh.authenticate_keyboard_interactive_start(&self.user, None).await?;
        for _ in 0..2 {
            if let KeyboardInteractiveAuthResponse::InfoRequest { prompts, .. } = &response {
                let answers = vec![password.to_owned(); prompts.len().min(1)];
                response = ssh.authenticate_keyboard_interactive_respond(answers).await?;
            }
        }
        Ok(matches!(response, KeyboardInteractiveAuthResponse::Success))
    }
}

/// The keys on the file's `@revoked` lines, whichever hosts those name. A file that cannot be read
/// has no trusted key either.
fn revoked_keys(known_hosts: &Path) -> Vec<Fingerprint> {
    let text = std::fs::read(known_hosts).unwrap_or_default();
    let revoked = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["@revoked", _hosts, _kind, key, ..] => parse_public_key_base64(key).ok(),
        _ => None,
    };
    let text = String::from_utf8_lossy(&text);
    text.lines().filter_map(revoked).map(|key| key.fingerprint(HashAlg::Sha256)).collect()
}

pub struct Verifier {
    trusted: Vec<Fingerprint>,
    revoked: Vec<Fingerprint>,
    /// Where those came from.
    origin: String,
}

impl Handler for Verifier {
    type Error = anyhow::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> anyhow::Result<bool> {
        let (key, origin) = (shown.public_key(), &self.origin);
        let is_trusted = |trusted: &Fingerprint| key.fingerprint(trusted.algorithm()) == *trusted;
        let (kind, fingerprint) = (key.algorithm(), key.fingerprint(HashAlg::Sha256));
        ensure!(
            !self.revoked.contains(&fingerprint),
            "the server shows the {kind} key {fingerprint}, which {origin} marks as revoked"
        );
        if self.trusted.is_empty() {
            bail!(
                "the host key is unknown: {origin} does not list this server; if its {kind} key \
                 really is {fingerprint}, put that in `host-key`"
            );
        }
        ensure!(
            self.trusted.iter().any(is_trusted),
            "the host key does not match {origin}: the server shows the {kind} key {fingerprint}, \
             so its key has changed or another machine is answering"
        );
        Ok(true)
    }
}
