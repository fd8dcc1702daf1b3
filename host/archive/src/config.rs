//! The sink's settings, and their checks.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use headrace_connector::units::{Size, Span};
use headrace_connector::{Context, Sink, SinkConnector, Template};
use headrace_datafiles::Columns;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::folders::Folders;
use crate::layout::{Encoding, Layout};
use crate::sink::ArchiveSink;
use crate::store::Location;

/// S3 copies at most 5 GB in one request, and a file may pass its size by an eighth.
const LARGEST_FILE: Size = Size::mib(4096);

/// Writes files to a folder or to S3, with each record in exactly one of them.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ArchiveSinkConfig {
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
    /// Each record's folder within `url`, such as `day=%Y-%m-%d`, by its timestamp in UTC; a template.
    pub folders: Option<Template>,
    /// How records are written.
    #[serde(default)]
    pub format: Format,
    /// For `parquet` and `csv`: each column's name and type.
    pub columns: Option<Columns>,
    /// Default: `zstd` for `parquet`, and otherwise `none`.
    pub compression: Option<Compression>,
    /// For `csv`: what to do with a text that a spreadsheet would run as a formula. Default: `escape`.
    pub formulas: Option<Formulas>,
    /// When a lane's open files are finished.
    #[serde(default)]
    pub roll: Roll,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// The content, and a line end unless it has one.
    #[default]
    Lines,
    /// One line of JSON with the content, attributes, key, headers and timestamp.
    Envelope,
    /// Each record is a JSON object, whose members are the `columns` of a row.
    Csv,
    /// Each record is a JSON object, whose members are the `columns` of a row.
    Parquet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Formulas {
    /// Put `'` before it.
    Escape,
    /// Write it as it is.
    Keep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Roll {
    /// When a file has this much, counted before it is compressed. Default: 128MiB; at most 4GiB.
    pub size: Option<Size>,
    /// This long after the first record. Default: 5m.
    pub age: Option<Span>,
}

impl SinkConnector for ArchiveSinkConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>> {
        let Self { url, endpoint, region, profile, role, .. } = self;
        let store = Location { url, endpoint, region, profile, role }.open(&context.base)?;
        let size = self.roll.size.unwrap_or(Size::mib(128));
        ensure!((Size(1)..=LARGEST_FILE).contains(&size), "`roll.size` must be from 1 B to 4 GiB");
        ensure!(self.roll.age.is_none_or(|age| !age.0.is_zero()), "`roll.age` must not be zero");
        let folders = Folders::parse(self.folders.as_ref().map_or("", Template::as_str))?;
        for column in self.columns.iter().flat_map(Columns::names) {
            ensure!(
                !folders.keys().any(|key| key.eq_ignore_ascii_case(column)),
                "`{column}` is both a column and a key in `folders`, and readers would replace \
                 the column's values with the folder's: give one of them another name"
            );
        }
        Ok(Box::new(ArchiveSink::new(store, Arc::new(self.layout()?), folders, size, context)))
    }

    fn rolls_after(&self) -> Option<Duration> {
        Some(self.roll.age.map_or(Duration::from_secs(5 * 60), |age| age.0))
    }
}

impl ArchiveSinkConfig {
    fn layout(&self) -> anyhow::Result<Layout> {
        ensure!(
            self.formulas.is_none() || self.format == Format::Csv,
            "`formulas` needs `format: csv`"
        );
        let encoding = match (self.format, self.columns.clone()) {
            (Format::Lines, None) => Encoding::Lines,
            (Format::Envelope, None) => Encoding::Envelope,
            (Format::Parquet, Some(columns)) => Encoding::Parquet(columns),
            (Format::Csv, Some(columns)) => {
                Encoding::Csv(columns, self.formulas.unwrap_or(Formulas::Escape))
            }
            (Format::Parquet | Format::Csv, None) => bail!(
                "this `format` needs `columns`, with each column's name and type, such as \
                 `{{id: string, at: timestamp}}`"
            ),
            (_, Some(_)) => bail!("`columns` needs `format: parquet` or `format: csv`"),
        };
        let usual =
            if self.format == Format::Parquet { Compression::Zstd } else { Compression::None };
        Ok(Layout { encoding, compression: self.compression.unwrap_or(usual) })
    }
}
