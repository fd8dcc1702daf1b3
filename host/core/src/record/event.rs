//! What `partition-by` and `event-time` have found out about a record.
//!
//! These fields belong to the host, so no guest can write them. They lie beside the record's key and
//! are inherited like it, which is how a record's mark reaches the next node with `event-time`.

/// Stands for a missing time, here and in the WIT.
pub const NO_TIME: i64 = i64::MIN;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventFields<'a> {
    /// The partition value.
    pub value: Option<&'a [u8]>,
    /// The event time, in milliseconds since 1970. That of a mark tick is the node's mark.
    pub time: Option<i64>,
    /// The mark that the record is judged against.
    pub mark: Option<i64>,
    /// The `from` entry by which the record came to its node. It is empty for a tick.
    pub came_from: &'a [u8],
}

impl<'a> EventFields<'a> {
    /// Appends the one byte string that a batch keeps for these fields.
    #[inline]
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let mut head = [0; 21];
        head[..8].copy_from_slice(&self.time.unwrap_or(NO_TIME).to_le_bytes());
        head[8..16].copy_from_slice(&self.mark.unwrap_or(NO_TIME).to_le_bytes());
        head[16..20].copy_from_slice(&(self.came_from.len() as u32).to_le_bytes());
        head[20] = u8::from(self.value.is_some());
        out.extend_from_slice(&head);
        out.extend_from_slice(self.came_from);
        out.extend_from_slice(self.value.unwrap_or_default());
    }

    #[inline]
    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (time, rest) = bytes.split_first_chunk()?;
        let (mark, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (&has_value, rest) = rest.split_first()?;
        let (came_from, value) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let known = |bytes: &[u8; 8]| Some(i64::from_le_bytes(*bytes)).filter(|&it| it != NO_TIME);
        let value = (has_value != 0).then_some(value);
        Some(Self { value, time: known(time), mark: known(mark), came_from })
    }
}
