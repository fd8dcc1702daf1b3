//! Keeping a password from a token server that has no TLS.
//!
//! A registry names the server at which clients log in. One behind a badly set up proxy names an `http://`
//! address, and oci-client sends the password there without showing us the address. So we ask first.

use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Proxy};

use crate::{Error, Reference};

/// Refuses a registry that has TLS itself, and would have a password sent without it.
pub(crate) fn require_tls(reference: &Reference, patience: Duration) -> Result<(), Error> {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
    let config = Agent::config_builder()
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
        .proxy(Proxy::try_from_env().filter(|_| !reference.is_loopback()))
        .http_status_as_error(false)
        .timeout_global(Some(patience));
    let url = format!("https://{}/v2/", reference.for_client().resolve_registry());
    let answer = match config.build().new_agent().get(url).call() {
        Ok(answer) => answer,
        Err(ureq::Error::Timeout(_)) => return Err(Error::timeout(reference.registry(), patience)),
        // The login begins with the same request, and explains why that fails.
        Err(_) => return Ok(()),
    };
    let challenge = answer.headers().get("www-authenticate").and_then(|it| it.to_str().ok());
    let challenge = challenge.unwrap_or_default().to_ascii_lowercase().replace(['"', ' '], "");
    if challenge.contains("bearer") && challenge.contains("realm=http:") {
        return Err(Error::invalid("the registry asks for the password to be sent without TLS")
            .help("its operator has to give its token server an https:// address"));
    }
    Ok(())
}
