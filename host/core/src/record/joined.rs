use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::Batch;

/// Batches end to end, which are joined when their records are first read. That takes time for each record, so the flow
/// leaves it to a session, which runs outside the flow's lock. Clones share the result.
#[derive(Clone)]
pub(crate) enum JoinedBatch {
    One(Batch),
    Several(Arc<(Vec<Batch>, OnceLock<Batch>)>),
}

impl JoinedBatch {
    pub fn new<'a>(mut pieces: impl ExactSizeIterator<Item = &'a Batch>) -> Self {
        match pieces.len() {
            0 | 1 => Self::One(pieces.next().cloned().unwrap_or_default()),
            _ => Self::Several(Arc::new((pieces.cloned().collect(), OnceLock::new()))),
        }
    }
}

impl From<Batch> for JoinedBatch {
    fn from(batch: Batch) -> Self {
        Self::One(batch)
    }
}

impl Deref for JoinedBatch {
    type Target = Batch;

    #[inline]
    fn deref(&self) -> &Batch {
        match self {
            Self::One(batch) => batch,
            Self::Several(shared) => shared.1.get_or_init(|| Batch::concat(&shared.0)),
        }
    }
}
