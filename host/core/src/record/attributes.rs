//! The attributes of many records.

use std::borrow::Cow;
use std::sync::Arc;

use super::Pairs;

/// A source gives all its records the same few attributes and one number, and most flows never
/// read them. So those are kept once, and the number is rendered only when asked for.
#[derive(Debug, Default)]
pub(super) struct Attributes {
    /// Names are unique within a row, and hide those of `shared`. All is UTF-8.
    pub own: Pairs,
    pub shared: Arc<SharedAttributes>,
    /// Each row's value of [`SharedAttributes::numbered`].
    pub numbers: Vec<u64>,
}

/// What all the rows of one block of attributes have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SharedAttributes {
    pub values: Vec<(Box<str>, Box<str>)>,
    /// The name of the attribute that each row has a number for.
    pub numbered: Option<Box<str>>,
}

/// One record's attributes, in the parts in which they are kept.
#[derive(Clone, Copy)]
pub(crate) struct AttributeParts<'a> {
    block: &'a Attributes,
    row: usize,
}

impl<'a> AttributeParts<'a> {
    #[inline]
    pub fn shared(self) -> &'a Arc<SharedAttributes> {
        &self.block.shared
    }

    /// The value of the shared attribute that is numbered, if there is one.
    #[inline]
    pub fn number(self) -> Option<u64> {
        self.block.numbers.get(self.row).copied()
    }

    /// These hide shared attributes of the same name.
    #[inline]
    pub fn own(self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> {
        self.block
            .own
            .row(self.row)
            .map(|(name, value)| (text(name), text(value.unwrap_or_default())))
    }
}

impl Attributes {
    #[inline]
    pub fn parts(&self, row: usize) -> AttributeParts<'_> {
        AttributeParts { block: self, row }
    }

    pub fn get(&self, row: usize, name: &str) -> Option<Cow<'_, str>> {
        if let Some(value) = self.own(row, name).or_else(|| self.shared(name)) {
            return Some(value.into());
        }
        self.is_numbered(name).then(|| self.numbers[row].to_string().into())
    }

    /// Whether some row may have this attribute. It looks at no row, so only a no is certain.
    pub fn may_have(&self, name: &str) -> bool {
        !self.own.names().is_empty() || self.shared(name).is_some() || self.is_numbered(name)
    }

    /// The attribute as a number, without rendering it.
    #[inline]
    pub fn number(&self, row: usize, name: &str) -> Option<u64> {
        if let Some(value) = self.own(row, name).or_else(|| self.shared(name)) {
            return value.parse().ok();
        }
        self.is_numbered(name).then(|| self.numbers[row])
    }

    pub fn for_each(&self, row: usize, mut visit: impl FnMut(&str, &str)) {
        let mut unless_hidden = |name: &str, value: &str| {
            if self.own(row, name).is_none() {
                visit(name, value);
            }
        };
        for (name, value) in &self.shared.values {
            unless_hidden(name, value);
        }
        if let Some(name) = &self.shared.numbered {
            unless_hidden(name, itoa::Buffer::new().format(self.numbers[row]));
        }
        self.parts(row).own().for_each(|(name, value)| visit(name, value));
    }

    #[inline]
    fn own(&self, row: usize, name: &str) -> Option<&str> {
        self.own.row(row).find(|(own, _)| *own == name.as_bytes())?.1.map(text)
    }

    #[inline]
    fn shared(&self, name: &str) -> Option<&str> {
        self.shared.values.iter().find(|(own, _)| **own == *name).map(|(_, value)| &**value)
    }

    #[inline]
    fn is_numbered(&self, name: &str) -> bool {
        self.shared.numbered.as_deref() == Some(name)
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("attributes are checked on the way in")
}
