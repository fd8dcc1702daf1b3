//! Asking a running flow, through its control socket.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::body::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use url::Url;

use super::api::Problem;
use super::compiling::Starting;
use super::socket;
use crate::exit::Error;
use crate::stored::Location;

/// A host that is suspended accepts connections, and never answers.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long the host may take before the operator is told that it does not answer.
const SLOW: Duration = Duration::from_secs(3);

pub struct Client {
    flow: PathBuf,
    data_dir: PathBuf,
    runtime: Runtime,
}

/// The lines of a response, as they come. They end when the host does, however it ends.
pub struct Lines<'a> {
    runtime: &'a Runtime,
    body: Incoming,
    unread: Vec<u8>,
}

impl Client {
    pub fn new(location: &Location) -> Result<Self, Error> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { flow: location.flow.clone(), data_dir: location.path(), runtime })
    }

    /// `path` is what follows `/api/v1`.
    pub fn ask<T: DeserializeOwned>(&self, method: Method, path: &[&str]) -> Result<T, Error> {
        self.runtime.block_on(async { read(self.send(method, path, &[], Vec::new()).await?).await })
    }

    pub fn follow(&self, path: &[&str], query: &[(&str, String)]) -> Result<Lines<'_>, Error> {
        let body = self.runtime.block_on(self.send(Method::GET, path, query, Vec::new()))?;
        Ok(Lines { runtime: &self.runtime, body, unread: Vec::new() })
    }

    pub fn post(&self, path: &[&str], body: Vec<u8>) -> Result<Lines<'_>, Error> {
        let body = self.runtime.block_on(self.send(Method::POST, path, &[], body))?;
        Ok(Lines { runtime: &self.runtime, body, unread: Vec::new() })
    }

    async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, String)],
        body: Vec<u8>,
    ) -> Result<Incoming, Error> {
        let mut url = Url::parse("http://localhost/api/v1")?;
        url.path_segments_mut().expect("it has a host").extend(path);
        url.query_pairs_mut().extend_pairs(query);
        let request = Request::builder()
            .method(method)
            .uri(&url[url::Position::BeforePath..])
            .header(header::HOST, "localhost")
            .body(Full::new(Bytes::from(body)))?;

        let stream = socket::connect(&self.data_dir).map_err(|error| self.unreachable(error))?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let mut answer = pin!(timeout(PATIENCE, sender.send_request(request)));
        let answer = match timeout(SLOW, &mut answer).await {
            Ok(answer) => answer,
            Err(_) => {
                tracing::warn!("the flow has not answered for {SLOW:?}; still waiting");
                answer.await
            }
        };
        let response = answer
            .with_context(|| format!("the flow did not answer in {PATIENCE:?}"))?
            .context("the flow stopped before it answered")?;
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            status => {
                let body: serde_json::Value = read(response.into_body()).await?;
                if let Ok(starting) = Starting::deserialize(&body) {
                    return Err(starting.into());
                }
                let cause = anyhow!(Problem::deserialize(&body)?.error);
                Err(if status.is_client_error() { Error::bad_input(cause) } else { cause.into() })
            }
        }
    }

    fn unreachable(&self, error: std::io::Error) -> Error {
        let (flow, data_dir) = (self.flow.display(), self.data_dir.display());
        match error.kind() {
            ErrorKind::NotFound if !self.flow.is_file() && !self.data_dir.exists() => {
                Error::bad_input(anyhow!("there is no flow file at {flow}"))
            }
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
                "{flow} is not running with the data directory {data_dir}. If `run` was given \
                 --data-dir, give the same here"
            )
            .into(),
            _ => anyhow!("cannot reach the flow through {data_dir}: {error}").into(),
        }
    }
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T, Error> {
    let bytes = body.collect().await.context("the flow stopped while it answered")?.to_bytes();
    Ok(serde_json::from_slice(&bytes)
        .context("cannot read the flow's answer: is it run by another release of Headrace?")?)
}

impl Iterator for Lines<'_> {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                return Some(self.unread.drain(..=end).collect());
            }
            let frame = self.runtime.block_on(self.body.frame())?.ok()?;
            self.unread.extend_from_slice(frame.data_ref()?);
        }
    }
}
