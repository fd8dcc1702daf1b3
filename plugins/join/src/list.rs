//! The waiting records of one partition value and one side, in order of position.
//!
//! Most values have a few records, which all fit in the list's *tail* and are stored with the list itself. When the tail
//! grows too large, its records move to *pages*. Each page is stored under its end, so a scan from any position finds
//! the page that covers it. However many records a value has, a trigger reads and writes only the pages that it needs.

use std::collections::VecDeque;

use headrace_agenda::{Store, decode, is_split, keys};
use serde::{Deserialize, Serialize};

use crate::waiting::{Waiting, just_after};

/// The most bytes of records in a tail or a new page, unless that has only one record. A page is split at twice this.
const PAGE_BYTES: usize = 4096;
/// The space of the pages' keys.
const PAGES: u8 = b'g';

#[derive(Default, Serialize, Deserialize)]
pub struct List {
    /// The end of the last page, from where on records are in the tail. It is empty if there are no pages.
    #[serde(with = "serde_bytes")]
    paged_to: Vec<u8>,
    tail: VecDeque<Waiting>,
    #[serde(skip)]
    is_tail_changed: bool,
    /// The pages that have been read, in order.
    #[serde(skip)]
    pages: Vec<Page>,
}

struct Page {
    /// It covers the positions from this one on, and perhaps some lower ones.
    start: Vec<u8>,
    /// The first position that it does not cover.
    end: Vec<u8>,
    records: VecDeque<Waiting>,
    /// What is stored under its key, if that only names the parts of a large value. Otherwise it is empty.
    parts: Vec<u8>,
    is_changed: bool,
}

/// The records of one page, or of the tail.
struct Stretch<'a> {
    records: &'a mut VecDeque<Waiting>,
    is_changed: &'a mut bool,
    /// The first position that it does not cover. The tail has none.
    end: Option<&'a [u8]>,
}

/// Where one list's pages are stored.
pub struct PageStore<'a, S> {
    pub store: S,
    /// What the keys of the list's pages start with, in two pieces.
    pub list: (&'a [u8], u8),
    /// Counts the bytes that are read.
    pub read: &'a mut usize,
}

impl<S> PageStore<'_, S> {
    fn key(&self, position: &[u8]) -> Vec<u8> {
        [&[PAGES], self.list.0, &[self.list.1], position].concat()
    }
}

impl List {
    pub fn is_empty(&self) -> bool {
        self.paged_to.is_empty() && self.tail.is_empty()
    }

    pub fn is_changed(&self) -> bool {
        self.is_tail_changed || self.pages.iter().any(|page| page.is_changed)
    }

    pub fn insert(&mut self, pages: &mut PageStore<impl Store>, record: Waiting<&[u8]>) {
        let position = record.position();
        let Stretch { records, is_changed, .. } = self.stretch_at(pages, position);
        *is_changed = true;
        // Records mostly come in order of time.
        if records.back().is_none_or(|last| last.view().time() < record.time()) {
            return records.push_back(record.into_owned());
        }
        let index = records.partition_point(|it| it.view().position() < position);
        records.insert(index, record.into_owned());
    }

    /// Gives `visit` each record from the position `start` to just before `stop`, and notes that it has had a partner.
    /// `visit` is also told how many bytes have been read. If it returns false, this returns the position to go on from.
    pub fn pair(
        &mut self,
        pages: &mut PageStore<impl Store>,
        (start, stop): (&[u8], &[u8]),
        mut visit: impl FnMut(Waiting<&[u8]>, usize) -> bool,
    ) -> Option<Vec<u8>> {
        let mut next = None::<Vec<u8>>;
        loop {
            let start = next.as_deref().unwrap_or(start);
            let Stretch { records, is_changed, end } = self.stretch_at(pages, start);
            let first = records.partition_point(|it| it.view().position() < start);
            for record in records.range_mut(first..) {
                if record.view().position() >= stop {
                    return None;
                }
                *is_changed |= record.note_partner();
                if !visit(record.view(), *pages.read) {
                    return Some(just_after(record.view().position()));
                }
            }
            next = Some(end.filter(|&end| end < stop)?.to_vec());
        }
    }

    /// Removes the records that have this time, which is the earliest of any, for as long as `removed` returns true.
    /// It is told how many bytes have been read. Returns the time of the earliest record that is left.
    pub fn remove_at(
        &mut self,
        pages: &mut PageStore<impl Store>,
        time: i64,
        mut removed: impl FnMut(Waiting<&[u8]>, usize) -> bool,
    ) -> Option<i64> {
        let (first, mut next) = (keys::sortable(time), None::<Vec<u8>>);
        loop {
            let Stretch { records, is_changed, end } =
                self.stretch_at(pages, next.as_deref().unwrap_or(&first));
            while let Some(record) = records.front().map(Waiting::view) {
                if record.time() > time || !removed(record, *pages.read) {
                    return Some(record.time());
                }
                records.pop_front();
                *is_changed = true;
            }
            next = Some(end?.to_vec());
        }
    }

    /// The page or the tail that covers this position.
    fn stretch_at(&mut self, pages: &mut PageStore<impl Store>, position: &[u8]) -> Stretch<'_> {
        if *position >= *self.paged_to {
            let Self { tail: records, is_tail_changed: is_changed, .. } = self;
            return Stretch { records, is_changed, end: None };
        }
        let Page { records, is_changed, end, .. } = self.page_at(pages, position);
        Stretch { records, is_changed, end: Some(end) }
    }

    /// The page that covers this position, which is before the tail.
    fn page_at(&mut self, pages: &mut PageStore<impl Store>, position: &[u8]) -> &mut Page {
        let index = self.pages.partition_point(|page| *page.end <= *position);
        if self.pages.get(index).is_none_or(|page| *position < *page.start) {
            let (store, prefix) = (pages.store, pages.key(&[]));
            let end_at = prefix.len();
            let found = store.scan(prefix, pages.key(position)).next();
            let (key, stored) = found.expect("a page ends at `paged_to`");
            match self.pages.get_mut(index).filter(|page| page.end == key[end_at..]) {
                Some(page) => position.clone_into(&mut page.start),
                None => {
                    let bytes = store.assemble(&key, &stored);
                    *pages.read += bytes.len();
                    let (start, end, records) =
                        (position.into(), key[end_at..].into(), decode(&bytes));
                    let parts = if is_split(&stored) { stored } else { Vec::new() };
                    self.pages
                        .insert(index, Page { start, end, records, parts, is_changed: false });
                }
            }
        }
        &mut self.pages[index]
    }

    /// Writes the pages that have changed, and moves a tail that is too large to new ones.
    pub fn write_pages(&mut self, pages: &PageStore<impl Store>) {
        let changed = std::mem::take(&mut self.pages).into_iter().filter(|page| page.is_changed);
        // Records leave from the front, so a page before an empty one has records only if it has just got them.
        let mut kept_to = Vec::new();
        for Page { end, mut records, parts, .. } in changed {
            let key = pages.key(&end);
            pages.store.delete_parts(&key, &parts);
            if records.is_empty() {
                pages.store.put(&key, None);
                if end == self.paged_to {
                    self.paged_to.clone_from(&kept_to);
                }
                continue;
            }
            if size(&records) > 2 * PAGE_BYTES {
                write_in_pages(pages, records.make_contiguous(), &end);
            } else {
                pages.store.save(&key, &records);
            }
            kept_to = end;
        }
        if let Some(last) = self.tail.back().filter(|_| size(&self.tail) > PAGE_BYTES) {
            self.paged_to = just_after(last.view().position());
            write_in_pages(pages, self.tail.make_contiguous(), &self.paged_to);
            self.tail.clear();
        }
    }
}

fn size(records: &VecDeque<Waiting>) -> usize {
    records.iter().map(|record| record.bytes.len()).sum()
}

/// The last of the pages gets this `end`.
fn write_in_pages(pages: &PageStore<impl Store>, mut records: &[Waiting], end: &[u8]) {
    while !records.is_empty() {
        let mut bytes = 0;
        let fitting = records.iter().take_while(|record| {
            bytes += record.bytes.len();
            bytes <= PAGE_BYTES
        });
        let page;
        (page, records) = records.split_at(fitting.count().max(1));
        let own_end = just_after(page[page.len() - 1].view().position());
        pages.store.save(&pages.key(if records.is_empty() { end } else { &own_end }), &page);
    }
}
