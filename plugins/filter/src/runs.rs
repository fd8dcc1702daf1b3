//! Measures runs of like bytes, which is most of the work of reading JSON. In WebAssembly it looks at sixteen at a time.

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
pub(crate) fn ordinary(text: &[u8]) -> usize {
    run(text, wide::not_ordinary, is_special)
}

#[inline(always)]
fn is_special(byte: u8) -> bool {
    matches!(byte, 0..0x20 | b'"' | b'\\' | 0x7f)
}

/// How many bytes come before the first that is not a digit.
#[inline(always)]
pub(crate) fn digits(text: &[u8]) -> usize {
    run(text, wide::not_digits, |byte| !byte.is_ascii_digit())
}

/// Like the standard library's, which in WebAssembly looks at only four bytes at a time.
#[inline(always)]
pub(crate) fn is_ascii(text: &[u8]) -> bool {
    run(text, wide::not_ascii, |byte| !byte.is_ascii()) == text.len()
}

/// `ends` gives one bit for each of sixteen bytes, lowest first, which is set where `is_end` is true.
#[inline(always)]
fn run(text: &[u8], ends: impl Fn(&[u8; 16]) -> u16, is_end: impl Fn(u8) -> bool) -> usize {
    let mut length = 0;
    while let Some(chunk) = text[length..].first_chunk() {
        match ends(chunk) {
            0 => length += 16,
            found => return length + found.trailing_zeros() as usize,
        }
    }
    length + text[length..].iter().take_while(|&&byte| !is_end(byte)).count()
}

#[cfg(target_arch = "wasm32")]
mod wide {
    use std::arch::wasm32::{
        u8x16_bitmask, u8x16_eq, u8x16_gt, u8x16_lt, u8x16_splat, u8x16_sub, u64x2, v128, v128_or,
    };

    #[inline(always)]
    pub fn not_ordinary(chunk: &[u8; 16]) -> u16 {
        let bytes = load(chunk);
        let is = |byte| u8x16_eq(bytes, u8x16_splat(byte));
        let control = v128_or(u8x16_lt(bytes, u8x16_splat(0x20)), is(0x7f));
        u8x16_bitmask(v128_or(control, v128_or(is(b'"'), is(b'\\'))))
    }

    #[inline(always)]
    pub fn not_digits(chunk: &[u8; 16]) -> u16 {
        u8x16_bitmask(u8x16_gt(u8x16_sub(load(chunk), u8x16_splat(b'0')), u8x16_splat(9)))
    }

    #[inline(always)]
    pub fn not_ascii(chunk: &[u8; 16]) -> u16 {
        u8x16_bitmask(load(chunk))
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
    pub fn not_ordinary(chunk: &[u8; 16]) -> u16 {
        bits(chunk, super::is_special)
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
