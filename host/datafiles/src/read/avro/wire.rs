//! The building blocks of Avro's binary encoding.

use crate::read::{Fault, Result};

/// The bytes that are left to decode.
pub struct Wire<'a>(pub &'a [u8]);

impl<'a> Wire<'a> {
    /// An `int` or a `long`, which is a zigzag varint.
    #[inline]
    pub fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Fault::damaged("a number has more than 64 bits"))
    }

    /// `bytes` or a `string`, after its length.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?;
        self.take(length.try_into().map_err(|_| Fault::damaged("a length is negative"))?)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(too_short)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(too_short)?;
        self.0 = rest;
        Ok(*bytes)
    }

    /// How many items the next part of an array or map has. The last part has none.
    pub fn item_count(&mut self) -> Result<u64> {
        let count = self.long()?;
        if count < 0 {
            // The size of these items, which is there for skipping them.
            self.long()?;
        }
        Ok(count.unsigned_abs())
    }

    /// The choice of a union's branch or an enum's symbol.
    pub fn choose<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        let choice = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        choice.ok_or_else(|| Fault::damaged("a union or enum has a choice that its schema lacks"))
    }
}

#[cold]
fn too_short() -> Fault {
    Fault::damaged("a value runs past the end of its block")
}
