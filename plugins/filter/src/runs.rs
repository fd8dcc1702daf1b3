//! Measures runs of like bytes, which is most of the work of reading JSON. In WebAssembly it looks at sixteen at a time.
//!
//! All but [`is_ascii`] need a text that ends with at least [`CHUNK`] zero bytes.

pub(crate) const CHUNK: usize = 16;

/// The place of the next quote, backslash or control character.
#[inline(always)]
pub(crate) fn end_of_plain(text: &[u8], start: usize) -> usize {
    end_of_run(text, start, |chunk| wide::not_plain_ascii(chunk) & !wide::not_ascii(chunk))
}

/// Like [`end_of_plain`], but it also stops at a byte that is not ASCII.
#[inline(always)]
pub(crate) fn end_of_plain_ascii(text: &[u8], start: usize) -> usize {
    match wide::not_plain_ascii(chunk_at(text, start)) {
        0 => end_of_run(text, start + CHUNK, wide::not_plain_ascii),
        found => start + found.trailing_zeros() as usize,
    }
}

/// The place of the next byte that is not a digit.
#[inline(always)]
pub(crate) fn end_of_digits(text: &[u8], start: usize) -> usize {
    end_of_run(text, start, wide::not_digits)
}

/// How many digits the text begins with, up to [`CHUNK`].
#[inline(always)]
pub(crate) fn digits_in_chunk(text: &[u8]) -> usize {
    wide::not_digits(chunk_at(text, 0)).trailing_zeros() as usize
}

/// Like [`end_of_plain_ascii`] from the text's start, but at most [`CHUNK`]. The result becomes the next `guess`.
///
/// If the guess is usually right, the processor goes on with it before the bytes have been looked at.
#[inline(always)]
pub(crate) fn plain_ascii_in_chunk(text: &[u8], guess: &mut u8) -> usize {
    let (ends, guessed) = (wide::not_plain_ascii(chunk_at(text, 0)), usize::from(*guess) % CHUNK);
    if ends << (CHUNK - 1 - guessed) == 1 << (CHUNK - 1) {
        return guessed;
    }
    *guess = ends.trailing_zeros() as u8;
    ends.trailing_zeros() as usize
}

/// Like the standard library's, which in WebAssembly looks at only four bytes at a time.
#[inline(always)]
pub(crate) fn is_ascii(text: &[u8]) -> bool {
    match text.last_chunk() {
        Some(last) => {
            let chunks = text.as_chunks().0.iter();
            chunks.fold(wide::not_ascii(last), |found, chunk| found | wide::not_ascii(chunk)) == 0
        }
        None => text.is_ascii(),
    }
}

/// `ends` gives one bit for each of sixteen bytes, lowest first, which is set for a byte that ends the run.
#[inline(always)]
fn end_of_run(text: &[u8], mut at: usize, ends: impl Fn(&[u8; CHUNK]) -> u16) -> usize {
    loop {
        match ends(chunk_at(text, at)) {
            0 => at += CHUNK,
            found => return at + found.trailing_zeros() as usize,
        }
    }
}

#[inline(always)]
fn chunk_at(text: &[u8], at: usize) -> &[u8; CHUNK] {
    text[at..].first_chunk().expect("zero bytes end every run")
}

#[cfg(target_arch = "wasm32")]
mod wide {
    use std::arch::wasm32::{
        i8x16_gt, i8x16_splat, u8x16_add, u8x16_bitmask, u8x16_eq, u8x16_splat, u64x2, v128,
        v128_or,
    };

    #[inline(always)]
    pub fn not_plain_ascii(chunk: &[u8; 16]) -> u16 {
        let bytes = load(chunk);
        let is = |byte| u8x16_eq(bytes, u8x16_splat(byte));
        u8x16_bitmask(v128_or(outside(bytes, b' ', b'~'), v128_or(is(b'"'), is(b'\\'))))
    }

    #[inline(always)]
    pub fn not_digits(chunk: &[u8; 16]) -> u16 {
        u8x16_bitmask(outside(load(chunk), b'0', b'9'))
    }

    #[inline(always)]
    pub fn not_ascii(chunk: &[u8; 16]) -> u16 {
        u8x16_bitmask(load(chunk))
    }

    /// It moves the range to the lowest signed bytes, so that one comparison is enough.
    #[inline(always)]
    fn outside(bytes: v128, low: u8, high: u8) -> v128 {
        let moved = u8x16_add(bytes, u8x16_splat(0x80 - low));
        i8x16_gt(moved, i8x16_splat(i8::MIN + (high - low) as i8))
    }

    #[inline(always)]
    fn load(chunk: &[u8; 16]) -> v128 {
        let (halves, _) = chunk.as_chunks();
        u64x2(u64::from_le_bytes(halves[0]), u64::from_le_bytes(halves[1]))
    }
}

/// The unit tests run outside WebAssembly.
#[cfg(not(target_arch = "wasm32"))]
mod wide {
    pub fn not_plain_ascii(chunk: &[u8; 16]) -> u16 {
        bits(chunk, |byte| matches!(byte, 0..0x20 | b'"' | b'\\' | 0x7f..))
    }

    pub fn not_digits(chunk: &[u8; 16]) -> u16 {
        bits(chunk, |byte| !byte.is_ascii_digit())
    }

    pub fn not_ascii(chunk: &[u8; 16]) -> u16 {
        bits(chunk, |byte| !byte.is_ascii())
    }

    fn bits(chunk: &[u8; 16], test: fn(u8) -> bool) -> u16 {
        chunk.iter().rfold(0, |bits, &byte| bits << 1 | u16::from(test(byte)))
    }
}
