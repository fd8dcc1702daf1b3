//! `limits.memory`: one budget for all of an instance's memories and tables.

use headrace_core::Abort;
use wasmtime::ResourceLimiter;

/// Each memory reserves gigabytes of address space, however small it is.
const MAX_MEMORIES: usize = 16;
const MAX_TABLES: usize = 256;
const MAX_CORE_INSTANCES: usize = 1000;

pub(crate) struct Memory {
    limit: usize,
    used: usize,
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Traps, where it could refuse. Each language dies of a refusal in its own way, and the
    /// record's error would not say that the limit was the cause.
    fn take(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        let (used, limit) = (self.used.saturating_add(bytes), self.limit);
        if used > limit {
            let limit = bytesize::ByteSize(limit as u64);
            return Err(Abort::Limit(format!("the plugin passed limits.memory ({limit})")).into());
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
