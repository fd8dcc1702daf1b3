//! Copying short byte strings. A copy whose length is not a constant is a call out of the sandbox.

/// What `out.extend_from_slice(bytes)` does.
#[inline]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    // A `match` would become a jump table, whose jump is hard to predict.
    if bytes.len() > 32 {
        out.extend_from_slice(bytes);
    } else if bytes.len() >= 16 {
        append_in_two::<16>(out, bytes);
    } else if bytes.len() >= 8 {
        append_in_two::<8>(out, bytes);
    } else if bytes.len() >= 4 {
        append_in_two::<4>(out, bytes);
    } else {
        bytes.iter().for_each(|&byte| out.push(byte));
    }
}

/// Copies the first `N` bytes and the last `N`, which may overlap.
#[inline(always)]
fn append_in_two<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
    let last_start = out.len() + bytes.len() - N;
    out.extend_from_slice(&bytes[..N]);
    out.truncate(last_start);
    out.extend_from_slice(&bytes[bytes.len() - N..]);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_whole() {
        let bytes = Vec::from_iter(1..=40);
        for length in 0..=bytes.len() {
            let mut out = vec![0];
            super::append(&mut out, &bytes[..length]);
            assert_eq!(out, [&[0], &bytes[..length]].concat());
        }
    }
}
