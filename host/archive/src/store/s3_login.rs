//! Hands the S3 client the credentials that Headrace finds, so that it never looks for any itself.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use futures::future::BoxFuture;
use headrace_connector::aws::Credentials;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;

/// Credentials are used for this long before they are asked for again.
const REUSE: Duration = Duration::from_secs(10);
const WANTED_LIFE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone)]
pub struct Login(Arc<Inner>);

struct Inner {
    credentials: Credentials,
    last: Mutex<Option<(Instant, Arc<AwsCredential>)>>,
}

impl Login {
    pub fn new(credentials: Credentials) -> Self {
        Self(Arc::new(Inner { credentials, last: Mutex::default() }))
    }

    /// It may wait for a server.
    fn get(&self) -> anyhow::Result<Arc<AwsCredential>> {
        let mut last = self.0.last.lock();
        if let Some((_, recent)) = last.as_ref().filter(|(at, _)| at.elapsed() < REUSE) {
            return Ok(recent.clone());
        }
        let found = self.0.credentials.get(WANTED_LIFE).context("cannot get AWS credentials")?;
        let found = Arc::new(AwsCredential {
            key_id: found.access_key_id.clone(),
            secret_key: found.secret_access_key.clone(),
            token: found.session_token.clone(),
        });
        *last = Some((Instant::now(), found.clone()));
        Ok(found)
    }
}

impl CredentialProvider for Login {
    type Credential = AwsCredential;

    fn get_credential<'a, 'future>(
        &'a self,
    ) -> BoxFuture<'future, object_store::Result<Arc<AwsCredential>>>
    where
        'a: 'future,
        Self: 'future,
    {
        let login = self.clone();
        Box::pin(async move {
            let found = tokio::task::spawn_blocking(move || login.get()).await?;
            found.map_err(|error| object_store::Error::Generic {
                store: "S3",
                source: format!("{error:#}").into(),
            })
        })
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login")
    }
}
