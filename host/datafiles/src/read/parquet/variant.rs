//! The binary encoding of a variant, as the format's VariantEncoding.md gives it.
//!
//! A value's first byte has its basic type in the low two bits, and details in the others.

use crate::calendar::Unit;
use crate::read::json::{Json, SortedMembers};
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
                let mut sorted = SortedMembers::after(out);
                self.write_members(value, &mut sorted, out)?;
                sorted.finish(out);
                out.close(b'}');
            }
            _ => {
                out.raw(b"[");
                let items = Items::new(rest, details & 4 != 0, 0, (details & 3) + 1)?;
                for index in 0..items.count {
                    self.inner()?.write(items.value(index)?, out)?;
                    out.comma()?;
                }
                out.close(b']');
            }
        }
        Ok(())
    }

    /// Writes an object without its braces.
    pub fn write_members(
        self,
        object: &[u8],
        sorted: &mut SortedMembers<'a>,
        out: &mut Json,
    ) -> Result {
        let (&first, rest) =
            object.split_first().filter(|(first, _)| *first & 3 == OBJECT).ok_or_else(damaged)?;
        let details = usize::from(first >> 2);
        let members =
            Items::new(rest, details & 16 != 0, (details >> 2 & 3) + 1, (details & 3) + 1)?;
        for index in 0..members.count {
            let name = self.name(members.id(index)?)?;
            out.name(name)?;
            self.inner()?.write(members.value(index)?, out)?;
            sorted.end_member(name, out)?;
        }
        Ok(())
    }

    fn inner(self) -> Result<Self> {
        if self.depth >= MAX_DEPTH {
            return Err(Fault::too_deep());
        }
        Ok(Self { depth: self.depth + 1, ..self })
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

/// An array or object is a count, an id for each name if it has names, the offsets and the values.
struct Items<'a> {
    count: usize,
    /// From the ids on.
    bytes: &'a [u8],
    id_width: usize,
    offset_width: usize,
}

impl<'a> Items<'a> {
    fn new(bytes: &'a [u8], is_large: bool, id_width: usize, offset_width: usize) -> Result<Self> {
        let count_width = if is_large { 4 } else { 1 };
        let count = unsigned(bytes, 0, count_width)?;
        Ok(Self { count, bytes: &bytes[count_width..], id_width, offset_width })
    }

    fn id(&self, index: usize) -> Result<usize> {
        unsigned(self.bytes, index * self.id_width, self.id_width)
    }

    fn value(&self, index: usize) -> Result<&'a [u8]> {
        let offset_at = |index| self.count * self.id_width + index * self.offset_width;
        let offset = unsigned(self.bytes, offset_at(index), self.offset_width)?;
        self.bytes.get(offset_at(self.count + 1) + offset..).ok_or_else(damaged)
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
