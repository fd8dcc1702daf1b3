//! Exact decimal numbers, so that a sum does not depend on the order of its terms.

use std::cmp::Ordering;
use std::io::Write;

use num_bigint::BigInt;
use serde::{Deserialize, Serialize};

/// The most digits before the point, and after it. Both cover every double that jq can give.
const MOST_WHOLE_DIGITS: i64 = 309;
const MOST_PLACES: i64 = 400;
/// An `i64` holds every number with so many digits.
const DIGITS_IN_A_WORD: usize = 18;
/// A double holds every integer up to this one.
const EXACT_IN_DOUBLE: u128 = 1 << 53;

/// `digits` divided by ten to the power of `places`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Decimal {
    digits: Digits,
    places: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Digits {
    Small(i128),
    /// In two's complement, lowest byte first. Only for what does not fit in `Small`.
    Big(Vec<u8>),
}

impl Default for Digits {
    fn default() -> Self {
        Self::Small(0)
    }
}

impl From<BigInt> for Digits {
    fn from(number: BigInt) -> Self {
        i128::try_from(&number).map_or_else(|_| Self::Big(number.to_signed_bytes_le()), Self::Small)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unfit {
    NotANumber,
    OutOfRange,
}

impl Decimal {
    /// Reads a number as JSON writes it. A plus sign and leading zeros are allowed too.
    #[inline]
    pub fn parse(text: &[u8]) -> Result<Self, Unfit> {
        if let Some(whole) = headrace_primitives::small_integer(text) {
            return Ok(Self { digits: Digits::Small(whole.into()), places: 0 });
        }
        Self::parse_any_form(text)
    }

    fn parse_any_form(text: &[u8]) -> Result<Self, Unfit> {
        let is_negative = text.first() == Some(&b'-');
        let (whole, rest) = split_digits(&text[usize::from(matches!(text, [b'-' | b'+', ..]))..]);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent: i32 = match rest {
            _ if whole.is_empty() && fraction.is_empty() => return Err(Unfit::NotANumber),
            [] => 0,
            [b'e' | b'E', exponent @ ..] => {
                let exponent = str::from_utf8(exponent).ok().and_then(|text| text.parse().ok());
                exponent.ok_or(Unfit::NotANumber)?
            }
            _ => return Err(Unfit::NotANumber),
        };
        let places = fraction.len() as i64 - i64::from(exponent);
        if places > MOST_PLACES || whole.len() as i64 + i64::from(exponent) > MOST_WHOLE_DIGITS {
            return Err(Unfit::OutOfRange);
        }
        let all = whole.iter().chain(fraction).map(|digit| digit - b'0');
        let sign = if is_negative { -1 } else { 1 };
        let digits = if whole.len() + fraction.len() <= DIGITS_IN_A_WORD && places >= 0 {
            Digits::Small(
                (sign * all.fold(0, |number, digit| number * 10 + i64::from(digit))).into(),
            )
        } else {
            let number = all.fold(BigInt::ZERO, |number, digit| number * 10 + digit);
            (number * sign * power_of_ten(places.min(0).unsigned_abs() as u32)).into()
        };
        Ok(Self { digits, places: places.max(0) as u32 })
    }

    /// The sum has as many places as the term that has most.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        if let (Digits::Small(total), Digits::Small(term)) = (&mut self.digits, &other.digits)
            && self.places == other.places
            && let Some(sum) = total.checked_add(*term)
        {
            *total = sum;
        } else {
            self.add_any_form(other);
        }
    }

    fn add_any_form(&mut self, other: &Self) {
        let places = self.places.max(other.places);
        let small = self.small(places).zip(other.small(places)).and_then(|(a, b)| a.checked_add(b));
        let digits =
            small.map_or_else(|| (self.big(places) + other.big(places)).into(), Digits::Small);
        *self = Self { digits, places };
    }

    #[inline]
    pub fn compare(&self, other: &Self) -> Ordering {
        let places = self.places.max(other.places);
        match self.small(places).zip(other.small(places)) {
            Some((a, b)) => a.cmp(&b),
            None => self.big(places).cmp(&other.big(places)),
        }
    }

    pub fn places(&self) -> u32 {
        self.places
    }

    /// The double that is nearest to the quotient.
    pub fn divided_by(&self, count: u64) -> f64 {
        let divisor = 10_u128.checked_pow(self.places).and_then(|it| it.checked_mul(count.into()));
        if let (Digits::Small(digits), Some(divisor)) = (&self.digits, divisor)
            && digits.unsigned_abs().max(divisor) <= EXACT_IN_DOUBLE
        {
            return *digits as f64 / divisor as f64;
        }
        let places = self.places + 60;
        let quotient: f64 = format!("{}e-{places}", self.big(places) / count)
            .parse()
            .expect("it is written as a number");
        quotient.clamp(f64::MIN, f64::MAX)
    }

    /// Appends every digit, with no exponent.
    pub fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        _ = match self.digits {
            Digits::Small(digits) => write!(out, "{digits}"),
            Digits::Big(_) => write!(out, "{}", self.big(self.places)),
        };
        let (start, places) = (start + usize::from(out[start] == b'-'), self.places as usize);
        if places > 0 {
            let zeros = (places + 1).saturating_sub(out.len() - start);
            out.splice(start..start, std::iter::repeat_n(b'0', zeros));
            out.insert(out.len() - places, b'.');
        }
    }

    /// Like [`Self::write`], but equal numbers give the same text.
    pub fn write_shortest(&self, out: &mut Vec<u8>) {
        self.write(out);
        if self.places > 0 {
            while out.pop_if(|byte| *byte == b'0').is_some() {}
            out.pop_if(|byte| *byte == b'.');
        }
    }

    /// The digits for so many places, which are at least its own, if they fit.
    #[inline]
    fn small(&self, places: u32) -> Option<i128> {
        match self.digits {
            Digits::Small(digits) if places == self.places => Some(digits),
            Digits::Small(digits) => digits.checked_mul(10_i128.checked_pow(places - self.places)?),
            Digits::Big(_) => None,
        }
    }

    #[cold]
    fn big(&self, places: u32) -> BigInt {
        let digits = match &self.digits {
            Digits::Small(digits) => BigInt::from(*digits),
            Digits::Big(bytes) => BigInt::from_signed_bytes_le(bytes),
        };
        digits * power_of_ten(places - self.places)
    }
}

fn power_of_ten(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(terms: &str) -> Decimal {
        let mut sum = Decimal::default();
        terms.split(' ').for_each(|term| sum.add(&Decimal::parse(term.as_bytes()).unwrap()));
        sum
    }

    #[test]
    fn sums_are_exact_at_any_size() {
        let most = "170141183460469231731687303715884105727";
        for (terms, expected) in [
            ("0.1 0.2", "0.3"),
            ("1.10 2.2", "3.30"),
            ("-0.05 0.001", "-0.049"),
            ("1E+3 25e-3 +007", "1007.025"),
            ("9007199254740993 1", "9007199254740994"),
            ("1e100 0.5 -1e100", "0.5"),
            (&format!("{most} 1"), "170141183460469231731687303715884105728"),
            (&format!("-{most} -0.5"), &format!("-{most}.5")),
        ] {
            let mut written = Vec::new();
            sum(terms).write(&mut written);
            assert_eq!(str::from_utf8(&written), Ok(expected));
        }
    }

    #[test]
    fn a_mean_is_the_nearest_double() {
        assert_eq!(sum("0.1 0.2").divided_by(2), 0.15);
        assert_eq!(sum("1 1 2").divided_by(3), 4.0 / 3.0);
        assert_eq!(sum("1e300 3e300").divided_by(2), 2e300);
        assert_eq!(sum("-0.30000000000000004").divided_by(1), -0.30000000000000004);
    }

    #[test]
    fn numbers_that_one_double_stands_for_are_told_apart() {
        assert!(sum("9007199254740993").compare(&sum("9007199254740992.5")).is_gt());
        assert!(sum("1e-300").compare(&sum("1e300")).is_lt());
        assert!(sum("1.0").compare(&sum("1")).is_eq());
    }

    #[test]
    fn what_is_no_number_is_refused() {
        for text in ["", "-", ".", "1,5", "1e", "0x10", "NaN", "1 "] {
            assert_eq!(Decimal::parse(text.as_bytes()).err(), Some(Unfit::NotANumber), "{text}");
        }
        for text in ["1e999999", "1e-999999"] {
            assert_eq!(Decimal::parse(text.as_bytes()).err(), Some(Unfit::OutOfRange));
        }
    }
}
