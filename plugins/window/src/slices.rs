//! The slices of one key that are in the current hopping window, as a queue that can be added up quickly.
//!
//! A window of an hour that hops by a second has 3,600 slices. To read them all for each window would cost 3,600 times
//! as much as a tumbling window does. So every few new slices are moved to a page of their own in state, and leave one
//! summary in the queue, and so do every few such summaries. A page comes back when its oldest slice expires. The
//! queue's length then grows only with the logarithm of the number of slices.

use std::borrow::Cow;
use std::collections::VecDeque;

use headrace_agenda::Store;
use serde::{Deserialize, Serialize};

use crate::shape::key_at;
use crate::summary::Summary;
use crate::values::Values;

/// The space of the pages.
const PAGES: u8 = b'g';
/// How many segments go into a page. So many at the front of the queue are left out, because they soon expire.
const PAGE: usize = 6;

#[derive(Default, Serialize, Deserialize)]
pub struct Slices {
    /// The oldest comes first.
    segments: VecDeque<Segment>,
    /// The number of pages that were ever written.
    pages: i64,
}

/// One slice, or a run of them.
#[derive(Serialize, Deserialize)]
struct Segment {
    /// The last window of its oldest slice.
    last: i64,
    /// 0 for one slice. Otherwise it is one more than the level of the segments in its page.
    level: u8,
    page: i64,
    summary: Summary,
}

impl Slices {
    /// Adds a slice that is newer than all the others, and is in the windows up to `last`.
    pub fn push(
        &mut self,
        store: impl Store,
        values: &Values,
        key: Option<&[u8]>,
        last: i64,
        summary: Summary,
    ) {
        self.segments.push_back(Segment { last, level: 0, page: 0, summary });
        for level in 0.. {
            let start = self.segments.len().saturating_sub(PAGE);
            if start < PAGE || self.segments.range(start..).any(|it| it.level != level) {
                break;
            }
            let page = Self { segments: self.segments.split_off(start), pages: 0 };
            let summary = page.total(values).expect("a page has segments").into_owned();
            self.pages += 1;
            store.save(&key_at(PAGES, self.pages, key), &page.segments);
            let last = page.segments[0].last;
            self.segments.push_back(Segment { last, level: level + 1, page: self.pages, summary });
        }
    }

    /// Removes the slices that are in no window after this one.
    pub fn expire(&mut self, store: impl Store, key: Option<&[u8]>, window: i64) {
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.last <= window) {
            if segment.level > 0 {
                let page: Vec<Segment> = store
                    .remove(&key_at(PAGES, segment.page, key))
                    .expect("a page is kept until it is read");
                page.into_iter().rev().for_each(|segment| self.segments.push_front(segment));
            }
        }
    }

    pub fn total(&self, values: &Values) -> Option<Cow<'_, Summary>> {
        let mut total = Cow::Borrowed(&self.segments.front()?.summary);
        self.segments.range(1..).for_each(|segment| total.to_mut().merge(values, &segment.summary));
        Some(total)
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }
}
