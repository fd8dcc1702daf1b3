//! The server's messages, read in place.

use crate::halt::{Halt, Result};

pub struct Message<'a> {
    pub tag: u8,
    pub body: Cursor<'a>,
}

/// What is left of a message.
pub struct Cursor<'a>(pub &'a [u8]);

/// One value of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// A large value that an update left alone, and that the log therefore lacks.
    Unchanged,
    /// As its type's output function writes it.
    Text(&'a [u8]),
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(too_short)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(too_short)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Text that ends in a zero byte.
    pub fn string(&mut self) -> Result<String> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or_else(too_short)?;
        Ok(String::from_utf8_lossy(&self.bytes(length + 1)?[..length]).into_owned())
    }

    /// The values of a row that a query has returned.
    pub fn row(&mut self) -> Result<Vec<Value<'a>>> {
        let count = self.u16()?;
        let mut values = Vec::with_capacity(count.into());
        for _ in 0..count {
            values.push(match self.u32()? {
                u32::MAX => Value::Null,
                length => Value::Text(self.bytes(length as usize)?),
            });
        }
        Ok(values)
    }

    /// Reads an error. Only a missing right is sure to need an operator.
    pub fn error(&mut self) -> Halt {
        let (mut code, mut text) = (String::new(), String::new());
        while let (Ok(field), Ok(value)) = (self.u8(), self.string()) {
            match field {
                b'C' => code = value,
                b'M' => text.insert_str(0, &value),
                b'D' => text += &format!(": {value}"),
                _ => {}
            }
        }
        if code == "42501" { Halt::Refused(text) } else { Halt::Unavailable(text) }
    }
}

#[cold]
fn too_short() -> Halt {
    Halt::unexpected("a message that is too short")
}
