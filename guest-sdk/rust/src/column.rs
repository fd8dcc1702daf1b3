//! Reading and building the columns in which a batch crosses the boundary.

use std::ops::Range;

pub(crate) use crate::host::types::{Column, Pairs};

pub(crate) const BYTES: u8 = 0;
pub(crate) const NULL: u8 = 1;
pub(crate) const LARGE: u8 = 2;
pub(crate) const TICK: u8 = 3;
pub(crate) const LAST_TICK: u8 = 4;
pub(crate) const PARENTS_CONTENT: u8 = 5;
pub(crate) const MARK_TICK: u8 = 6;
pub(crate) const CLOSING_TICK: u8 = 7;

#[inline(always)]
fn span(ends: &[u32], row: usize) -> Range<usize> {
    let start = if row == 0 { 0 } else { ends[row - 1] };
    start as usize..ends[row] as usize
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Column {
    fn default() -> Self {
        Self { data: Vec::new(), ends: Vec::new(), marks: Vec::new() }
    }
}

impl Column {
    pub(crate) fn of(rows: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut column = Self::default();
        rows.into_iter().for_each(|row| column.push(row.as_ref()));
        column
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline(always)]
    pub(crate) fn mark(&self, row: usize) -> u8 {
        self.marks.get(row).copied().unwrap_or(BYTES)
    }

    #[inline(always)]
    pub(crate) fn bytes(&self, row: usize) -> &[u8] {
        &self.data[span(&self.ends, row)]
    }

    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<&[u8]> {
        (self.mark(row) != NULL).then(|| self.bytes(row))
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        crate::copy::append(&mut self.data, bytes);
        self.ends.push(self.data.len() as u32);
        if !self.marks.is_empty() {
            self.marks.push(BYTES);
        }
    }

    #[inline]
    pub(crate) fn push_mark(&mut self, mark: u8) {
        self.marks.resize(self.len(), BYTES);
        self.marks.push(mark);
        self.ends.push(self.data.len() as u32);
    }

    pub(crate) fn push_nullable(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.push(bytes),
            None => self.push_mark(NULL),
        }
    }

    pub(crate) fn clear(&mut self) {
        self.data.clear();
        self.ends.clear();
        self.marks.clear();
    }
}

/// A column that the interface defines as UTF-8. It is checked once as a whole, which costs less than for each row.
pub(crate) struct TextColumn {
    text: String,
    ends: Vec<u32>,
    marks: Vec<u8>,
}

impl From<Column> for TextColumn {
    fn from(Column { data, ends, marks }: Column) -> Self {
        Self {
            text: String::from_utf8(data).expect("the host sends this column as UTF-8"),
            ends,
            marks,
        }
    }
}

impl TextColumn {
    #[inline]
    pub(crate) fn text(&self, row: usize) -> &str {
        &self.text[span(&self.ends, row)]
    }

    #[inline]
    pub(crate) fn get(&self, row: usize) -> Option<&str> {
        (self.marks.get(row) != Some(&NULL)).then(|| self.text(row))
    }
}

/// [`Pairs`] whose names and values are all text.
pub(crate) struct TextPairs {
    ends: Vec<u32>,
    names: TextColumn,
    values: TextColumn,
}

impl From<Pairs> for TextPairs {
    fn from(Pairs { ends, names, values }: Pairs) -> Self {
        Self { ends, names: names.into(), values: values.into() }
    }
}

impl TextPairs {
    #[inline]
    pub(crate) fn row(&self, row: usize) -> impl Iterator<Item = (&str, &str)> {
        span(&self.ends, row).map(|entry| (self.names.text(entry), self.values.text(entry)))
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Pairs {
    fn default() -> Self {
        Self { ends: Vec::new(), names: Column::default(), values: Column::default() }
    }
}

impl Pairs {
    /// Where a row's entries are in `names` and `values`.
    pub(crate) fn entries(&self, row: usize) -> Range<usize> {
        span(&self.ends, row)
    }

    pub(crate) fn push_entry(&mut self, name: &str, value: Option<&[u8]>) {
        self.names.push(name.as_bytes());
        self.values.push_nullable(value);
    }

    pub(crate) fn end_row(&mut self) {
        self.ends.push(self.names.len() as u32);
    }

    pub(crate) fn clear(&mut self) {
        self.ends.clear();
        self.names.clear();
        self.values.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_appear_with_the_first_null_and_cover_every_row() {
        let mut column = Column::default();
        column.push(b"ab");
        assert!(column.marks.is_empty());
        column.push_nullable(None);
        column.push(b"");
        assert_eq!(column.marks, [BYTES, NULL, BYTES]);
        assert_eq!([0, 1, 2].map(|row| column.get(row)), [Some(&b"ab"[..]), None, Some(&b""[..])]);
    }
}
