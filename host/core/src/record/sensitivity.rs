//! The mark that keeps a record out of operators' sight. No guest can read or write it.

/// What operators see in place of text that may quote a sensitive record.
pub const HIDDEN: &str = "(hidden, because it may quote a sensitive record)";

/// How much of a record is hidden from the log, provenance and the admin API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sensitivity {
    #[default]
    None = 0,
    /// Its content, key, headers and attributes, and any text that may quote them.
    Content = 1,
    /// Its origin too, because a guest has rewritten that, perhaps from the content.
    ContentAndOrigin = 2,
}

/// The bytes of a row's key, headers and own attributes, and its sensitivity. They share one word,
/// so that sensitivity makes a row no larger.
#[derive(Clone, Copy)]
pub(super) struct Extra(u32);

impl Extra {
    const BYTES_BITS: u32 = 30;
    const MAX_BYTES: u32 = (1 << Self::BYTES_BITS) - 1;

    /// The count stops at 1 GiB, which is as much as any session may make.
    #[inline]
    pub fn new(bytes: usize, sensitivity: Sensitivity) -> Self {
        Self(bytes.min(Self::MAX_BYTES as usize) as u32 | (sensitivity as u32) << Self::BYTES_BITS)
    }

    #[inline]
    pub fn add_bytes(&mut self, bytes: usize) {
        *self = Self::new(self.bytes() + bytes, self.sensitivity());
    }

    #[inline]
    pub fn bytes(self) -> usize {
        (self.0 & Self::MAX_BYTES) as usize
    }

    #[inline]
    pub fn is_sensitive(self) -> bool {
        self.0 > Self::MAX_BYTES
    }

    #[inline]
    pub fn sensitivity(self) -> Sensitivity {
        match self.0 >> Self::BYTES_BITS {
            0 => Sensitivity::None,
            1 => Sensitivity::Content,
            _ => Sensitivity::ContentAndOrigin,
        }
    }
}
