//! One instance's memory: `limits.memory`, which is the guest's to keep, and its account in
//! `guest-memory`, which is the host's.

use std::io;
use std::sync::Arc;

use headrace_core::{Abort, HostFault, Shortage};
use rustix::io::Errno;
use wasmtime::{OutOfMemory, ResourceLimiter};

use crate::budget::Account;

/// Each memory reserves gigabytes of address space, however small it is.
const MAX_MEMORIES: usize = 16;
const MAX_TABLES: usize = 256;
const MAX_CORE_INSTANCES: usize = 1000;
/// A session's output is taken from the budget in steps of at least this.
const OUTPUT_STEP: usize = 1024 * 1024;

pub(crate) struct Memory {
    limit: usize,
    /// The bytes of all memories and tables.
    used: usize,
    /// What the account has for the running session's output.
    output: usize,
    /// The account has grown since the last trigger ended.
    has_grown: bool,
    /// What has ended the call. It is kept here, since wasmtime replaces some errors of a limiter.
    shortage: Option<Shortage>,
    pub account: Arc<Account>,
}

impl Memory {
    /// Waits until the budget has room for an instance.
    pub fn new(limit: usize, account: Arc<Account>) -> Result<Self, Shortage> {
        account.take(account.overhead, 0)?;
        Ok(Self { limit, used: 0, output: 0, has_grown: true, shortage: None, account })
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Waits until the budget has room for the `bytes` that the session has handed to the host.
    #[inline]
    pub fn cover_output(&mut self, bytes: usize) -> Result<(), Abort> {
        if bytes >= self.output + OUTPUT_STEP {
            self.draw(bytes - self.output, self.used)?;
            self.output = bytes;
        }
        Ok(())
    }

    /// Waits until the budget has room for a carried file, which the instance keeps from now on.
    pub fn cover_file(&mut self, bytes: usize) -> Result<(), Abort> {
        self.draw(bytes, self.used)
    }

    /// The shortage of the host that has ended the call with this error, if one has.
    pub fn shortage_behind(&self, error: &wasmtime::Error) -> Option<Shortage> {
        (self.shortage.clone())
            .or_else(|| error.downcast_ref::<Shortage>().cloned())
            .or_else(|| is_refusal(error).then(|| self.account.refused(self.used)))
    }

    /// A session's output counts as records in flight once its trigger has returned.
    pub fn end_trigger(&mut self) {
        self.shortage = None;
        if std::mem::take(&mut self.has_grown) {
            self.account.end_trigger(std::mem::take(&mut self.output));
        }
    }

    fn draw(&mut self, bytes: usize, size: usize) -> Result<(), Abort> {
        self.has_grown = true;
        self.account.take(bytes, size).map_err(|shortage| {
            let fault = HostFault(shortage.to_string());
            self.shortage = Some(shortage);
            fault.into()
        })
    }

    /// Traps, where it could refuse. Each language dies of a refusal in its own way, and the
    /// record's error would not say that the limit was the cause.
    fn take(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let (used, limit) = (self.used.saturating_add(bytes), self.limit);
        if used > limit {
            let limit = bytesize::ByteSize(limit as u64);
            return Err(Abort::Limit(format!("the plugin passed limits.memory ({limit})")).into());
        }
        if bytes > 0 {
            self.draw(bytes, used)?;
        }
        self.used = used;
        Ok(true)
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        // Growth past its own maximum fails anyway, and must not be counted.
        let possible = maximum.is_none_or(|maximum| desired <= maximum || desired > self.limit);
        Ok(possible && self.take(desired.saturating_sub(current))?)
    }

    /// A guest that saw the system's refusal would die of it, and its record would be blamed.
    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        if !is_refusal(&error) {
            return Ok(());
        }
        self.shortage = Some(self.account.refused(self.used));
        Err(error)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes = |elements: usize| elements.saturating_mul(size_of::<usize>());
        self.memory_growing(bytes(current), bytes(desired), maximum.map(bytes))
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}

/// Whether the system has refused to map or allocate memory.
fn is_refusal(error: &wasmtime::Error) -> bool {
    error.is::<OutOfMemory>()
        || error.chain().any(|cause| {
            cause.downcast_ref::<Errno>() == Some(&Errno::NOMEM)
                || cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::OutOfMemory)
        })
}
