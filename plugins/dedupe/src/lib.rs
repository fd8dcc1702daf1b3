//! The bundled `dedupe` plugin.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use headrace_filter::{Document, Filter, Format};
use headrace_sdk::{
    Context, Record, Refusal, Relationship, Result, SUCCESS, Session, SessionProcessor, Setup,
};
use sha2::{Digest, Sha256};

/// A longer key is stored as its hash.
const LONGEST_KEY: usize = 256;
/// Starts a hashed key. No JSON text starts with it.
const HASHED: u8 = 0;

headrace_sdk::properties! {
    /// Sends the first record with each key to `success`, and later ones to `duplicate`.
    ///
    /// Keys are remembered for each lane, so on Kafka equal records must share a partition. They are compared as
    /// JSON text: `1` and `"1"` differ. A record whose key is `null` or missing is `invalid`. Tombstones go to
    /// `success`.
    ///
    /// ```yaml
    /// plugin: dedupe
    /// with: {key: .id, window: 1h}
    /// drop: [duplicate]
    /// ```
    struct Config {
        /// A jq filter that gives a record's key, such as `.id` or `[.user, .day]`.
        key: String,
        /// How long a key is remembered, from its first record. Duplicates do not extend it.
        window: Duration = "1h",
        /// With `text`, the content is one string, and need not be JSON.
        input: Format = "json",
    }
}

struct Dedupe {
    key: Filter,
    window: Duration,
    input: Format,
    duplicate: Relationship,
    document: Document,
    /// The keys of one batch, end to end.
    keys: Vec<u8>,
}

impl SessionProcessor for Dedupe {
    type Config = Config;

    fn new(Config { key, window, input }: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        if window.is_zero() {
            return Err("`window` must be longer than 0".into());
        }
        setup.stateful();
        let key = Filter::of_property("key", &key)?;
        let (duplicate, document) = (setup.relationship("duplicate"), Document::new([&key]));
        Ok(Self { key, window, input, duplicate, document, keys: Vec::new() })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        self.keys.clear();
        // Tombstones are in the list too, with no key, so that they keep their place among the outputs.
        let mut records = Vec::with_capacity(session.offered());
        for record in session.records() {
            if record.is_tick() {
                record.settle();
            } else if record.is_tombstone() {
                records.push((record, None));
            } else {
                match self.append_key(record) {
                    Ok(key) => records.push((record, Some(key))),
                    Err(error) => record.fail(error),
                }
            }
        }

        let state = session.state();
        let stored =
            state.get_many(records.iter().filter_map(|(_, key)| Some(&self.keys[key.clone()?])));
        let mut stored = stored.iter();
        let mut in_batch = HashSet::with_capacity_and_hasher(
            records.len(),
            foldhash::fast::RandomState::default(),
        );
        for (record, key) in records {
            let mut to = SUCCESS;
            if let Some(key) = key.map(|key| &self.keys[key]) {
                if stored.next().flatten().is_none() && in_batch.insert(key) {
                    state.put_expiring(record, key, [], self.window);
                } else {
                    to = self.duplicate;
                }
            }
            record.transfer(to);
            record.settle();
        }
        Ok(())
    }
}

impl Dedupe {
    fn append_key(&mut self, record: Record) -> Result<Range<usize>> {
        let document = &mut self.document;
        let input = document.load(record, self.input)?;
        let key = self.key.at_most_one(document, input).or_invalid("key")?;
        let key = key
            .filter(|&key| !document.is_null(key))
            .or_invalid("the record's key is null or missing")?;
        let start = self.keys.len();
        document.write_exact(key, &mut self.keys);
        if self.keys.len() - start > LONGEST_KEY {
            let hash = Sha256::digest(&self.keys[start..]);
            self.keys.splice(start.., [HASHED].into_iter().chain(hash));
        }
        Ok(start..self.keys.len())
    }
}

headrace_sdk::export!(Dedupe as "dedupe");
