//! AWS credentials, found where AWS's own tools find them.

mod search;
mod system;

use std::time::{Duration, SystemTime};

use anyhow::ensure;
use parking_lot::Mutex;
pub use reqsign_aws_v4::Credential;
use schemars::JsonSchema;
use serde::Deserialize;

/// Who to be in AWS, and where.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct AwsIdentity {
    /// The region, such as `eu-west-1`.
    pub region: String,
    /// A profile in AWS's shared files. It takes precedence over credentials in the environment.
    pub profile: Option<String>,
    /// The ARN of a role to assume with the credentials that are found.
    pub role: Option<String>,
}

/// The credentials of one identity, fetched when they are needed.
pub struct Credentials {
    pub identity: AwsIdentity,
    /// The last ones. The lock is held during a search, so that callers share its result.
    last: Mutex<Option<Credential>>,
}

impl Credentials {
    /// Checks the identity, and asks nobody yet.
    pub fn new(identity: AwsIdentity) -> anyhow::Result<Self> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
        };
        ensure!(
            identity.region.split('-').all(is_word)
                && identity.region.ends_with(|last: char| last.is_ascii_digit()),
            "`region` is not a region's name, such as eu-west-1"
        );
        ensure!(
            identity.role.as_ref().is_none_or(|it| it.starts_with("arn:") && it.contains(":role/")),
            "`role` is not a role's ARN, such as arn:aws:iam::123456789012:role/orders"
        );
        Ok(Self { identity, last: Mutex::default() })
    }

    /// Temporary credentials are used again while they have `wanted_life` left. New ones may have
    /// less. Permanent keys are read each time, since their file may have changed.
    ///
    /// It may wait for a server.
    pub fn get(&self, wanted_life: Duration) -> anyhow::Result<Credential> {
        let mut last = self.last.lock();
        let lasts = |last: &&Credential| {
            expiry(last).is_some_and(|expiry| expiry > SystemTime::now() + wanted_life)
        };
        if let Some(last) = last.as_ref().filter(lasts) {
            return Ok(last.clone());
        }
        let found = search::find(&self.identity)?;
        ensure!(
            expiry(&found).is_none_or(|expiry| expiry > SystemTime::now()),
            "those that were found have expired, by this machine's clock"
        );
        Ok(last.insert(found).clone())
    }
}

pub fn expiry(credential: &Credential) -> Option<SystemTime> {
    credential.expires_in.map(|expiry| expiry.as_system_time())
}
