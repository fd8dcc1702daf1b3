//! Requests to one repository of a registry. Each blocks, and each has a limit on its time.

use std::time::{Duration, Instant};

use futures::StreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::{Client, RegistryOperation};
use tokio::runtime::{Builder, Runtime};

use crate::artifact::Layer;
use crate::credentials::Credentials;
use crate::digest::Digest;
use crate::error::ErrorKind;
use crate::explain::{Caller, certificate_fault, mismatch, unreachable};
use crate::{Error, Reference, token_server};

/// How long a registry may be silent, unless there is a reason to give up sooner.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// How long a plugin may take to go up or come down.
const MAX_TRANSFER: Duration = Duration::from_secs(600);
/// Only the first can be a plugin. Without the others, a registry says that a container image is not there.
const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];

pub(crate) struct Connection {
    client: Client,
    image: oci_client::Reference,
    caller: Caller,
    patience: Duration,
    io: Io,
}

impl Connection {
    /// Logs in. `patience` is how long the registry may be silent at any step.
    pub fn open(
        reference: &Reference,
        operation: RegistryOperation,
        patience: Duration,
    ) -> Result<Self, Error> {
        let credentials = Credentials::for_registry(reference.registry(), patience);
        if matches!(credentials, Credentials::Found { .. }) {
            token_server::require_tls(reference, patience)?;
        }
        let mut this = Self {
            client: client(reference, ClientProtocol::Https)?,
            image: reference.for_client(),
            caller: Caller { reference: reference.clone(), credentials, token: None },
            patience,
            io: Io::start()?,
        };
        let auth = this.caller.credentials.for_client();
        let mut answer = this.wait(patience, this.client.auth(&this.image, &auth, operation))?;
        if reference.is_loopback() && answer.as_ref().is_err_and(has_no_tls) {
            this.client = client(reference, ClientProtocol::Http)?;
            answer = this.wait(patience, this.client.auth(&this.image, &auth, operation))?;
        }
        this.caller.token = answer.map_err(|error| this.caller.explain(error))?;
        // oci-client would panic as it puts such a token into a header.
        if this.caller.token.as_ref().is_some_and(|token| token.contains(char::is_control)) {
            return Err(Error::new(ErrorKind::Unavailable, "the registry's token is not valid"));
        }
        Ok(this)
    }

    /// The manifest of the reference, checked against the reference's digest if that has one.
    pub fn manifest(&self) -> Result<Vec<u8>, Error> {
        let auth = self.caller.credentials.for_client();
        let request = self.client.pull_manifest_raw(&self.image, &auth, &MANIFEST_TYPES);
        match (self.ask(self.patience, request), self.caller.reference.digest()) {
            (Ok((bytes, _)), Some(digest)) if Digest::of(&bytes) != *digest => Err(mismatch()),
            (Ok((bytes, _)), _) => Ok(bytes.into()),
            // The two digests are easy to confuse, and some registries then answer with status 500.
            (Err(error), Some(digest))
                if error.kind != ErrorKind::Timeout && self.has_wasm(digest) =>
            {
                Err(Error::invalid("that is the digest of the plugin's file, not of its manifest")
                    .help("use the reference that `headrace push` prints, or a tag and `sha256`"))
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Whether the registry has a blob with this digest that begins as WebAssembly does.
    fn has_wasm(&self, digest: &Digest) -> bool {
        let digest = digest.to_string();
        let first_chunk = async {
            let mut stream =
                self.client.pull_blob_stream(&self.image, digest.as_str()).await.ok()?;
            stream.next().await?.ok()
        };
        matches!(self.wait(self.patience, first_chunk), Ok(Some(chunk)) if chunk.starts_with(b"\0asm"))
    }

    /// Reads no more than the layer's size, and checks it against the layer's digest.
    pub fn layer(&self, layer: &Layer) -> Result<Vec<u8>, Error> {
        // Given only the digest, oci-client does not follow the URLs that a manifest can list.
        let digest = layer.digest.to_string();
        let request = self.client.pull_blob_stream(&self.image, digest.as_str());
        let mut stream = self.ask(self.patience, request)?;
        let (mut bytes, began) = (Vec::with_capacity(layer.size), Instant::now());
        while let Some(chunk) = self.wait(self.patience, stream.next())? {
            let chunk = chunk.map_err(|error| match error.get_ref() {
                Some(cause) if cause.is::<DigestError>() => mismatch(),
                _ => unreachable(self.caller.reference.registry(), &error),
            })?;
            if bytes.len() + chunk.len() > layer.size {
                return Err(mismatch());
            } else if began.elapsed() > MAX_TRANSFER {
                return Err(self.timeout(MAX_TRANSFER));
            }
            bytes.extend_from_slice(&chunk);
        }
        if Digest::of(&bytes) == layer.digest { Ok(bytes) } else { Err(mismatch()) }
    }

    pub fn put_blob(&self, bytes: Vec<u8>) -> Result<(), Error> {
        let digest = Digest::of(&bytes).to_string();
        self.ask(MAX_TRANSFER, self.client.push_blob(&self.image, bytes, &digest)).map(drop)
    }

    pub fn put_manifest(&self, bytes: Vec<u8>) -> Result<(), Error> {
        let kind = OCI_IMAGE_MEDIA_TYPE.parse().expect("a media type is a valid header");
        self.ask(self.patience, self.client.push_manifest_raw(&self.image, bytes, kind)).map(drop)
    }

    fn ask<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = Result<T, OciDistributionError>>,
    ) -> Result<T, Error> {
        self.wait(limit, request)?.map_err(|error| self.caller.explain(error))
    }

    fn wait<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Result<T, Error> {
        let runtime = self.io.0.as_ref().expect("it is taken only on drop");
        let limited = async { tokio::time::timeout(limit, future).await };
        runtime.block_on(limited).map_err(|_| self.timeout(limit))
    }

    fn timeout(&self, limit: Duration) -> Error {
        Error::timeout(self.caller.reference.registry(), limit)
    }
}

fn client(reference: &Reference, protocol: ClientProtocol) -> Result<Client, Error> {
    let mut config = ClientConfig {
        protocol,
        // Every registry takes a blob in one request, but not every one takes it in chunks.
        use_monolithic_push: true,
        user_agent: concat!("headrace/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    if reference.is_loopback() {
        // The proxy in HTTP_PROXY would be sent the credentials in clear. The only way to have
        // oci-client ignore it is to name another, which is then used for no host.
        config.http_proxy = Some(format!("http://{}", reference.registry()));
        config.no_proxy = Some("*".to_owned());
    }
    Client::try_from(config).map_err(|error| Error::invalid(format!("cannot set up TLS: {error}")))
}

/// A server with a bad certificate does have TLS, and is not asked again without it.
fn has_no_tls(error: &OciDistributionError) -> bool {
    matches!(error, OciDistributionError::RequestError(error)
        if error.is_connect()
            && error.url().is_some_and(|url| url.path() == "/v2/")
            && certificate_fault(error).is_none())
}

/// A runtime whose end does not wait for a name lookup that hangs.
struct Io(Option<Runtime>);

impl Io {
    fn start() -> Result<Self, Error> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("cannot open a connection: {error}"))
        })?;
        Ok(Self(Some(runtime)))
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
