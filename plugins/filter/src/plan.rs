//! The part of the jq language that runs on spans, picked out of jaq's own syntax tree.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::ops::{Cmp, Math};
use jaq_core::path::{Opt, Part};

use crate::document::Variable;
use crate::text;
use crate::tree::{Kind, Tree, Value};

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
    Compare(Cmp, Box<[Plan; 2]>),
    Add(Box<[Plan; 2]>),
    Array(Box<Plan>),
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

pub(crate) enum Step {
    Member(Name),
    Element(i32),
    Each,
}

const TRUE: Plan = Plan::Constant(Value::TRUE);
const FALSE: Plan = Plan::Constant(Value::FALSE);

impl Plan {
    /// The plan for a filter that has compiled, if all of it is in the subset.
    pub(crate) fn of(code: &str) -> Option<Self> {
        plan(&jaq_core::load::parse(code, |parser| parser.term())?)
    }
}

fn plan(term: &Term<&str>) -> Option<Plan> {
    Some(match term {
        Term::Id => Plan::Identity,
        Term::Num(digits) => number(digits)?,
        Term::Neg(operand) => match **operand {
            Term::Num(digits) => number(&format!("-{digits}"))?,
            _ => return None,
        },
        Term::Str(None, parts) => match name(term) {
            Some(quoted) => Plan::Scalar(Kind::String, quoted),
            None => Plan::Interpolate(parts.iter().map(string_part).collect::<Option<_>>()?),
        },
        Term::Var(name) => {
            Plan::Variable(Variable::ALL.into_iter().find(|variable| variable.name() == *name)?)
        }
        Term::Arr(elements) => {
            Plan::Array(Box::new(elements.as_deref().map_or(Some(Plan::Empty), plan)?))
        }
        Term::Obj(members) => Plan::Object(members.iter().map(member).collect::<Option<_>>()?),
        Term::Path(start, path) => {
            path.0.iter().try_fold(plan(start)?, |before, (part, optional)| {
                Some(Plan::Step(Box::new(before), step(part)?, matches!(optional, Opt::Optional)))
            })?
        }
        // An error leaves the record to jaq, so the fast path never has one to catch.
        Term::TryCatch(body, _) => plan(body)?,
        Term::IfThenElse(branches, otherwise) => {
            let otherwise = otherwise.as_deref().map_or(Some(Plan::Identity), plan)?;
            let add = |otherwise, (condition, then): &(_, _)| {
                Some(branch(plan(condition)?, plan(then)?, otherwise))
            };
            branches.iter().rev().try_fold(otherwise, add)?
        }
        Term::BinOp(target, BinaryOp::Assign, value) => {
            Plan::Assign(own_member(target)?, Box::new(plan(value)?))
        }
        Term::BinOp(left, operator, right) => binary(plan(left)?, operator, plan(right)?)?,
        Term::Call(function, arguments) => call(function, arguments)?,
        _ => return None,
    })
}

fn binary(left: Plan, operator: &BinaryOp<&str>, right: Plan) -> Option<Plan> {
    Some(match operator {
        BinaryOp::Pipe(None) => Plan::Pipe(Box::new([left, right])),
        BinaryOp::Comma => Plan::Comma(Box::new([left, right])),
        BinaryOp::Alt => Plan::Alternative(Box::new([left, right])),
        BinaryOp::And => branch(left, branch(right, TRUE, FALSE), FALSE),
        BinaryOp::Or => branch(left, TRUE, branch(right, TRUE, FALSE)),
        BinaryOp::Cmp(comparison) => Plan::Compare(*comparison, Box::new([left, right])),
        BinaryOp::Math(Math::Add) => Plan::Add(Box::new([left, right])),
        _ => return None,
    })
}

fn call(function: &str, arguments: &[Term<&str>]) -> Option<Plan> {
    Some(match (function, arguments) {
        ("null", []) => Plan::Constant(Value::NULL),
        ("true", []) => TRUE,
        ("false", []) => FALSE,
        ("tombstone", []) => Plan::Constant(Value::TOMBSTONE),
        ("empty", []) => Plan::Empty,
        ("not", []) => branch(Plan::Identity, FALSE, TRUE),
        ("tostring", []) => Plan::Interpolate(vec![Plan::Identity]),
        ("select", [condition]) => branch(plan(condition)?, Plan::Identity, Plan::Empty),
        ("map", [each]) => {
            let elements = Plan::Step(Box::new(Plan::Identity), Step::Each, false);
            Plan::Array(Box::new(Plan::Pipe(Box::new([elements, plan(each)?]))))
        }
        ("has", [member]) => Plan::Has(name(member)?),
        ("startswith", [prefix]) => Plan::StartsWith(Box::new(plan(prefix)?)),
        ("endswith", [suffix]) => Plan::EndsWith(Box::new(plan(suffix)?)),
        ("del", [members]) => Plan::Delete(own_members(members)?),
        _ => return None,
    })
}

fn branch(condition: Plan, then: Plan, otherwise: Plan) -> Plan {
    Plan::If(Box::new([condition, then, otherwise]))
}

/// A literal that is written out as it stands: `007` is not.
fn number(digits: &str) -> Option<Plan> {
    let mut tree = Tree::default();
    let span = tree.append(|text| text.extend(digits.bytes()));
    let value = tree.scan(span.start as usize).ok()?;
    tree.nodes[value].verbatim.then(|| Plan::Scalar(Kind::Number, digits.as_bytes().into()))
}

/// A string with no interpolation.
fn name(term: &Term<&str>) -> Option<Name> {
    let Term::Str(None, parts) = term else { return None };
    let literal = |part: &StrPart<&str, _>| match part {
        StrPart::Str(text) => Some((*text).to_owned()),
        StrPart::Char(character) => Some(character.to_string()),
        StrPart::Term(_) => None,
    };
    let mut quoted = Vec::new();
    text::quote(parts.iter().map(literal).collect::<Option<String>>()?.as_bytes(), &mut quoted);
    Some(quoted.into())
}

fn string_part(part: &StrPart<&str, Term<&str>>) -> Option<Plan> {
    match part {
        StrPart::Term(term) => plan(term),
        literal => plan(&Term::Str(None, vec![literal.clone()])),
    }
}

fn member((key, value): &(Term<&str>, Option<Term<&str>>)) -> Option<(Name, Plan)> {
    match (key, value) {
        (Term::Var(variable), None) => {
            Some((format!("\"{}\"", &variable[1..]).into_bytes().into(), plan(key)?))
        }
        (_, None) => Some((
            name(key)?,
            Plan::Step(Box::new(Plan::Identity), Step::Member(name(key)?), false),
        )),
        (_, Some(value)) => Some((name(key)?, plan(value)?)),
    }
}

fn step(part: &Part<Term<&str>>) -> Option<Step> {
    match part {
        Part::Range(None, None) => Some(Step::Each),
        Part::Range(..) => None,
        Part::Index(index) => match plan(index)? {
            Plan::Scalar(Kind::String, name) => Some(Step::Member(name)),
            Plan::Scalar(_, digits) => {
                str::from_utf8(&digits).ok()?.parse().ok().map(Step::Element)
            }
            _ => None,
        },
    }
}

/// The name in `.name`.
fn own_member(term: &Term<&str>) -> Option<Name> {
    match term {
        Term::Path(start, path) => match (&**start, &path.0[..]) {
            (Term::Id, [(Part::Index(index), _)]) => name(index),
            _ => None,
        },
        _ => None,
    }
}

/// The names in `.a, .b`.
fn own_members(term: &Term<&str>) -> Option<Vec<Name>> {
    match term {
        Term::BinOp(left, BinaryOp::Comma, right) => {
            Some([own_members(left)?, own_members(right)?].concat())
        }
        _ => Some(vec![own_member(term)?]),
    }
}
