//! The property `results`: which of the things in a request a server has refused, though it answered 2xx.

use headrace_filter::{Document, Filter, Value};
use headrace_requests::{Trouble, body};
use headrace_sdk::http::Response;
use headrace_sdk::{Context, Error, Result};

use crate::Config;

/// For OpenSearch and Elasticsearch. To delete a missing document has the status 404, and is no error.
const SEARCH_ITEMS: &str = ".items[][] | if .error then {status, error} else true end";
/// The same for a request that a flow has put together itself, and whose answer it may have had shortened.
const SEARCH_ERRORS: &str =
    "if .errors? // false then (.items[]?[] | select(.error) | {status, error}), {} else true end";
/// How much of a server's error a message quotes.
const QUOTED_CHARACTERS: usize = 1000;

pub(crate) struct Results {
    filter: Filter,
    /// The flow has no `results`, and does not use `bulk` either.
    is_guessed: bool,
    document: Document,
}

impl Results {
    pub(crate) fn new(config: &Config) -> Result<Option<Self>, String> {
        let path = config.url.split('?').next().unwrap_or_default();
        let is_search = path.trim_end_matches('/').ends_with("/_bulk") && config.into.is_none();
        let (code, is_guessed) = match (&config.results, is_search, config.bulk) {
            (Some(code), ..) => (&**code, false),
            (None, true, Some(_)) => (SEARCH_ITEMS, false),
            (None, true, None) => (SEARCH_ERRORS, true),
            (None, false, _) => return Ok(None),
        };
        let filter = Filter::of_property("results", code)?;
        Ok(Some(Self { document: Document::new([&filter]), filter, is_guessed }))
    }

    /// What came of each of the `records` in a bulk request.
    pub(crate) fn of_each(
        &mut self,
        server: &str,
        response: &Response<Vec<u8>>,
        records: usize,
    ) -> Result<Vec<Result<(), Trouble>>> {
        let answer = self.load(response)?;
        let results = self.run(server, answer)?;
        if results.len() != records {
            return Err(Error::invalid(format!(
                "`results` must give one value for each record, and gave {} for {records}",
                results.len()
            )));
        }
        Ok(results)
    }

    /// The first failure in the answer to one record's request.
    pub(crate) fn of_one(
        &mut self,
        server: &str,
        response: &Response<Vec<u8>>,
    ) -> Result<(), Trouble> {
        let answer = match self.load(response) {
            // It is some other server, whose path is only named alike.
            Err(_) if self.is_guessed => return Ok(()),
            answer => answer.map_err(Trouble::Failed)?,
        };
        let results = self.run(server, answer).map_err(Trouble::Failed)?;
        if results.is_empty() {
            return Err(Trouble::Failed(Error::invalid("`results` gave no value")));
        }
        results.into_iter().collect()
    }

    fn load(&mut self, response: &Response<Vec<u8>>) -> Result<Value> {
        body::load(response, &mut self.document)
    }

    fn run(&mut self, server: &str, answer: Value) -> Result<Vec<Result<(), Trouble>>> {
        let mut values = Vec::new();
        self.filter.run(&mut self.document, answer, &mut values).or_invalid("results")?;
        values.into_iter().map(|value| self.read(server, value)).collect()
    }

    /// The outer error says that the value is no result at all.
    fn read(&self, server: &str, value: Value) -> Result<Result<(), Trouble>> {
        let text = |value| {
            let bytes = self.document.to_text(value)?;
            Some(
                String::from_utf8_lossy(&bytes).chars().take(QUOTED_CHARACTERS).collect::<String>(),
            )
        };
        let (status, error) = match self.document.members(value) {
            Some(members) => {
                let members: Vec<_> = members.collect();
                let member = |name: &str| members.iter().find(|(it, _)| **it == *name.as_bytes());
                let [status, error] = ["status", "error"].map(|name| text(member(name)?.1));
                (status.or(Some("false".to_owned())), error)
            }
            None => (text(value), None),
        };
        let cause = error.map(|error| format!(": {error}")).unwrap_or_default();
        let status = status.unwrap_or_else(|| "null".to_owned());
        match (&*status, status.parse::<u16>()) {
            ("true", _) | (_, Ok(200..300)) => Ok(Ok(())),
            ("false", _) => {
                Ok(Err(Trouble::Failed(Error::invalid(format!("{server} refused it{cause}")))))
            }
            (_, Ok(code @ 300..600)) => {
                let reason = format!("{server} answered {code} for it{cause}");
                Ok(Err(Trouble::of_status(code, reason, None)))
            }
            _ => Err(Error::invalid(format!(
                "`results` gave {status}, and not true, false or an HTTP status"
            ))),
        }
    }
}
