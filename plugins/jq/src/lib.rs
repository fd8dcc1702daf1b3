//! The bundled `jq` plugin.

mod branches;

use headrace_filter::{Document, Filter, Format, Value};
use headrace_sdk::{Context, Map, Output, Processor, Record, Refusal, Result, SUCCESS, Setup};

use branches::Branches;

/// The headers in which Confluent's serializers name the schemas of a key and of a content. Their deserializers trust
/// them, and could read other bytes as wrong values with no error.
const KEY_SCHEMA: &str = "__key_schema_id";
const CONTENT_SCHEMA: &str = "__value_schema_id";

headrace_sdk::choices! {
    enum Tombstones {
        Pass = "pass",
        Filter = "filter",
    }
}

headrace_sdk::properties! {
    /// Transforms, filters or splits JSON records with a jq filter.
    ///
    /// Each output of the filter is a record on `success`, written as by `jq -c`. No output drops the record, several
    /// split it, and an error makes it `invalid`. The output `tombstone` is a record with null content.
    ///
    /// In `key`, `timestamp`, `headers` and `attributes`, `.` is the output, and `$input` is the record's content. A
    /// string is set as it is and another value as JSON; `null` removes, and `empty` changes nothing.
    ///
    /// The language is jq 1.8. [Filters](filters.md) lists the variables and functions that Headrace adds to it.
    ///
    /// ```yaml
    /// plugin: jq
    /// with:
    ///   filter: 'select(.amount > 0) | {id, user: .user.id, amount}'
    ///   key: .user
    ///   attributes: {country: $input.user.country}
    /// ```
    struct Config {
        /// The filter for the content. Without one, the content stays byte for byte as it is.
        filter: Option<String>,
        /// A filter for each output's key.
        key: Option<String>,
        /// A filter for each output's timestamp, in milliseconds since 1970.
        timestamp: Option<String>,
        /// Header names, and a filter for each. It replaces all the headers of that name.
        headers: Map,
        /// Attribute names, and a filter for each.
        attributes: Map,
        /// With `text`, the content is one string, and need not be JSON.
        input: Format = "json",
        /// With `text`, an output that is a string is written without quotes, as by `jq -r`.
        output: Format = "json",
        /// Whether tombstones pass unchanged, or go through the filters as `null`.
        tombstones: Tombstones = "pass",
    }
}

struct Jq {
    content: Option<Filter>,
    edits: Edits,
    input: Format,
    output: Format,
    tombstones: Tombstones,
    document: Document,
    values: Vec<Value>,
}

/// The filters for all of an output but its content.
struct Edits {
    key: Option<Filter>,
    timestamp: Option<Filter>,
    headers: Vec<(String, Filter)>,
    attributes: Vec<(String, Filter)>,
}

impl Processor for Jq {
    type Config = Config;
    const TOMBSTONES: bool = true;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        let optional = |name, code: Option<String>| {
            code.map(|code| Filter::of_property(name, &code)).transpose()
        };
        let content = optional("filter", config.filter)?;
        let edits = Edits {
            key: optional("key", config.key)?,
            timestamp: optional("timestamp", config.timestamp)?,
            headers: Filter::of_map("headers", config.headers)?,
            attributes: Filter::of_map("attributes", config.attributes)?,
        };
        if content.is_none() && edits.filters().next().is_none() {
            return Err("there is nothing to do: give `filter`, `key`, `timestamp`, `headers` or `attributes`".into());
        }
        let document = Document::new(content.iter().chain(edits.filters()));
        let Config { input, output, tombstones, .. } = config;
        Ok(Self { content, edits, input, output, tombstones, document, values: Vec::new() })
    }

    fn process(&mut self, record: Record) -> Result {
        if self.tombstones == Tombstones::Pass && record.is_tombstone() {
            record.transfer(SUCCESS);
            return Ok(());
        }
        let document = &mut self.document;
        let input = document.load(record, self.input)?;
        let Some(filter) = &self.content else {
            return self.edits.apply(document, input, record, record.transfer(SUCCESS), false);
        };
        self.values.clear();
        let branches = Branches::of(record, document);
        let marks = match &branches {
            Some(branches) => {
                filter.run_marked(document, input, &branches.marks, &mut self.values)?
            }
            None => filter.run(document, input, &mut self.values).map(|()| Vec::new())?,
        };
        for (index, &value) in self.values.iter().enumerate() {
            let output = document.emit(record, value, self.output);
            if let Some(branches) = &branches {
                branches.put_in(output, &marks[index], document)?;
            }
            // JSON says for itself what its values are, so its schema can only accept or refuse what a filter makes
            // of it. Content that is read as text may be Avro or Protobuf.
            let has_stale_schema = self.input == Format::Text
                && record.header(CONTENT_SCHEMA).is_some()
                && (self.output == Format::Json
                    || document.to_text(value).as_deref() != Some(record.content()));
            self.edits.apply(
                document,
                if value == Value::TOMBSTONE { Value::NULL } else { value },
                record,
                output,
                has_stale_schema,
            )?;
        }
        Ok(())
    }
}

impl Edits {
    fn filters(&self) -> impl Iterator<Item = &Filter> {
        let named = self.headers.iter().chain(&self.attributes).map(|(_, filter)| filter);
        self.key.iter().chain(&self.timestamp).chain(named)
    }

    /// `has_stale_schema` says that the record's header names a schema which does not describe the output's content.
    fn apply(
        &self,
        document: &mut Document,
        value: Value,
        record: Record,
        output: Output,
        has_stale_schema: bool,
    ) -> Result {
        let mut stale = Vec::new();
        if has_stale_schema {
            stale.push(CONTENT_SCHEMA);
        }
        if let Some(filter) = &self.key
            && let Some(key) = filter.at_most_one(document, value).or_invalid("key")?
        {
            let key = document.to_text(key);
            if record.header(KEY_SCHEMA).is_some() && key.as_deref() != record.key() {
                stale.push(KEY_SCHEMA);
            }
            match key {
                Some(key) => output.set_key(key),
                None => output.remove_key(),
            };
        }
        if let Some(filter) = &self.timestamp
            && let Some(timestamp) = filter.at_most_one(document, value).or_invalid("timestamp")?
        {
            output.set_timestamp(
                document.to_text(timestamp).map(|text| milliseconds(&text)).transpose()?,
            );
        }
        if !self.headers.is_empty() || !stale.is_empty() {
            self.set_headers(document, value, record, output, &stale)?;
        }
        for (name, filter) in &self.attributes {
            if let Some(attribute) =
                filter.at_most_one(document, value).or_invalid(format_args!("attribute {name}"))?
            {
                match document.to_text(attribute) {
                    Some(text) => output.set_attribute(name, String::from_utf8_lossy(&text)),
                    None => output.remove_attribute(name),
                };
            }
        }
        Ok(())
    }

    fn set_headers(
        &self,
        document: &mut Document,
        value: Value,
        record: Record,
        output: Output,
        stale: &[&str],
    ) -> Result {
        let inherited = record
            .headers()
            .map(|(name, value)| (String::from_utf8_lossy(name), value.map(Vec::from)));
        let mut headers: Vec<_> = inherited.filter(|(name, _)| !stale.contains(&&**name)).collect();
        for (name, filter) in &self.headers {
            if let Some(header) =
                filter.at_most_one(document, value).or_invalid(format_args!("header {name}"))?
            {
                headers.retain(|(known, _)| known != name);
                headers.extend(
                    document.to_text(header).map(|text| (name.into(), Some(text.into_owned()))),
                );
            }
        }
        output.set_headers(headers);
        Ok(())
    }
}

fn milliseconds(text: &[u8]) -> Result<i64> {
    let text = String::from_utf8_lossy(text);
    let number = text.parse::<f64>().ok().filter(|number| (0.0..9e15).contains(number));
    Ok(number
        .or_invalid(format_args!("timestamp: {text} is not a number of milliseconds since 1970"))?
        .round() as i64)
}

headrace_sdk::export!(Jq as "jq");
