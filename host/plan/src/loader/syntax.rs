//! The keys of a flow file. Their doc comments are what an editor shows, through the schema.

use std::borrow::Cow;
use std::num::{NonZeroU32, NonZeroUsize};

use headrace_connector::units::{Size, Span};
use headrace_core::ErrorKind;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::Delivery;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct FlowKeys {
    /// What logs, metrics and the console call the flow (the file's name, without its extension).
    pub name: Option<String>,
    /// The sink that reads every `failure` that no other node does.
    pub failures: Option<String>,
    /// The budget for all records in memory (128MiB).
    pub in_flight: Option<Size>,
    /// The budget for the memory of all plugins' instances (half of the cgroup's or the machine's).
    pub guest_memory: Option<Size>,
    /// How often a record may be delivered (at-least-once).
    pub delivery: Option<Delivery>,
}

#[derive(Deserialize, JsonSchema)]
pub struct NodeKeys {
    /// Relationships whose records end here on purpose.
    #[serde(default)]
    pub drop: Vec<String>,
    /// `true` hides the node's records, and all that comes of them, from the log, provenance, the
    /// console and `headrace tap`. `false` says that the new content which a processor makes may be shown.
    pub sensitive: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ReaderKeys {
    /// What the node reads: another node's `success`, or `node.relationship`, or a list of these.
    #[serde(default)]
    pub from: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ProcessorKeys {
    /// The name of a bundled plugin, the path of a .wasm file, or `oci://REGISTRY/NAME:TAG`.
    pub plugin: String,
    /// The SHA-256 that the plugin must have, in hexadecimal.
    pub sha256: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SinkKeys {
    /// `at-least-once` lets this sink write outside the transactions of an exactly-once flow.
    pub delivery: Option<Delivery>,
}

#[derive(Deserialize, JsonSchema)]
pub struct TableKeys {
    /// A jq filter that gives each record's key, such as `.id`. By default it is the record's own key.
    pub key: Option<String>,
}

/// The settings of a processor or a sink.
#[derive(Deserialize, JsonSchema)]
pub struct SettingKeys {
    /// How long a penalized record is passed over (30s). A list gives one time for each attempt.
    pub penalty: Option<Vec<Span>>,
    /// Tries before a record goes to `failure` (3).
    pub attempts: Option<NonZeroU32>,
    /// Error kinds that never reach `failure`: the record stays queued and is tried again.
    pub hold: Option<Vec<Hold>>,
    /// How long the node rests when it can do nothing now (1s).
    #[serde(rename = "yield")]
    pub yield_for: Option<Span>,
    /// The longest rest after a trap (10s).
    pub backoff: Option<Span>,
    /// Whether a penalized record holds back later ones with its key (key).
    pub order: Option<Order>,
    /// How many instances run side by side (1, and more for a processor that is a bottleneck). A sink's are its
    /// connections.
    pub concurrency: Option<NonZeroUsize>,
    /// Offers records in groups.
    pub batch: Option<BatchKeys>,
    /// The node's input queue.
    pub queue: Option<QueueKeys>,
    /// At most so many records a second.
    pub rate: Option<f64>,
}

/// The settings that only a processor has, besides `allow`.
#[derive(Deserialize, JsonSchema)]
pub struct GuestKeys {
    /// What the plugin may use.
    pub limits: Option<LimitKeys>,
    /// Offers the processor a tick at this interval. With no `from`, the node is a source.
    pub every: Option<Span>,
    /// How long a hot-loaded version is watched, and rolled back if it fails its records, or `off` (10m).
    pub probation: Option<SpanOrOff>,
}

/// A duration, or the word `off`.
pub struct SpanOrOff(pub Option<Span>);

impl<'de> Deserialize<'de> for SpanOrOff {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        let span = text.parse().map_err(|why| D::Error::custom(format!("{why}, or write `off`")));
        span.map(|span| Self(Some(span)))
    }
}

impl JsonSchema for SpanOrOff {
    fn schema_name() -> Cow<'static, str> {
        "DurationOrOff".into()
    }

    fn json_schema(types: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [types.subschema_for::<Span>(), {"type": "string", "enum": ["off"]}]})
    }
}

/// One of [`Hold::words`].
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Hold(String);

impl Hold {
    pub fn words() -> Vec<&'static str> {
        [&["all", "none"][..], &ErrorKind::ALL.map(ErrorKind::name)].concat()
    }

    /// The kinds that it stands for, or the word itself if it is unknown.
    pub fn kinds(&self) -> Result<Vec<ErrorKind>, &str> {
        match self.0.to_lowercase().as_str() {
            "all" => Ok(ErrorKind::ALL.into()),
            "none" => Ok(Vec::new()),
            name => ErrorKind::from_name(name).map(|kind| vec![kind]).ok_or(&self.0),
        }
    }
}

impl JsonSchema for Hold {
    fn schema_name() -> Cow<'static, str> {
        "Hold".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Self::words()})
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Key,
    Any,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchKeys {
    /// The most records in a group.
    pub records: Option<NonZeroUsize>,
    /// The most content in a group.
    pub bytes: Option<Size>,
    /// How long a partial group waits for more (1s).
    pub wait: Option<Span>,
    /// The attribute whose value a group's records share.
    pub by: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueKeys {
    /// The number of records at which the queue is full (10000).
    pub records: Option<NonZeroUsize>,
    /// The size at which the queue is full (32MiB).
    pub bytes: Option<Size>,
    /// Keeps the queue in the data directory.
    pub durable: Option<bool>,
    /// A record that has waited this long fails as `expired`.
    pub expire: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitKeys {
    /// The memory of one instance (256MiB).
    pub memory: Option<Size>,
    /// The time of one trigger (10s).
    pub time: Option<Span>,
    /// What one session may hand to the host (64MiB, at most 1GiB).
    pub output: Option<Size>,
    /// What one session may write as streams (16GiB).
    pub stream: Option<Size>,
    /// The node's stored state (16GiB).
    pub state: Option<Size>,
}

/// The top-level keys for the data directory.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[expect(dead_code, reason = "read key by key, since `provenance` has two forms")]
pub struct StorageKeys {
    /// Where records that failed are kept.
    pub failure_store: Option<FailureStoreKeys>,
    /// The history of records. `false` keeps none.
    pub provenance: Option<ProvenanceKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FailureStoreKeys {
    /// When the store has this much, failed records wait in their queues (1GiB).
    pub size: Option<Size>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProvenanceKeys {
    /// Whether any is kept (true).
    pub enabled: Option<bool>,
    /// The oldest is deleted beyond this size (256MiB).
    pub size: Option<Size>,
    /// It is deleted at this age (7d).
    pub age: Option<Span>,
}
