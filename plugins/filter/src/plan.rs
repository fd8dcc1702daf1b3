//! The part of the jq language that the fast path runs.

use std::cmp::Ordering;

use crate::arithmetic::Operator;
use crate::document::Variable;
use crate::tree::{Kind, Value};

/// A member's name, with its quotes, as it is written out.
pub(crate) type Name = Box<[u8]>;

pub(crate) enum Plan {
    Identity,
    Empty,
    Constant(Value),
    /// A number or a string, as it is written out.
    Scalar(Kind, Box<[u8]>),
    Variable(Variable),
    /// One step of a path. With `true` it is optional, as in `.a?`.
    Step(Box<Plan>, Step, bool),
    Pipe(Box<[Plan; 2]>),
    Comma(Box<[Plan; 2]>),
    Alternative(Box<[Plan; 2]>),
    /// Comparisons, `and`, `or`, `not` and `select` are all made of these two.
    If(Box<[Plan; 3]>),
    /// The function says whether an order satisfies the comparison.
    Compare(fn(Ordering) -> bool, Box<[Plan; 2]>),
    Calculate(Operator, Box<[Plan; 2]>),
    Floor,
    Length,
    Array(Box<Plan>),
    /// No two members have the same name.
    Object(Vec<(Name, Plan)>),
    Interpolate(Vec<Plan>),
    Has(Name),
    StartsWith(Box<Plan>),
    EndsWith(Box<Plan>),
    /// `.name = value`
    Assign(Name, Box<Plan>),
    /// `del(.a, .b)`
    Delete(Vec<Name>),
}

impl Plan {
    /// Whether the outputs may depend on `.`.
    pub(crate) fn reads_input(&self) -> bool {
        match self {
            Self::Empty | Self::Constant(_) | Self::Scalar(..) | Self::Variable(_) => false,
            Self::Step(plan, ..) | Self::Array(plan) => plan.reads_input(),
            Self::Pipe(plans) => plans[0].reads_input(),
            Self::Comma(plans)
            | Self::Alternative(plans)
            | Self::Compare(_, plans)
            | Self::Calculate(_, plans) => plans.iter().any(Self::reads_input),
            Self::If(plans) => plans.iter().any(Self::reads_input),
            Self::Object(members) => members.iter().any(|(_, plan)| plan.reads_input()),
            Self::Interpolate(plans) => plans.iter().any(Self::reads_input),
            Self::Identity
            | Self::Floor
            | Self::Length
            | Self::Has(_)
            | Self::StartsWith(_)
            | Self::EndsWith(_)
            | Self::Assign(..)
            | Self::Delete(_) => true,
        }
    }
}

pub(crate) enum Step {
    Member(Name),
    Element(i32),
    Each,
}
