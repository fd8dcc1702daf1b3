//! Turns a filter into a plan for the fast path, if all of it is in the part of the language that a plan can hold.
//!
//! The jq library has accepted the filter already, so nothing here reports an error: `None` means only that there is no
//! plan. The methods follow jq's grammar, from the operator that binds least to the one that binds most.

use std::cmp::Ordering;

use crate::arithmetic::Operator;
use crate::document::Variable;
use crate::plan::{Name, Plan, Step};
use crate::text;
use crate::tree::{Kind, Tree, Value};

const TRUE: Plan = Plan::Constant(Value::TRUE);
const FALSE: Plan = Plan::Constant(Value::FALSE);

pub(crate) fn plan(code: &str) -> Option<Plan> {
    let mut parser = Parser { rest: code };
    let plan = parser.pipe()?;
    parser.skip_blanks();
    parser.rest.is_empty().then_some(plan)
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn pipe(&mut self) -> Option<Plan> {
        self.chain("|", Self::comma, |left, right| Plan::Pipe(Box::new([left, right])))
    }

    fn comma(&mut self) -> Option<Plan> {
        self.chain(",", Self::alternative, |left, right| Plan::Comma(Box::new([left, right])))
    }

    fn alternative(&mut self) -> Option<Plan> {
        self.chain("//", Self::assignment, |left, right| Plan::Alternative(Box::new([left, right])))
    }

    fn assignment(&mut self) -> Option<Plan> {
        let target = self.or()?;
        if !self.eat("=") {
            return Some(target);
        }
        let [name] = own_members(target)?.try_into().ok()?;
        Some(Plan::Assign(name, Box::new(self.or()?)))
    }

    fn or(&mut self) -> Option<Plan> {
        self.chain("or", Self::and, |left, right| branch(left, TRUE, branch(right, TRUE, FALSE)))
    }

    fn and(&mut self) -> Option<Plan> {
        self.chain("and", Self::comparison, |left, right| {
            branch(left, branch(right, TRUE, FALSE), FALSE)
        })
    }

    fn comparison(&mut self) -> Option<Plan> {
        let left = self.sum()?;
        let operators = [
            ("==", Ordering::is_eq as fn(Ordering) -> bool),
            ("!=", Ordering::is_ne),
            ("<=", Ordering::is_le),
            (">=", Ordering::is_ge),
            ("<", Ordering::is_lt),
            (">", Ordering::is_gt),
        ];
        Some(match operators.into_iter().find(|(operator, _)| self.eat(operator)) {
            Some((_, is_satisfied_by)) => {
                Plan::Compare(is_satisfied_by, Box::new([left, self.sum()?]))
            }
            None => left,
        })
    }

    fn sum(&mut self) -> Option<Plan> {
        self.calculation(&[("+", Operator::Add), ("-", Operator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Option<Plan> {
        let operators =
            [("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)];
        self.calculation(&operators, Self::term)
    }

    /// Like [`Self::chain`], for several operators that bind equally.
    fn calculation(
        &mut self,
        operators: &[(&str, Operator)],
        operand: fn(&mut Self) -> Option<Plan>,
    ) -> Option<Plan> {
        let mut plan = operand(self)?;
        self.skip_blanks();
        while !self.rest.starts_with("//")
            && let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.eat(sign))
        {
            plan = Plan::Calculate(operator, Box::new([plan, operand(self)?]));
            self.skip_blanks();
        }
        Some(plan)
    }

    /// Operands with `operator` between them, joined from the left.
    fn chain(
        &mut self,
        operator: &str,
        operand: fn(&mut Self) -> Option<Plan>,
        join: fn(Plan, Plan) -> Plan,
    ) -> Option<Plan> {
        let mut plan = operand(self)?;
        while self.eat(operator) {
            plan = join(plan, operand(self)?);
        }
        Some(plan)
    }

    /// An error leaves the record to the jq library, so a plan never has one to catch, and drops `try` and `?`.
    fn term(&mut self) -> Option<Plan> {
        if self.eat("try") {
            let body = self.term()?;
            if self.eat("catch") {
                self.term()?;
            }
            return Some(body);
        }
        let mut plan = self.primary()?;
        loop {
            let step = if self.eat(".") {
                self.step_after_dot()?
            } else if self.eat("[") {
                self.step_in_brackets()?
            } else if self.eat("?") {
                continue;
            } else {
                return Some(plan);
            };
            plan = Plan::Step(Box::new(plan), step, self.eat("?"));
        }
    }

    fn step_after_dot(&mut self) -> Option<Step> {
        if self.rest.starts_with(starts_word) {
            Some(Step::Member(quoted(self.word())))
        } else if self.eat("[") {
            self.step_in_brackets()
        } else {
            constant_name(self.string()?).map(Step::Member)
        }
    }

    fn step_in_brackets(&mut self) -> Option<Step> {
        if self.eat("]") {
            return Some(Step::Each);
        }
        match self.enclosed("]")? {
            Plan::Scalar(Kind::String, name) => Some(Step::Member(name)),
            Plan::Scalar(_, digits) => {
                str::from_utf8(&digits).ok()?.parse().ok().map(Step::Element)
            }
            _ => None,
        }
    }

    fn primary(&mut self) -> Option<Plan> {
        self.skip_blanks();
        match self.rest.as_bytes() {
            [b'.', b'.' | b'0'..=b'9', ..] => None,
            // The dot stays for the step that it begins.
            [b'.', next, ..] if *next == b'"' || starts_word(char::from(*next)) => {
                Some(Plan::Identity)
            }
            [b'-' | b'0'..=b'9', ..] => self.number(),
            [b'"', ..] => self.string(),
            _ if self.eat(".") => Some(Plan::Identity),
            _ if self.eat("$") => variable(self.word()),
            _ if self.eat("(") => self.enclosed(")"),
            _ if self.eat("[") => {
                let elements = if self.eat("]") { Plan::Empty } else { self.enclosed("]")? };
                Some(Plan::Array(Box::new(elements)))
            }
            _ if self.eat("{") => self.object(),
            _ if self.eat("if") => self.conditional(),
            _ => self.call(),
        }
    }

    fn enclosed(&mut self, end: &str) -> Option<Plan> {
        self.pipe().filter(|_| self.eat(end))
    }

    fn conditional(&mut self) -> Option<Plan> {
        let (condition, then) = (self.enclosed("then")?, self.pipe()?);
        let otherwise = if self.eat("elif") {
            self.conditional()?
        } else if self.eat("else") {
            self.enclosed("end")?
        } else {
            self.eat("end").then_some(Plan::Identity)?
        };
        Some(branch(condition, then, otherwise))
    }

    fn object(&mut self) -> Option<Plan> {
        let mut members = Vec::<(Name, Plan)>::new();
        while !self.eat("}") {
            members.push(
                self.member()
                    .filter(|(name, _)| members.iter().all(|(earlier, _)| earlier != name))?,
            );
            if !self.eat(",") && !self.rest.starts_with('}') {
                return None;
            }
        }
        Some(Plan::Object(members))
    }

    fn member(&mut self) -> Option<(Name, Plan)> {
        if self.eat("$") {
            let name = self.word();
            return Some((quoted(name), variable(name)?));
        }
        let name = if self.rest.starts_with(starts_word) {
            quoted(self.word())
        } else {
            constant_name(self.string()?)?
        };
        let value = if self.eat(":") {
            self.chain("|", Self::alternative, |left, right| Plan::Pipe(Box::new([left, right])))?
        } else {
            Plan::Step(Box::new(Plan::Identity), Step::Member(name.clone()), false)
        };
        Some((name, value))
    }

    fn call(&mut self) -> Option<Plan> {
        let function = self.word();
        let argument = if self.eat("(") { Some(self.enclosed(")")?) } else { None };
        Some(match (function, argument) {
            ("null", None) => Plan::Constant(Value::NULL),
            ("true", None) => TRUE,
            ("false", None) => FALSE,
            ("tombstone", None) => Plan::Constant(Value::TOMBSTONE),
            ("empty", None) => Plan::Empty,
            ("floor", None) => Plan::Floor,
            ("length", None) => Plan::Length,
            ("not", None) => branch(Plan::Identity, FALSE, TRUE),
            ("tostring", None) => Plan::Interpolate(vec![Plan::Identity]),
            ("select", Some(condition)) => branch(condition, Plan::Identity, Plan::Empty),
            ("map", Some(each)) => {
                let elements = Plan::Step(Box::new(Plan::Identity), Step::Each, false);
                Plan::Array(Box::new(Plan::Pipe(Box::new([elements, each]))))
            }
            ("has", Some(name)) => Plan::Has(constant_name(name)?),
            ("startswith", Some(prefix)) => Plan::StartsWith(Box::new(prefix)),
            ("endswith", Some(suffix)) => Plan::EndsWith(Box::new(suffix)),
            ("del", Some(members)) => Plan::Delete(own_members(members)?),
            _ => return None,
        })
    }

    /// A number that jq writes as it stands. `007`, `1e3` and `-0` are not.
    fn number(&mut self) -> Option<Plan> {
        let length =
            1 + self.rest[1..].bytes().take_while(|byte| b"0123456789.eE".contains(byte)).count();
        let digits = self.take(length);
        let mut tree = Tree::default();
        let span = tree.append(|text| text.extend(digits.bytes()));
        let value = tree.scan(span.start as usize).ok()?.value;
        let is_negative_zero = digits.starts_with('-') && digits.parse() == Ok(0.0);
        (tree.nodes[value].verbatim && !is_negative_zero)
            .then(|| Plan::Scalar(Kind::Number, digits.as_bytes().into()))
    }

    fn string(&mut self) -> Option<Plan> {
        let literal = |text: &str| Plan::Scalar(Kind::String, quoted(text));
        let (mut parts, mut text) = (Vec::new(), String::new());
        self.eat("\"").then_some(())?;
        loop {
            text += self.take(self.rest.find(['"', '\\'])?);
            if self.rest.starts_with('"') {
                self.take(1);
                break;
            } else if self.rest.starts_with("\\(") {
                self.take(2);
                parts.extend((!text.is_empty()).then(|| literal(&std::mem::take(&mut text))));
                parts.push(self.enclosed(")")?);
            } else {
                let (character, length) = text::unescape(self.rest.as_bytes())?;
                self.take(length);
                text.push(character);
            }
        }
        if parts.is_empty() {
            return Some(literal(&text));
        }
        parts.extend((!text.is_empty()).then(|| literal(&text)));
        Some(Plan::Interpolate(parts))
    }

    /// Takes `token` if it comes next. A keyword must be a whole word.
    fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        let after = self.rest.strip_prefix(token);
        let after = after
            .filter(|after| !(token.starts_with(starts_word) && after.starts_with(continues_word)));
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn word(&mut self) -> &'a str {
        self.take(self.rest.find(|character| !continues_word(character)).unwrap_or(self.rest.len()))
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    /// Skips white space and comments. A backslash can continue a comment, so one that has any is not skipped.
    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_ascii_start();
        while self.rest.starts_with('#') {
            let (comment, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
            if comment.contains('\\') {
                break;
            }
            self.rest = rest.trim_ascii_start();
        }
    }
}

fn starts_word(character: char) -> bool {
    character.is_ascii_alphabetic() || character == '_'
}

fn continues_word(character: char) -> bool {
    starts_word(character) || character.is_ascii_digit()
}

fn branch(condition: Plan, then: Plan, otherwise: Plan) -> Plan {
    Plan::If(Box::new([condition, then, otherwise]))
}

fn variable(name: &str) -> Option<Plan> {
    Variable::ALL.into_iter().find(|variable| variable.name()[1..] == *name).map(Plan::Variable)
}

fn quoted(name: &str) -> Name {
    let mut quoted = Vec::new();
    text::quote(name.as_bytes(), &mut quoted);
    quoted.into()
}

fn constant_name(plan: Plan) -> Option<Name> {
    match plan {
        Plan::Scalar(Kind::String, name) => Some(name),
        _ => None,
    }
}

/// The names in `.a, .b`.
fn own_members(plan: Plan) -> Option<Vec<Name>> {
    match plan {
        Plan::Step(start, Step::Member(name), _) if matches!(*start, Plan::Identity) => {
            Some(vec![name])
        }
        Plan::Comma(sides) => {
            let [left, right] = *sides;
            Some([own_members(left)?, own_members(right)?].concat())
        }
        _ => None,
    }
}
