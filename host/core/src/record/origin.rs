//! Where a record was read.
//!
//! A source labels its records with attributes, and an [`OriginScheme`] says which of them make up
//! the origin and how that is written. Logs, provenance and `trace` know only the list of schemes.
//! Kafka and files have schemes of their own, and any other source sets the `source.*` attributes.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use super::attribute::{
    FILE_LINE, FILENAME, KAFKA_OFFSET, KAFKA_PARTITION, KAFKA_TOPIC, PATH, SOURCE_PART,
    SOURCE_POSITION, SOURCE_STREAM,
};
use super::{Record, Sensitivity};

/// A record's origin follows the first scheme whose attributes it has. Files come last, because any
/// text is a file's name, and because plugins set `filename` for sinks.
static SCHEMES: [&OriginScheme; 3] = [&KAFKA, &STREAM, &FILE];

/// `orders/3@1042`
static KAFKA: OriginScheme = OriginScheme {
    code: 1,
    name: KAFKA_TOPIC,
    part: KAFKA_PARTITION,
    number: KAFKA_OFFSET,
    unit: "offset",
    needs_only_name: false,
    before_number: '@',
    join: |topic, partition| format!("{topic}/{partition}"),
    split: |place| {
        let (topic, partition) = place.split_once('/')?;
        Some((topic.into(), partition.parse::<u32>().ok()?.to_string()))
    },
};

/// `orders[eu]#1042`
static STREAM: OriginScheme = OriginScheme {
    code: 3,
    name: SOURCE_STREAM,
    part: SOURCE_PART,
    number: SOURCE_POSITION,
    unit: "position",
    needs_only_name: false,
    before_number: '#',
    join: |stream, part| format!("{stream}[{part}]"),
    split: |place| {
        let (stream, part) = place.strip_suffix(']')?.split_once('[')?;
        Some((stream.into(), part.into()))
    },
};

/// `inbox/orders.csv:17`
static FILE: OriginScheme = OriginScheme {
    code: 0,
    name: FILENAME,
    part: PATH,
    number: FILE_LINE,
    unit: "line",
    needs_only_name: true,
    before_number: ':',
    join: |name, folder| {
        Path::new(if folder == "." { "" } else { folder }).join(name).display().to_string()
    },
    split: |place| {
        let path = Path::new(place);
        Some((path.file_name()?.to_str()?.into(), path.parent()?.to_str()?.into()))
    },
};

/// How one kind of source names the place of a record.
#[derive(Debug)]
pub struct OriginScheme {
    /// Stands for the scheme in stored provenance, so it never changes. Ticks have the code 2.
    pub code: u8,
    /// The attribute that names what was read, such as a topic or a file.
    name: &'static str,
    /// The attribute that tells apart things of one name, such as a partition or a folder.
    part: &'static str,
    /// The attribute that counts the records in one part, such as an offset or a line.
    pub number: &'static str,
    /// What messages call that number.
    pub unit: &'static str,
    /// Whether a name is an origin even without a part or a number. If so, numbers count from 1.
    pub needs_only_name: bool,
    before_number: char,
    /// Writes a name and a part as one text, which `split` reads again.
    join: fn(&str, &str) -> String,
    split: fn(&str) -> Option<(String, String)>,
}

impl OriginScheme {
    pub fn all() -> impl DoubleEndedIterator<Item = &'static Self> {
        SCHEMES.into_iter()
    }

    pub fn with_code(code: u8) -> Option<&'static Self> {
        Self::all().find(|scheme| scheme.code == code)
    }

    /// The record's name and part, if it has the attributes that this scheme needs for them.
    pub fn place_of<'a>(&self, record: Record<'a>) -> Option<(Cow<'a, str>, Cow<'a, str>)> {
        let name = record.attribute(self.name)?;
        let part = record.attribute(self.part).or(self.needs_only_name.then_some("".into()))?;
        Some((name, part))
    }

    pub fn number_of(&self, record: Record<'_>) -> Option<u64> {
        record.number(self.number)
    }
}

impl PartialEq for OriginScheme {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}

impl Eq for OriginScheme {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub scheme: &'static OriginScheme,
    pub name: String,
    /// Empty if it is not known.
    pub part: String,
    pub number: Option<u64>,
}

impl Origin {
    pub fn kafka(topic: &str, partition: u32, offset: u64) -> Self {
        let (name, part) = (topic.into(), partition.to_string());
        Self { scheme: &KAFKA, name, part, number: Some(offset) }
    }

    /// `None` if the path ends in no file's name.
    pub fn file(path: &str, line: Option<u64>) -> Option<Self> {
        Self::at(&FILE, path, line)
    }

    /// Reads an origin as it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        OriginScheme::all().find_map(|scheme| {
            let numbered = (text.rsplit_once(scheme.before_number))
                .and_then(|(place, number)| Self::at(scheme, place, Some(number.parse().ok()?)));
            numbered.or_else(|| Self::at(scheme, text, None).filter(|_| scheme.needs_only_name))
        })
    }

    /// The origin without its number, such as `orders/3` or `inbox/orders.csv`.
    pub fn place(&self) -> String {
        (self.scheme.join)(&self.name, &self.part)
    }

    /// The attributes that the origin of a sensitive record may show.
    pub fn shown_attributes() -> impl Iterator<Item = &'static str> {
        OriginScheme::all().flat_map(|scheme| {
            let part = (!scheme.needs_only_name).then_some(scheme.part);
            [scheme.name, scheme.number].into_iter().chain(part)
        })
    }

    fn at(scheme: &'static OriginScheme, place: &str, number: Option<u64>) -> Option<Self> {
        (scheme.split)(place).map(|(name, part)| Self { scheme, name, part, number })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place())?;
        self.number.map_or(Ok(()), |number| write!(f, "{}{number}", self.scheme.before_number))
    }
}

impl Record<'_> {
    /// Where the record was read, going by its attributes. A merge has no single origin.
    pub fn origin(self) -> Option<Origin> {
        OriginScheme::all().find_map(|scheme| {
            let ((name, part), number) = (scheme.place_of(self)?, scheme.number_of(self));
            let is_whole = number.is_some() || scheme.needs_only_name;
            is_whole.then(|| Origin { scheme, name: name.into(), part: part.into(), number })
        })
    }

    /// As much of the [`origin`](Self::origin) as the record's sensitivity allows. A sensitive
    /// record's folder is left out, because a plugin may have set `path` from its content.
    pub fn shown_origin(self) -> Option<Origin> {
        let mut origin =
            self.origin().filter(|_| self.sensitivity() < Sensitivity::ContentAndOrigin)?;
        if self.is_sensitive() && origin.scheme.needs_only_name {
            origin.part.clear();
        }
        Some(origin)
    }

    /// Whether some part of its shown origin has a value that it did not get from `parent`.
    pub(crate) fn has_new_origin(self, parent: Self) -> bool {
        let is_new =
            |name| self.attribute(name).is_some_and(|own| parent.attribute(name) != Some(own));
        Origin::shown_attributes().any(is_new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Batch, FlowFile};

    #[test]
    fn an_origin_is_read_as_it_is_written() {
        for (text, name, part, number) in [
            ("orders/3@1042", "orders", "3", Some(1042)),
            ("orders[eu]#7", "orders", "eu", Some(7)),
            ("in/batch#2", "batch#2", "in", None),
            ("orders.csv:17", "orders.csv", "", Some(17)),
            ("/in/a:b/orders.csv:17", "orders.csv", "/in/a:b", Some(17)),
            ("in/me@home", "me@home", "in", None),
            ("2025/3", "3", "2025", None),
        ] {
            let origin = Origin::parse(text).unwrap();
            assert_eq!((&*origin.name, &*origin.part, origin.number), (name, part, number));
            assert_eq!(origin.to_string(), text);
        }
        assert_eq!(Origin::parse(""), None);
    }

    #[test]
    fn a_folder_is_shown_unless_the_record_is_sensitive() {
        let attributes = [(FILENAME, "a.csv"), (PATH, "4111"), (FILE_LINE, "2")];
        let attributes = attributes.map(|(name, value)| (name.into(), value.into())).into();
        let batch = Batch::from_iter([FlowFile { attributes, ..FlowFile::default() }]);
        let shown = |batch: &Batch| batch.get(0).shown_origin().unwrap().to_string();
        assert_eq!(shown(&batch), "4111/a.csv:2");
        assert_eq!(shown(&batch.marked_sensitive()), "a.csv:2");
    }
}
