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
    /// Keys are compared as JSON text with the members of objects sorted, so `1` and `"1"` differ. A record is `invalid`
    /// if its key is missing or `null`, or is an array or object with nothing but nulls in it.
    ///
    /// Keys are remembered for each lane, so a node that Kafka or several sources feed needs `partition-by`. With the
    /// key's filter there, duplicates meet wherever they were read. `partition-by: lane` costs less and keeps all order,
    /// and is enough if equal records always share a partition.
    ///
    /// Tombstones go to `success`. They have no content for a `partition-by` filter to read, so give it a way to place
    /// them, as in `.id // $key`.
    ///
    /// ```yaml
    /// plugin: dedupe
    /// partition-by: .id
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
    /// The two forms of one record's key, before they are hashed.
    sorted: Vec<u8>,
    as_read: Vec<u8>,
}

/// What a record is within its batch.
enum Entry {
    Tombstone,
    /// No earlier record of the batch is known to have its key.
    First(Key),
    Repeat,
}

impl Entry {
    fn first(&self) -> Option<&Key> {
        if let Self::First(key) = self { Some(key) } else { None }
    }
}

/// Where a record's key is in [`Dedupe::keys`].
struct Key {
    sorted: Range<usize>,
    /// The key with the record's order of members and spelling of numbers, if that is another text. Release 0.1.0
    /// stored keys in this form, so it is looked up too, and never written.
    as_read: Option<Range<usize>>,
}

impl Key {
    fn forms(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::once(self.sorted.clone()).chain(self.as_read.clone())
    }
}

impl SessionProcessor for Dedupe {
    type Config = Config;

    fn new(Config { key, window, input }: Config, setup: &mut Setup) -> Result<Self, Refusal> {
        if window.is_zero() {
            return Err("`window` must be longer than 0".into());
        }
        setup.stateful();
        setup.partitioned();
        let key = Filter::of_property("key", &key)?;
        let (duplicate, document) = (setup.relationship("duplicate"), Document::new([&key]));
        let (keys, sorted, as_read) = Default::default();
        Ok(Self { key, window, input, duplicate, document, keys, sorted, as_read })
    }

    fn on_trigger(&mut self, session: &Session) -> Result {
        self.keys.clear();
        // Tombstones are in the list too, so that they keep their place among the outputs.
        let mut records = Vec::with_capacity(session.offered());
        for record in session.records() {
            if record.is_tick() {
                record.settle();
            } else if record.is_tombstone() {
                records.push((record, Entry::Tombstone));
            } else {
                match self.append_key(record) {
                    Ok(key) => records.push((record, Entry::First(key))),
                    Err(error) => record.fail(error),
                }
            }
        }

        // Only the first record with each key needs a lookup.
        let mut in_batch = HashSet::with_capacity_and_hasher(
            records.len(),
            foldhash::fast::RandomState::default(),
        );
        for (_, entry) in &mut records {
            if matches!(entry, Entry::First(key) if !in_batch.insert(&self.keys[key.sorted.clone()]))
            {
                *entry = Entry::Repeat;
            }
        }

        let state = session.state();
        let forms = records.iter().filter_map(|(_, entry)| entry.first()).flat_map(Key::forms);
        let stored = state.get_many(forms.map(|form| &self.keys[form]));
        let mut stored = stored.iter();
        for (record, entry) in records {
            let is_duplicate = match entry {
                Entry::Tombstone => false,
                Entry::Repeat => true,
                Entry::First(key) => {
                    let is_known = stored.by_ref().take(key.forms().count()).flatten().count() > 0;
                    if !is_known {
                        state.put_expiring(record, &self.keys[key.sorted], [], self.window);
                    }
                    is_known
                }
            };
            record.transfer(if is_duplicate { self.duplicate } else { SUCCESS });
            record.settle();
        }
        Ok(())
    }
}

impl Dedupe {
    fn append_key(&mut self, record: Record) -> Result<Key> {
        let document = &mut self.document;
        let input = document.load(record, self.input)?;
        let key = self.key.at_most_one(document, input).or_invalid("key")?;
        let key = key
            .filter(|&key| !document.is_blank(key))
            .or_invalid("the record's key is null or missing, or has nothing but nulls in it")?;
        self.sorted.clear();
        document.write_sorted(key, &mut self.sorted);
        let sorted = append(&mut self.keys, &self.sorted);
        // A string, as most keys are, has only one form.
        if self.sorted.starts_with(b"\"") {
            return Ok(Key { sorted, as_read: None });
        }
        self.as_read.clear();
        document.write_as_read(key, &mut self.as_read);
        let as_read = (self.as_read != self.sorted).then(|| append(&mut self.keys, &self.as_read));
        Ok(Key { sorted, as_read })
    }
}

/// Appends the key, or its hash if it is long, and returns where that is.
fn append(keys: &mut Vec<u8>, key: &[u8]) -> Range<usize> {
    let start = keys.len();
    if key.len() > LONGEST_KEY {
        keys.push(HASHED);
        keys.extend(Sha256::digest(key));
    } else {
        keys.extend_from_slice(key);
    }
    start..keys.len()
}

headrace_sdk::export!(Dedupe as "dedupe");
