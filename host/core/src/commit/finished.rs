//! The set of a lane's records that have finished.

use std::ops::Range;

use crate::Position;

/// A set of positions: all that lie before one position, and some ranges beyond that position.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finished {
    position: Position,
    /// The ranges are sorted and not empty, and none touches another range or `position`.
    ranges: Vec<Range<Position>>,
}

impl Finished {
    pub fn before(position: Position) -> Self {
        Self { position, ranges: Vec::new() }
    }

    /// The ranges may come in any order, and may overlap.
    pub fn new(position: Position, ranges: impl IntoIterator<Item = Range<Position>>) -> Self {
        let mut sorted: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        sorted.sort_by_key(|range| range.start);
        let mut set = Self::before(position);
        for range in sorted {
            let end = set.ranges.last_mut().map_or(&mut set.position, |last| &mut last.end);
            if range.start <= *end {
                *end = range.end.max(*end);
            } else {
                set.ranges.push(range);
            }
        }
        set
    }

    /// The first position that is not in the set, and so where reading begins again.
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn ranges(&self) -> &[Range<Position>] {
        &self.ranges
    }

    /// The position after the highest one in the set.
    pub fn end(&self) -> Position {
        self.ranges.last().map_or(self.position, |last| last.end)
    }

    #[inline]
    pub fn contains(&self, position: Position) -> bool {
        position < self.position || {
            let next = self.ranges.partition_point(|range| range.end <= position);
            self.ranges.get(next).is_some_and(|range| range.start <= position)
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        let ranges = self.ranges.iter().chain(&other.ranges).cloned();
        Self::new(self.position.max(other.position), ranges)
    }

    /// The parts of `span` that are in the set, in order.
    pub fn parts_in(&self, span: Range<Position>) -> impl Iterator<Item = Range<Position>> {
        let Range { start, end } = span;
        let first = self.ranges.partition_point(|range| range.end <= start);
        let ranges = self.ranges[first..].iter().take_while(move |range| range.start < end);
        std::iter::once(start..self.position)
            .chain(ranges.cloned())
            .map(move |range| range.start.max(start)..range.end.min(end))
            .filter(|part| !part.is_empty())
    }

    /// The parts of `span` that are not in the set, in order.
    pub fn gaps_in(&self, span: Range<Position>) -> Vec<Range<Position>> {
        let (mut gaps, mut from) = (Vec::new(), span.start.max(self.position));
        let first = self.ranges.partition_point(|range| range.end <= from);
        for range in self.ranges[first..].iter().take_while(|range| range.start < span.end) {
            gaps.push(from..range.start);
            from = range.end;
        }
        gaps.push(from..span.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// Returns this set plus as much of `more`, lowest positions first, as fits in `max_ranges`. No
    /// position is ever removed to make room, because its record's state writes are already in a cut.
    pub(crate) fn extended(&self, more: &Self, max_ranges: usize) -> Self {
        let mut all = self.union(more);
        if all.ranges.len() <= max_ranges {
            return all;
        }
        let own_beyond = |kept: usize| {
            let end = all.ranges[..kept].last().map_or(all.position, |last| last.end);
            &self.ranges[self.ranges.partition_point(|range| range.start < end)..]
        };
        let fits = |&kept: &usize| kept + own_beyond(kept).len() <= max_ranges;
        let kept = (0..=max_ranges).rfind(fits).unwrap_or(0);
        let beyond = own_beyond(kept);
        all.ranges.truncate(kept);
        all.ranges.extend_from_slice(beyond);
        all
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fastrand::Rng;

    use super::*;

    const SPAN: u64 = 60;

    fn random(rng: &mut Rng) -> (Finished, BTreeSet<u64>) {
        let position = rng.u64(..10);
        let mut range = |_| {
            let start = rng.u64(..SPAN - 4);
            start..start + rng.u64(..4)
        };
        let ranges: Vec<_> = (0..8).map(&mut range).collect();
        let plain = (0..position).chain(ranges.iter().cloned().flatten()).collect();
        let ranges = ranges.iter().map(|range| Position(range.start)..Position(range.end));
        (Finished::new(Position(position), ranges), plain)
    }

    fn members(set: &Finished) -> BTreeSet<u64> {
        (0..SPAN).filter(|&position| set.contains(Position(position))).collect()
    }

    #[test]
    fn it_behaves_as_a_plain_set_does() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..1000 {
            let ((a, plain_a), (b, plain_b)) = (random(&mut rng), random(&mut rng));
            assert_eq!(members(&a), plain_a);
            assert!(!plain_a.contains(&a.position().0));
            assert_eq!(members(&a.union(&b)), &plain_a | &plain_b);
            let span = rng.u64(..30)..rng.u64(20..SPAN);
            let parts = a.parts_in(Position(span.start)..Position(span.end));
            let parts = parts.flat_map(|part| part.start.0..part.end.0);
            assert!(parts.eq(span.clone().filter(|position| plain_a.contains(position))));
            let gaps = a.gaps_in(Position(span.start)..Position(span.end));
            let gaps = gaps.into_iter().flat_map(|gap| gap.start.0..gap.end.0);
            assert!(gaps.eq(span.filter(|position| !plain_a.contains(position))));
        }
    }

    #[test]
    fn an_extension_fits_and_takes_nothing_back() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..1000 {
            let ((old, plain_old), (more, plain_more)) = (random(&mut rng), random(&mut rng));
            let max = rng.usize(..10);
            let new = old.extended(&more, max);
            assert!(new.ranges().len() <= max.max(old.ranges().len()));
            assert!(members(&new).is_superset(&plain_old));
            assert!(members(&new).is_subset(&(&plain_old | &plain_more)));
            assert_eq!(new.position(), old.union(&more).position());
            assert_eq!(new, Finished::new(new.position(), new.ranges().to_vec()));
        }
    }
}
