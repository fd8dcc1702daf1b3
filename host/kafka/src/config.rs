//! What the flow file says under `kafka`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::UNIX_EPOCH;

use headrace_connector::aws::AwsIdentity;
use headrace_connector::{Secret, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

/// Reads topics as a member of a consumer group. Each partition is a lane.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct KafkaSourceConfig {
    /// The brokers to ask first, each as `host:port`.
    pub brokers: Vec<String>,
    /// Names of topics, or regular expressions that start with `^`.
    pub topics: Vec<String>,
    /// The consumer group. Hosts that share it share the partitions. A source that feeds tables has
    /// none, and every other source needs one.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub group: String,
    /// Where to begin in a partition that the group has no offset for: `earliest` (the default),
    /// `latest`, or a time such as `2025-01-31T00:00:00Z`. `latest` applies only to the partitions
    /// that exist when the group first runs.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub start: Start,
    /// `end` stops at the end offsets seen at the start. By default the source never ends.
    pub until: Option<Until>,
    /// Where the state of this source's lanes lives: in a `changelog` topic (the default), so that
    /// it follows its partition to another host, or only in the `local` data directory.
    #[serde(default)]
    #[schemars(with = "Option<StateHome>")]
    pub state: StateHome,
    /// A file that holds the token for SASL OAUTHBEARER. It is read again before the token expires.
    pub token_file: Option<PathBuf>,
    /// Logs in to Amazon MSK by IAM, with the usual AWS credentials.
    pub aws_iam: Option<AwsIdentity>,
    /// Properties of librdkafka, such as `security.protocol`.
    #[serde(default)]
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub config: BTreeMap<String, Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StateHome {
    #[default]
    Changelog,
    Local,
}

/// Writes records to a topic, with their keys, headers and timestamps.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct KafkaSinkConfig {
    /// The brokers to ask first, each as `host:port`.
    pub brokers: Vec<String>,
    /// The topic. `{{name}}` is the record's attribute of that name.
    pub topic: Template,
    /// A file that holds the token for SASL OAUTHBEARER. It is read again before the token expires.
    pub token_file: Option<PathBuf>,
    /// Logs in to Amazon MSK by IAM, with the usual AWS credentials.
    pub aws_iam: Option<AwsIdentity>,
    /// Properties of librdkafka, such as `compression.type`.
    #[serde(default)]
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub config: BTreeMap<String, Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Until {
    End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    /// Milliseconds since 1970.
    Time(i64),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = || humantime::parse_rfc3339(text).ok()?.duration_since(UNIX_EPOCH).ok();
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => time().map(|time| Self::Time(time.as_millis() as i64)).ok_or_else(|| {
                format!(
                    "`{text}` is not `earliest`, `latest` or a time in UTC, such as 2025-01-31T00:00:00Z"
                )
            }),
        }
    }
}

impl<'de> Deserialize<'de> for Start {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
