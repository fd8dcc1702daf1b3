//! The `values` of a window: what the flow asks for, and what one record adds to them.

use headrace_agenda::keys;
use headrace_filter::{Document, Filter, Format, Value};
use headrace_sdk::{Error, Map, Result};

use crate::decimal::{Decimal, Unfit};
use crate::summary::{Candidate, Rank};

const MOST_IN_TOP: usize = 10_000;
/// A longer value of `distinct` is kept as its hash.
const LONGEST_MEMBER: usize = 64;
/// The most characters of a value that a message quotes.
const LONGEST_QUOTE: usize = 60;
const FORMS: &str = "`count`, `top(N; FILTER)`, or one of `count`, `sum`, `min`, `max`, `mean`, `first`, `last` and \
                     `distinct` with a filter, as in `sum(.cents)`";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    First,
    Last,
    Distinct,
    Top(usize),
}

/// Stands in state for a value's definition. So a flow can rename, reorder, add and remove values while windows are
/// open.
pub type Tag = [u8; 4];

pub struct Definition {
    pub name: String,
    /// The name as JSON.
    pub quoted_name: String,
    pub function: Function,
    pub tag: Tag,
    /// As the flow writes it.
    text: String,
    /// Only `count` can do without.
    filter: Option<Filter>,
}

/// What a record adds to one value.
pub enum Sample {
    One,
    Term(Decimal),
    Rank(Rank),
    /// The rank, for `top`, and the value that is kept if the record is chosen.
    Candidate(Option<Rank>, Value),
    /// A value of `distinct`, behind its definition's tag.
    Member(Vec<u8>),
}

pub struct Values(pub Vec<Definition>);

impl Values {
    /// `shape` goes into the tags, so that nothing which windows of another shape have left in state is counted.
    pub fn new(Map(entries): Map, shape: &str) -> Result<Self, String> {
        let define = |(name, text): (String, String)| Definition::new(name, text.trim(), shape);
        entries.into_iter().map(define).collect::<Result<_, _>>().map(Self)
    }

    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.0.iter().filter_map(|definition| definition.filter.as_ref())
    }

    /// Whether some value breaks ties by the records' origins.
    pub fn need_origins(&self) -> bool {
        self.0
            .iter()
            .any(|it| matches!(it.function, Function::First | Function::Last | Function::Top(_)))
    }
}

impl Definition {
    fn new(name: String, text: &str, shape: &str) -> Result<Self, String> {
        let property = format!("values.{name}");
        if ["key", "start", "end"].contains(&name.as_str()) {
            return Err(format!(
                "`{property}`: every window has its own `{name}`, so choose another name"
            ));
        }
        let unknown = || format!("`{property}` is `{text}`, but must be {FORMS}");
        let (word, mut code) = match text.split_once('(') {
            Some((word, rest)) => {
                (word.trim_end(), Some(rest.strip_suffix(')').ok_or_else(unknown)?))
            }
            None => (text, None),
        };
        let function = match (word, code) {
            (_, Some(code)) if code.trim().is_empty() => return Err(unknown()),
            ("count", _) => Function::Count,
            ("sum", Some(_)) => Function::Sum,
            ("mean", Some(_)) => Function::Mean,
            ("min", Some(_)) => Function::Min,
            ("max", Some(_)) => Function::Max,
            ("first", Some(_)) => Function::First,
            ("last", Some(_)) => Function::Last,
            ("distinct", Some(_)) => Function::Distinct,
            ("top", Some(arguments)) => {
                let (count, by) = arguments.split_once(';').ok_or_else(unknown)?;
                code = Some(by);
                let count = count.trim().parse().ok().filter(|it| (1..=MOST_IN_TOP).contains(it));
                Function::Top(count.ok_or_else(|| {
                    format!("`{property}`: the N of `top` must be a number from 1 to {MOST_IN_TOP}")
                })?)
            }
            _ => return Err(unknown()),
        };
        let filter = code.map(|code| Filter::of_property(&property, code)).transpose()?;
        let hash = keys::hash(format!("{shape}\n{text}").as_bytes());
        let tag = *hash.first_chunk().expect("a hash is longer than a tag");
        let quoted_name = serde_json::Value::from(name.as_str()).to_string();
        Ok(Self { name, quoted_name, function, tag, text: text.to_owned(), filter })
    }
}

/// Runs the filters on one record at a time. It changes no window, so a record that fails counts nowhere.
pub struct Sampler {
    pub document: Document,
    /// The last record's samples, each with the index of its definition.
    pub samples: Vec<(usize, Sample)>,
    outputs: Vec<Value>,
}

/// The record that the sampler has last run on.
#[derive(Clone, Copy)]
pub struct Sampled<'a> {
    pub document: &'a Document,
    pub time: i64,
    pub origin: &'a [u8],
}

impl Sampled<'_> {
    pub fn candidate(self, rank: Option<Rank>, kept: Value) -> Candidate {
        let mut json = Vec::new();
        self.document.write(kept, Format::Json, &mut json);
        Candidate { rank, time: self.time, origin: self.origin.to_vec(), json }
    }
}

impl Sampler {
    pub fn new(values: &Values) -> Self {
        Self { document: Document::new(values.filters()), samples: Vec::new(), outputs: Vec::new() }
    }

    /// `content` is the record's, in the sampler's document.
    pub fn run(&mut self, values: &Values, content: Value) -> Result {
        self.samples.clear();
        for (index, definition) in values.0.iter().enumerate() {
            self.run_one(index, definition, content).map_err(|error| {
                error.context(format_args!("`values.{}: {}`", definition.name, definition.text))
            })?;
        }
        Ok(())
    }

    fn run_one(&mut self, index: usize, definition: &Definition, content: Value) -> Result {
        let Some(filter) = &definition.filter else {
            self.samples.push((index, Sample::One));
            return Ok(());
        };
        self.outputs.clear();
        if let Function::Top(_) = definition.function {
            self.outputs.extend(filter.at_most_one(&mut self.document, content)?);
        } else {
            filter.run(&mut self.document, content, &mut self.outputs)?;
        }
        for &value in &self.outputs {
            if !self.document.is_null(value) {
                self.samples.push((index, sample(&self.document, definition, value, content)?));
            }
        }
        Ok(())
    }
}

fn sample(
    document: &Document,
    definition: &Definition,
    value: Value,
    content: Value,
) -> Result<Sample> {
    Ok(match definition.function {
        Function::Count => Sample::One,
        Function::Sum | Function::Mean => Sample::Term(term(document, value)?),
        Function::Min | Function::Max => Sample::Rank(rank(document, value)?),
        Function::First | Function::Last => Sample::Candidate(None, value),
        Function::Top(_) => Sample::Candidate(Some(rank(document, value)?), content),
        Function::Distinct => Sample::Member(member(document, definition.tag, value)),
    })
}

/// A number, or a string that holds one, as the fields of CSV do.
fn number(document: &Document, value: Value) -> Result<Decimal, Unfit> {
    match document.as_number(value) {
        Some(digits) => Decimal::parse(digits),
        None => Decimal::parse(document.as_string(value).ok_or(Unfit::NotANumber)?.trim_ascii()),
    }
}

fn term(document: &Document, value: Value) -> Result<Decimal> {
    number(document, value).map_err(|unfit| {
        let cause = match unfit {
            Unfit::NotANumber => {
                "is not a number, so it cannot be summed; convert it in the filter, or make it \
                                  null to skip it"
            }
            Unfit::OutOfRange => "has too many digits to be summed",
        };
        Error::invalid(format!("{} {cause}", quote(document, value)))
    })
}

fn rank(document: &Document, value: Value) -> Result<Rank> {
    let unfit = match number(document, value) {
        Ok(number) => return Ok(Rank::Number(number)),
        Err(unfit) => unfit,
    };
    let cause = match (unfit, document.as_string(value)) {
        (_, Some(text)) => return Ok(Rank::Text(String::from_utf8_lossy(&text).into_owned())),
        (Unfit::OutOfRange, None) => "has too many digits to be compared",
        (Unfit::NotANumber, None) => {
            "is neither a number nor a string, so it cannot be compared; convert it in the filter, or make it \
             null to skip it"
        }
    };
    Err(Error::invalid(format!("{} {cause}", quote(document, value))))
}

fn member(document: &Document, tag: Tag, value: Value) -> Vec<u8> {
    let mut member = Vec::with_capacity(32);
    member.extend(tag);
    match document.as_number(value).and_then(|digits| Decimal::parse(digits).ok()) {
        Some(number) => number.write_shortest(&mut member),
        None => document.write_sorted(value, &mut member),
    }
    if member.len() > LONGEST_MEMBER {
        // No JSON text starts with a zero byte.
        return [&tag[..], &[0], &keys::hash(&member)].concat();
    }
    member
}

/// The tag at the start of a [`Sample::Member`].
pub fn tag_of(member: &[u8]) -> Tag {
    *member.first_chunk().expect("a member starts with its tag")
}

fn quote(document: &Document, value: Value) -> String {
    let mut json = Vec::new();
    document.write(value, Format::Json, &mut json);
    let json = String::from_utf8_lossy(&json);
    match json.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", &json[..end]),
        None => json.into_owned(),
    }
}
