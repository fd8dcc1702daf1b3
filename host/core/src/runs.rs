//! Lists of numbers, kept as runs.
//!
//! The ids and tickets of neighbouring flowfiles mostly count up or repeat. The flow handles them under its lock, so it
//! matters that this takes time for each run, and not for each record.

use std::marker::PhantomData;

use smallvec::SmallVec;

use crate::FlowFileId;

/// A value that a number stands for.
pub(crate) trait Numbered: Copy + PartialEq {
    fn number(self) -> u64;
    fn with_number(number: u64) -> Self;
}

/// At least one value. Each after the first is `step` higher than the one before, and `step` is 0 or 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run<T> {
    pub first: T,
    pub len: usize,
    pub step: usize,
}

#[derive(Clone)]
pub(crate) struct Runs<T> {
    entries: SmallVec<[Entry; 1]>,
    values: PhantomData<T>,
}

#[derive(Clone, Copy)]
struct Entry {
    /// What the run's value would be at index 0 of the list. It may have wrapped round.
    base: u64,
    /// The index after the run's last.
    end: u32,
    step: u32,
}

impl Entry {
    #[inline]
    fn at(self, index: usize) -> u64 {
        self.base.wrapping_add(index as u64 * u64::from(self.step))
    }
}

impl<T: Numbered> Run<T> {
    pub fn rising(first: T, len: usize) -> Self {
        Self { first, len, step: 1 }
    }

    #[inline]
    pub fn repeating(first: T, len: usize) -> Self {
        Self { first, len, step: 0 }
    }

    #[inline]
    pub fn last(self) -> T {
        self.at(self.len - 1)
    }

    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = T> + Clone {
        (0..self.len).map(move |index| self.at(index))
    }

    /// Each different value, and how often it comes.
    #[inline]
    pub fn counts(self) -> impl Iterator<Item = (T, usize)> {
        let (values, times) = if self.step == 0 { (1, self.len) } else { (self.len, 1) };
        (0..values).map(move |index| (self.at(index), times))
    }

    #[inline]
    fn at(self, index: usize) -> T {
        T::with_number(self.first.number() + (index * self.step) as u64)
    }
}

impl<T: Numbered> Runs<T> {
    /// So many values from `first` up. There may be none.
    pub fn rising(first: T, len: usize) -> Self {
        (len > 0).then(|| Run::rising(first, len)).into_iter().collect()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.last().map_or(0, |last| last.end as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> T {
        T::with_number(self.entries[self.entry_of(index)].at(index))
    }

    #[inline]
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = Run<T>> + Clone {
        let entries = &self.entries[..];
        entries.iter().enumerate().map(move |(nth, entry)| {
            let start = nth.checked_sub(1).map_or(0, |before| entries[before].end as usize);
            let (len, step) = (entry.end as usize - start, entry.step as usize);
            Run { first: T::with_number(entry.at(start)), len, step }
        })
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = T> + Clone {
        self.runs().flat_map(Run::iter)
    }

    /// Each value with the number of its neighbours that are equal to it, itself included.
    pub fn counts(&self) -> impl Iterator<Item = (T, usize)> {
        let mut counts = self.runs().flat_map(Run::counts).peekable();
        std::iter::from_fn(move || {
            let (value, mut count) = counts.next()?;
            while let Some((_, more)) = counts.next_if(|(next, _)| *next == value) {
                count += more;
            }
            Some((value, count))
        })
    }

    pub fn append_to(&self, values: &mut Vec<T>) {
        values.reserve(self.len());
        self.runs().for_each(|run| values.extend(run.iter()));
    }

    #[inline]
    pub fn push(&mut self, run: Run<T>) {
        let (start, first) = (self.len(), run.first.number());
        let end = u32::try_from(start + run.len).expect("no batch has so many rows");
        let entry = |step: u64| Entry {
            base: first.wrapping_sub(start as u64 * step),
            end,
            step: step as u32,
        };
        if let [earlier @ .., last] = &mut self.entries[..] {
            let step = first.wrapping_sub(last.at(start - 1));
            let is_single = earlier.last().map_or(0, |it| it.end) + 1 == last.end;
            if step <= 1
                && (is_single || u64::from(last.step) == step)
                && (run.len == 1 || run.step as u64 == step)
            {
                *last = entry(step);
                return;
            }
        }
        self.entries.push(entry(run.step as u64));
    }

    /// The values at these indexes, each of which comes with how often it is wanted.
    pub fn select(&self, indexes: impl Iterator<Item = (usize, usize)>) -> Self {
        let (mut nth, mut start) = (0, 0);
        let run = |(index, times)| {
            if !(start..self.entries[nth].end as usize).contains(&index) {
                nth = self.entry_of(index);
                start = nth.checked_sub(1).map_or(0, |before| self.entries[before].end as usize);
            }
            Run::repeating(T::with_number(self.entries[nth].at(index)), times)
        };
        indexes.map(run).collect()
    }

    #[inline]
    fn entry_of(&self, index: usize) -> usize {
        self.entries.partition_point(|entry| entry.end as usize <= index)
    }
}

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self { entries: SmallVec::new(), values: PhantomData }
    }
}

impl<T: Numbered> FromIterator<Run<T>> for Runs<T> {
    fn from_iter<I: IntoIterator<Item = Run<T>>>(runs: I) -> Self {
        let mut all = Self::default();
        runs.into_iter().for_each(|run| all.push(run));
        all
    }
}

impl<T: Numbered> FromIterator<T> for Runs<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        values.into_iter().map(|value| Run::repeating(value, 1)).collect()
    }
}

impl Numbered for u64 {
    fn number(self) -> u64 {
        self
    }

    fn with_number(number: u64) -> Self {
        number
    }
}

impl Numbered for FlowFileId {
    fn number(self) -> u64 {
        self.0
    }

    fn with_number(number: u64) -> Self {
        Self(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_give_what_a_plain_list_does() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut runs, mut plain) = (Runs::default(), Vec::<u64>::new());
            for _ in 0..random.usize(1..12) {
                let near = plain.last().map_or(0, |last| last + random.u64(..3));
                let first = if random.u8(..4) == 0 { random.u64(..5) } else { near };
                let (len, step) = (random.usize(1..4), random.usize(..2));
                plain.extend((0..len).map(|index| first + (index * step) as u64));
                runs.push(Run { first, len, step });
            }
            assert_eq!(Vec::from_iter(runs.iter()), plain, "{seed}");
            assert_eq!(Vec::from_iter((0..runs.len()).map(|index| runs.get(index))), plain);
            let counts = plain.chunk_by(|a, b| a == b).map(|equal| (equal[0], equal.len()));
            assert_eq!(Vec::from_iter(runs.counts()), Vec::from_iter(counts), "{seed}");

            let wanted = |_| (random.usize(..plain.len()), random.usize(1..3));
            let wanted = Vec::from_iter((0..8).map(wanted));
            let expected = wanted.iter().flat_map(|&(index, times)| vec![plain[index]; times]);
            assert!(runs.select(wanted.iter().copied()).iter().eq(expected), "{seed}");
        }
    }

    #[test]
    fn values_that_count_up_or_repeat_are_one_run() {
        let count = |values: &[u64]| Runs::<u64>::from_iter(values.iter().copied()).runs().count();
        assert_eq!([count(&[4, 5, 6, 7]), count(&[4, 4, 4]), count(&[4, 5, 5, 5, 3])], [1, 1, 3]);
    }
}
