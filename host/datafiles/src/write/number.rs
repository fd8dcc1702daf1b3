//! A JSON number, read from its digits so that nothing is rounded.

use arrow_buffer::i256;

#[derive(Clone, Copy)]
pub struct Number<'a> {
    pub text: &'a str,
    is_negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

pub enum Inexact {
    /// It has more digits after the point than there is room for.
    TooFine,
    TooLarge,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        Self::at_start_of(text).filter(|number| number.text.len() == text.len())
    }

    #[inline]
    pub fn at_start_of(text: &'a str) -> Option<Self> {
        let is_negative = text.starts_with('-');
        let (whole, mut rest) = digits(&text.as_bytes()[usize::from(is_negative)..])?;
        if whole.len() > 1 && whole[0] == b'0' {
            return None;
        }
        let (mut fraction, mut exponent) = (&[][..], 0);
        if let [b'.', after @ ..] = rest {
            (fraction, rest) = digits(after)?;
        }
        if let [b'e' | b'E', after @ ..] = rest {
            let (sign, after) = match after {
                [b'-', after @ ..] => (-1, after),
                [b'+', after @ ..] | after => (1, after),
            };
            let (power, after) = digits(after)?;
            // Any exponent beyond this has the same outcome.
            let add = |sum: i64, digit: &u8| (sum * 10 + i64::from(digit - b'0')).min(1 << 40);
            (exponent, rest) = (sign * power.iter().fold(0, add), after);
        }
        let text = &text[..text.len() - rest.len()];
        Some(Self { text, is_negative, whole, fraction, exponent })
    }

    /// The number times ten to the power of `scale`, which must be whole.
    #[inline]
    pub fn scaled(self, scale: u8) -> Result<i128, Inexact> {
        let scale_digits = usize::from(scale);
        if self.exponent != 0
            || self.fraction.len() > scale_digits
            || self.whole.len() + scale_digits > 19
        {
            return self.scaled_wide(scale)?.to_i128().ok_or(Inexact::TooLarge);
        }
        let add = |sum: u64, digit: &u8| sum * 10 + u64::from(digit - b'0');
        let digits = self.fraction.iter().fold(self.whole.iter().fold(0, add), add);
        let size = i128::from(digits * 10u64.pow((scale_digits - self.fraction.len()) as u32));
        Ok(if self.is_negative { -size } else { size })
    }

    pub fn scaled_wide(self, scale: u8) -> Result<i256, Inexact> {
        let all = || self.whole.iter().chain(self.fraction).map(|digit| digit - b'0');
        if all().all(|digit| digit == 0) {
            return Ok(i256::ZERO);
        }
        let point = self.whole.len() as i64 + self.exponent + i64::from(scale);
        let point = usize::try_from(point).unwrap_or(0);
        if all().skip(point).any(|digit| digit != 0) {
            return Err(Inexact::TooFine);
        }
        let add = |sum: i256, digit: u8| {
            sum.checked_mul(i256::from_i128(10))?.checked_add(i256::from_i128(digit.into()))
        };
        let size = all().chain(std::iter::repeat(0)).take(point).try_fold(i256::ZERO, add);
        let size = size.ok_or(Inexact::TooLarge)?;
        Ok(if self.is_negative { size.wrapping_neg() } else { size })
    }
}

/// Splits off the leading digits, of which there must be one.
#[inline]
fn digits(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| bytes.split_at(count))
}
