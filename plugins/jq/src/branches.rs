//! Keeps the marks that `avro` has put on a record's values true of the filter's outputs.

use headrace_filter::{Document, Format, Value};
use headrace_marks::{ATTRIBUTE, MEMBER, Marks};
use headrace_sdk::{Output, Record, Result};

/// A record's `avro.branches`, if it has marks.
pub(crate) struct Branches {
    attribute: Value,
    pub(crate) marks: Marks,
}

impl Branches {
    /// An attribute that is malformed is passed on as it is, for `avro` to refuse.
    pub(crate) fn of(record: Record, document: &mut Document) -> Option<Self> {
        let text = record.attribute(ATTRIBUTE).filter(|text| text.contains(MEMBER))?;
        let attribute = document.add(text.as_bytes(), Format::Json).ok()?;
        let (_, marks) =
            document.members(attribute)?.find(|(name, _)| **name == *MEMBER.as_bytes())?;
        let marks = Marks::parse(str::from_utf8(&document.to_text(marks)?).ok()?)?;
        Some(Self { attribute, marks })
    }

    /// Gives the output the attribute, with these marks in place of the record's.
    pub(crate) fn put_in(&self, output: Output, marks: &Marks, document: &mut Document) -> Result {
        let marks = document.add(marks.to_string().as_bytes(), Format::Text)?;
        let attribute = document.with_member(self.attribute, MEMBER, marks);
        let mut json = Vec::new();
        document.write(attribute.expect("the attribute is an object"), Format::Json, &mut json);
        output.set_attribute(ATTRIBUTE, String::from_utf8_lossy(&json));
        Ok(())
    }
}
