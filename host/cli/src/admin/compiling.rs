//! Plugins that are compiling: how the status shows them, and what a flow answers while it starts.

use std::fmt;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use headrace_sandbox::Sandbox;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Compiling {
    /// Its path or its name.
    pub plugin: String,
    pub digest: String,
    /// The size of its file.
    pub bytes: u64,
    /// How long it has taken so far.
    pub seconds: f64,
}

/// The refusal of any request to a flow that does not run yet.
#[derive(Debug, Serialize, Deserialize)]
pub struct Starting {
    error: String,
    compiling: Vec<Compiling>,
}

impl Compiling {
    pub fn list(sandbox: &Sandbox) -> Vec<Self> {
        let show = |it: headrace_sandbox::Compiling| Self {
            plugin: it.plugin,
            digest: it.digest,
            bytes: it.bytes,
            seconds: it.began.elapsed().as_secs_f64(),
        };
        sandbox.compiling().into_iter().map(show).collect()
    }
}

impl fmt::Display for Compiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = humantime::format_duration(Duration::from_secs(self.seconds as u64));
        let (plugin, size) = (&self.plugin, ByteSize(self.bytes));
        write!(f, "has been compiling the plugin `{plugin}` ({size}) for {time}")
    }
}

impl Starting {
    pub fn new(sandbox: &Sandbox) -> Self {
        let compiling = Compiling::list(sandbox);
        let error = match compiling.first() {
            Some(first) => format!("the flow is starting, and {first}"),
            None => "the flow is starting".to_owned(),
        };
        Self { error, compiling }
    }
}

impl fmt::Display for Starting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error)
    }
}

impl std::error::Error for Starting {}

impl IntoResponse for Starting {
    fn into_response(self) -> Response {
        (StatusCode::SERVICE_UNAVAILABLE, Json(self)).into_response()
    }
}
