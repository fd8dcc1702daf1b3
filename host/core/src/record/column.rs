//! Columns of byte strings, in the layout that crosses the guest boundary.

use std::ops::Range;

/// What a row of a [`Column`] holds. The numbers are those of the WIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Mark {
    Bytes = 0,
    Null = 1,
    Blob = 2,
    Tick = 3,
    LastTick = 4,
    /// The content of the output's first parent.
    Inherited = 5,
    MarkTick = 6,
    ClosingTick = 7,
}

const MARKS: [Mark; 8] = [
    Mark::Bytes,
    Mark::Null,
    Mark::Blob,
    Mark::Tick,
    Mark::LastTick,
    Mark::Inherited,
    Mark::MarkTick,
    Mark::ClosingTick,
];

/// Parts that do not make a column.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("its ends are out of order")]
    EndsOutOfOrder,
    #[error("its last end is {end}, but its length is {length}")]
    EndOutOfRange { end: usize, length: usize },
    #[error("it has {rows} rows and {marks} marks")]
    MarkCount { rows: usize, marks: usize },
    #[error("row {row} has the mark {mark}, which is not allowed there")]
    Mark { row: usize, mark: u8 },
    #[error("row {row} has both a mark and bytes")]
    MarkedRowHasBytes { row: usize },
    #[error("it has {names} names and {values} values")]
    Unpaired { names: usize, values: usize },
    #[error("row {row} is not UTF-8")]
    NotUtf8 { row: usize },
}

/// One byte string, or a [`Mark`], for each row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    data: Vec<u8>,
    /// Never decreases, and ends at `data.len()`.
    ends: Vec<u32>,
    /// Empty while every row is bytes, and otherwise as long as `ends`.
    marks: Vec<u8>,
}

impl Column {
    /// Checks parts that came from outside.
    pub fn new(data: Vec<u8>, ends: Vec<u32>, marks: Vec<u8>) -> Result<Self, Malformed> {
        check_ends(&ends, data.len())?;
        if !marks.is_empty() && marks.len() != ends.len() {
            return Err(Malformed::MarkCount { rows: ends.len(), marks: marks.len() });
        }
        for (row, &mark) in marks.iter().enumerate() {
            if usize::from(mark) >= MARKS.len() {
                return Err(Malformed::Mark { row, mark });
            }
            if mark != Mark::Bytes as u8 && !span(&ends, row).is_empty() {
                return Err(Malformed::MarkedRowHasBytes { row });
            }
        }
        Ok(Self { data, ends, marks })
    }

    pub fn with_capacity(rows: usize, bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), ends: Vec::with_capacity(rows), marks: Vec::new() }
    }

    pub(crate) fn nulls(rows: usize) -> Self {
        Self { data: Vec::new(), ends: vec![0; rows], marks: vec![Mark::Null as u8; rows] }
    }

    /// The data, the ends and the marks.
    pub fn into_parts(self) -> (Vec<u8>, Vec<u32>, Vec<u8>) {
        (self.data, self.ends, self.marks)
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The bytes of all rows together.
    pub fn bytes(&self) -> usize {
        self.data.len()
    }

    #[inline]
    pub fn mark(&self, row: usize) -> Mark {
        self.marks.get(row).map_or(Mark::Bytes, |&mark| MARKS[usize::from(mark)])
    }

    /// `None` for a row with any mark.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        (self.mark(row) == Mark::Bytes).then(|| &self.data[self.span(row)])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        (0..self.len()).map(|row| self.get(row))
    }

    #[inline]
    pub fn push(&mut self, value: Option<&[u8]>) {
        match value {
            Some(bytes) => {
                self.data.extend_from_slice(bytes);
                self.end_row(Mark::Bytes);
            }
            None => self.end_row(Mark::Null),
        }
    }

    /// Adds a row with the bytes that `write` appends.
    pub(crate) fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.data);
        self.end_row(Mark::Bytes);
    }

    /// Adds a row that has no bytes.
    pub fn push_mark(&mut self, mark: Mark) {
        self.end_row(mark);
    }

    #[inline]
    fn end_row(&mut self, mark: Mark) {
        if !self.marks.is_empty() {
            self.marks.push(mark as u8);
        } else if mark != Mark::Bytes {
            self.push_first_mark(mark);
        }
        self.ends.push(offset(self.data.len()));
    }

    #[cold]
    fn push_first_mark(&mut self, mark: Mark) {
        self.marks.reserve(self.ends.capacity());
        self.marks.resize(self.ends.len(), Mark::Bytes as u8);
        self.marks.push(mark as u8);
    }

    #[inline]
    pub(crate) fn span(&self, row: usize) -> Range<usize> {
        span(&self.ends, row)
    }

    /// Each row's part of the data, if no row has a mark.
    pub(crate) fn plain_spans(&self) -> Option<impl Iterator<Item = Range<u32>>> {
        let mut start = 0;
        self.marks
            .is_empty()
            .then(|| self.ends.iter().map(move |&end| std::mem::replace(&mut start, end)..end))
    }

    /// Refuses every mark but those `allowed`.
    pub(crate) fn allow_marks(&self, allowed: &[Mark]) -> Result<(), Malformed> {
        let refused = |&mark: &u8| mark != 0 && !allowed.contains(&MARKS[usize::from(mark)]);
        match self.marks.iter().position(refused) {
            Some(row) => Err(Malformed::Mark { row, mark: self.marks[row] }),
            None => Ok(()),
        }
    }

    pub(crate) fn require_text(&self) -> Result<(), Malformed> {
        if self.data.is_ascii() {
            return Ok(());
        }
        match self.iter().position(|row| row.is_some_and(|row| str::from_utf8(row).is_err())) {
            Some(row) => Err(Malformed::NotUtf8 { row }),
            None => Ok(()),
        }
    }
}

impl<'a> FromIterator<Option<&'a [u8]>> for Column {
    fn from_iter<I: IntoIterator<Item = Option<&'a [u8]>>>(rows: I) -> Self {
        let rows = rows.into_iter();
        let mut column = Self::with_capacity(rows.size_hint().0, 0);
        rows.for_each(|row| column.push(row));
        column
    }
}

/// A list of named values for each row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pairs {
    /// Never decreases, and ends at the length of `names` and of `values`.
    ends: Vec<u32>,
    names: Column,
    values: Column,
}

impl Pairs {
    /// Checks parts that came from outside.
    pub fn new(ends: Vec<u32>, names: Column, values: Column) -> Result<Self, Malformed> {
        if names.len() != values.len() {
            return Err(Malformed::Unpaired { names: names.len(), values: values.len() });
        }
        check_ends(&ends, names.len())?;
        names.allow_marks(&[])?;
        values.allow_marks(&[Mark::Null])?;
        Ok(Self { ends, names, values })
    }

    pub(crate) fn with_capacity(rows: usize) -> Self {
        Self { ends: Vec::with_capacity(rows), ..Self::default() }
    }

    /// The ends, the names and the values.
    pub fn into_parts(self) -> (Vec<u32>, Column, Column) {
        (self.ends, self.names, self.values)
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn names(&self) -> &Column {
        &self.names
    }

    pub fn values(&self) -> &Column {
        &self.values
    }

    #[inline]
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (&[u8], Option<&[u8]>)> + Clone {
        span(&self.ends, row).map(|i| (self.names.get(i).unwrap_or_default(), self.values.get(i)))
    }

    /// Adds a row with no entries yet.
    #[inline]
    pub fn push_row(&mut self) {
        self.ends.push(offset(self.names.len()));
    }

    /// Adds an entry to the last row.
    pub fn push_entry(&mut self, name: &[u8], value: Option<&[u8]>) {
        *self.ends.last_mut().expect("a row is pushed before its entries") += 1;
        self.names.push(Some(name));
        self.values.push(value);
    }

    /// The memory that the entries take.
    pub(crate) fn weight(&self) -> usize {
        self.names.bytes() + self.values.bytes() + ENTRY_WEIGHT * self.names.len()
    }

    #[inline]
    pub(crate) fn row_weight(&self, row: usize) -> usize {
        self.row(row).map(|(name, value)| entry_weight(name, value)).sum()
    }
}

const ENTRY_WEIGHT: usize = 8;

pub(super) fn entry_weight(name: &[u8], value: Option<&[u8]>) -> usize {
    ENTRY_WEIGHT + name.len() + value.map_or(0, <[u8]>::len)
}

pub(crate) fn check_ends(ends: &[u32], length: usize) -> Result<(), Malformed> {
    if !ends.is_sorted() {
        return Err(Malformed::EndsOutOfOrder);
    }
    match ends.last().map_or(0, |&end| end as usize) {
        end if end == length => Ok(()),
        end => Err(Malformed::EndOutOfRange { end, length }),
    }
}

#[inline]
pub(crate) fn span(ends: &[u32], row: usize) -> Range<usize> {
    let start = if row == 0 { 0 } else { ends[row - 1] };
    start as usize..ends[row] as usize
}

#[inline]
pub(crate) fn offset(length: usize) -> u32 {
    u32::try_from(length).expect("the limits on batches and sessions keep a column under 4 GiB")
}
