//! The bundled `http` plugin.

mod bulk;
mod call;
mod each;
mod results;

use std::num::NonZeroU32;
use std::time::Duration;

use headrace_requests::timeout_within;
use headrace_sdk::{Map, Refusal, Result, Secret, Session, SessionProcessor, Setup, Size};

use bulk::Bulk;
use call::Call;

headrace_sdk::choices! {
    enum Method {
        Get = "GET",
        Post = "POST",
        Put = "PUT",
        Patch = "PATCH",
        Delete = "DELETE",
    }
}

headrace_sdk::choices! {
    enum Joining {
        Lines = "lines",
        Array = "array",
    }
}

headrace_sdk::choices! {
    enum Tombstones {
        Pass = "pass",
        Filter = "filter",
    }
}

headrace_sdk::properties! {
    /// Makes HTTP requests, to deliver records or to enrich them.
    ///
    /// The node's `allow.http` must name the server. Each record gets a request of its own, and several run at once:
    /// one for each key, unless the node has `order: any`.
    /// A record that has had its answer is not sent again because another has failed, and so it may
    /// pass an earlier one with another key. Tombstones go to `success` with no request.
    ///
    /// | answer | the record |
    /// |---|---|
    /// | 2xx | goes to `success`, with the attribute `invokehttp.status.code` |
    /// | none, 401, 403, 429, 502, 503, 504 | stays queued while the node yields, for `Retry-After` if there is one |
    /// | 408, 425, another 5xx, or a 2xx whose body does not end | is `transient`, with `Retry-After` as its penalty |
    /// | any other, redirects included | is `invalid` |
    ///
    /// Where the server's name comes from the record, the second row is `transient` too, so that one dead server
    /// holds up only its own records.
    ///
    /// For `into`, an answer is decompressed (`gzip`, `deflate`, `br` or `zstd`) and read in the charset that its
    /// `Content-Type` names, by default UTF-8. If it is not what its headers say, or is larger than 64 MiB or the node's
    /// `limits.output`, the record is `invalid`. Without `into`, the size of an answer does not matter.
    ///
    /// In `url` and `headers`, `{{name}}` is an attribute, and `{{.user.id}}` or `{{$key}}` is a jq filter. A value is
    /// percent-encoded in a path or query. One that is missing, or could change the request's structure, makes the
    /// record `invalid`.
    ///
    /// ```yaml
    /// plugin: http
    /// with:
    ///   url: "https://crm.example.com/customers/{{.customer_id}}"
    ///   method: GET
    ///   into: customer
    /// allow: {http: ["https://crm.example.com"]}
    /// ```
    ///
    /// With `bulk`, the queued records go out together, in one request at a time. This writes to OpenSearch, and
    /// deletes the document of a tombstone:
    ///
    /// ```yaml
    /// plugin: http
    /// with:
    ///   url: https://search.example.com/orders/_bulk
    ///   bulk: lines
    ///   item: 'if . then {index: {_id: $key}}, . else {delete: {_id: $key}} end'
    ///   tombstones: filter
    /// allow: {http: ["https://search.example.com"]}
    /// ```
    ///
    /// A request ends before a record that has another URL or other headers. Unless the node has `order: any`, it also
    /// ends before a key that it has already, so that a retry cannot undo a later record. If a whole request is
    /// refused, its records are sent again in halves, until the one at fault fails alone.
    ///
    /// A server may answer 2xx and yet refuse some records. `results` is a filter on the JSON answer, which must give one
    /// value for each record that was sent, in their order:
    ///
    /// | value | the record |
    /// |---|---|
    /// | `true` | was taken |
    /// | `false` | is `invalid` |
    /// | an HTTP status, such as `429` | is treated as in the first table |
    /// | `{status, error}` | is treated by `status`, which is one of the above, and its message quotes `error` |
    ///
    /// If the filter fails or gives another number of values, all the request's records are `invalid`. Without `bulk` it
    /// may give several values for the one record, and the first failure counts. Where the URL's path ends in `/_bulk`,
    /// the default reads the answers of OpenSearch and Elasticsearch:
    /// `.items[][] | if .error then {status, error} else true end`.
    struct Config {
        /// Where to send the request. A template.
        url: String,
        /// POST, PUT and PATCH send the record's content, as `application/json` unless `headers` says otherwise.
        method: Method = "POST",
        /// Header names, and a template for each.
        headers: Map,
        /// Sent as `Authorization: Bearer ...`.
        token: Option<Secret>,
        /// Adds the response to the record, a JSON object, as this member: as JSON if its `Content-Type` says so, and
        /// otherwise as a string. Without it, the record goes on unchanged.
        into: Option<String>,
        /// How long a request may take. It cannot be more than nine tenths of the node's `limits.time`.
        timeout: Duration = "5s",
        /// Without `bulk`, the most requests at once, for each of the node's instances.
        requests: NonZeroU32 = 8,
        /// Sends many JSON records in each request: as `lines` (`application/x-ndjson`), or as one `array`.
        bulk: Option<Joining>,
        /// With `bulk`, the size at which a request ends. A larger record is sent alone.
        bulk_bytes: Size = "4MiB",
        /// With `bulk`, a filter that gives the lines or elements for a record, by default `.`. A record for which it
        /// gives none goes to `success` unsent.
        item: Option<String>,
        /// With `bulk`, whether tombstones pass unsent, or go through `item` as `null`.
        tombstones: Tombstones = "pass",
        /// A filter on a 2xx answer, which says what came of each record.
        results: Option<String>,
    }
}

/// The connections that the host gives an instance. A request that waited for one would time out.
const MAX_REQUESTS: u32 = 32;

struct Http {
    call: Call,
    bulk: Option<Bulk>,
    timeout: Duration,
    most_requests: usize,
}

impl SessionProcessor for Http {
    type Config = Config;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        if config.timeout.is_zero() {
            return Err("`timeout` must be longer than 0".into());
        }
        if config.requests.get() > MAX_REQUESTS {
            return Err(format!(
                "`requests` is at most {MAX_REQUESTS}: for more, raise the node's `concurrency`"
            )
            .into());
        }
        let bulk = Bulk::new(&config)?;
        Ok(Self {
            timeout: config.timeout,
            most_requests: config.requests.get() as usize,
            call: Call::new(&config, bulk.as_ref().map(|bulk| &bulk.item))?,
            bulk,
        })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        let limit = session.time_left();
        let timing = Timing { timeout: timeout_within(self.timeout, limit), margin: limit / 20 };
        match &self.bulk {
            Some(bulk) => bulk.send(session, &mut self.call, &timing)?,
            None => each::send(session, &mut self.call, &timing, self.most_requests),
        }
        Ok(())
    }
}

/// How long one trigger's requests may take.
struct Timing {
    timeout: Duration,
    /// What is kept for settling the records after the last request.
    margin: Duration,
}

impl Timing {
    /// A request starts only if it can time out before the trigger does.
    fn allows_a_request(&self, session: &Session) -> bool {
        session.time_left() > self.timeout + self.margin
    }
}

headrace_sdk::export!(Http as "http");
