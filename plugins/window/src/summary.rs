//! What is kept of a set of records. Two summaries can be merged, and give the same result in either order.

use std::cmp::Ordering;
use std::io::Write;

use serde::{Deserialize, Serialize};

use crate::decimal::Decimal;
use crate::values::{Function, Sample, Sampled, Tag, Values};

/// One part for each of the values that the flow had when the summary was made.
#[derive(Clone, Serialize, Deserialize)]
pub struct Summary(Vec<(Tag, Part)>);

#[derive(Clone, Serialize, Deserialize)]
enum Part {
    Count(u64),
    Sum {
        total: Decimal,
        terms: u64,
    },
    Extreme(Option<Rank>),
    /// The best comes first.
    Chosen(Vec<Candidate>),
    /// Counts of distinct values cannot be merged, so they are kept apart, in [`Counts`].
    Distinct,
    /// Some of the records were taken before the flow had this value. It comes out as `null`.
    Unknown,
}

/// What `min`, `max` and `top` compare.
#[derive(Clone, Serialize, Deserialize)]
pub enum Rank {
    Number(Decimal),
    Text(String),
}

/// What `first`, `last` and `top` choose from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Candidate {
    /// Only for `top`.
    pub rank: Option<Rank>,
    pub time: i64,
    #[serde(with = "serde_bytes")]
    pub origin: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub json: Vec<u8>,
}

/// A candidate's rank, time and origin.
type Standing<'a> = (Option<&'a Rank>, i64, &'a [u8]);

impl Candidate {
    fn standing(&self) -> Standing<'_> {
        (self.rank.as_ref(), self.time, &self.origin)
    }
}

/// A number for each `distinct` that has one other than 0.
#[derive(Default, Serialize, Deserialize)]
pub struct Counts(Vec<(Tag, i64)>);

impl Counts {
    pub fn add(&mut self, tag: Tag, amount: i64) {
        match self.0.iter_mut().find(|(known, _)| *known == tag) {
            Some((_, count)) => *count += amount,
            None => self.0.push((tag, amount)),
        }
    }

    /// Adds each of `other`'s numbers, times `sign`.
    pub fn add_all(&mut self, other: &Self, sign: i64) {
        other.0.iter().for_each(|&(tag, amount)| self.add(tag, sign * amount));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn get(&self, tag: Tag) -> i64 {
        self.0.iter().find(|(known, _)| *known == tag).map_or(0, |&(_, count)| count)
    }
}

impl Summary {
    pub fn empty(values: &Values) -> Self {
        let part = |function| match function {
            Function::Count => Part::Count(0),
            Function::Sum | Function::Mean => Part::Sum { total: Decimal::default(), terms: 0 },
            Function::Min | Function::Max => Part::Extreme(None),
            Function::First | Function::Last | Function::Top(_) => Part::Chosen(Vec::new()),
            Function::Distinct => Part::Distinct,
        };
        Self(values.0.iter().map(|it| (it.tag, part(it.function))).collect())
    }

    /// Adds to the value of this index, in a summary that [`Self::empty`] made.
    #[inline]
    pub fn add(&mut self, values: &Values, index: usize, sample: Sample, record: Sampled) {
        let function = values.0[index].function;
        match (&mut self.0[index].1, sample) {
            (Part::Count(count), Sample::One) => *count += 1,
            (Part::Sum { total, terms }, Sample::Term(term)) => {
                total.add(&term);
                *terms += 1;
            }
            (Part::Extreme(best), Sample::Rank(rank)) => keep_extreme(function, best, &rank),
            (Part::Chosen(chosen), Sample::Candidate(rank, kept)) => {
                // Most records are plainly behind the last that is chosen, and are not written out.
                let is_ahead = |last: &Candidate| {
                    let order = order_of(
                        function,
                        last.standing(),
                        (rank.as_ref(), record.time, record.origin),
                    );
                    order.is_ne() && order.is_lt() != (function == Function::Last)
                };
                if chosen.get(capacity(function) - 1).is_some_and(is_ahead) {
                    return;
                }
                let candidate = record.candidate(rank, kept);
                let place =
                    chosen.partition_point(|known| stays_ahead(function, known, &candidate));
                if place < capacity(function) {
                    chosen.truncate(capacity(function) - 1);
                    chosen.insert(place, candidate);
                }
            }
            _ => unreachable!("a sample is of its value's kind, and members are kept apart"),
        }
    }

    /// Adds the records of `later`. Of two records with the same time and origin, its own counts as the later.
    pub fn merge(&mut self, values: &Values, later: &Self) {
        if !self.0.iter().map(|(tag, _)| tag).eq(values.0.iter().map(|it| &it.tag)) {
            *self = Self(values.0.iter().map(|it| (it.tag, self.part(it.tag).clone())).collect());
        }
        for ((tag, part), definition) in self.0.iter_mut().zip(&values.0) {
            part.merge(definition.function, later.part(*tag));
        }
    }

    /// Appends each value as a member of a JSON object, with a comma in front.
    pub fn write(&self, values: &Values, distinct: &Counts, out: &mut Vec<u8>) {
        for definition in &values.0 {
            out.push(b',');
            out.extend_from_slice(definition.quoted_name.as_bytes());
            out.push(b':');
            match (self.part(definition.tag), definition.function) {
                (Part::Unknown | Part::Sum { terms: 0, .. } | Part::Extreme(None), _) => {
                    out.extend(b"null")
                }
                (Part::Count(count), _) => _ = write!(out, "{count}"),
                (Part::Distinct, _) => _ = write!(out, "{}", distinct.get(definition.tag)),
                (Part::Sum { total, terms }, Function::Mean) => {
                    _ = write!(out, "{}", total.divided_by(*terms))
                }
                (
                    Part::Sum { total: number, .. } | Part::Extreme(Some(Rank::Number(number))),
                    _,
                ) => number.write(out),
                (Part::Extreme(Some(Rank::Text(text))), _) => {
                    _ = serde_json::to_writer(&mut *out, text)
                }
                (Part::Chosen(chosen), Function::Top(_)) => {
                    out.push(b'[');
                    for (place, candidate) in chosen.iter().enumerate() {
                        out.extend((place > 0).then_some(b','));
                        out.extend_from_slice(&candidate.json);
                    }
                    out.push(b']');
                }
                (Part::Chosen(chosen), _) => {
                    out.extend_from_slice(chosen.first().map_or(b"null", |it| &it.json));
                }
            }
        }
    }

    fn part(&self, tag: Tag) -> &Part {
        self.0.iter().find(|(known, _)| *known == tag).map_or(&Part::Unknown, |(_, part)| part)
    }
}

impl Part {
    fn merge(&mut self, function: Function, later: &Self) {
        match (&mut *self, later) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum { total, terms }, Self::Sum { total: more, terms: more_terms }) => {
                total.add(more);
                *terms += more_terms;
            }
            (Self::Extreme(best), Self::Extreme(Some(rank))) => keep_extreme(function, best, rank),
            (Self::Chosen(chosen), Self::Chosen(others)) => {
                let mut known = std::mem::take(chosen).into_iter().peekable();
                let mut others = others.iter().peekable();
                let next = || {
                    let other = others.peek();
                    known
                        .next_if(|known| {
                            other.is_none_or(|other| stays_ahead(function, known, other))
                        })
                        .or_else(|| others.next().cloned())
                };
                chosen.extend(std::iter::from_fn(next).take(capacity(function)));
            }
            (Self::Extreme(_), Self::Extreme(None)) | (Self::Distinct, Self::Distinct) => {}
            _ => *self = Self::Unknown,
        }
    }
}

fn capacity(function: Function) -> usize {
    if let Function::Top(count) = function { count } else { 1 }
}

#[inline]
fn keep_extreme(function: Function, best: &mut Option<Rank>, rank: &Rank) {
    // Of `1` and `1.0`, the same one must win whichever comes first.
    let places = |rank: &Rank| if let Rank::Number(number) = rank { number.places() } else { 0 };
    let is_better =
        |best| compare(function, rank, best).then(places(best).cmp(&places(rank))).is_lt();
    if best.as_ref().is_none_or(is_better) {
        *best = Some(rank.clone());
    }
}

/// The better rank is the lesser. A number is better than any text, so that a stray `"n/a"` is never the maximum.
#[inline]
fn compare(function: Function, a: &Rank, b: &Rank) -> Ordering {
    let order = match (a, b) {
        (Rank::Number(a), Rank::Number(b)) => a.compare(b),
        (Rank::Text(a), Rank::Text(b)) => a.cmp(b),
        (Rank::Number(_), Rank::Text(_)) => return Ordering::Less,
        (Rank::Text(_), Rank::Number(_)) => return Ordering::Greater,
    };
    if function == Function::Min { order } else { order.reverse() }
}

/// The better rank is the lesser, and of equal ranks the earlier record.
#[inline]
fn order_of(function: Function, a: Standing, b: Standing) -> Ordering {
    let order = a.0.zip(b.0).map_or(Ordering::Equal, |(a, b)| compare(function, a, b));
    order.then_with(|| (a.1, a.2).cmp(&(b.1, b.2)))
}

/// Whether `known` is a better choice than a candidate that has come after it.
fn stays_ahead(function: Function, known: &Candidate, new: &Candidate) -> bool {
    let order = order_of(function, known.standing(), new.standing());
    // The pieces of one source record come in the same order in every run. Records with no origin, such as the outputs
    // of another window, may not, so their content decides.
    let is_earlier = match order {
        Ordering::Equal => !known.origin.is_empty() || known.json <= new.json,
        _ => order.is_lt(),
    };
    is_earlier != (function == Function::Last)
}
