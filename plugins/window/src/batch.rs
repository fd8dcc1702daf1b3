//! Adds up the records of one trigger in memory, so that state is read and written once for each key and slice.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;

use crate::summary::Summary;
use crate::values::{Sample, Sampled, Sampler, Values};

/// A stretch of time whose records all go the same way, as the first and the last slot that it belongs to.
pub type Slice = (i64, i64);

/// The records that share a key and a slice.
pub struct Group<'a> {
    pub key: Option<&'a [u8]>,
    pub slice: Slice,
    pub earliest: i64,
    pub latest: i64,
    pub summary: Summary,
    /// The values that they gave to `distinct`.
    pub members: HashSet<Vec<u8>, RandomState>,
}

#[derive(Default)]
pub struct Batch<'a> {
    pub groups: Vec<Group<'a>>,
    places: HashMap<(Slice, Option<&'a [u8]>), usize, RandomState>,
}

impl<'a> Batch<'a> {
    /// Adds the record that the sampler has last run on.
    #[inline]
    pub fn add(
        &mut self,
        values: &Values,
        key: Option<&'a [u8]>,
        slice: Slice,
        (time, origin): (i64, &[u8]),
        Sampler { document, samples, .. }: &mut Sampler,
    ) {
        let place = *self.places.entry((slice, key)).or_insert_with(|| {
            let (summary, members) = (Summary::empty(values), HashSet::default());
            self.groups.push(Group { key, slice, earliest: time, latest: time, summary, members });
            self.groups.len() - 1
        });
        let group = &mut self.groups[place];
        (group.earliest, group.latest) = (group.earliest.min(time), group.latest.max(time));
        for (index, sample) in samples.drain(..) {
            match sample {
                Sample::Member(member) => _ = group.members.insert(member),
                sample => {
                    group.summary.add(values, index, sample, Sampled { document, time, origin })
                }
            }
        }
    }
}
