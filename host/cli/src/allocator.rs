//! Telling glibc's allocator when to keep freed memory, and when to give it back to the kernel.

/// glibc keeps twice the largest block that was ever freed, and returns the rest to the kernel at
/// once. With batches as the largest, a chain of stages spends half its time getting them back.
pub fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}

/// Gives back all that is free now. Loading plugins leaves about 20 MiB free in the main thread's part of the
/// heap, which other threads do not use.
#[allow(unsafe_code)]
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call may be made at any time, and touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
