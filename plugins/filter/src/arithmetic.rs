//! Arithmetic for the fast path. It takes only numbers for which doubles give exactly what the jq library would print.

use std::io::Write;

use headrace_primitives::{append, small_integer};

use crate::tree::{Kind, Node, Tree, Value};

/// From here on, the library keeps whole numbers exact, and soon writes others with an exponent.
const TOO_LARGE: f64 = 1e15;
/// Below this, the library writes an exponent.
const SMALLEST: f64 = 1e-4;
/// The library rounds a number to so many digits before it makes a double of it.
const MOST_DIGITS: usize = 17;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Tree {
    pub(crate) fn calculate(
        &mut self,
        left: Value,
        operator: Operator,
        right: Value,
    ) -> Option<Value> {
        let (left, right) = (self.as_double(left)?, self.as_double(right)?);
        self.number(match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
            Operator::Remainder => (left as i64).checked_rem(right as i64)? as f64,
        })
    }

    pub(crate) fn floor(&mut self, value: Value) -> Option<Value> {
        self.number(self.as_double(value)?.floor())
    }

    pub(crate) fn length(&mut self, value: Value) -> Option<Value> {
        let length = match self.kind(value) {
            Kind::Null => 0,
            Kind::Array | Kind::Object => self.children(value).count(),
            Kind::String => self.as_string(value).filter(|text| text.is_ascii())?.len(),
            _ => return None,
        };
        self.number(length as f64)
    }

    fn as_double(&self, value: Value) -> Option<f64> {
        let Node { kind: Kind::Number, verbatim: true, .. } = self.nodes[value] else {
            return None;
        };
        let text = self.source(value);
        if let Some(integer) = small_integer(text) {
            return Some(integer as f64);
        }
        let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
        let is_plain = number.abs() < TOO_LARGE && !is_negative_zero(number);
        (is_plain && (text.len() <= MOST_DIGITS || digits(text) <= MOST_DIGITS)).then_some(number)
    }

    fn number(&mut self, number: f64) -> Option<Value> {
        let is_in_range = number == 0.0 || (SMALLEST..TOO_LARGE).contains(&number.abs());
        if !is_in_range || is_negative_zero(number) {
            return None;
        }
        let is_whole = number.fract() == 0.0;
        let span = self.append(|text| {
            if is_whole {
                append(text, itoa::Buffer::new().format(number as i64).as_bytes());
            } else {
                write!(text, "{number}").expect("a vector has room");
            }
        });
        // A double with few binary places can lie halfway between its two shortest spellings, and
        // Rust and the library then choose differently.
        let may_be_halfway = !is_whole
            && (number * f64::from(1 << 24)).fract() == 0.0
            && digits(span.of(&self.text)) > f64::DIGITS as usize;
        (!may_be_halfway).then(|| self.nodes.push(Node::new(Kind::Number, span, true)))
    }
}

fn is_negative_zero(number: f64) -> bool {
    number == 0.0 && number.is_sign_negative()
}

/// The significant digits of a number that has no exponent.
fn digits(text: &[u8]) -> usize {
    text.iter().filter(|byte| byte.is_ascii_digit()).skip_while(|&&digit| digit == b'0').count()
}
