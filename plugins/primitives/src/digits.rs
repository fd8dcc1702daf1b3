//! Reading the commonest kind of number.

/// The number, if the text is from 1 to 15 digits and nothing else. A double holds any such number exactly.
#[inline]
pub fn small_integer(text: &[u8]) -> Option<i64> {
    let push = |number: i64, digit: &u8| {
        digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'))
    };
    if (1..=f64::DIGITS as usize).contains(&text.len()) {
        text.iter().try_fold(0, push)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::small_integer;

    #[test]
    fn only_a_few_plain_digits_are_read() {
        assert_eq!(small_integer(b"999999999999999"), Some(999_999_999_999_999));
        for text in ["", "-1", "1.0", "1e3", "1000000000000000"] {
            assert_eq!(small_integer(text.as_bytes()), None, "{text}");
        }
    }
}
