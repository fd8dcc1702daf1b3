//! Finds numbers that the library would change on their way into a 64-bit integer field.
//!
//! It reads a number through a double if that has a point or an exponent, or is just outside the type's range. So
//! 9007199254740993.0 would lose its last digit, and 2^64 would become 2^64 - 1.

use prost_reflect::{Kind, MessageDescriptor};

use crate::json::{self, Visitor};

/// From here on, a double does not hold every integer.
const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Says which number in the JSON of a message would be changed.
pub(crate) fn find_changed(json: &str, message: &MessageDescriptor) -> Option<String> {
    // Hardly any record has such a number, so a quick look at the text spares most of them the walk.
    let mut words = json.split(|letter| !matches!(letter, '0'..='9' | '-' | '+' | '.' | 'e' | 'E'));
    let mut finder = Finder(None);
    if words.any(|word| large_double(word).is_some()) {
        json::walk(json, message, &mut finder);
    }
    finder.0
}

/// The double that this text is read as, if it is read as one and is large enough to have been rounded.
fn large_double(text: &str) -> Option<f64> {
    let is_read_exactly = || text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    let double: f64 = (text.len() > 3 && !is_read_exactly()).then(|| text.parse().ok())??;
    (double.abs() >= LARGEST_EXACT).then_some(double)
}

struct Finder(Option<String>);

impl Visitor for Finder {
    fn scalar(&mut self, json: &str, kind: &Kind, field: &str) {
        let written = match (kind, large_double(json)) {
            (Kind::Int64 | Kind::Sint64 | Kind::Sfixed64, Some(it)) => (it as i64).to_string(),
            (Kind::Uint64 | Kind::Fixed64, Some(it)) => (it as u64).to_string(),
            _ => return,
        };
        if significant_digits(json) != significant_digits(&written) {
            self.0.get_or_insert_with(|| {
                format!("`{field}` is {json:.60}, which would become {written}")
            });
        }
    }
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}
