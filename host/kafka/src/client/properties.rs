//! librdkafka's properties: our defaults, the user's `config`, and those that a guarantee rests on.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use headrace_connector::{Context, Objection, Secret};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use super::known_brokers;
use super::login::{self, TokenLogin, TokenSource};
use crate::{KafkaSinkConfig, KafkaSourceConfig};

pub const TRANSACTIONAL_ID: &str = "transactional.id";
pub const INSTANCE_ID: &str = "group.instance.id";

const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "headrace"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
];

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("auto.offset.reset", "earliest"),
    // A broker sends what is on its disk without checking it, so the consumer must detect damage.
    ("check.crcs", "true"),
    // All partitions share one prefetch queue, so these bound it at any number of partitions.
    ("queued.min.messages", "10000"),
    ("queued.max.messages.kbytes", "4096"),
    ("fetch.max.bytes", "2097152"),
    ("max.partition.fetch.bytes", "524288"),
    ("fetch.queue.backoff.ms", "10"),
    // A partition that becomes ready must wait for the fetch that is under way, so fetches are kept short.
    ("fetch.wait.max.ms", "100"),
    // How soon a new topic or partition is noticed.
    ("topic.metadata.refresh.interval.ms", "10000"),
];

/// With `group.protocol=consumer` the broker decides these, and librdkafka refuses them.
const CLASSIC_GROUP_DEFAULTS: &[(&str, &str)] = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
];

const PRODUCER_DEFAULTS: &[(&str, &str)] = &[
    // As Java's producer does, so that a key goes to the same partition from both.
    ("partitioner", "murmur2_random"),
    ("batch.size", "262144"),
    ("linger.ms", "20"),
    // The client's limit is high, so that the topic's own limit decides what is too large.
    ("message.max.bytes", "67108864"),
    // The flow bounds what is in flight, and the sink decides when to give up.
    ("queue.buffering.max.messages", "0"),
    ("message.timeout.ms", "0"),
    ("topic.metadata.propagation.max.ms", "2000"),
];

const TRANSACTION_DEFAULTS: &[(&str, &str)] = &[
    // Until a dead host's transaction times out, its partitions and their readers wait.
    ("transaction.timeout.ms", "10000"),
    ("retry.backoff.ms", "5"),
    // librdkafka's recovery starts again from `brokers` and drops every broker's handle, and the
    // producer would then wait for ever for the group coordinator's. A producer that makes no
    // progress is replaced instead, which also starts from `brokers`.
    ("metadata.recovery.strategy", "none"),
];

/// librdkafka spins while a batch that has lingered for `linger.ms` waits behind one in flight. So a producer that is
/// given many batches at once gets this long linger, and is told when to send its last, partial ones.
const HURRIED_LINGER_MS: u32 = 500;
/// How long records without a key go to one partition, and the most that librdkafka allows.
pub const STICKINESS: &str = "sticky.partitioning.linger.ms";
const LONGEST_STICKINESS_MS: u32 = 900_000;

/// Pairs of names that librdkafka accepts for the same property. This module uses the first of each pair.
const ALIASES: &[(&str, &str)] = &[
    ("acks", "request.required.acks"),
    ("bootstrap.servers", "metadata.broker.list"),
    ("compression.type", "compression.codec"),
    ("enable.auto.commit", "auto.commit.enable"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("retries", "message.send.max.retries"),
    ("sasl.mechanism", "sasl.mechanisms"),
];

/// The properties that `config` may not set freely: each with the values that are allowed, and the
/// reason that others are refused.
const GUARDED: &[(&str, &[&str], &str)] = &[
    ("bootstrap.servers", &[], "use `brokers`"),
    ("group.id", &[], "use a source's `group`"),
    ("enable.auto.commit", &["false"], "offsets would be committed before their records are done"),
    ("enable.auto.offset.store", &["false"], "only finished records may move an offset"),
    ("enable.partition.eof", &["true"], "the lag would not reach zero after a transaction"),
    (
        "auto.offset.reset",
        &["earliest", "error"],
        "records would be skipped; `start: latest` begins a new group at the end",
    ),
    ("acks", &["all", "-1"], "a record could be lost after its offset is committed"),
    ("enable.idempotence", &["true"], "a retry could double records or change their order"),
    ("enable.gapless.guarantee", &[], "the sink sets it, to keep records in order"),
    ("queue.buffering.backpressure.threshold", &["1"], "a refused batch could be overtaken"),
    ("delivery.report.only.error", &["false"], "no write would ever be confirmed"),
    ("plugin.library.paths", &[], "native code could change what is read and written"),
];

/// Properties that name a file, which is relative to the flow file like any other.
const PATHS: &[&str] = &[
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
    "ssl.keystore.location",
];

/// How one node reaches its cluster. It has been checked as far as it can be without connecting.
#[derive(Clone)]
pub struct Connection {
    pub node: Arc<str>,
    pub brokers: String,
    pub token_login: Option<TokenLogin>,
    /// The user's `config`, and what the login implies.
    pub given: BTreeMap<String, String>,
}

impl Connection {
    pub fn of_source(config: &KafkaSourceConfig, context: &Context) -> anyhow::Result<Self> {
        let tokens =
            TokenSource::new(config.token_file.as_deref(), config.aws_iam.as_ref(), context)?;
        Self::new(&config.brokers, tokens, &config.config, context)
    }

    pub fn of_sink(config: &KafkaSinkConfig, context: &Context) -> anyhow::Result<Self> {
        let tokens =
            TokenSource::new(config.token_file.as_deref(), config.aws_iam.as_ref(), context)?;
        Self::new(&config.brokers, tokens, &config.config, context)
    }

    fn new(
        brokers: &[String],
        tokens: Option<TokenSource>,
        config: &BTreeMap<String, Secret>,
        context: &Context,
    ) -> anyhow::Result<Self> {
        // librdkafka would take a missing host for this machine.
        let named = |broker: &str| !broker.trim().is_empty() && !broker.trim().starts_with(':');
        let brokers = brokers.join(",");
        ensure!(brokers.split(',').all(named), "`brokers` needs each broker's `host:port`");
        let mut config: BTreeMap<_, _> =
            config.iter().map(|(name, value)| (name.as_str(), value.expose())).collect();
        let token_login = login::take_from(&mut config, tokens)?;
        let given = config.into_iter().map(|(name, value)| check(name, value, &context.base));
        let given = given.collect::<anyhow::Result<_>>()?;
        let connection = Self { node: context.node.clone(), brokers, token_login, given };
        connection.check_login()?;
        Ok(connection)
    }

    pub fn consumer(&self, group: &str) -> ClientConfig {
        let classic = !self.is("group.protocol", "consumer");
        let group_defaults = if classic { CLASSIC_GROUP_DEFAULTS } else { &[] };
        let mut config = self.client(&[CONSUMER_DEFAULTS, group_defaults].concat());
        // librdkafka refuses a `fetch.max.bytes` below `message.max.bytes`, so our default must not
        // conflict with the user's value.
        if !self.given.contains_key("fetch.max.bytes")
            && self.given.contains_key("message.max.bytes")
        {
            config.remove("fetch.max.bytes");
        }
        // An empty id asks for a dynamic member, where librdkafka would take it for a name.
        if self.is(INSTANCE_ID, "") {
            config.remove(INSTANCE_ID);
        }
        known_brokers::watch(&mut config);
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("enable.partition.eof", "true");
        config
    }

    pub fn producer(&self) -> ClientConfig {
        let mut config = self.client(PRODUCER_DEFAULTS);
        config.set("enable.idempotence", "true");
        config
    }

    pub fn transactional_producer(&self, id: &str) -> ClientConfig {
        let mut config = self.client(&[PRODUCER_DEFAULTS, TRANSACTION_DEFAULTS].concat());
        if !self.given.contains_key("message.timeout.ms") {
            config.remove("message.timeout.ms");
        }
        self.linger_until_hurried(&mut config);
        // The transaction's sender limits how much it queues. A limit in librdkafka could fill the
        // queue, which would abort the transaction.
        config.set("queue.buffering.max.messages", "0").remove("queue.buffering.max.kbytes");
        config.set("enable.idempotence", "true").set(TRANSACTIONAL_ID, id);
        config
    }

    /// Has a producer keep its partial batches until it is told to hurry.
    pub fn linger_until_hurried(&self, config: &mut ClientConfig) {
        // librdkafka would take twice the long linger for this, and keep to one partition for a second.
        let linger = config.get("linger.ms").and_then(|millis| millis.parse::<f64>().ok());
        if let (None, Some(linger)) = (config.get(STICKINESS), linger) {
            config.set(STICKINESS, LONGEST_STICKINESS_MS.min((2.0 * linger) as u32).to_string());
        }
        // librdkafka requires `linger.ms` to be below `message.timeout.ms`, unless that is 0 (no timeout).
        let timeout = self.given.get("message.timeout.ms").and_then(|millis| millis.parse().ok());
        let timeout = timeout.filter(|&it: &u32| it > 0).unwrap_or(u32::MAX);
        config.set("linger.ms", HURRIED_LINGER_MS.min(timeout / 2).to_string());
    }

    /// The `message.max.bytes` of this connection's producers.
    pub fn largest_message(&self) -> usize {
        let bytes = self.producer().get("message.max.bytes").and_then(|bytes| bytes.parse().ok());
        bytes.unwrap_or(usize::MAX)
    }

    /// The properties that say how this connection's producers compress.
    pub fn compression(&self) -> [(&'static str, String); 2] {
        [("compression.type", "none"), ("compression.level", "-1")].map(|(name, default)| {
            (name, self.given.get(name).map_or(default, String::as_str).to_owned())
        })
    }

    pub fn admin(&self) -> ClientConfig {
        let mut config = self.client(&[]);
        config.set("allow.auto.create.topics", "false");
        config
    }

    /// Has librdkafka check properties against each other, and load certificates, on a client that
    /// knows no broker.
    pub fn check_config<C: rdkafka::config::FromClientConfig>(
        mut config: ClientConfig,
    ) -> anyhow::Result<()> {
        let client = config.remove("bootstrap.servers").remove("debug").create::<C>();
        client.map(drop).map_err(|error| anyhow::anyhow!("`config`: {}", describe(error)))
    }

    fn client(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        let given = self.given.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in DEFAULTS.iter().chain(defaults).copied().chain(given) {
            config.set(name, value);
        }
        let debug = self.given.contains_key("debug");
        config.set_log_level(if debug { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Warning });
        config.set("bootstrap.servers", &self.brokers).remove(TRANSACTIONAL_ID);
        config
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.given.get(name).is_some_and(|given| given.eq_ignore_ascii_case(value))
    }

    fn check_login(&self) -> anyhow::Result<()> {
        let sasl = ["sasl_ssl", "sasl_plaintext"].iter().any(|it| self.is("security.protocol", it));
        ensure!(
            sasl == self.given.contains_key("sasl.mechanism"),
            "`config`: a login needs both `security.protocol` (SASL_SSL or SASL_PLAINTEXT) and \
             `sasl.mechanism` (PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER)"
        );
        ensure!(
            self.is("sasl.mechanism", "oauthbearer") == self.token_login.is_some(),
            "`sasl.mechanism: OAUTHBEARER` in `config` and a source of tokens (`token-file` or \
             `aws-iam`) need each other"
        );
        Ok(())
    }
}

pub fn needless_transactional_id() -> Objection {
    Objection {
        cause: format!("has a `{TRANSACTIONAL_ID}`, and uses no transactions"),
        help: "write `delivery: exactly-once` at the top of the file, or remove the property",
    }
}

/// Returns the property as librdkafka is to be given it.
fn check(name: &str, value: &str, base: &Path) -> anyhow::Result<(String, String)> {
    // librdkafka also takes the properties of topics with this prefix.
    let bare = name.strip_prefix("topic.").filter(|bare| !bare.starts_with("metadata."));
    let usual = bare.filter(|&bare| bare != "blacklist").unwrap_or(name);
    let usual = ALIASES.iter().find(|(_, alias)| *alias == usual).map_or(usual, |(usual, _)| usual);
    if let Some((_, allowed, why)) = GUARDED.iter().find(|(guarded, ..)| *guarded == usual)
        && !allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(value))
    {
        match allowed {
            [] => bail!("`config` may not set `{name}`: {why}"),
            _ => bail!("`config` may set `{name}` only to {}: {why}", allowed.join(" or ")),
        }
    }
    if let Err(error) = ClientConfig::new().set(usual, value).create_native_config() {
        bail!("`config`: {}", describe(error));
    }
    if !PATHS.contains(&usual) || value == "probe" {
        return Ok((usual.to_owned(), value.to_owned()));
    }
    let path = base.join(value);
    path.metadata().with_context(|| format!("`config`: `{name}` names {}", path.display()))?;
    Ok((usual.to_owned(), path.to_string_lossy().into_owned()))
}

/// Describes an error. The `rdkafka` crate's own text for a bad property would show its value,
/// which may be a password.
pub fn describe(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, text, ..) | KafkaError::ClientCreation(text) => text,
        other => other.rdkafka_error_code().map_or_else(|| other.to_string(), super::health::text),
    }
}
