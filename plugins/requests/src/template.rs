//! Texts with `{{...}}` in them, filled so that the values stay data.

use std::borrow::Cow;

use headrace_filter::{Document, Filter, Value};
use headrace_sdk::http::{HeaderValue, Uri};
use headrace_sdk::{Context, Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) struct Template {
    /// Each hole, with the text before it.
    holes: Vec<(String, Hole)>,
    end: String,
}

struct Hole {
    /// An attribute's name, or the filter's code.
    text: String,
    filter: Option<Filter>,
}

/// What fills holes.
pub struct Source<'a> {
    /// The value of a hole that is a name, such as a record's attribute.
    pub named: &'a dyn Fn(&str) -> Option<&'a str>,
    pub document: &'a mut Document,
    /// The input of a hole that is a filter.
    pub content: Value,
}

impl Hole {
    fn fill<'a>(&self, source: &'a mut Source) -> Result<Cow<'a, [u8]>> {
        let Self { text, filter } = self;
        let Some(filter) = filter else {
            let attribute = (source.named)(text)
                .or_invalid(format_args!("the attribute `{text}` is missing"))?;
            return Ok(attribute.as_bytes().into());
        };
        let value = filter.at_most_one(source.document, source.content).or_invalid(text)?;
        value
            .and_then(|value| source.document.to_text(value))
            .or_invalid(format_args!("`{text}` is null or missing"))
    }
}

impl Template {
    pub(crate) fn new(property: &str, mut rest: &str) -> Result<Self, String> {
        let mut holes = Vec::new();
        while let Some((before, opened)) = rest.split_once("{{") {
            let (text, after) = opened
                .split_once("}}")
                .ok_or(format!("`{property}` has a `{{{{` with no `}}}}`"))?;
            let text = text.trim().to_owned();
            let filter = text
                .starts_with(['.', '$'])
                .then(|| Filter::of_property(property, &text))
                .transpose()?;
            holes.push((before.to_owned(), Hole { text, filter }));
            rest = after;
        }
        Ok(Self { holes, end: rest.to_owned() })
    }

    pub(crate) fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.holes.iter().filter_map(|(_, hole)| hole.filter.as_ref())
    }

    /// What stands in each hole.
    pub(crate) fn holes(&self) -> impl Iterator<Item = &str> {
        self.holes.iter().map(|(_, hole)| &*hole.text)
    }

    /// Whether the content must be JSON. A filter such as `$key` works on any record.
    pub(crate) fn reads_content(&self) -> bool {
        let reads = |filter: &str| {
            // After the first pipe, `.` is no longer the content.
            let head = filter.split('|').next().unwrap_or(filter);
            let mut terms = head.split([' ', '(', '[', ',', '+', '/']);
            terms.any(|term| term.starts_with('.')) || filter.contains("$input")
        };
        self.holes.iter().any(|(_, hole)| hole.filter.is_some() && reads(&hole.text))
    }

    pub(crate) fn header_value(&self, source: &mut Source) -> Result<HeaderValue> {
        let mut value = Vec::new();
        for (before, hole) in &self.holes {
            value.extend(before.bytes());
            value.extend_from_slice(&hole.fill(source)?);
        }
        value.extend(self.end.bytes());
        HeaderValue::from_bytes(&value)
            .ok()
            .or_invalid("it would hold a line break or another control character")
    }

    /// The text with a harmless value in each hole, to check before any record is read.
    pub(crate) fn sample(&self) -> String {
        self.holes.iter().flat_map(|(before, _)| [before, "1"]).chain([&*self.end]).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Whole,
    /// All of the host and port.
    Authority,
    InHost,
    Path,
    Query,
}

pub(crate) struct UrlTemplate {
    pub(crate) template: Template,
    /// Where each hole is.
    places: Vec<Place>,
}

impl UrlTemplate {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let template = Template::new("url", text)?;
        let mut before = String::new();
        let mut places = Vec::new();
        for (index, (text, _)) in template.holes.iter().enumerate() {
            before += text;
            let after = template.holes.get(index + 1).map_or(&template.end, |(text, _)| text);
            let ends_authority = after.starts_with(['/', '?'])
                || (after.is_empty() && index + 1 == template.holes.len());
            places.push(match before.split_once("://").map(|(_, rest)| rest) {
                None => Place::Whole,
                Some(rest) if rest.contains('?') => Place::Query,
                Some(rest) if rest.contains('/') => Place::Path,
                Some("") if ends_authority => Place::Authority,
                Some(_) => Place::InHost,
            });
            before.push('1');
        }
        if template.sample() != "1" || places.is_empty() {
            parse(&template.sample()).map_err(|error| format!("`url`: {error}"))?;
        }
        Ok(Self { template, places })
    }

    /// Whether the record says which server to ask.
    pub(crate) fn host_varies(&self) -> bool {
        self.places.iter().any(|place| !matches!(place, Place::Path | Place::Query))
    }

    pub(crate) fn fill(&self, source: &mut Source) -> Result<Uri> {
        let mut url = String::new();
        for ((before, hole), place) in self.template.holes.iter().zip(&self.places) {
            url += before;
            let value = hole.fill(source)?;
            let in_host = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._".contains(byte);
            let fits = match place {
                Place::Whole | Place::Query => true,
                Place::Authority => value.iter().all(|byte| in_host(byte) || *byte == b':'),
                Place::InHost => !value.is_empty() && value.iter().all(in_host),
                // Even encoded, these would name another resource.
                Place::Path => !matches!(&*value, b"" | b"." | b".."),
            };
            if !fits {
                let (text, value) = (&hole.text, String::from_utf8_lossy(&value));
                return Err(Error::invalid(format!(
                    "`{text}` is {value:?}, which cannot stand there in a URL"
                )));
            }
            match place {
                Place::Path | Place::Query => url.extend(percent_encode(&value, RESERVED)),
                _ => url += &String::from_utf8_lossy(&value),
            }
        }
        parse(&(url + &self.template.end))
    }
}

fn parse(url: &str) -> Result<Uri> {
    let uri: Uri = url.parse().or_invalid("the URL is malformed")?;
    let authority = uri.authority().filter(|_| matches!(uri.scheme_str(), Some("http" | "https")));
    if authority.or_invalid("the URL must start with http:// or https://")?.as_str().contains('@') {
        return Err(Error::invalid("the URL holds a login: put it in an Authorization header"));
    }
    Ok(uri)
}
