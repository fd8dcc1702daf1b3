//! What every client must do with librdkafka's notices: log them, fetch a token when asked, and
//! turn errors into a cause that an operator can act on.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::known_brokers;
use super::native::{Handle, Notice};
use super::properties::Connection;

/// After this long without progress, a source reports that it is waiting, even if it knows no cause.
pub const STALL: Duration = Duration::from_secs(30);

/// The last thing that went wrong since a client last worked. Clones share it.
#[derive(Clone, Default)]
pub struct Trouble(Arc<Mutex<Option<String>>>);

impl Trouble {
    pub fn get(&self) -> Option<String> {
        self.0.lock().clone()
    }

    pub fn set(&self, cause: String) {
        *self.0.lock() = Some(cause);
    }

    pub fn clear(&self) {
        *self.0.lock() = None;
    }
}

pub struct Health {
    pub trouble: Trouble,
    connection: Connection,
    client: Handle,
    /// Whether to pass on librdkafka's warnings about `config`.
    warns: bool,
}

impl Health {
    pub fn new(connection: &Connection, client: Handle) -> Self {
        Self { warns: true, ..Self::quiet(connection, client, Trouble::default()) }
    }

    /// Makes a `Health` that logs no warnings about `config`. It is for a client that borrows a
    /// node's `config`, not all of which is meant for it.
    pub fn quiet(connection: &Connection, client: Handle, trouble: Trouble) -> Self {
        Self { trouble, connection: connection.clone(), client, warns: false }
    }

    pub fn node(&self) -> &str {
        &self.connection.node
    }

    pub fn notice(&self, notice: Notice) {
        let node = self.node();
        match notice {
            Notice::Log { facility, text } if facility == "OFFSET" && is_out_of_range(&text) => {
                tracing::error!(
                    node,
                    "an offset is out of range, so records were deleted before they were read or \
                     the topic was replaced; going on from the earliest record ({text})"
                );
            }
            Notice::Log { facility, text }
                if facility == "CONFWARN" && self.is_about_config(&text) =>
            {
                tracing::warn!(node, "{text}");
            }
            Notice::Log { facility, text } if self.connection.given.contains_key("debug") => {
                tracing::info!(node, "librdkafka: {facility} {text}");
            }
            Notice::Log { facility, text } => {
                tracing::debug!(node, "librdkafka: {facility} {text}")
            }
            // librdkafka reports this after the errors that say why each broker is down, so keep
            // the more specific cause.
            Notice::Error { code: Code::AllBrokersDown, .. } if self.trouble.get().is_some() => {}
            Notice::Error { code, text } => self.trouble.set(self.explain(code, &text)),
            Notice::Statistics(json) => {
                if known_brokers::needs_bootstrap(&json) {
                    tracing::debug!(node, "no broker is left, so `brokers` is asked again");
                    self.client.add_brokers(&self.connection.brokers);
                }
            }
            Notice::TokenWanted => {
                if let Some(login) = &self.connection.token_login {
                    login.refresh(&self.client);
                }
            }
        }
    }

    fn is_about_config(&self, warning: &str) -> bool {
        self.warns && self.connection.given.keys().any(|name| warning.contains(name.as_str()))
    }

    fn explain(&self, code: Code, detail: &str) -> String {
        // The text from " (after " on changes with each try, and would make one cause look like many.
        let detail = detail.split_once(" (after ").map_or(detail, |(cause, _)| cause);
        let brokers = &self.connection.brokers;
        match code {
            Code::Authentication => format!("Kafka refused the login: {detail}"),
            Code::SSL => format!("no TLS connection to Kafka: {detail}"),
            Code::AllBrokersDown => format!("cannot reach Kafka at {brokers}"),
            Code::BrokerTransportFailure | Code::Resolve => format!("cannot reach Kafka: {detail}"),
            Code::GroupAuthorizationFailed => {
                format!("access to the consumer group is denied, and it needs Read: {detail}")
            }
            Code::TopicAuthorizationFailed => format!("access to a topic is denied: {detail}"),
            Code::AutoOffsetReset => format!("an offset is out of range: {detail}"),
            Code::UnknownTopicOrPartition => format!("a topic does not exist: {detail}"),
            _ => format!("Kafka: {detail}"),
        }
    }
}

fn is_out_of_range(log: &str) -> bool {
    log.contains("offset reset") && log.contains("out of range")
}

/// librdkafka's words for an error.
pub fn text(code: Code) -> String {
    let both = code.to_string();
    let words = both.split_once(" (").and_then(|(_, words)| words.strip_suffix(')'));
    words.unwrap_or(&both).to_owned()
}

/// Why a topic cannot be used. `right` is what the ACL must grant.
pub fn topic_trouble(code: Code, topic: &str, right: &str) -> String {
    match code {
        Code::UnknownTopic | Code::UnknownTopicOrPartition => {
            format!("the topic {topic} does not exist")
        }
        Code::TopicAuthorizationFailed => {
            format!("access to the topic {topic} is denied, and it needs {right}")
        }
        _ => format!("the topic {topic}: {}", text(code)),
    }
}
