//! Joining the packs of a transaction into few messages, because librdkafka's cost is per message.

use std::collections::BTreeMap;

use headrace_core::Pack;

/// Packs are joined up to this size. The records of a message finish together, so larger ones would make
/// the readers' cuts coarse.
pub const JOINED_BYTES: usize = 32 * 1024;

/// The packs for each node and partition, in their order.
pub fn by_partition<'a>(
    packs: impl Iterator<Item = &'a Pack>,
) -> BTreeMap<(&'a str, u32), Vec<&'a [u8]>> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for Pack { node, partition, bytes } in packs {
        partitions.entry((&**node, *partition)).or_default().push(&bytes[..]);
    }
    partitions
}

/// Groups packs into messages of at most `limit` bytes. A larger pack is a message by itself.
pub fn join<'a>(mut packs: &'a [&'a [u8]], limit: usize) -> impl Iterator<Item = &'a [&'a [u8]]> {
    std::iter::from_fn(move || {
        let mut size = 0;
        let fitting = packs.iter().take_while(|pack| {
            size += pack.len();
            size <= limit
        });
        packs.split_off(..fitting.count().max(1))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packs_are_joined_in_order_and_never_split() {
        let packs = ["ab", "cd", "e", "fghijk", "l", "m"].map(str::as_bytes);
        let messages: Vec<_> = join(&packs, 4).map(<[_]>::concat).collect();
        assert_eq!(messages, ["abcd", "e", "fghijk", "lm"].map(str::as_bytes));
        assert_eq!(join(&[], 4).count(), 0);
    }
}
