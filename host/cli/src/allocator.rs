//! The allocator, which is jemalloc, for the C libraries too.
//!
//! Most of a flow's memory is batches, which one thread allocates and another frees. glibc's allocator gives each
//! thread an arena, and each arena then keeps as much free memory as its thread ever had in use.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc reads its options from here before `main` begins.
///
/// - Two cores share an arena, so that what one thread has freed serves another.
/// - Without `oversize_threshold:0`, a free range of 8 MiB goes back to the kernel at once, only to be fetched again.
#[allow(unsafe_code)]
#[unsafe(export_name = "malloc_conf")]
static OPTIONS: &u8 = &b"narenas_ratio:0.5,oversize_threshold:0\0"[0];
