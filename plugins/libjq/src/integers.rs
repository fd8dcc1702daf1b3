//! Exact arithmetic on integers that are too large for a double, such as 64-bit ids and times in nanoseconds.

use std::ffi::{c_char, c_int};
use std::mem::ManuallyDrop;

use num_bigint::BigInt;

use crate::Json;

/// Below this size, a double holds every integer.
const EXACT_DOUBLES: u64 = 1 << 53;

/// The number, if it was written as an integer, or was computed and is one without having been rounded.
fn integer(number: &Json) -> Option<BigInt> {
    if let Some(digits) = number.as_literal() {
        return BigInt::parse_bytes(digits, 10);
    }
    let double = number.as_number()?;
    (double.fract() == 0.0 && double.abs() < EXACT_DOUBLES as f64)
        .then(|| BigInt::from(double as i64))
}

pub(crate) extern "C" fn is_integer(number: ManuallyDrop<Json>) -> c_int {
    integer(&number).is_some().into()
}

/// `left operator right` if both are integers, and otherwise `rounded`, which is jq's own result.
pub(crate) extern "C" fn exact_arithmetic(
    operator: c_char,
    left: ManuallyDrop<Json>,
    right: ManuallyDrop<Json>,
    rounded: f64,
) -> Json {
    let (Some(left), Some(right)) = (integer(&left), integer(&right)) else {
        return Json::number(rounded);
    };
    let exact = match operator as u8 {
        b'+' => left + right,
        b'-' => left - right,
        b'*' => left * right,
        // jq has refused a divisor of zero already.
        _ => left % right,
    };
    match i64::try_from(&exact) {
        // Doubles tell 0 from -0, so jq's result is kept where it is right.
        Ok(small) if small.unsigned_abs() < EXACT_DOUBLES && small as f64 == rounded => {
            Json::number(rounded)
        }
        _ => Json::literal(exact.to_string().as_bytes()),
    }
}
