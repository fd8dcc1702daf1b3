//! An archive under a prefix in an S3 bucket.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use headrace_connector::aws::{AwsIdentity, Credentials};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{
    ClientOptions, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};
use tokio::runtime::Runtime;
use url::Url;

use super::s3_login::Login;
use super::s3_upload::BucketUpload;
use super::{Fetched, Location, Move, Object, Store, Upload, is_hidden};

const DEFAULT_REGION: &str = "us-east-1";
/// How many copies or deletions are under way at once.
const AT_ONCE: usize = 16;
/// How much of an object one request fetches.
const FETCHED: u64 = 8 << 20;

pub struct Bucket {
    url: String,
    prefix: Path,
    settings: AmazonS3Builder,
    /// It is made at the first request, since that loads the system's certificates.
    client: OnceLock<AmazonS3>,
}

impl Bucket {
    /// `rest` is the `url` without its `s3://`.
    pub fn new(rest: &str, location: &Location<'_>) -> anyhow::Result<Self> {
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        ensure!(
            !bucket.is_empty()
                && bucket.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it)),
            "`url` must have a bucket's name after `s3://`, and nothing else before the next slash"
        );
        let prefix = Path::parse(prefix).context("`url` has a prefix that S3 cannot have")?;
        let endpoint = given(location.endpoint, ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
        let region = given(location.region, ["AWS_REGION", "AWS_DEFAULT_REGION"]);
        let region = region.unwrap_or_else(|| DEFAULT_REGION.into());
        ensure!(
            !region.is_empty()
                && region.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it)),
            "`region` is not a region's name, such as eu-west-1"
        );
        // Other servers have regions such as `auto`, which AWS's own services do not know.
        let is_foreign = endpoint.is_some() && location.role.is_none();
        let credentials = Credentials::new(AwsIdentity {
            region: if is_foreign { DEFAULT_REGION.into() } else { region.clone() },
            profile: location.profile.clone(),
            role: location.role.clone(),
        })?;

        let options = ClientOptions::new()
            .with_allow_http(true)
            .with_timeout_disabled()
            .with_connect_timeout(Duration::from_secs(5))
            .with_read_timeout(Duration::from_secs(30));
        // The caller tries again for as long as it takes, and tells the operator why.
        let retry = RetryConfig {
            max_retries: 2,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        let mut settings = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(region)
            .with_credentials(Arc::new(Login::new(credentials)))
            .with_client_options(options)
            .with_retry(retry)
            .with_disable_bulk_delete(true);
        let mut url = format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned();
        if let Some(endpoint) = endpoint {
            let is_plain = |it: &Url| {
                matches!(it.scheme(), "http" | "https")
                    && it.username().is_empty()
                    && (it.password(), it.query(), it.fragment()) == (None, None, None)
            };
            let endpoint = Url::parse(&endpoint).ok().filter(is_plain).context(
                "`endpoint` must be an address such as `https://s3.example.com`, with no login in it",
            )?;
            url = format!("{url} at {}", endpoint.origin().ascii_serialization());
            settings = settings.with_endpoint(endpoint);
        }
        Ok(Self { url, prefix, settings, client: OnceLock::new() })
    }

    pub(super) fn client(&self) -> io::Result<&AmazonS3> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = self.settings.clone().build().map_err(describe)?;
        Ok(self.client.get_or_init(|| client))
    }

    pub(super) fn path(&self, name: &str) -> io::Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix)).map_err(io::Error::other)
    }

    /// Returns whether the file is there under its new name.
    async fn rename_one(&self, Move { from, to }: &Move) -> io::Result<bool> {
        let (client, from, to) = (self.client()?, self.path(from)?, self.path(to)?);
        let Err(error) = client.copy(&from, &to).await else { return Ok(true) };
        // Servers differ in what they answer to a copy of nothing.
        if if_found(client.head(&from).await)?.is_some() {
            return Err(describe(error));
        }
        Ok(if_found(client.head(&to).await)?.is_some())
    }
}

impl Store for Bucket {
    fn url(&self) -> &str {
        &self.url
    }

    fn list(&self, folder: &str) -> anyhow::Result<Vec<Object>> {
        let (client, within) = (self.client()?, self.path(folder)?);
        let object = |meta: ObjectMeta| {
            let is_shown =
                !meta.location.prefix_match(&within)?.any(|part| is_hidden(part.as_ref()));
            let name =
                meta.location.as_ref().strip_prefix(self.prefix.as_ref())?.trim_start_matches('/');
            let version = meta.e_tag.clone().unwrap_or_default();
            is_shown.then(|| Object { name: name.into(), size: meta.size, version })
        };
        let listing =
            client.list(Some(&within)).try_filter_map(|meta| std::future::ready(Ok(object(meta))));
        let mut found: Vec<_> = runtime()?.block_on(listing.try_collect()).map_err(describe)?;
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }

    fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let (client, path) = (self.client()?, self.path(name)?);
        let read = runtime()?.block_on(async { client.get(&path).await?.bytes().await });
        Ok(if_found(read)?.map(Vec::from))
    }

    fn fetch(
        &self,
        object: &Object,
        partial: &mut Option<File>,
        scratch: &std::path::Path,
    ) -> anyhow::Result<Fetched> {
        const NO_ROOM: &str = "cannot keep a copy in the data directory";
        let (client, path) = (self.client()?, self.path(&object.name)?);
        let file = match partial {
            Some(file) => file,
            None => partial.insert(tempfile::tempfile_in(scratch).context(NO_ROOM)?),
        };
        let start = file.stream_position()?;
        let end = object.size.min(start + FETCHED);
        let if_match = Some(object.version.clone()).filter(|tag| !tag.is_empty());
        let options =
            GetOptions { if_match, range: Some((start..end).into()), ..GetOptions::default() };
        let bytes = match runtime()?
            .block_on(async { client.get_opts(&path, options).await?.bytes().await })
        {
            Err(Error::NotFound { .. } | Error::Precondition { .. }) => return Ok(Fetched::Gone),
            // This is what S3 says of an object in cold storage.
            Err(error) if error.to_string().contains("InvalidObjectState") => {
                return Ok(Fetched::Refused(describe(error).to_string()));
            }
            other => other.map_err(describe)?,
        };
        file.write_all_at(&bytes, start).context(NO_ROOM)?;
        if end < object.size {
            file.seek(io::SeekFrom::Start(end))?;
            return Ok(Fetched::Part);
        }
        file.rewind()?;
        Ok(partial.take().map_or(Fetched::Gone, Fetched::Whole))
    }

    fn upload(&self) -> anyhow::Result<Box<dyn Upload + '_>> {
        Ok(Box::new(BucketUpload::new(self, runtime()?)))
    }

    fn rename<'a>(&self, moves: &'a [Move]) -> anyhow::Result<Vec<&'a Move>> {
        let renames = stream::iter(moves).map(|one| self.rename_one(one)).buffered(AT_ONCE);
        let found: Vec<bool> = runtime()?.block_on(renames.try_collect())?;
        Ok(moves.iter().zip(found).filter(|(_, is_there)| !is_there).map(|(one, _)| one).collect())
    }

    fn delete(&self, names: &[String]) -> anyhow::Result<()> {
        let deletions = stream::iter(names).map(|name| async move {
            if_found(self.client()?.delete(&self.path(name)?).await).map(drop)
        });
        Ok(runtime()?.block_on(deletions.buffer_unordered(AT_ONCE).try_collect::<()>())?)
    }
}

/// The setting, or else the first of these environment variables that is set.
fn given(setting: &Option<String>, variables: [&str; 2]) -> Option<String> {
    let of_environment = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    setting.clone().or_else(|| variables.into_iter().find_map(of_environment))
}

/// All archives share it. Its one thread moves bytes while the caller encodes the next.
fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("s3")
        .enable_all()
        .build()?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

fn if_found<T>(outcome: object_store::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(Error::NotFound { .. }) => Ok(None),
        other => other.map(Some).map_err(describe),
    }
}

/// The cause alone. The client's own text has timings and request ids, which would make each failure
/// of one outage look like a new one.
pub(super) fn describe(error: Error) -> io::Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    let element = |name: &str| {
        let (_, rest) = text.split_once(&format!("<{name}>"))?;
        rest.split_once('<').map(|(inside, _)| inside.to_owned())
    };
    io::Error::other(match (element("Code"), element("Message")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        (Some(code), None) => code,
        (None, _) => text,
    })
}
