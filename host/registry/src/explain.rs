//! From oci-client's errors to ours, which tell an outage from a refusal and hold no secret.

use std::error::Error as StdError;
use std::iter::successors;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oci_client::errors::{OciDistributionError, OciEnvelope, OciErrorCode};

use crate::credentials::Credentials;
use crate::error::{ErrorKind, printable};
use crate::{Error, Reference};

/// How OpenSSL begins to say why it does not trust a certificate.
const BAD_CERTIFICATE: &str = "certificate verify failed";
/// oci-client reports a token server's answer without its status. One of these words in it tells a
/// denial from an outage.
const WORDS_OF_DENIAL: [&str; 8] = [
    "unauthorized",
    "denied",
    "forbidden",
    "incorrect",
    "invalid",
    "credentials",
    "auth failed",
    "authentication",
];

/// Who asked for what.
pub(crate) struct Caller {
    pub reference: Reference,
    pub credentials: Credentials,
    /// What the registry's token server gave for the credentials.
    pub token: Option<String>,
}

impl Caller {
    pub fn explain(&self, error: OciDistributionError) -> Error {
        match error {
            OciDistributionError::RequestError(error) => {
                // The rest of the URL can hold a signature that grants access.
                let server = error.url().map_or(self.reference.registry(), |url| url.authority());
                let server = server.rsplit('@').next().unwrap_or(server);
                unreachable(server, &error)
            }
            OciDistributionError::UnauthorizedError { .. } => self.denial(),
            OciDistributionError::AuthenticationFailure(answer) => {
                let answer = answer.trim().to_lowercase();
                if answer.is_empty() || WORDS_OF_DENIAL.iter().any(|word| answer.contains(word)) {
                    self.denial()
                } else {
                    Error::new(ErrorKind::Unavailable, "the registry's token server gave no token")
                }
            }
            OciDistributionError::RegistryError { envelope, .. } => {
                self.explain_envelope(&envelope)
            }
            OciDistributionError::ServerError { code: 401 | 403, .. } => self.denial(),
            OciDistributionError::ServerError { code, message, .. } => {
                match serde_json::from_str(&message) {
                    Ok(envelope) if code < 500 => self.explain_envelope(&envelope),
                    // A 404 that is not in a registry's format comes from a proxy that has lost it.
                    _ => Error::new(
                        ErrorKind::Unavailable,
                        format!("{} answered with HTTP status {code}", self.reference.registry()),
                    ),
                }
            }
            OciDistributionError::DigestError(_) => mismatch(),
            other => Error::new(
                ErrorKind::Unavailable,
                format!("the registry's answer is not valid: {}", self.quote(&other.to_string())),
            ),
        }
    }

    fn explain_envelope(&self, envelope: &OciEnvelope) -> Error {
        let Some(error) = envelope.errors.first() else {
            return Error::invalid("the registry refuses, and gives no reason");
        };
        let (name, said) = (self.reference.name(), self.quote(&error.message));
        let missing = |what| Error::new(ErrorKind::NotFound, format!("the registry has no {what}"));
        match error.code {
            OciErrorCode::Unauthorized => self.denial(),
            // Registries also use this code for a full quota or a tag that cannot be moved.
            OciErrorCode::Denied => {
                let denial = self.denial();
                Error { message: format!("{} (it says: {said})", denial.message), ..denial }
            }
            OciErrorCode::NameUnknown => missing(format!("repository `{name}`")),
            OciErrorCode::ManifestUnknown | OciErrorCode::NotFound => match self.reference.tag() {
                Some(tag) => missing(format!("tag `{tag}` of `{name}`")),
                None => missing(format!("manifest of `{name}` with that digest")),
            },
            OciErrorCode::BlobUnknown => Error::invalid("the registry has lost the plugin's layer")
                .help("push the plugin again"),
            OciErrorCode::Toomanyrequests => {
                Error::new(ErrorKind::Unavailable, format!("the registry is busy: {said}"))
            }
            _ => Error::invalid(format!("the registry refuses: {said}")),
        }
    }

    fn denial(&self) -> Error {
        self.credentials.denial(self.reference.registry())
    }

    /// A server's words, without the secrets that it may have echoed.
    fn quote(&self, text: &str) -> String {
        let mut secrets = Vec::from_iter(self.token.clone());
        if let Credentials::Found { user, password } = &self.credentials {
            secrets
                .extend([BASE64_STANDARD.encode(format!("{user}:{password}")), password.clone()]);
        }
        let secrets = secrets.iter().filter(|secret| !secret.is_empty());
        printable(&secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "<secret>")))
    }
}

pub(crate) fn mismatch() -> Error {
    Error::invalid("what the registry sent does not match its digest")
}

/// The connection to `server` failed, or broke.
pub(crate) fn unreachable(server: &str, error: &(dyn StdError + 'static)) -> Error {
    let cause = printable(&root_cause(error));
    let unavailable = |message: String| Error::new(ErrorKind::Unavailable, message);
    if let Some(text) = certificate_fault(error) {
        let why = text.rsplit_once('(').map_or(BAD_CERTIFICATE, |it| it.1.trim_end_matches(')'));
        unavailable(format!("the certificate of {server} is not trusted: {why}"))
            .help("SSL_CERT_FILE can name a file with the certificate of your own authority")
    } else if cause.contains("wrong version number") || cause.contains("packet length too long") {
        unavailable(format!("{server} does not speak TLS"))
            .help("plain HTTP is used only for `localhost` and loopback addresses")
    } else {
        unavailable(format!("cannot reach {server}: {cause}"))
    }
}

/// OpenSSL's message, if the error is that it does not trust the server's certificate.
pub(crate) fn certificate_fault(error: &(dyn StdError + 'static)) -> Option<String> {
    causes(error).find(|text| text.contains(BAD_CERTIFICATE))
}

fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or_else(|| "the request failed".to_owned())
}

/// Without the error's own text, which has the whole URL.
fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = String> + 'a {
    successors(error.source(), |&cause| cause.source()).map(ToString::to_string)
}
