//! What an answer's status means.

use std::time::{Duration, SystemTime};

use headrace_sdk::http::{Answer, HeaderMap, Uri, header};
use headrace_sdk::{Error, ErrorKind, Result};

use crate::body;

/// A server's `Retry-After` is believed up to this.
const LONGEST_REST: Duration = Duration::from_secs(3600);

/// Why a server has not taken a request.
#[derive(Clone)]
pub enum Trouble {
    /// It may be the fault of what was sent.
    Failed(Error),
    /// It is no record's fault. `rest` is how long the server wants to be left alone.
    Outage { reason: String, rest: Option<Duration> },
}

impl Trouble {
    /// For a status other than 2xx.
    pub fn of_status(status: u16, reason: String, rest: Option<Duration>) -> Self {
        match status {
            401 | 403 | 429 | 502..=504 => Self::Outage { reason, rest },
            408 | 425 | 500.. => Self::Failed(Self::Outage { reason, rest }.into_error()),
            _ => Self::Failed(Error::invalid(reason)),
        }
    }

    /// An outage becomes `transient`, with the rest that the server asked for as its penalty.
    pub fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::Outage { reason, rest } => {
                rest.into_iter().fold(Error::transient(reason), Error::with_penalty)
            }
        }
    }
}

/// The URL's scheme and host. A path or a query may hold a secret, so messages and provenance name no more than this.
pub fn server_of(url: &Uri) -> String {
    let host = url.authority().map_or("", |authority| authority.as_str());
    format!("{}://{host}", url.scheme_str().unwrap_or_default())
}

/// The answer, if its status is 2xx. If its body could not be read, that error names the server.
pub fn accepted(server: &str, outcome: Result<Answer>) -> Result<Answer, Trouble> {
    let answer = outcome.map_err(|error| match error.kind() {
        ErrorKind::Invalid => Trouble::Failed(error.context(server)),
        _ => Trouble::Outage { reason: format!("cannot reach {server}: {error}"), rest: None },
    })?;
    let answered = || format!("{server} answered {}", answer.status());
    if answer.status().is_success() {
        let context = answer.body().is_err().then(answered).unwrap_or_default();
        return Ok(answer.map(|body| body.map_err(|error| error.context(context))));
    }
    let quotation = body::quotation(answer.headers(), answer.body().as_deref().unwrap_or_default());
    let separator = if quotation.is_empty() { "" } else { ": " };
    let reason = format!("{}{separator}{quotation}", answered());
    Err(Trouble::of_status(answer.status().as_u16(), reason, retry_after(answer.headers())))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    let rest = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    (!rest.is_zero()).then(|| rest.min(LONGEST_REST))
}
