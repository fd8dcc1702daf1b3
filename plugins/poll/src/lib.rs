//! The bundled `poll` plugin.

mod place;

use std::time::Duration;

use headrace_filter::{Document, Filter, Format, Value};
use headrace_requests::{Endpoint, Source, Trouble, accepted, body, server_of, timeout_within};
use headrace_sdk::http::{InFlight, Method, Request, Response, header};
use headrace_sdk::{
    Context, Error, Map, Processor, Record, Refusal, Result, SUCCESS, Secret, Setup,
};

use place::Place;

headrace_sdk::properties! {
    /// Reads records from a JSON API, page by page. It is a source, so its node has no `from`.
    ///
    /// ```yaml
    /// plugin: poll
    /// every: 5s
    /// with:
    ///   url: "https://api.example.com/items?after={{cursor}}"
    ///   items: ".items[]"
    ///   cursor: .next
    ///   start: "0"
    /// allow: {http: ["https://api.example.com"]}
    /// ```
    ///
    /// A round of GET requests begins at the node's `every`, by default once a minute. Each item of an answer becomes a
    /// record. The round then goes on to the page that `cursor` names, as fast as the flow takes the records. It ends
    /// when the cursor is `null`, `false`, empty or unchanged, or after ten pages in a row with no new item. Without `cursor`,
    /// each round is one request, and gives all its items.
    ///
    /// The next round asks for the last page again, and leaves out the items which that page had the time before. A
    /// cursor is stored when the records of all the pages before it have finished, so a restart goes on from there, and
    /// a crash can only repeat records. `start` counts until a cursor is stored, and again after `--fresh`. Every host
    /// that runs the flow polls.
    ///
    /// `{{cursor}}` may stand in `url`, where it is percent-encoded, and in `headers`. For an API that links to its next
    /// page, write `url: "{{cursor}}"`, with the first page's URL as `start`. In the filters, `$headers` has the headers of
    /// the answer by their names in lower case, and `$input` is the whole answer.
    ///
    /// An answer that is not 2xx or not JSON, or on which a filter fails, gives no record and leaves the cursor where it
    /// was. The node's [condition](operating.md#conditions) says why, and the next round tries again, after `Retry-After`
    /// if there is one. Redirects are not followed.
    struct Config {
        /// Where to send the request.
        url: String,
        /// A filter on the answer, each output of which is a record.
        items: String = ".",
        /// A filter on the answer, which gives the cursor of the next page.
        cursor: Option<String>,
        /// The cursor of the first page.
        start: String = "",
        /// A filter on each item, for its record's key.
        key: Option<String>,
        /// Header names, and a text for each.
        headers: Map,
        /// Sent as `Authorization: Bearer ...`.
        token: Option<Secret>,
        /// How long a request may take. It cannot be more than nine tenths of the node's `limits.time`.
        timeout: Duration = "5s",
    }
}

const CURSOR: &str = "cursor";
/// Some servers give the time as a cursor, which is never unchanged.
const MAX_EMPTY_PAGES: u32 = 10;

struct Poll {
    endpoint: Endpoint,
    items: Filter,
    cursor: Option<Filter>,
    start: String,
    key: Option<Filter>,
    timeout: Duration,
    document: Document,
    /// The pages in a row that have had no new item, in this round.
    empty_pages: u32,
}

impl Processor for Poll {
    type Config = Config;

    fn new(config: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        if config.timeout.is_zero() {
            return Err("`timeout` must be longer than 0".into());
        }
        let mut endpoint =
            Endpoint::new(Method::GET, &config.url, &config.headers, config.token.as_ref())?;
        endpoint.set_default_header(header::ACCEPT, "application/json");
        if let Some(hole) = endpoint.holes().find(|&hole| hole != CURSOR) {
            return Err(
                format!("`{{{{{hole}}}}}` has no value here: only `{{{{cursor}}}}` has").into()
            );
        }
        match (endpoint.holes().count() > 0, config.cursor.is_some()) {
            (true, false) => return Err("`{{cursor}}` needs a `cursor` filter".into()),
            (false, true) => {
                return Err("`cursor` is never sent: put `{{cursor}}` in `url` or `headers`".into());
            }
            _ => {}
        }
        let optional =
            |name, code: Option<String>| code.map(|it| Filter::of_property(name, &it)).transpose();
        let items = Filter::of_property("items", &config.items)?;
        let (cursor, key) = (optional("cursor", config.cursor)?, optional("key", config.key)?);
        let mut document = Document::new(cursor.iter().chain(&key).chain([&items]));
        request(&endpoint, &config.start, &mut document).map_err(|it| format!("`start`: {it}"))?;

        setup.inputs(0);
        setup.every(Duration::from_secs(60));
        if cursor.is_some() {
            setup.stateful();
        }
        let Config { start, timeout, .. } = config;
        Ok(Self { endpoint, items, cursor, start, key, timeout, document, empty_pages: 0 })
    }

    fn process(&mut self, _: Record) -> Result {
        Err(Error::invalid("`poll` is a source, and takes no records"))
    }

    fn tick(&mut self, tick: Record) -> Result {
        let stored = self.cursor.as_ref().and_then(|_| Place::stored(tick));
        let place = stored.unwrap_or_else(|| Place::at(self.start.clone()));
        let response = self.fetch(tick, &place.cursor)?;
        let answer = body::load(&response, &mut self.document)?;
        let mut items = Vec::new();
        // A server may say with an empty body that it has nothing.
        if !response.body().is_empty() {
            self.items.run(&mut self.document, answer, &mut items).or_invalid("items")?;
        }
        let next = self.next_cursor(answer)?.filter(|next| *next != place.cursor);
        if let Some(next) = &next {
            // Once stored, a cursor that cannot be sent would fail every later round.
            request(&self.endpoint, next, &mut self.document).or_invalid(CURSOR)?;
        }

        let (mut given, mut same_page) = (place.given(), Place::at(place.cursor.clone()));
        let (mut content, mut has_news) = (Vec::new(), false);
        for item in items {
            content.clear();
            self.document.write(item, Format::Json, &mut content);
            if !given.take(same_page.add(&content)) {
                self.emit(tick, item, &content)?;
                has_news = true;
            }
        }

        self.empty_pages = if has_news || next.is_none() { 0 } else { self.empty_pages + 1 };
        if self.empty_pages == MAX_EMPTY_PAGES {
            self.empty_pages = 0;
        } else if next.is_some() {
            tick.tick_again();
        }
        // An empty page keeps what is known of it, in case the server only had nothing to say this time.
        let later = next.map(Place::at).or(same_page.has_items().then_some(same_page));
        if let Some(later) = later.filter(|later| self.cursor.is_some() && *later != place) {
            later.store(tick);
        }
        Ok(())
    }
}

impl Poll {
    fn fetch(&mut self, tick: Record, cursor: &str) -> Result<Response<Vec<u8>>> {
        let request = request(&self.endpoint, cursor, &mut self.document)?;
        let (session, server) = (tick.session(), server_of(request.uri()));
        let mut requests = InFlight::new();
        let timeout = timeout_within(self.timeout, session.time_left());
        requests.start((), request.map(|()| Vec::new()), timeout);
        let (_, outcome) = requests.next_answer().expect("one request was started");
        let answer = accepted(&server, outcome).map_err(|trouble| {
            if let Trouble::Outage { reason, rest: Some(rest) } = &trouble {
                session.yield_for(Some(*rest), reason);
            }
            trouble.into_error()
        })?;
        tick.report_receive(&server);
        let (head, body) = answer.into_parts();
        Ok(Response::from_parts(head, body?))
    }

    fn next_cursor(&mut self, answer: Value) -> Result<Option<String>> {
        let Some(filter) = self.cursor.as_ref().filter(|_| !self.document.is_null(answer)) else {
            return Ok(None);
        };
        let value = filter.at_most_one(&mut self.document, answer).or_invalid(CURSOR)?;
        let text = value.and_then(|value| self.document.to_text(value));
        let text = text.map(|text| String::from_utf8_lossy(&text).into_owned());
        Ok(text.filter(|text| !text.is_empty() && text != "false"))
    }

    fn emit(&mut self, tick: Record, item: Value, content: &[u8]) -> Result {
        let output = tick.emit(SUCCESS, content);
        if let Some(filter) = &self.key
            && let Some(key) = filter.at_most_one(&mut self.document, item).or_invalid("key")?
            && let Some(key) = self.document.to_text(key)
        {
            output.set_key(key);
        }
        Ok(())
    }
}

fn request(endpoint: &Endpoint, cursor: &str, document: &mut Document) -> Result<Request<()>> {
    let named = |_: &str| Some(cursor);
    endpoint.request(&mut Source { named: &named, document, content: Value::NULL })
}

headrace_sdk::export!(Poll as "poll");
