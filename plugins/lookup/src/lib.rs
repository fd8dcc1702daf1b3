//! The bundled `lookup` plugin.

use headrace_filter::{Document, Filter, Format, Value};
use headrace_sdk::{Context, Error, Processor, Record, Refusal, Relationship, Result, Setup};

headrace_sdk::choices! {
    enum Missing {
        Unmatched = "unmatched",
        Retry = "retry",
        Keep = "keep",
    }
}

headrace_sdk::properties! {
    /// Adds a row of a [table](tables.md) to each record, which must be a JSON object.
    ///
    /// A record whose key has no row goes to `unmatched`, unchanged. A key that is a string is compared as it is, and
    /// any other as JSON with its members sorted, so `7` finds the row of `"7"`. A record is `invalid` if its key is
    /// missing or `null`, or has nothing but nulls in it. Tombstones go to `success`.
    ///
    /// ```yaml
    /// plugin: lookup
    /// allow: {tables: [customers]}
    /// with: {table: customers, key: .customer_id, into: customer}
    /// drop: [unmatched]
    /// ```
    struct Config {
        /// The table, which the node's `allow.tables` must name.
        table: String,
        /// A jq filter that gives the key of the row, such as `.customer_id`. `$key` is the record's own key.
        key: String,
        /// The name of the member that gets the row. A member of that name is replaced.
        into: String,
        /// With `retry`, a miss is `transient`, and goes to `unmatched` only at the record's last attempt. With `keep`,
        /// the record goes to `success` with `null` for the row.
        missing: Missing = "unmatched",
        /// With `text`, a row is added as one string, and need not be JSON.
        row: Format = "json",
        /// The attempt that is the last, or 0 for none. Leave it out, and the host gives the node's `attempts`.
        node_attempts: Option<u32>,
    }
}

struct Lookup {
    config: Config,
    filter: Filter,
    unmatched: Relationship,
    document: Document,
    /// The key of the record at hand.
    key: Vec<u8>,
}

impl Processor for Lookup {
    type Config = Config;

    fn new(config: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        if config.into.is_empty() || config.into.starts_with('.') {
            return Err(
                "`into` is the name of a member, such as `customer`, and not a filter".into()
            );
        }
        setup.table(&config.table);
        let filter = Filter::of_property("key", &config.key)?;
        let (unmatched, document) = (setup.relationship("unmatched"), Document::new([&filter]));
        Ok(Self { config, filter, unmatched, document, key: Vec::new() })
    }

    fn process(&mut self, record: Record) -> Result {
        let Self { config, document, key, .. } = self;
        let input = document.load(record, Format::Json)?;
        if document.members(input).is_none() {
            return Err(Error::invalid("the record is not a JSON object, so it cannot take a row"));
        }
        let value = self.filter.at_most_one(document, input).or_invalid("key")?;
        let value = value.filter(|&value| !document.is_blank(value)).or_invalid(format_args!(
            "`key: {}` is null or missing, or has nothing but nulls in it",
            config.key.trim()
        ))?;
        key.clear();
        document.write_key(value, key);

        let row = match (record.session().table(&config.table).get(&key), config.missing) {
            (Some(row), _) => document.add(&row, config.row).map_err(|error| {
                error.context(format_args!(
                    "the row in `{}` is not JSON; decode it before the table, or set `row: text`",
                    config.table
                ))
            })?,
            (None, Missing::Keep) => Value::NULL,
            (None, Missing::Retry) if !is_last_attempt(record, config.node_attempts) => {
                let (table, key) = (&config.table, String::from_utf8_lossy(key));
                return Err(Error::transient(format!("`{table}` has no row for the key {key:?}")));
            }
            (None, _) => {
                record.transfer(self.unmatched);
                return Ok(());
            }
        };
        let output = document.with_member(input, &config.into, row);
        document.emit(record, output.or_invalid("the record is not a JSON object")?, Format::Json);
        Ok(())
    }
}

fn is_last_attempt(record: Record, last: Option<u32>) -> bool {
    last.is_some_and(|last| last > 0 && record.attempts() >= last - 1)
}

headrace_sdk::export!(Lookup as "lookup");
