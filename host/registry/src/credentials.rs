//! The credentials that `docker login` has stored for a registry.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, io};

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use oci_client::secrets::RegistryAuth;

use crate::Error;
use crate::error::ErrorKind;

/// The key under which Docker keeps the login to Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// Azure's registries, whose logins store an identity token, take it as this user's password.
const IDENTITY_TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub(crate) enum Credentials {
    Found {
        user: String,
        password: String,
    },
    None,
    /// A registry may not need any, so this is an error only once the registry has asked for them.
    Unreadable(Error),
}

impl Credentials {
    /// Waits no longer than `patience` for a credential helper.
    pub fn for_registry(registry: &str, patience: Duration) -> Self {
        let Some(path) = config_file() else { return Self::None };
        let config = match fs::read(&path) {
            Ok(config) => config,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Self::None,
            Err(error) => {
                return Self::unreadable(ErrorKind::Invalid, &format!("cannot be read: {error}"));
            }
        };
        let is_docker_hub = matches!(registry, "docker.io" | "index.docker.io");
        let key = if is_docker_hub { DOCKER_HUB } else { registry }.to_owned();
        let (sender, receiver) = mpsc::channel();
        // If the thread does not start, the sender is dropped, and that is reported below.
        let _ = headrace_threads::spawn("credentials", move || {
            let _ = sender.send(get_credential_from_reader(&config[..], &key));
        });
        match receiver.recv_timeout(patience) {
            Ok(Ok(DockerCredential::UsernamePassword(user, password))) => {
                Self::Found { user, password }
            }
            Ok(Ok(DockerCredential::IdentityToken(password))) => {
                Self::Found { user: IDENTITY_TOKEN_USER.to_owned(), password }
            }
            Ok(Err(error)) => Self::after(error),
            Err(_) => Self::unreadable(
                ErrorKind::Timeout,
                &format!("names a credential helper that did not answer in {patience:?}"),
            ),
        }
    }

    /// What a helper has printed may hold a secret, so none of it is quoted.
    fn after(error: CredentialRetrievalError) -> Self {
        use CredentialRetrievalError as Cause;
        let invalid = |what| Self::unreadable(ErrorKind::Invalid, what);
        match error {
            Cause::NoCredentialConfigured | Cause::ConfigNotFound => Self::None,
            Cause::HelperFailure { stdout, .. } if stdout.contains("credentials not found") => {
                Self::None
            }
            // A cloud's helper asks a server, which can be down like the registry itself.
            Cause::HelperFailure { helper, .. } => Self::unreadable(
                ErrorKind::Unavailable,
                &format!("names the helper `{helper}`, which failed"),
            ),
            Cause::HelperCommunicationError => {
                invalid("names a credential helper that is not on the PATH, or cannot be run")
            }
            Cause::MalformedHelperResponse => {
                invalid("names a credential helper whose answer is not valid")
            }
            Cause::CredentialDecodingError | Cause::CredentialMismatchError => {
                invalid("has an `auth` for it that is not the base64 of USER:PASSWORD")
            }
            Cause::ConfigReadError => invalid("is not a valid Docker configuration"),
        }
    }

    fn unreadable(kind: ErrorKind, what: &str) -> Self {
        let message = format!("the registry asks for credentials, and {} {what}", config_name());
        Self::Unreadable(Error::new(kind, message))
    }

    pub fn for_client(&self) -> RegistryAuth {
        match self {
            Self::Found { user, password } => RegistryAuth::Basic(user.clone(), password.clone()),
            Self::None | Self::Unreadable(_) => RegistryAuth::Anonymous,
        }
    }

    /// What to tell the user when the registry denies access with these.
    pub fn denial(&self, registry: &str) -> Error {
        let (file, log_in) = (config_name(), format!("run `docker login {registry}`"));
        match self {
            Self::Found { .. } => Error::invalid(format!(
                "the registry denies access with the credentials from {file}"
            ))
            .help(format!("check the name and the account's rights, or {log_in} again")),
            Self::None => Error::invalid(format!(
                "the registry asks for credentials, and there are none for {registry} in {file}"
            ))
            .help(format!("{log_in}, or set DOCKER_CONFIG to a folder with a config.json")),
            Self::Unreadable(error) => error.clone(),
        }
    }
}

fn config_file() -> Option<PathBuf> {
    let chosen = env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty());
    let folder = chosen.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")))?;
    Some(folder.join("config.json"))
}

fn config_name() -> String {
    config_file().map_or("~/.docker/config.json".to_owned(), |path| path.display().to_string())
}
