//! The JSON of one row, and the form that each kind of value has in it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::{Fault, Result};
use crate::MAX_ROW;
use crate::calendar::{self, DAY_SECONDS, Unit};

/// A decimal with a larger scale than this is written with an exponent.
const LONGEST_SCALE: u64 = 1000;
/// The time that it takes to print a decimal grows with the square of its size.
const MAX_DECIMAL_BYTES: usize = 4096;

#[derive(Default)]
pub struct Json {
    pub bytes: Vec<u8>,
    /// The first thing that is wrong with the row. It is written to its end even so.
    pub invalid: Option<String>,
}

impl Json {
    pub fn clear(&mut self) {
        self.bytes.clear();
        // One huge row must not keep its memory for the rest of the file.
        self.bytes.shrink_to(1024 * 1024);
        self.invalid = None;
    }

    pub fn invalidate(&mut self, why: impl fmt::Display) {
        self.invalid.get_or_insert_with(|| why.to_string());
    }

    /// Asks for room for `more` bytes. A few bytes of a file can stand for any number of items.
    #[inline]
    pub fn check_room(&self, more: usize) -> Result {
        if self.bytes.len() + more > MAX_ROW {
            let why = "the row is larger than 256 MiB as JSON, which no `max-record` allows";
            return Err(Fault::Refused(why.into()));
        }
        Ok(())
    }

    #[inline]
    pub fn raw(&mut self, json: &[u8]) {
        self.bytes.extend_from_slice(json);
    }

    /// Comes after each item or member.
    #[inline]
    pub fn comma(&mut self) -> Result {
        self.bytes.push(b',');
        self.check_room(0)
    }

    /// Ends an array or object, in the place of its last comma.
    #[inline]
    pub fn close(&mut self, bracket: u8) {
        self.bytes.pop_if(|last| *last == b',');
        self.bytes.push(bracket);
    }

    pub fn null(&mut self) {
        self.raw(b"null");
    }

    pub fn boolean(&mut self, truth: bool) {
        self.raw(if truth { b"true" } else { b"false" });
    }

    pub fn integer(&mut self, integer: impl itoa::Integer) {
        self.raw(itoa::Buffer::new().format(integer).as_bytes());
    }

    pub fn float<T: Serialize + Copy + Into<f64>>(&mut self, float: T) {
        match float.into() {
            f64::INFINITY => self.raw(br#""Infinity""#),
            f64::NEG_INFINITY => self.raw(br#""-Infinity""#),
            other if other.is_nan() => self.raw(br#""NaN""#),
            _ => self.serialize(&float),
        }
    }

    pub fn string(&mut self, bytes: &[u8]) -> Result {
        self.check_room(bytes.len())?;
        match str::from_utf8(bytes) {
            Ok(text) => self.serialize(text),
            Err(_) => {
                self.invalidate("a string is not UTF-8, and stands here in base64");
                self.base64(bytes)?;
            }
        }
        Ok(())
    }

    /// Writes a member's name and its colon.
    pub fn name(&mut self, name: &[u8]) -> Result {
        self.string(name)?;
        self.bytes.push(b':');
        Ok(())
    }

    pub fn base64(&mut self, bytes: &[u8]) -> Result {
        self.check_room(bytes.len() / 3 * 4)?;
        self.quoted(|out| out.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes()));
        Ok(())
    }

    /// Writes JSON text as the value that it spells, on one line.
    pub fn embedded(&mut self, text: &[u8]) -> Result {
        self.check_room(text.len())?;
        if serde_json::from_slice::<&serde_json::value::RawValue>(text).is_err() {
            self.invalidate("a JSON column has text that is not JSON, and stands here as a string");
            return self.string(text);
        }
        let (mut in_string, mut is_escaped) = (false, false);
        for &byte in text {
            if in_string || !byte.is_ascii_whitespace() {
                self.bytes.push(byte);
            }
            in_string ^= byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
        }
        Ok(())
    }

    pub fn uuid(&mut self, bytes: &[u8; 16]) {
        self.quoted(|out| {
            for (index, byte) in bytes.iter().enumerate() {
                if matches!(index, 4 | 6 | 8 | 10) {
                    out.push(b'-');
                }
                out.extend([byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[half as usize]));
            }
        });
    }

    /// Months, days and milliseconds, which Parquet and Avro store alike.
    pub fn interval(&mut self, bytes: &[u8; 12]) {
        let parts = bytes.as_chunks::<4>().0;
        self.serialize(&[0, 1, 2].map(|index| u32::from_le_bytes(parts[index])));
    }

    pub fn decimal(&mut self, unscaled: i128, scale: i64) {
        let mut digits = itoa::Buffer::new();
        self.decimal_digits(unscaled < 0, digits.format(unscaled.unsigned_abs()), scale);
    }

    /// The bytes are a big-endian integer in two's complement.
    pub fn decimal_bytes(&mut self, bytes: &[u8], scale: i64) -> Result {
        let is_negative = bytes.first().is_some_and(|first| *first >= 0x80);
        if bytes.len() <= 16 {
            let mut wide = [if is_negative { 0xff } else { 0 }; 16];
            wide[16 - bytes.len()..].copy_from_slice(bytes);
            self.decimal(i128::from_be_bytes(wide), scale);
        } else if bytes.len() <= MAX_DECIMAL_BYTES {
            self.decimal_digits(is_negative, &digits_of(bytes, is_negative), scale);
        } else {
            self.invalidate("a decimal has more than 4 KiB, and stands here in base64");
            self.base64(bytes)?;
        }
        Ok(())
    }

    fn decimal_digits(&mut self, is_negative: bool, digits: &str, scale: i64) {
        let (digits, places) = (digits.as_bytes(), scale.unsigned_abs() as usize);
        if is_negative {
            self.bytes.push(b'-');
        }
        if scale.unsigned_abs() > LONGEST_SCALE {
            self.raw(digits);
            self.bytes.push(b'e');
            self.integer(-i128::from(scale));
        } else if scale <= 0 {
            self.raw(digits);
            self.zeros(if digits == b"0" { 0 } else { places });
        } else {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
            self.raw(if whole.is_empty() { b"0" } else { whole });
            self.bytes.push(b'.');
            self.zeros(places - fraction.len());
            self.raw(fraction);
        }
    }

    pub fn date(&mut self, days: i64) {
        self.quoted(|out| calendar::write_date(days, out));
    }

    /// A count that is no time of day stays a number.
    pub fn time(&mut self, count: i64, unit: Unit) {
        if (0..=DAY_SECONDS * unit.per_second()).contains(&count) {
            self.quoted(|out| calendar::write_time(count, unit, out));
        } else {
            self.integer(count);
        }
    }

    pub fn timestamp(&mut self, count: i64, unit: Unit, is_utc: bool) {
        self.timestamp_after(0, count, unit, is_utc);
    }

    /// The count is from the start of this day.
    pub fn timestamp_after(&mut self, days: i64, count: i64, unit: Unit, is_utc: bool) {
        let day = DAY_SECONDS * unit.per_second();
        self.quoted(|out| {
            calendar::write_date(days + count.div_euclid(day), out);
            out.push(b'T');
            calendar::write_time(count.rem_euclid(day), unit, out);
            out.extend(is_utc.then_some(b'Z'));
        });
    }

    fn zeros(&mut self, count: usize) {
        self.bytes.resize(self.bytes.len() + count, b'0');
    }

    fn quoted(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.push(b'"');
        write(&mut self.bytes);
        self.bytes.push(b'"');
    }

    fn serialize(&mut self, value: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(&mut self.bytes, value).expect("a string or numbers go into memory");
    }
}

/// Puts the members of an object in the order of their names. Of equal names, the last one counts.
pub struct SortedMembers<'a> {
    /// Where in the row the first member begins.
    first: usize,
    /// From there, with their commas.
    places: BTreeMap<&'a [u8], Range<usize>>,
    length: usize,
}

impl<'a> SortedMembers<'a> {
    pub fn after(out: &Json) -> Self {
        Self { first: out.bytes.len(), places: BTreeMap::new(), length: 0 }
    }

    /// Comes after each member, in the place of [`Json::comma`].
    pub fn end_member(&mut self, name: &'a [u8], out: &mut Json) -> Result {
        out.comma()?;
        let start = std::mem::replace(&mut self.length, out.bytes.len() - self.first);
        self.places.insert(name, start..self.length);
        Ok(())
    }

    pub fn finish(self, out: &mut Json) {
        let unsorted = out.bytes.split_off(self.first);
        self.places.into_values().for_each(|place| out.raw(&unsorted[place]));
    }
}

/// A member's name and its colon, made once for all rows.
pub fn label(name: &str) -> Vec<u8> {
    format!("{}:", serde_json::Value::from(name)).into()
}

/// The decimal digits of an integer of any size, without its sign.
fn digits_of(twos_complement: &[u8], is_negative: bool) -> String {
    const BASE: u64 = 1_000_000_000;
    // Groups of nine digits, with the lowest first.
    let mut groups = vec![0];
    let mut multiply_and_add = |factor: u64, mut carry: u64| {
        for group in &mut groups {
            let sum = *group * factor + carry;
            (*group, carry) = (sum % BASE, sum / BASE);
        }
        groups.extend((carry > 0).then_some(carry));
    };
    for &byte in twos_complement {
        multiply_and_add(256, u64::from(if is_negative { !byte } else { byte }));
    }
    multiply_and_add(1, is_negative.into());
    let highest = groups.pop().unwrap_or_default().to_string();
    groups.iter().rev().fold(highest, |digits, group| digits + &format!("{group:09}"))
}
