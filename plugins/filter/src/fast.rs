//! Runs a plan on spans. `None` always means "leave this record to the jq library", never an error of the filter.

use std::cmp::Ordering;

use headrace_primitives::{append, small_integer};

use crate::arithmetic::Operator;
use crate::document::Document;
use crate::plan::{Name, Plan, Step};
use crate::scan::FEW_MEMBERS;
use crate::text;
use crate::tree::{Children, Kind, Node, Span, Tree, Value};

impl Document {
    /// Pushes the plan's outputs onto `stack`, above which it also keeps what it is working on.
    pub(crate) fn evaluate(
        &mut self,
        plan: &Plan,
        input: Value,
        stack: &mut Vec<Value>,
    ) -> Option<()> {
        let base = stack.len();
        let output = match plan {
            Plan::Identity => input,
            Plan::Empty => return Some(()),
            Plan::Constant(value) => *value,
            Plan::Scalar(kind, json) => self.tree.scalar(*kind, json),
            Plan::Step(..) if let Some(value) = self.tree.member_at(plan, input) => value,
            Plan::Variable(variable) => self.variable(*variable),
            Plan::Step(start, step, optional) => {
                return self.for_each(start, input, stack, |this, value, stack| {
                    this.tree.step(value, step, *optional, stack)
                });
            }
            Plan::Pipe(sides) => {
                let [left, right] = &**sides;
                return self.for_each(left, input, stack, |this, value, stack| {
                    this.evaluate(right, value, stack)
                });
            }
            Plan::Comma(sides) => {
                for side in &**sides {
                    match self.tree.member_at(side, input) {
                        Some(value) => stack.push(value),
                        None => self.evaluate(side, input, stack)?,
                    }
                }
                return Some(());
            }
            Plan::Alternative(sides) => {
                self.for_each(&sides[0], input, stack, |this, value, stack| {
                    stack.extend(this.tree.is_truthy(value).then_some(value));
                    Some(())
                })?;
                return if stack.len() == base {
                    self.evaluate(&sides[1], input, stack)
                } else {
                    Some(())
                };
            }
            Plan::If(parts) => {
                let [condition, then, otherwise] = &**parts;
                return self.for_each(condition, input, stack, |this, value, stack| {
                    this.evaluate(
                        if this.tree.is_truthy(value) { then } else { otherwise },
                        input,
                        stack,
                    )
                });
            }
            Plan::Compare(is_satisfied_by, sides) => {
                let (left, right) =
                    (self.one(&sides[0], input, stack)?, self.one(&sides[1], input, stack)?);
                Value::of(is_satisfied_by(self.tree.compare(left, right)?))
            }
            Plan::Calculate(operator, sides) => {
                let (left, right) =
                    (self.one(&sides[0], input, stack)?, self.one(&sides[1], input, stack)?);
                match operator {
                    Operator::Add => self.tree.add(left, right)?,
                    _ => self.tree.calculate(left, *operator, right)?,
                }
            }
            Plan::Floor => self.tree.floor(input)?,
            Plan::Length => self.tree.length(input)?,
            Plan::Array(elements) => {
                self.evaluate(elements, input, stack)?;
                let mut children = Children::NONE;
                for element in stack.drain(base..) {
                    self.tree.adopt(&mut children, Span::default(), storable(element)?);
                }
                self.tree.container(Kind::Array, children)
            }
            Plan::Object(members) => {
                let mut children = Children::NONE;
                for (name, value) in members {
                    let value = self.one(value, input, stack)?;
                    let name = self.tree.append(|text| append(text, name));
                    self.tree.adopt(&mut children, name, value);
                }
                self.tree.container(Kind::Object, children)
            }
            Plan::Interpolate(parts) => {
                for part in parts {
                    let value = self.one(part, input, stack)?;
                    stack.push(value);
                }
                let joined = self.tree.join(&stack[base..])?;
                stack.truncate(base);
                joined
            }
            Plan::Has(name) => {
                Value::of(self.tree.named(self.tree.members(input)?, name).is_some())
            }
            Plan::StartsWith(part) | Plan::EndsWith(part) => {
                let part = self.one(part, input, stack)?;
                let (whole, part) = (self.tree.as_string(input)?, self.tree.as_string(part)?);
                let at_start = matches!(plan, Plan::StartsWith(_));
                Value::of(if at_start { whole.starts_with(&part) } else { whole.ends_with(&part) })
            }
            Plan::Assign(name, value) => {
                let value = self.one(value, input, stack)?;
                let mut members = self.tree.copy_members(input, &[])?;
                self.tree.put_named(&mut members, name, value);
                self.tree.container(Kind::Object, members)
            }
            Plan::Delete(names) => {
                let members = self.tree.copy_members(input, names)?;
                self.tree.container(Kind::Object, members)
            }
        };
        stack.push(output);
        Some(())
    }

    /// Replaces each of the plan's outputs by what `then` pushes for it.
    #[inline]
    fn for_each(
        &mut self,
        plan: &Plan,
        input: Value,
        stack: &mut Vec<Value>,
        mut then: impl FnMut(&mut Self, Value, &mut Vec<Value>) -> Option<()>,
    ) -> Option<()> {
        if let Plan::Identity = plan {
            return then(self, input, stack);
        }
        let base = stack.len();
        self.evaluate(plan, input, stack)?;
        let top = stack.len();
        if top == base + 1 {
            return then(self, stack.pop()?, stack);
        }
        (base..top).try_for_each(|index| then(self, stack[index], stack))?;
        stack.drain(base..top);
        Some(())
    }

    /// An operand. With no output or several, the jq library is left to work out the combinations.
    #[inline]
    fn one(&mut self, plan: &Plan, input: Value, stack: &mut Vec<Value>) -> Option<Value> {
        if let Some(value) = self.tree.member_at(plan, input) {
            return Some(value);
        }
        let base = stack.len();
        self.evaluate(plan, input, stack)?;
        stack.pop().filter(|_| stack.len() == base).and_then(storable)
    }
}

fn storable(value: Value) -> Option<Value> {
    (value != Value::TOMBSTONE).then_some(value)
}

impl Tree {
    /// The one output of a path such as `.user.id`, if all its members are there. Most filters are made of such
    /// paths, and this is a shorter way than [`Document::evaluate`].
    #[inline(always)]
    pub(crate) fn member_at(&self, path: &Plan, input: Value) -> Option<Value> {
        let Plan::Step(start, Step::Member(name), _) = path else { return None };
        let object =
            if let Plan::Identity = **start { input } else { self.inner_member_at(start, input)? };
        self.named(self.members(object)?, name)
    }

    #[inline(never)]
    fn inner_member_at(&self, path: &Plan, input: Value) -> Option<Value> {
        self.member_at(path, input)
    }

    /// The first member, if the value is an object.
    fn members(&self, object: Value) -> Option<Value> {
        let node = &self.nodes[object];
        (node.kind == Kind::Object).then_some(node.first_child)
    }

    fn step(
        &self,
        value: Value,
        step: &Step,
        optional: bool,
        stack: &mut Vec<Value>,
    ) -> Option<()> {
        match (self.kind(value), step) {
            (Kind::Null, Step::Member(_) | Step::Element(_)) => stack.push(Value::NULL),
            (Kind::Object, Step::Member(name)) => {
                stack.push(self.named(self.members(value)?, name).unwrap_or(Value::NULL));
            }
            (Kind::Array, &Step::Element(index)) => {
                let from_end =
                    || self.children(value).count().checked_sub(index.unsigned_abs() as usize);
                let index = usize::try_from(index).ok().or_else(from_end);
                stack.push(
                    index.and_then(|index| self.children(value).nth(index)).unwrap_or(Value::NULL),
                );
            }
            (Kind::Array, Step::Each) => stack.extend(self.children(value)),
            (Kind::Object, Step::Each) => stack.extend(self.nodes.siblings(self.members(value)?)),
            (Kind::Tombstone, _) => return None,
            _ => return optional.then_some(()),
        }
        Some(())
    }

    fn compare(&self, left: Value, right: Value) -> Option<Ordering> {
        match (self.kind(left), self.kind(right)) {
            (Kind::String, Kind::String) => {
                Some(self.as_string(left)?.cmp(&self.as_string(right)?))
            }
            (Kind::Number, Kind::Number) => compare_numbers(self.source(left), self.source(right)),
            (Kind::Array, Kind::Array) | (Kind::Object, Kind::Object) => None,
            (left, right) => Some(left.cmp(&right)),
        }
    }

    fn add(&mut self, left: Value, right: Value) -> Option<Value> {
        match (self.kind(left), self.kind(right)) {
            (Kind::Null, _) => Some(right),
            (_, Kind::Null) => Some(left),
            (Kind::String, Kind::String) => self.join(&[left, right]),
            (Kind::Object, Kind::Object) if self.children(right).nth(FEW_MEMBERS).is_none() => {
                let mut members = self.copy_members(left, &[])?;
                let mut member = self.members(right)?;
                while member != Value::END {
                    self.put(&mut members, self.nodes[member].name, member);
                    member = self.nodes[member].next;
                }
                Some(self.container(Kind::Object, members))
            }
            _ => self.calculate(left, Operator::Add, right),
        }
    }

    /// A string of the values' texts, one after the other.
    fn join(&mut self, parts: &[Value]) -> Option<Value> {
        let start = self.append(|text| text.push(b'"')).start;
        for &part in parts {
            let Node { kind, verbatim, text: Span { start, end }, .. } = self.nodes[part];
            match kind {
                Kind::String if verbatim => {
                    self.text.extend_from_within(start as usize + 1..end as usize - 1)
                }
                Kind::String => {
                    let bytes = self.as_string(part)?.into_owned();
                    text::escape(&bytes, &mut self.text);
                }
                _ if verbatim && kind < Kind::String => {
                    self.text.extend_from_within(start as usize..end as usize)
                }
                _ => return None,
            }
        }
        let end = self.append(|text| text.push(b'"')).end;
        Some(self.nodes.push(Node::new(Kind::String, Span { start, end }, true)))
    }

    fn put_named(&mut self, members: &mut Children, name: &[u8], value: Value) {
        let name = self.append(|text| append(text, name));
        self.put(members, name, value);
    }

    pub(crate) fn copy_members(&mut self, object: Value, except: &[Name]) -> Option<Children> {
        let (mut copies, mut member) = (Children::NONE, self.members(object)?);
        while member != Value::END {
            let Node { name, next, .. } = self.nodes[member];
            if !except.iter().any(|excepted| **excepted == *name.of(&self.text)) {
                self.adopt(&mut copies, name, member);
            }
            member = next;
        }
        Some(copies)
    }
}

/// jq compares the digits as they are written. Doubles give the same order, unless rounding makes two numbers equal.
fn compare_numbers(left: &[u8], right: &[u8]) -> Option<Ordering> {
    if let (Some(left), Some(right)) = (small_integer(left), small_integer(right)) {
        return Some(left.cmp(&right));
    }
    let (left, right) = (str::from_utf8(left).ok()?, str::from_utf8(right).ok()?);
    if let (Ok(left), Ok(right)) = (left.parse::<i64>(), right.parse::<i64>()) {
        return Some(left.cmp(&right));
    }
    let order = left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?)?;
    let survives_rounding =
        |digits: &str| digits.len() <= f64::DIGITS as usize && !digits.contains(['e', 'E']);
    (order.is_ne() || left == right || (survives_rounding(left) && survives_rounding(right)))
        .then_some(order)
}
