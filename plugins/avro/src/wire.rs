//! The two building blocks of Avro's binary encoding.
//!
//! Apache's writer takes a map only as a hash table, whose order differs from run to run. Equal keys must have equal
//! bytes to reach the same partition, so we write the bytes ourselves.

/// Appends an `int` or a `long`, which is a zigzag varint.
pub(crate) fn long(number: i64, out: &mut Vec<u8>) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Appends `bytes` or a `string`, after its length.
pub(crate) fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Removes the length that [`bytes`] wrote at `start`.
pub(crate) fn remove_length(out: &mut Vec<u8>, start: usize) {
    let continued = out[start..].iter().take_while(|&&byte| byte >= 0x80).count();
    out.drain(start..=start + continued);
}
