//! How the credential library reaches the environment, files, programs and servers.
//!
//! Its interface is asynchronous, but a search has a thread to itself, so these simply block.

use std::process::{Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use ureq::http::{Request, Response};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Proxy};

/// Outside EC2 the metadata address never answers, and the user should soon hear of it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) fn context() -> Context {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    // A container's definition often passes on a variable that nobody has set as an empty one.
    let envs = variables.filter(|(_, value)| !value.is_empty()).collect();
    Context::new()
        .with_env(StaticEnv { home_dir: std::env::home_dir(), envs })
        .with_file_read(System)
        .with_command_execute(System)
        .with_http_send(System)
        .with_crypto(RustCryptoProvider)
}

#[derive(Debug)]
struct System;

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| Error::unexpected(error.to_string()))
    }
}

impl CommandExecute for System {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        args: &'a [&'a str],
    ) -> Result<CommandOutput> {
        // Standard input may be a source of the flow.
        let output = Command::new(program).args(args).stdin(Stdio::null()).output();
        let output =
            output.map_err(|error| Error::unexpected(format!("cannot run {program}: {error}")))?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

impl HttpSend for System {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let server = request.uri().host().unwrap_or_default().to_owned();
        send(request)
            .map_err(|error| Error::unexpected(format!("no answer from {server}: {error}")))
    }
}

fn send(request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
    // The container's and the instance's endpoints are local, and answer with secrets in the clear.
    let proxy = Proxy::try_from_env().filter(|_| request.uri().scheme_str() == Some("https"));
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
    let config = Agent::config_builder()
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
        .proxy(proxy)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(TIMEOUT));
    let agent = config.build().new_agent();
    let (head, body) = request.into_parts();
    let answer = match &body[..] {
        [] => agent.run(Request::from_parts(head, ())),
        body => agent.run(Request::from_parts(head, body)),
    };
    let (head, mut body) = answer?.into_parts();
    Ok(Response::from_parts(head, body.read_to_vec()?.into()))
}
