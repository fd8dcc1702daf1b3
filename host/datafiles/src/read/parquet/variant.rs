//! The binary encoding of a variant, as the format's VariantEncoding.md gives it.
//!
//! A value's first byte has its basic type in the low two bits, and details in the others.

use crate::calendar::Unit;
use crate::read::json::Json;
use crate::read::{Fault, MAX_DEPTH, Result};

const PRIMITIVE: u8 = 0;
const SHORT_STRING: u8 = 1;
const OBJECT: u8 = 2;

#[derive(Clone, Copy)]
pub struct Variant<'a> {
    /// It has the names of the members of all the variant's objects.
    metadata: &'a [u8],
    depth: usize,
}

impl<'a> Variant<'a> {
    pub const NULL: &'static [u8] = &[0];

    pub fn new(metadata: &'a [u8]) -> Self {
        Self { metadata, depth: 0 }
    }

    pub fn write(self, value: &[u8], out: &mut Json) -> Result {
        let (&first, rest) = value.split_first().ok_or_else(damaged)?;
        let details = usize::from(first >> 2);
        match first & 3 {
            PRIMITIVE => write_primitive(details, rest, out)?,
            SHORT_STRING => out.string(part(rest, 0, details)?)?,
            OBJECT => {
                out.raw(b"{");
                self.write_members(value, out)?;
                out.close(b'}');
            }
            _ => {
                out.raw(b"[");
                self.write_items(rest, details & 4 != 0, 0, (details & 3) + 1, out)?;
                out.close(b']');
            }
        }
        Ok(())
    }

    /// Writes an object without its braces, with a comma after each member.
    pub fn write_members(self, object: &[u8], out: &mut Json) -> Result {
        let (&first, rest) =
            object.split_first().filter(|(first, _)| *first & 3 == OBJECT).ok_or_else(damaged)?;
        let details = usize::from(first >> 2);
        self.write_items(rest, details & 16 != 0, (details >> 2 & 3) + 1, (details & 3) + 1, out)
    }

    /// The bytes are a count, an id for each name, the offsets and the values. An array has no ids.
    fn write_items(
        self,
        bytes: &[u8],
        is_large: bool,
        id_width: usize,
        offset_width: usize,
        out: &mut Json,
    ) -> Result {
        if self.depth >= MAX_DEPTH {
            return Err(Fault::too_deep());
        }
        let inner = Self { depth: self.depth + 1, ..self };
        let ids = if is_large { 4 } else { 1 };
        let count = unsigned(bytes, 0, ids)?;
        let offsets = ids + count * id_width;
        let values = offsets + (count + 1) * offset_width;
        for index in 0..count {
            if id_width > 0 {
                out.name(self.name(unsigned(bytes, ids + index * id_width, id_width)?)?)?;
            }
            let start = values + unsigned(bytes, offsets + index * offset_width, offset_width)?;
            inner.write(bytes.get(start..).ok_or_else(damaged)?, out)?;
            out.comma()?;
        }
        Ok(())
    }

    /// The metadata is a byte of details, a count, the offsets and the names.
    fn name(self, id: usize) -> Result<&'a [u8]> {
        let width = (unsigned(self.metadata, 0, 1)? >> 6) + 1;
        let number = |index| unsigned(self.metadata, 1 + index * width, width);
        let (count, start, end) = (number(0)?, number(1 + id)?, number(2 + id)?);
        let length = end.checked_sub(start).filter(|_| id < count).ok_or_else(damaged)?;
        part(self.metadata, 1 + (count + 2) * width + start, length)
    }
}

fn write_primitive(kind: usize, bytes: &[u8], out: &mut Json) -> Result {
    let long = || leading(bytes).map(i64::from_le_bytes);
    let sized = || part(bytes, 4, unsigned(bytes, 0, 4)?);
    match kind {
        0 => out.null(),
        1 | 2 => out.boolean(kind == 1),
        3..=6 => out.integer(signed(part(bytes, 0, 1 << (kind - 3))?)),
        7 => out.float(f64::from_le_bytes(leading(bytes)?)),
        8..=10 => {
            let scale = unsigned(bytes, 0, 1)? as i64;
            out.decimal(signed(part(bytes, 1, 4 << (kind - 8))?), scale);
        }
        11 => out.date(i32::from_le_bytes(leading(bytes)?).into()),
        12 | 13 => out.timestamp(long()?, Unit::Micros, kind == 12),
        14 => out.float(f32::from_le_bytes(leading(bytes)?)),
        15 => out.base64(sized()?)?,
        16 => out.string(sized()?)?,
        17 => out.time(long()?, Unit::Micros),
        18 | 19 => out.timestamp(long()?, Unit::Nanos, kind == 18),
        20 => out.uuid(&leading(bytes)?),
        _ => return Err(Fault::Refused(format!("a variant has the unknown type {kind}"))),
    }
    Ok(())
}

fn part(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    bytes.get(start..start + length).ok_or_else(damaged)
}

fn leading<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.first_chunk().copied().ok_or_else(damaged)
}

fn unsigned(bytes: &[u8], start: usize, width: usize) -> Result<usize> {
    Ok(part(bytes, start, width)?.iter().rfold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

fn signed(little_endian: &[u8]) -> i128 {
    let sign = if little_endian.last().is_some_and(|last| *last >= 0x80) { -1 } else { 0 };
    little_endian.iter().rfold(sign, |sum, byte| sum << 8 | i128::from(*byte))
}

fn damaged() -> Fault {
    Fault::damaged("a variant's value cannot be decoded")
}
