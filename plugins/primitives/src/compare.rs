//! Comparing a word at a time. The C library's `memcmp` goes byte by byte, and the sandbox checks the time at each.

/// What `left == right` gives. The usual name or key takes no call and no loop.
#[inline(always)]
pub fn are_equal(left: &[u8], right: &[u8]) -> bool {
    match left.len() {
        length if length != right.len() => false,
        8..=16 => {
            left.first_chunk::<8>() == right.first_chunk()
                && left.last_chunk::<8>() == right.last_chunk()
        }
        4..8 => {
            left.first_chunk::<4>() == right.first_chunk()
                && left.last_chunk::<4>() == right.last_chunk()
        }
        _ => left == right,
    }
}

/// # Safety
/// As for C's `memcmp`.
#[cfg(any(target_arch = "wasm32", test))]
#[cfg_attr(target_arch = "wasm32", unsafe(no_mangle))]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, length: usize) -> i32 {
    let mut at = 0;
    // SAFETY: every read ends within `length`, and none needs to be aligned.
    unsafe {
        let first_difference = |at: usize, bits: u64| {
            let at = at + bits.trailing_zeros() as usize / 8;
            i32::from(*left.add(at)) - i32::from(*right.add(at))
        };
        let differing_bits = |at: usize| {
            let word =
                |bytes: *const u8| u64::from_le_bytes(bytes.add(at).cast::<[u8; 8]>().read());
            word(left) ^ word(right)
        };
        if length >= 8 {
            // The last word may overlap the one before it.
            loop {
                match differing_bits(at) {
                    0 if at == length - 8 => return 0,
                    0 => at = (at + 8).min(length - 8),
                    bits => return first_difference(at, bits),
                }
            }
        }
        if length >= 4 {
            let half = |bytes: *const u8, at: usize| {
                u32::from_le_bytes(bytes.add(at).cast::<[u8; 4]>().read())
            };
            for at in [0, length - 4] {
                let bits = half(left, at) ^ half(right, at);
                if bits != 0 {
                    return first_difference(at, bits.into());
                }
            }
            return 0;
        }
        while at < length && *left.add(at) == *right.add(at) {
            at += 1;
        }
        if at == length { 0 } else { first_difference(at, 1) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_orders_as_slices_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let left = Vec::from_iter((0..random.usize(..40)).map(|_| random.u8(..)));
            let right = Vec::from_iter(
                left.iter().map(|&byte| if random.u8(..16) == 0 { random.u8(..) } else { byte }),
            );
            // SAFETY: both have this length.
            let difference = unsafe { super::memcmp(left.as_ptr(), right.as_ptr(), left.len()) };
            assert_eq!(difference.cmp(&0), left.cmp(&right), "{left:?} {right:?}");
            assert_eq!(super::are_equal(&left, &right), left == right, "{left:?} {right:?}");
        }
    }
}
