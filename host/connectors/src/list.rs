//! The list of connectors, and what each is given when it is opened.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use headrace_core::Blobs;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::file::{FileSinkConfig, FileSourceConfig};
use crate::http::HttpSourceConfig;
use crate::kafka::{KafkaSinkConfig, KafkaSourceConfig};
use crate::sftp::SftpSinkConfig;
use crate::sql::SqlSinkConfig;
use crate::{Bookmarks, Sink, Source};

/// A source's connector key in the flow file, and what is under it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SourceConfig {
    File(FileSourceConfig),
    Http(HttpSourceConfig),
    Kafka(KafkaSourceConfig),
}

/// A sink's connector key in the flow file, and what is under it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SinkConfig {
    File(FileSinkConfig),
    Kafka(KafkaSinkConfig),
    Sftp(SftpSinkConfig),
    Sql(SqlSinkConfig),
}

impl SourceConfig {
    /// Checks the settings, and reads no record. `headrace check` calls it too, and drops the
    /// source, so it connects to nothing and changes nothing. An error is a bad flow.
    pub fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        match self {
            Self::File(config) => config.open(context),
            Self::Http(config) => config.open(context),
            Self::Kafka(config) => config.open(context),
        }
    }

    /// Whether a running source can take these settings, and need not be opened again.
    pub fn can_update_to(&self, new: &Self) -> bool {
        match (self, new) {
            (Self::Kafka(old), Self::Kafka(new)) => old.can_update_to(new),
            _ => false,
        }
    }

    /// Whether the source tells its senders that their records are stored, which holds only if the
    /// nodes that read it have durable queues.
    pub fn needs_durable_readers(&self) -> bool {
        matches!(self, Self::Http(_))
    }

    /// Whether the next run gets the records that this one did not finish.
    pub fn can_read_again(&self, base: &Path) -> bool {
        match self {
            Self::File(config) => !config.is_stream(base),
            Self::Http(_) => false,
            Self::Kafka(_) => true,
        }
    }
}

impl SinkConfig {
    /// Checks the settings, as [`SourceConfig::open`] does. A sink connects at its first write.
    pub fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>> {
        match self {
            Self::File(config) => config.open(context),
            Self::Kafka(config) => config.open(context),
            Self::Sftp(config) => config.open(context),
            Self::Sql(config) => config.open(context),
        }
    }
}

#[derive(Clone)]
pub struct Context {
    pub node: Arc<str>,
    /// The flow file's folder, which relative paths start from.
    pub base: PathBuf,
    pub bookmarks: Arc<dyn Bookmarks>,
    pub blobs: Arc<dyn Blobs>,
}

/// A password or a token. It cannot be printed by accident.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
