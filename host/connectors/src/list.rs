//! The list of connectors. A new one needs a line here, and nothing else outside its own module.

use headrace_connector::{SinkConnector, SourceConnector};
use schemars::JsonSchema;
use serde::Deserialize;

/// Makes an enum with a variant for each connector, which reads that connector's key of a flow file.
macro_rules! connectors {
    ($(#[$doc:meta])* $name:ident: $connector:ident { $($key:literal => $variant:ident($config:ty),)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
        pub enum $name {
            $(#[serde(rename = $key)] $variant($config),)+
        }

        impl $name {
            /// The connector's key in the flow file.
            pub fn key(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $key,)+
                }
            }

            pub fn connector(&self) -> &dyn $connector {
                match self {
                    $(Self::$variant(config) => config,)+
                }
            }
        }
    };
}

connectors! {
    /// A source's connector key in the flow file, and what is under it.
    SourceConfig: SourceConnector {
        "archive" => Archive(crate::archive::ArchiveSourceConfig),
        "file" => File(crate::file::FileSourceConfig),
        "http" => Http(crate::http::HttpSourceConfig),
        "kafka" => Kafka(headrace_kafka::KafkaSourceConfig),
        "postgres" => Postgres(headrace_postgres::PostgresSourceConfig),
    }
}

connectors! {
    /// A sink's connector key in the flow file, and what is under it.
    SinkConfig: SinkConnector {
        "archive" => Archive(headrace_archive::ArchiveSinkConfig),
        "file" => File(crate::file::FileSinkConfig),
        "kafka" => Kafka(headrace_kafka::KafkaSinkConfig),
        "sftp" => Sftp(crate::sftp::SftpSinkConfig),
        "sql" => Sql(crate::sql::SqlSinkConfig),
    }
}
