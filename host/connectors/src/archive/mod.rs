//! The `archive` source. It lies here, and not with the sink, because it reads with the `file` source's
//! readers.

mod open_file;
mod progress;
mod run;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use headrace_archive::store::{Location, Store};
use headrace_connector::units::{Size, Span};
use headrace_connector::{Bookmarks, Context, Source, SourceAbilities, SourceConnector};
use headrace_core::Blobs;
use schemars::JsonSchema;
use serde::Deserialize;

/// Reads the files in a folder or on S3, each of them once.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ArchiveSourceConfig {
    /// `s3://BUCKET/PREFIX`, or a folder.
    pub url: String,
    /// The address of an S3 server other than Amazon's. Default: `AWS_ENDPOINT_URL`.
    pub endpoint: Option<String>,
    /// The bucket's region. Default: `AWS_REGION`, or else `us-east-1`.
    pub region: Option<String>,
    /// A profile in AWS's shared files. It takes precedence over credentials in the environment.
    pub profile: Option<String>,
    /// The ARN of a role to assume with the credentials that are found.
    pub role: Option<String>,
    /// How files are cut into records. Default: as each file's first bytes or its name say.
    pub format: Option<ArchiveFormat>,
    /// Keep reading as new files appear.
    #[serde(default)]
    pub follow: bool,
    /// With `follow`, how long to wait between two listings. Default: 10s.
    pub interval: Option<Span>,
    /// The largest line or row. Default: 64MiB.
    pub max_record: Option<Size>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ArchiveFormat {
    /// Each line that is not blank.
    Lines,
    /// Each line is a JSON object with a record's content, attributes, key and headers.
    Envelope,
    /// Each row after the header, as a JSON object of strings.
    Csv,
    /// Each row, as a JSON object.
    Parquet,
    /// Each record of an Avro container file, as JSON.
    Avro,
}

struct ArchiveSource {
    node: Arc<str>,
    store: Arc<dyn Store>,
    /// The `url` as it is written, which the records' `path` begins with.
    url: String,
    format: Option<ArchiveFormat>,
    /// With `follow`, the time between two listings.
    interval: Option<Duration>,
    max_record: Size,
    bookmarks: Arc<dyn Bookmarks>,
    blobs: Arc<dyn Blobs>,
    scratch: PathBuf,
}

impl SourceConnector for ArchiveSourceConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        let Self { url, endpoint, region, profile, role, .. } = self;
        let store = Location { url, endpoint, region, profile, role }.open(&context.base)?;
        ensure!(self.follow || self.interval.is_none(), "`interval` needs `follow: true`");
        let interval = self.interval.map_or(Duration::from_secs(10), |span| span.0);
        ensure!(!interval.is_zero(), "`interval` must not be zero");
        let max_record = self.max_record.unwrap_or(Size::mib(64));
        ensure!(
            (Size(1)..=Size::mib(256)).contains(&max_record),
            "`max-record` must be from 1 B to 256 MiB"
        );
        Ok(Box::new(ArchiveSource {
            node: context.node.clone(),
            store,
            url: url.trim_end_matches('/').to_owned(),
            format: self.format,
            interval: self.follow.then_some(interval),
            max_record,
            bookmarks: context.bookmarks.clone(),
            blobs: context.blobs.clone(),
            scratch: context.scratch.clone(),
        }))
    }

    fn abilities(&self, _: &std::path::Path) -> SourceAbilities {
        SourceAbilities { can_read_again: true, ..SourceAbilities::default() }
    }
}
