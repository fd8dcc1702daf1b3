//! A trace at a size that a person can read. One branch stands for all its siblings that went the
//! same way, and a long run of retries is shown by its first and its last.

use std::collections::HashMap;

use super::endings::Endings;
use super::event::{End, Event, EventType, Trace};

/// So many branches of one event, or retries in a row, are shown without folding any.
const FEW: usize = 5;

/// What to show although it could be folded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unfold {
    #[default]
    Nothing,
    /// The piece with this number, in every split that has one.
    Piece(usize),
    Everything,
}

/// An event that an outline shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub event: usize,
    /// The shown event that leads to it.
    pub after: Option<usize>,
    /// How many sibling branches, which are not shown, went the way that this one did.
    pub alike: usize,
    /// How many retries are left out just before it.
    pub retries_before: usize,
}

impl Trace {
    /// Each line is followed at once by all those that descend from it.
    pub fn outline(&self, endings: &Endings, unfold: Unfold) -> Vec<Line> {
        let outliner = Outliner::new(&self.events, endings, unfold);
        let roots =
            (0..self.events.len()).rev().filter(|&index| self.events[index].after.is_none());
        let mut stack: Vec<_> = roots.map(|root| Line::new(root, None)).collect();
        let mut lines = Vec::new();
        while let Some(line) = stack.pop() {
            stack.extend(outliner.lines_after(line.event).into_iter().rev());
            lines.push(line);
        }
        lines
    }
}

impl Line {
    fn new(event: usize, after: Option<usize>) -> Self {
        Self { event, after, alike: 0, retries_before: 0 }
    }
}

struct Outliner<'a> {
    events: &'a [Event],
    endings: &'a Endings,
    unfold: Unfold,
    /// For each event, those that follow it directly.
    next: Vec<Vec<usize>>,
    /// For each event, whether it or one that descends from it has an error.
    meets_error: Vec<bool>,
}

impl<'a> Outliner<'a> {
    fn new(events: &'a [Event], endings: &'a Endings, unfold: Unfold) -> Self {
        let (mut next, mut meets_error) =
            (vec![Vec::new(); events.len()], vec![false; events.len()]);
        for (index, event) in events.iter().enumerate().rev() {
            meets_error[index] |= match event.end {
                Some(End::Merged(into)) => meets_error[into],
                _ => event.error.is_some(),
            };
            if let Some(after) = event.after {
                next[after].push(index);
                meets_error[after] |= meets_error[index];
            }
        }
        next.iter_mut().for_each(|following| following.reverse());
        Self { events, endings, unfold, next, meets_error }
    }

    fn lines_after(&self, parent: usize) -> Vec<Line> {
        let (next, folds) = (&self.next[parent], self.unfold != Unfold::Everything);
        let line = |event| Line::new(event, Some(parent));
        let retries = std::iter::successors(self.only_retry(parent), |&it| self.only_retry(it));
        if folds
            && self.is_retry(parent)
            && let Some((retries_before @ FEW.., last)) = retries.enumerate().last()
        {
            return vec![Line { retries_before, ..line(last) }];
        }
        if !folds || next.len() <= FEW {
            return next.iter().copied().map(line).collect();
        }

        let (mut lines, mut examples) = (Vec::<Line>::new(), HashMap::<_, usize>::new());
        for &index in next {
            let Event { node, relationship, fork, .. } = &self.events[index];
            let way =
                (node, relationship, self.endings.reached_from(index), self.meets_error[index]);
            let example = *examples.entry(way).or_insert(lines.len());
            let is_asked_for = fork.is_some_and(|(nth, _)| self.unfold == Unfold::Piece(nth));
            match lines.get_mut(example) {
                Some(example) if !is_asked_for => example.alike += 1,
                _ => lines.push(line(index)),
            }
        }
        lines
    }

    /// The event that follows this one, if there is just one and it is a retry.
    fn only_retry(&self, event: usize) -> Option<usize> {
        match self.next[event][..] {
            [only] if self.is_retry(only) => Some(only),
            _ => None,
        }
    }

    fn is_retry(&self, event: usize) -> bool {
        self.events[event].types == [EventType::Retry]
    }
}
