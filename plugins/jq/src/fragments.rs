//! The attributes that tell apart several outputs of one record.

use std::hash::{BuildHasher, RandomState};

use headrace_sdk::{Output, Record};

const IDENTIFIER: &str = "fragment.identifier";
const INDEX: &str = "fragment.index";
const OUTPUT: &str = "fragment.output";

/// Gives out identifiers in the same form as `split` does: random for each instance, and counted up for each record.
pub(crate) struct Identifiers(u128);

impl Identifiers {
    pub(crate) fn new() -> Self {
        Self(u128::from(RandomState::new().hash_one(())) << 64)
    }

    /// How to number the outputs of a record, if there are several.
    pub(crate) fn numbering<'s>(
        &mut self,
        record: Record<'s>,
        count: usize,
    ) -> Option<Numbering<'s>> {
        if count < 2 {
            return None;
        }
        let identifier = match (record.attribute(IDENTIFIER), record.attribute(INDEX)) {
            (Some(_), Some(_)) => return Some(Numbering::WithinFragment(record.attribute(OUTPUT))),
            // A merge of fragments has their identifier, and no index.
            (Some(identifier), None) => identifier.to_owned(),
            (None, _) => {
                self.0 += 1;
                format!("{:032x}", self.0)
            }
        };
        Some(Numbering::Fragments { identifier, count: count.to_string() })
    }
}

pub(crate) enum Numbering<'s> {
    /// The outputs are like the pieces of `split`.
    Fragments { identifier: String, count: String },
    /// The record is a fragment already, and later nodes may count on its attributes to say which. This holds the
    /// number that an earlier filter has given it within that fragment.
    WithinFragment(Option<&'s str>),
}

impl Numbering<'_> {
    pub(crate) fn put_in(&self, output: Output, index: usize) {
        match self {
            Self::Fragments { identifier, count } => output
                .set_attribute(INDEX, index.to_string())
                .set_attribute("fragment.count", count)
                .set_attribute(IDENTIFIER, identifier),
            Self::WithinFragment(None) => output.set_attribute(OUTPUT, index.to_string()),
            Self::WithinFragment(Some(outer)) => {
                output.set_attribute(OUTPUT, format!("{outer}.{index}"))
            }
        };
    }
}
