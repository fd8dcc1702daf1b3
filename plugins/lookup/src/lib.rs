//! The bundled `lookup` plugin.

use std::ops::Range;

use headrace_filter::{Document, Filter, Format, Value};
use headrace_sdk::{
    Context, Error, Record, Refusal, Relationship, Result, SUCCESS, Session, SessionProcessor,
    Setup,
};

/// The rows of several records are read in one call to the host. Such a group starts with one record, and doubles up to
/// this many for as long as it has few bytes.
const LARGEST_GROUP: usize = 16;
const FEW_BYTES: usize = 64 << 10;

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
    /// The keys and the outputs of a group, without their rows.
    prepared: Vec<u8>,
}

/// Where a record's parts are in [`Lookup::prepared`].
struct Places {
    key: Range<usize>,
    before_row: Range<usize>,
    after_row: Range<usize>,
}

impl SessionProcessor for Lookup {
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
        Ok(Self { config, filter, unmatched, document, prepared: Vec::new() })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        let (mut group, mut size) = (Vec::new(), 1);
        while session.peek().is_some() {
            self.prepared.clear();
            group.extend(session.records().take(size).map(|record| (record, self.prepare(record))));
            let keys = group.iter().filter_map(|(_, places)| places.as_ref().ok()?.as_ref());
            let rows = session
                .table(&self.config.table)
                .get_many(keys.map(|it| &self.prepared[it.key.clone()]));
            let bytes = self.prepared.len() + rows.iter().flatten().map(<[u8]>::len).sum::<usize>();
            size = if bytes <= FEW_BYTES { LARGEST_GROUP.min(2 * size) } else { 1 };

            let mut rows = rows.iter();
            for (record, places) in group.drain(..) {
                record.finish(places.and_then(|places| match places {
                    Some(places) => self.emit(record, places, rows.next().flatten()),
                    None if record.is_tick() => Ok(()),
                    None => {
                        record.transfer(SUCCESS);
                        Ok(())
                    }
                }));
            }
        }
        Ok(())
    }
}

impl Lookup {
    /// Writes the record's key, and its output without the row. A tick or a tombstone has neither.
    fn prepare(&mut self, record: Record) -> Result<Option<Places>> {
        if record.is_tick() || record.is_tombstone() {
            return Ok(None);
        }
        let Self { config, document, prepared, .. } = self;
        let (input, start) = (document.load(record, Format::Json)?, prepared.len());
        let row = document.write_around_member(input, &config.into, prepared);
        let row = row.or_invalid("the record is not a JSON object, so it cannot take a row")?;
        let value = self.filter.at_most_one(document, input).or_invalid("key")?;
        let value = value.filter(|&value| !document.is_blank(value)).or_invalid(format_args!(
            "`key: {}` is null or missing, or has nothing but nulls in it",
            config.key.trim()
        ))?;
        let end = prepared.len();
        document.write_key(value, prepared);
        Ok(Some(Places { key: end..prepared.len(), before_row: start..row, after_row: row..end }))
    }

    fn emit(&mut self, record: Record, places: Places, row: Option<&[u8]>) -> Result {
        let Self { config, document, prepared, .. } = self;
        document.load_content(None, Format::Json)?;
        let row = match (row, config.missing) {
            (Some(row), _) => document.add(row, config.row).map_err(|error| {
                error.context(format_args!(
                    "the row in `{}` is not JSON; decode it before the table, or set `row: text`",
                    config.table
                ))
            })?,
            (None, Missing::Keep) => Value::NULL,
            (None, Missing::Retry) if !is_last_attempt(record, config.node_attempts) => {
                let (table, key) = (&config.table, String::from_utf8_lossy(&prepared[places.key]));
                return Err(Error::transient(format!("`{table}` has no row for the key {key:?}")));
            }
            (None, _) => {
                record.transfer(self.unmatched);
                return Ok(());
            }
        };
        record.emit_with(SUCCESS, |out| {
            out.extend_from_slice(&prepared[places.before_row]);
            document.write(row, Format::Json, out);
            out.extend_from_slice(&prepared[places.after_row]);
            Ok(())
        })?;
        Ok(())
    }
}

fn is_last_attempt(record: Record, last: Option<u32>) -> bool {
    last.is_some_and(|last| last > 0 && record.attempts() >= last - 1)
}

headrace_sdk::export!(Lookup as "lookup");
