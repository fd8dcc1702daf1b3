//! Joining the packs of a transaction into few messages, because librdkafka's cost is per message.

use std::collections::BTreeMap;

use bytes::Bytes;
use headrace_core::Pack;

/// Packs are joined up to this size. Beyond it, the copy would cost more than the messages that it saves.
pub const JOINED_BYTES: usize = 32 * 1024;

/// The packs for each node and partition, in their order.
pub fn by_partition<'a>(
    packs: impl Iterator<Item = &'a Pack>,
) -> BTreeMap<(&'a str, u32), Vec<&'a Bytes>> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for Pack { node, partition, bytes } in packs {
        partitions.entry((&**node, *partition)).or_default().push(bytes);
    }
    partitions
}

/// Joins packs end to end into messages of at most `limit` bytes. A larger pack is a message by itself.
pub fn join<'a>(mut packs: &'a [&Bytes], limit: usize) -> impl Iterator<Item = Bytes> + 'a {
    std::iter::from_fn(move || {
        let mut size = 0;
        let fitting = packs.iter().take_while(|pack| {
            size += pack.len();
            size <= limit
        });
        Some(match packs.split_off(..fitting.count().max(1))? {
            [only] => (*only).clone(),
            several => several.iter().map(|pack| &pack[..]).collect::<Vec<_>>().concat().into(),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packs_are_joined_in_order_and_never_split() {
        let packs = ["ab", "cd", "e", "fghijk", "l", "m"].map(Bytes::from);
        let messages: Vec<_> = join(&packs.each_ref(), 4).collect();
        assert_eq!(messages, ["abcd", "e", "fghijk", "lm"]);
        assert_eq!(join(&[], 4).count(), 0);
    }
}
