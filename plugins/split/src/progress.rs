//! Cutting a large record over several triggers: how much to do in one, and where to go on in the next.

use headrace_sdk::{Output, Record};

use crate::pieces::Cut;

/// How far a record has been cut. It travels in an attribute of the record's remainder.
pub(crate) struct Progress {
    /// Where the next piece starts in the content.
    pub(crate) offset: u64,
    /// The next piece's `fragment.index`.
    pub(crate) index: u64,
    pub(crate) count: u64,
    pub(crate) identifier: u128,
}

impl Progress {
    pub(crate) const ATTRIBUTE: &str = "split.progress";

    /// `None` for a record that has to be cut from its start. That includes a remainder which has
    /// been elsewhere since, as by a replay of failures, or which a reload has given other settings.
    pub(crate) fn of(record: Record, cut: &Cut) -> Option<Self> {
        let text = record.attribute(Self::ATTRIBUTE).filter(|_| record.is_remainder())?;
        let mut fields = text.strip_suffix(&settings(cut))?.split(' ');
        Some(Self {
            offset: fields.next()?.parse().ok()?,
            index: fields.next()?.parse().ok()?,
            count: fields.next()?.parse().ok()?,
            identifier: fields.next()?.parse().ok()?,
        })
    }

    pub(crate) fn put_in(&self, remainder: Output, cut: &Cut) {
        let Self { offset, index, count, identifier } = self;
        let text = format!("{offset} {index} {count} {identifier}{}", settings(cut));
        remainder.set_attribute(Self::ATTRIBUTE, text);
    }
}

fn settings(cut: &Cut) -> String {
    match cut {
        Cut::Lines => " lines".into(),
        Cut::Json => " json".into(),
        Cut::At(delimiter) => format!(" at {}", delimiter.needle().escape_ascii()),
    }
}

/// What is left of the output that one record may have in one trigger.
pub(crate) struct Allowance<'s> {
    record: Record<'s>,
    left: u64,
    pieces: u32,
    /// What each piece costs besides its content.
    overhead: u64,
}

impl<'s> Allowance<'s> {
    /// Enough to hide the cost of a trigger, and about what a queue holds by default.
    const BYTES: u64 = 3 << 20;
    /// What the host counts for an output and its `fragment` attributes.
    const OVERHEAD: u64 = 300;
    /// What pieces inherit is weighed only for a record with this many, since that takes three calls.
    const FEW_PIECES: u32 = 16;

    pub(crate) fn new(record: Record<'s>) -> Self {
        // A trigger takes on records until half of its limit is used.
        let left = Self::BYTES.min(record.session().output_limit() / 4).max(1);
        Self { record, left, pieces: 0, overhead: Self::OVERHEAD }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.left == 0
    }

    pub(crate) fn spend_on(&mut self, piece: &[u8]) {
        self.pieces += 1;
        if self.pieces == Self::FEW_PIECES {
            // The host counts it once for the piece, and once more for the edit of its attributes.
            self.overhead += 2 * inherited_bytes(self.record);
        }
        self.left = self.left.saturating_sub(self.overhead + piece.len() as u64);
    }
}

fn inherited_bytes(record: Record) -> u64 {
    const ENTRY: usize = 8;
    let headers = record.headers().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len));
    let attributes = record.attributes().map(|(name, value)| name.len() + value.len());
    let entries: usize = headers.chain(attributes).map(|bytes| ENTRY + bytes).sum();
    (entries + record.key().map_or(0, <[u8]>::len)) as u64
}
