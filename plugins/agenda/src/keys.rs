//! The parts of state keys. They sort as what they stand for, and have a bounded length.

use std::cmp::Ordering;

use sha2::{Digest, Sha256};

/// A longer partition value is cut off here, and followed by its hash.
const LONGEST_VALUE: usize = 128;

/// The length of what [`at`] gives.
pub const AT_LENGTH: usize = 1 + size_of::<i64>();

/// The start of the keys in this space and slot. It sorts before them all.
pub fn at(space: u8, slot: i64) -> Vec<u8> {
    let mut key = Vec::with_capacity(64);
    key.push(space);
    key.extend(sortable(slot));
    key
}

/// The slot of a key that starts as [`at`] does.
pub fn slot_of(key: &[u8]) -> i64 {
    number_of(&key[1..])
}

pub fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// The number whose [`sortable`] form these bytes start with.
pub fn number_of(bytes: &[u8]) -> i64 {
    i64::from_be_bytes(*bytes.first_chunk().expect("the bytes start with a number")) ^ i64::MIN
}

/// Appends a partition value, or the lack of one, in a form that is the start of no other value's.
pub fn push_value(key: &mut Vec<u8>, value: Option<&[u8]>) {
    let Some(value) = value else { return key.extend([0, 0]) };
    let mut pieces = value[..value.len().min(LONGEST_VALUE)].split(|&byte| byte == 0);
    headrace_primitives::append(key, pieces.next().unwrap_or_default());
    pieces.for_each(|piece| key.extend([0, 0xff].iter().chain(piece)));
    if value.len() <= LONGEST_VALUE {
        key.extend([0, 1]);
    } else {
        key.extend([0, 2]);
        key.extend(hash(value));
    }
}

/// The order of the keys that [`push_value`] makes of two values.
pub fn compare_values(left: &[u8], right: &[u8]) -> Ordering {
    if left.len().max(right.len()) <= LONGEST_VALUE {
        return left.cmp(right);
    }
    let [mut left_key, mut right_key] = [Vec::new(), Vec::new()];
    push_value(&mut left_key, Some(left));
    push_value(&mut right_key, Some(right));
    left_key.cmp(&right_key)
}

pub fn hash(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_order_and_none_starts_another() {
        let (long, longer) = (vec![b'a'; 5000], vec![b'b'; 5000]);
        let values: [&[u8]; 8] = [b"", b"\0", b"\0\0", b"\0\x01", b"a", b"a\0", &long, &longer];
        let encode = |value| {
            let mut key = Vec::new();
            push_value(&mut key, value);
            key
        };
        let keys: Vec<_> = [None].into_iter().chain(values.map(Some)).map(encode).collect();
        assert!(keys.is_sorted_by(|a, b| a < b && !b.starts_with(a)));
        assert!(values.is_sorted_by(|a, b| compare_values(a, b).is_lt()));
        assert!(keys.iter().all(|key| key.len() < 300));
        assert_ne!(encode(Some(&long)), encode(Some(&long[1..])));
    }
}
