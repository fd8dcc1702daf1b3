//! What every Kafka client needs, whether it reads, writes or administers.

pub mod health;
mod known_brokers;
mod login;
pub mod native;
pub mod new_topic;
pub mod offsets;
pub mod ownership;
pub mod properties;
pub mod topic_id;
