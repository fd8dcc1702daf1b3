//! The attributes of many records.

use std::borrow::Cow;

use super::Pairs;

/// A source gives all its records the same few attributes and one number, and most flows never
/// read them. So those are kept once, and the number is rendered only when asked for.
#[derive(Debug, Default)]
pub(super) struct Attributes {
    /// Names are unique within a row, and hide those of `shared` and `numbers`. All is UTF-8.
    pub own: Pairs,
    pub shared: Vec<(Box<str>, Box<str>)>,
    /// A name, and its value in each row.
    pub numbers: Option<(&'static str, Vec<u64>)>,
}

impl Attributes {
    pub fn get(&self, row: usize, name: &str) -> Option<Cow<'_, str>> {
        if let Some(value) = self.own(row, name).or_else(|| self.shared(name)) {
            return Some(value.into());
        }
        self.number(row, name).map(|number| number.to_string().into())
    }

    /// Whether some row may have this attribute. It looks at no row, so only a no is certain.
    pub fn may_have(&self, name: &str) -> bool {
        !self.own.names().is_empty()
            || self.shared(name).is_some()
            || self.numbers.as_ref().is_some_and(|(own, _)| *own == name)
    }

    /// The attribute as a number, without rendering it.
    pub fn number(&self, row: usize, name: &str) -> Option<u64> {
        if let Some(value) = self.own(row, name).or_else(|| self.shared(name)) {
            return value.parse().ok();
        }
        self.numbers.as_ref().filter(|(own, _)| *own == name).map(|(_, numbers)| numbers[row])
    }

    pub fn for_each(&self, row: usize, mut visit: impl FnMut(&str, &str)) {
        let mut unless_hidden = |name: &str, value: &str| {
            if self.own(row, name).is_none() {
                visit(name, value);
            }
        };
        for (name, value) in &self.shared {
            unless_hidden(name, value);
        }
        if let Some((name, numbers)) = &self.numbers {
            unless_hidden(name, itoa::Buffer::new().format(numbers[row]));
        }
        for (name, value) in self.own.row(row) {
            visit(text(name), text(value.unwrap_or_default()));
        }
    }

    fn own(&self, row: usize, name: &str) -> Option<&str> {
        self.own.row(row).find(|(own, _)| *own == name.as_bytes())?.1.map(text)
    }

    fn shared(&self, name: &str) -> Option<&str> {
        self.shared.iter().find(|(own, _)| **own == *name).map(|(_, value)| &**value)
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("attributes are checked on the way in")
}
