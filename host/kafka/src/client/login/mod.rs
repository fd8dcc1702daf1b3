//! Logging in with a token, by SASL OAUTHBEARER.
//!
//! librdkafka asks each client's owner for a token at the start, and again when 80% of the last
//! one's life has passed. After a refusal it asks again in ten seconds.

mod extensions;
mod msk;
mod token_file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, bail, ensure};
use extensions::Extensions;
use headrace_connector::Context;
use headrace_connector::aws::{AwsIdentity, Credentials};

use super::native::Handle;

#[derive(Clone)]
pub struct TokenLogin {
    source: TokenSource,
    extensions: Extensions,
}

#[derive(Clone)]
pub enum TokenSource {
    /// A file in which another program keeps a fresh token.
    File(PathBuf),
    /// Amazon MSK's IAM login.
    Aws(Arc<Credentials>),
}

struct Token {
    text: String,
    expires: SystemTime,
}

impl TokenSource {
    /// Chooses the source of tokens from a node's `token-file` and `aws-iam` keys. Returns `None`
    /// if neither is given.
    pub fn new(
        file: Option<&Path>,
        aws: Option<&AwsIdentity>,
        context: &Context,
    ) -> anyhow::Result<Option<Self>> {
        Ok(match (file, aws) {
            (None, None) => None,
            (Some(file), None) => Some(Self::File(context.base.join(file))),
            (None, Some(identity)) => {
                Some(Self::Aws(Arc::new(Credentials::new(identity.clone()).context("`aws-iam`")?)))
            }
            (Some(_), Some(_)) => bail!("give only one of `token-file` and `aws-iam`"),
        })
    }
}

/// Takes the properties that are ours to act on out of a node's `config`, and adds those that the
/// source of tokens implies.
pub fn take_from(
    config: &mut BTreeMap<&str, &str>,
    source: Option<TokenSource>,
) -> anyhow::Result<Option<TokenLogin>> {
    // Cloud services' guides tell users of other clients to write the next two settings, so each
    // gets an error that says what to write here.
    let mechanism = ["sasl.mechanism", "sasl.mechanisms"].iter().find_map(|name| config.get(name));
    ensure!(
        mechanism != Some(&"AWS_MSK_IAM"),
        "`config`: in place of the mechanism AWS_MSK_IAM, write `aws-iam: {{region: REGION}}` \
         beside `config`"
    );
    ensure!(
        !config.keys().any(|name| name.starts_with("sasl.oauthbearer.client.")),
        "`config`: Headrace does not fetch tokens from an identity provider. Have another program \
         keep one in the file that `token-file` names"
    );

    if let Some(TokenSource::Aws(_)) = source {
        if mechanism.is_none() {
            config.insert("sasl.mechanism", "OAUTHBEARER");
        }
        config.entry("security.protocol").or_insert("SASL_SSL");
    }
    let place = || format!("`config`: `{}`", Extensions::PROPERTY);
    let extensions = config.remove(Extensions::PROPERTY);
    let Some(source) = source else {
        ensure!(extensions.is_none(), "{} needs a login by token, with `token-file`", place());
        return Ok(None);
    };
    let extensions = extensions.unwrap_or_default().parse().with_context(place)?;
    Ok(Some(TokenLogin { source, extensions }))
}

impl TokenLogin {
    /// Gives the client a token, or tells it why there is none, which it reports as an error.
    pub fn refresh(&self, client: &Handle) {
        match self.source {
            TokenSource::File(_) => self.answer(client),
            // Credentials may come from a slow server, and the caller has records to move meanwhile.
            TokenSource::Aws(_) => {
                let (login, own_client) = (self.clone(), client.clone());
                if let Err(error) =
                    headrace_threads::spawn("kafka-login", move || login.answer(&own_client))
                {
                    client.refuse_token(&format!("cannot start a thread: {error}"));
                }
            }
        }
    }

    fn answer(&self, client: &Handle) {
        let give = |Token { text, expires }| {
            let expires_ms = i64::try_from(expires.duration_since(UNIX_EPOCH)?.as_millis())?;
            client.set_token(&text, expires_ms, self.extensions.pairs())
        };
        let given = match &self.source {
            TokenSource::File(path) => token_file::read(path)
                .and_then(give)
                .with_context(|| format!("no token from {}", path.display())),
            TokenSource::Aws(credentials) => {
                msk::token(credentials).and_then(give).context("no AWS credentials")
            }
        };
        if let Err(error) = given {
            client.refuse_token(&format!("{error:#}"));
        }
    }
}
