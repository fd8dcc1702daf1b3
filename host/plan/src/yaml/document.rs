//! Reads a file into a tree, and shows problems at their place in it.
//!
//! Nobody knows which values of a faulty file are secret: a misspelled `password` is still a
//! password. So a snippet shows keys, and only the one value that its message quotes anyway.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{
    Error, Location, MessageFormatter, NonFiniteFloatPolicy, Spanned, UserMessageFormatter,
};

use super::{Entry, Node, Problem, Value};

const MAX_FILE: u64 = 16 * 1024 * 1024;
const ELIDED: &str = "…";

pub struct Document {
    name: String,
    text: String,
    /// The bytes that a snippet leaves out, in order.
    values: Vec<Range<usize>>,
}

impl Document {
    pub fn read(path: &Path) -> anyhow::Result<(Self, Node)> {
        Self::parse(&path.display().to_string(), &read_text(path)?)
    }

    pub fn parse(name: &str, text: &str) -> anyhow::Result<(Self, Node)> {
        // YAML reads all three line ends alike, and so must whatever counts lines.
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let mut document = Self { name: name.into(), text: text.into(), values: Vec::new() };
        let options = serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            reject_unsupported_tags: true,
            leading_zero_numbers_as_strings: true,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        };
        let root = serde_saphyr::from_str_with_options::<Spanned<Raw>>(text, options)
            .map_err(|error| syntax_problem(&error, text))
            .and_then(|root| document.node(root, &(0..0)));
        document.values.sort_by_key(|span| span.start);
        document.values.dedup();
        match root {
            Ok(root) => Ok((document, root)),
            Err(problem) => {
                // With no tree to tell keys from values, show no more than the line's first key.
                let line = line_at(text, problem.span.as_ref().map_or(0, |span| span.start));
                let rest = line.start + leading_key(&text[line.clone()])..line.end;
                document.values = Vec::from_iter((!rest.is_empty()).then_some(rest));
                Err(document.explain(&problem))
            }
        }
    }

    /// The problem with its file, line, column and a snippet, as rustc would show it.
    pub fn explain(&self, problem: &Problem) -> anyhow::Error {
        let mut lines = vec![problem.message.clone()];
        let mut margin = " ".to_owned();
        match problem.span.as_ref().filter(|span| **span != (0..0)) {
            None => lines.push(format!("{margin}--> {}", self.name)),
            Some(span) => {
                let line = line_at(&self.text, span.start);
                let number = self.text[..line.start].matches('\n').count() + 1;
                let column = self.text[line.start..span.start].chars().count() + 1;
                let [before, marked, after] = self.excerpt(line, span, &problem.message);
                let indent = before.replace(|c| c != '\t', " ");
                margin = " ".repeat(number.to_string().len());
                lines.extend([
                    format!("{margin}--> {}:{number}:{column}", self.name),
                    format!("{margin} |"),
                    format!("{number} | {before}{marked}{after}"),
                    format!("{margin} | {indent}{}", "^".repeat(marked.chars().count().max(1))),
                ]);
            }
        }
        lines.extend(problem.help.iter().map(|help| format!("{margin} = help: {help}")));
        anyhow::Error::msg(lines.join("\n"))
    }

    /// A line without its values, in three parts: before `span`, in it and after it.
    fn excerpt(&self, line: Range<usize>, span: &Range<usize>, message: &str) -> [String; 3] {
        let subject = self.text[span.clone()].trim_matches(['"', '\'']);
        let is_quoted = message.contains(&format!("`{subject}`"));
        let hidden = self.values.iter().filter(|value| !(is_quoted && *value == span));
        let hidden: Vec<_> = hidden.filter(|value| value.end > line.start).collect();
        let up_to = |end: usize| {
            let (mut shown, mut next) = (String::new(), line.start);
            for value in hidden.iter().take_while(|value| value.start < end) {
                shown.extend([&self.text[next..value.start.max(next)], ELIDED]);
                next = value.end.min(end);
            }
            shown + &self.text[next..end]
        };
        let start = hidden.iter().find(|value| value.contains(&span.start));
        let start = start.map_or(span.start, |value| value.start.max(line.start));
        let mut before = up_to(line.end);
        let mut after = before.split_off(up_to(span.end.min(line.end)).len());
        let marked = before.split_off(up_to(start).len());
        // What reads as a comment or an anchor may be a password that lacks its quotes.
        after.truncate(after.find(['#', '&']).unwrap_or(after.len()));
        [before, marked, after.trim_end().to_owned()]
    }

    /// `above` is the key that the node is written under.
    fn node(&mut self, raw: Spanned<Raw>, above: &Range<usize>) -> Result<Node, Problem> {
        let own = bytes(&raw.defined);
        let written = self.text.get(own.clone()).unwrap_or_default().to_owned();
        let value = match raw.value {
            Raw::Null if written != "~" && !written.eq_ignore_ascii_case("null") => {
                return Ok(Node { value: Value::Null(String::new()), span: above.clone() });
            }
            Raw::Null => Value::Null(written),
            Raw::Typed => Value::Plain(written),
            // Only a reference can still turn into a number: the parser found this to be text.
            Raw::Text(text) if text == written && text.contains("${") => Value::Plain(text),
            Raw::Text(text) => Value::Quoted(text),
            Raw::List(items) => {
                let items = items.into_iter().map(|item| {
                    let start = bytes(&item.referenced).start;
                    self.node(item, &(start..start))
                });
                let value = Value::List(items.collect::<Result<_, _>>()?);
                return Ok(Node { value, span: above.clone() });
            }
            Raw::Map(entries) => {
                let entries = entries.into_iter().map(|(key, value)| self.entry(key, value));
                let value = Value::Map(entries.collect::<Result<_, _>>()?);
                return Ok(Node { value, span: above.clone() });
            }
        };
        self.values.push(own.clone());
        Ok(Node { value, span: own })
    }

    fn entry(&mut self, key: Spanned<Raw>, value: Spanned<Raw>) -> Result<Entry, Problem> {
        let key_span = bytes(&key.defined);
        let problem = |message: &str| Problem::new(message).at(&key_span);
        let key = match key.value {
            Raw::Text(key) => key,
            Raw::Typed | Raw::Null => self.text[key_span.clone()].to_owned(),
            Raw::List(_) | Raw::Map(_) => {
                return Err(problem("a key must be text")
                    .help("a value that starts with `{{` needs quotes"));
            }
        };
        let is_stray = key.contains([':', '=']) || self.text[..key_span.start].ends_with(',');
        if is_stray
            && matches!(value.value, Raw::Null)
            && !self.text[key_span.end..].starts_with(':')
        {
            return Err(problem("this key has no value")
                .help("write `key: value`, with a space, and quote a value that has a comma"));
        }
        Ok(Entry { node: self.node(value, &key_span)?, key, key_span })
    }
}

/// A text file, in UTF-8 or whatever its byte-order mark says.
pub(super) fn read_text(path: &Path) -> Result<String, Problem> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| {
        let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
        decoded.take(MAX_FILE + 1).read_to_string(&mut text)
    });
    let problem = |cause: &dyn fmt::Display| {
        Problem::new(format!("cannot read `{}`: {cause}", path.display()))
    };
    match read {
        Ok(length) if length as u64 > MAX_FILE => Err(problem(&"it is larger than 16 MiB")),
        Ok(_) => Ok(text),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            Err(problem(&"it is not UTF-8 text").help("save it as UTF-8"))
        }
        Err(error) => Err(problem(&error)),
    }
}

fn syntax_problem(error: &Error, text: &str) -> Problem {
    let problem = match error {
        // The library's message quotes the tag, which may be a password.
        Error::UnsupportedTag { .. } => Problem::new("YAML tags are not supported")
            .help("a value that starts with `!` needs quotes"),
        _ if error.budget_breach().is_some() => {
            return Problem::new("the file is nested too deeply, or has too many values")
                .help("it may have 250,000 keys and values, counting those that aliases repeat");
        }
        _ => Problem::new(UserMessageFormatter.format_message(error)),
    };
    let Some(location) = error.location() else { return problem };
    let start = text.char_indices().nth(location.span().offset() as usize);
    let start = start.map_or(text.trim_end().len(), |(start, _)| start);
    let problem = problem.at(&(start..text.ceil_char_boundary(start + 1)));
    if text[..start].ends_with('$') || text[..start].ends_with("${") {
        return problem.help("inside `{...}` and `[...]`, a value with `${...}` needs quotes");
    }
    match text[start..].chars().next() {
        Some(first @ ('*' | '@' | '%')) => {
            problem.help(format!("a value that starts with `{first}` needs quotes"))
        }
        _ => problem,
    }
}

fn bytes(location: &Location) -> Range<usize> {
    let span = location.span();
    let start = span.byte_offset().unwrap_or(0) as usize;
    start..start + span.byte_len().unwrap_or(0) as usize
}

/// Without its line end.
fn line_at(text: &str, offset: usize) -> Range<usize> {
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    start..text[offset..].find('\n').map_or(text.len(), |length| offset + length)
}

/// The length of a line's indentation and `key: `.
fn leading_key(line: &str) -> usize {
    let rest = line.trim_start_matches([' ', '\t', '-']);
    let after = rest.trim_start_matches(|c: char| c.is_alphanumeric() || "-_.".contains(c));
    line.len() - after.strip_prefix(':').map_or(rest, str::trim_start).len()
}

/// What the parser found. The spelling of a number or a boolean is taken from the file.
enum Raw {
    Null,
    Typed,
    Text(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! typed {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Raw, E> {
            Ok(Raw::Typed)
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value without a tag")
    }

    typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
    typed!(visit_i128: i128, visit_u128: u128);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Raw::Map)
    }
}
