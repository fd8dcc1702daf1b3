//! From one Avro value's bytes straight to its JSON.

use std::ops::Range;

use super::schema::{Content, Count, Schema, Type};
use super::wire::Wire;
use crate::calendar::DAY_SECONDS;
use crate::read::json::{Json, SortedMembers};
use crate::read::{Fault, MAX_DEPTH, Result};

/// The years -9999 to 9999, in days since 1970. The `avro` plugin leaves other times as numbers.
const CALENDAR: Range<i64> = -4_371_587..2_932_897;

pub struct Datum<'a> {
    schema: &'a Schema,
    pub wire: Wire<'a>,
    out: &'a mut Json,
    depth: usize,
}

impl<'a> Datum<'a> {
    pub fn new(schema: &'a Schema, wire: Wire<'a>, out: &'a mut Json) -> Self {
        Self { schema, wire, out, depth: 0 }
    }

    pub fn write(&mut self, mut kind: &'a Type) -> Result {
        loop {
            match kind {
                Type::Named(index) => kind = self.schema.named(*index),
                Type::Union(branches) => kind = self.wire.choose(branches)?,
                _ => break,
            }
        }
        match kind {
            Type::Null | Type::Named(_) | Type::Union(_) => self.out.null(),
            Type::Boolean => match self.wire.array()? {
                [byte @ (0 | 1)] => self.out.boolean(byte == 1),
                _ => return Err(Fault::damaged("a boolean is neither 0 nor 1")),
            },
            Type::Integer(count) => write_count(self.wire.long()?, *count, self.out),
            Type::Float => self.out.float(f32::from_le_bytes(self.wire.array()?)),
            Type::Double => self.out.float(f64::from_le_bytes(self.wire.array()?)),
            Type::String => self.out.string(self.wire.bytes()?)?,
            Type::Bytes(None, content) => write_bytes(self.wire.bytes()?, *content, self.out)?,
            Type::Bytes(Some(size), content) => {
                write_bytes(self.wire.take(*size)?, *content, self.out)?;
            }
            Type::Enum(symbols) => self.out.string(self.wire.choose(symbols)?.as_bytes())?,
            Type::Array(item) => self.nest(*b"[]", |this| this.write_items(item))?,
            Type::Map(value) => self.nest(*b"{}", |this| this.write_entries(value))?,
            Type::Record(fields) => self.nest(*b"{}", |this| {
                fields.iter().try_for_each(|(label, field)| {
                    this.out.raw(label);
                    this.write(field)?;
                    this.out.comma()
                })
            })?,
        }
        Ok(())
    }

    fn nest(&mut self, [open, close]: [u8; 2], inner: impl FnOnce(&mut Self) -> Result) -> Result {
        if self.depth >= MAX_DEPTH {
            return Err(Fault::too_deep());
        }
        self.depth += 1;
        self.out.raw(&[open]);
        inner(self)?;
        self.out.close(close);
        self.depth -= 1;
        Ok(())
    }

    fn write_items(&mut self, item: &'a Type) -> Result {
        while let count @ 1.. = self.wire.item_count()? {
            self.out.check_room(count.min(u32::MAX.into()) as usize)?;
            for _ in 0..count {
                self.write(item)?;
                self.out.comma()?;
            }
        }
        Ok(())
    }

    fn write_entries(&mut self, value: &'a Type) -> Result {
        let mut sorted = SortedMembers::after(self.out);
        while let count @ 1.. = self.wire.item_count()? {
            for _ in 0..count {
                let key = self.wire.bytes()?;
                self.out.name(key)?;
                self.write(value)?;
                sorted.end_member(key, self.out)?;
            }
        }
        sorted.finish(self.out);
        Ok(())
    }
}

fn write_count(integer: i64, count: Count, out: &mut Json) {
    match count {
        Count::Date if CALENDAR.contains(&integer) => out.date(integer),
        Count::Time(unit) if integer < DAY_SECONDS * unit.per_second() => out.time(integer, unit),
        Count::Timestamp { unit, is_utc }
            if CALENDAR.contains(&integer.div_euclid(DAY_SECONDS * unit.per_second())) =>
        {
            out.timestamp(integer, unit, is_utc);
        }
        _ => out.integer(integer),
    }
}

fn write_bytes(bytes: &[u8], content: Content, out: &mut Json) -> Result {
    match content {
        Content::Decimal { scale } => out.decimal_bytes(bytes, scale)?,
        Content::BigDecimal => {
            let mut both = Wire(bytes);
            out.decimal_bytes(both.bytes()?, both.long()?)?;
        }
        Content::Uuid if let Ok(bytes) = bytes.try_into() => out.uuid(bytes),
        Content::Duration if let Ok(bytes) = bytes.try_into() => out.interval(bytes),
        _ => out.base64(bytes)?,
    }
    Ok(())
}
