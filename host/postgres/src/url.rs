//! A PostgreSQL URL, with libpq's meanings for `sslmode` and `sslrootcert`. The source and the `sql`
//! sink both read theirs here.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use native_tls::{Certificate, TlsConnector};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

#[derive(Clone)]
pub struct Server {
    pub config: Config,
    pub tls: TlsConnector,
    /// The server in messages, without the password.
    pub shown: String,
}

pub fn parse(url: &str, base: &Path) -> anyhow::Result<Server> {
    // The driver ends the password at the first, and the rest of it would be shown as the host.
    ensure!(
        url.matches('@').count() <= 1,
        "`url` has more than one `@`: write `%40` for each but the one before the host"
    );
    // The driver knows neither `verify-full` nor `sslrootcert`, so both keys are taken out for it.
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let (ours, theirs): (Vec<_>, Vec<_>) = query
        .split('&')
        .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
    let ours = ours.join("&");
    let setting = |key: &str| {
        let mut pairs = url::form_urlencoded::parse(ours.as_bytes());
        pairs.find(|(own, _)| own == key).map(|(_, value)| value)
    };
    let parsed = format!("{address}?{}", theirs.join("&")).parse::<Config>();
    let mut config = parsed.context("`url` is not a PostgreSQL URL")?;
    if config.get_application_name().is_none() {
        config.application_name("headrace");
    }

    let mut tls = TlsConnector::builder();
    let root = setting("sslrootcert");
    if let Some(path) = root.as_deref().filter(|path| *path != "system") {
        let problem = || format!("cannot read `sslrootcert` {path}");
        let pem = std::fs::read(base.join(path)).with_context(problem)?;
        let certificates = Certificate::stack_from_pem(&pem).with_context(problem)?;
        ensure!(!certificates.is_empty(), "`sslrootcert` {path} holds no PEM certificate");
        tls.disable_built_in_roots(true);
        for certificate in certificates {
            tls.add_root_certificate(certificate);
        }
    }
    let default = if root.as_deref() == Some("system") { "verify-full" } else { "prefer" };
    let (mode, checks_chain, checks_name) = match setting("sslmode").as_deref().unwrap_or(default) {
        "disable" => (SslMode::Disable, false, false),
        "allow" | "prefer" => (SslMode::Prefer, root.is_some(), false),
        "require" => (SslMode::Require, root.is_some(), false),
        "verify-ca" => (SslMode::Require, true, false),
        "verify-full" => (SslMode::Require, true, true),
        other => bail!(
            "`sslmode={other}` is not one of disable, prefer, require, verify-ca and verify-full"
        ),
    };
    config.ssl_mode(mode);
    tls.danger_accept_invalid_certs(!checks_chain).danger_accept_invalid_hostnames(!checks_name);

    let host = match config.get_hosts().first().context("`url` names no host")? {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    };
    let shown = format!("PostgreSQL at {host}:{}", config.get_ports().first().unwrap_or(&5432));
    Ok(Server { config, tls: tls.build()?, shown })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_is_shown() {
        let shown = |password| {
            let server = parse(&format!("postgres://app:{password}@db/x"), Path::new("."));
            server.map_or_else(|error| format!("{error:#}"), |server| server.shown)
        };
        for password in ["p@secret", "p@secret/x", "p@secret?x"] {
            let message = shown(password);
            assert!(message.contains("`%40`") && !message.contains("secret"), "{message}");
        }
        assert_eq!(shown("p%40secret"), "PostgreSQL at db:5432");
    }
}
