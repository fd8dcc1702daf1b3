//! An allocator that keeps small blocks for reuse. The stateful plugins take and free several for each key.
//!
//! Every block comes from `malloc`, as those of the jq library do, so the two share one heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, null_mut};

/// The sizes of small blocks are the multiples of this, which is also their alignment.
const STEP: usize = 16;
const SIZES: usize = 32;
/// About the most bytes that are kept in free blocks.
const MOST_KEPT: usize = 4 << 20;

#[cfg_attr(target_arch = "wasm32", global_allocator)]
static ALLOCATOR: Recycler = Recycler;

struct Recycler;

struct FreeLists {
    /// The first free block of each size. Each begins with the address of the next.
    first: [Cell<*mut u8>; SIZES],
    bytes: Cell<usize>,
}

thread_local! {
    static FREE: FreeLists =
        const { FreeLists { first: [const { Cell::new(null_mut()) }; SIZES], bytes: Cell::new(0) } };
}

/// The index of the free list for a small block, and the layout of that list's blocks.
#[inline]
fn size_class(size: usize, align: usize) -> Option<(usize, Layout)> {
    let index = size.wrapping_sub(1) / STEP;
    if index >= SIZES || align > STEP {
        return None;
    }
    Some((index, Layout::from_size_align((index + 1) * STEP, STEP).ok()?))
}

// SAFETY: a small block always has its class's layout, and is in a free list only while nobody else has it.
unsafe impl GlobalAlloc for Recycler {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: no layout is empty, and a free block has room for the address that was written to it.
        unsafe {
            let Some((index, layout)) = size_class(layout.size(), layout.align()) else {
                return System.alloc(layout);
            };
            FREE.with(|free| {
                let block = free.first[index].get();
                if block.is_null() {
                    return System.alloc(layout);
                }
                free.first[index].set(block.cast::<*mut u8>().read());
                free.bytes.set(free.bytes.get() - layout.size());
                block
            })
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `System` gave the block with the layout that it gets back. A small one has room for an address.
        unsafe {
            let Some((index, layout)) = size_class(layout.size(), layout.align()) else {
                return System.dealloc(block, layout);
            };
            FREE.with(|free| {
                if free.bytes.get() >= MOST_KEPT {
                    return System.dealloc(block, layout);
                }
                block.cast::<*mut u8>().write(free.first[index].replace(block));
                free.bytes.set(free.bytes.get() + layout.size());
            });
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the new size. Only what both blocks hold is copied.
        unsafe {
            match [layout.size(), new_size].map(|size| size_class(size, layout.align())) {
                [None, None] => System.realloc(block, layout, new_size),
                [old, new] if old == new => block,
                _ => {
                    let moved =
                        self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
                    if !moved.is_null() {
                        ptr::copy_nonoverlapping(block, moved, layout.size().min(new_size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_keep_their_bytes() {
        let (mut random, mut live) = (fastrand::Rng::with_seed(1), Vec::new());
        for step in 0..400_000_u32 {
            let (size, align) = (random.usize(1..2 * STEP * SIZES), 1 << random.u8(..7));
            // The first half mostly takes blocks and the second mostly frees them, so that the lists fill.
            let takes = live.is_empty() || random.u32(..400_000) > step;
            // SAFETY: each block is used within its size, and is given back once, with its layout.
            unsafe {
                let (block, layout) = if takes {
                    let layout = Layout::from_size_align(size, align).unwrap();
                    (ALLOCATOR.alloc(layout), layout)
                } else {
                    let (block, layout, fill): (*mut u8, Layout, u8) =
                        live.swap_remove(random.usize(..live.len()));
                    let holds = |block, length| {
                        std::slice::from_raw_parts(block, length) == vec![fill; length]
                    };
                    assert!(holds(block, layout.size()));
                    if random.u8(..4) > 0 {
                        ALLOCATOR.dealloc(block, layout);
                        continue;
                    }
                    let moved = ALLOCATOR.realloc(block, layout, size);
                    assert!(holds(moved, layout.size().min(size)));
                    (moved, Layout::from_size_align(size, layout.align()).unwrap())
                };
                assert!(block.addr().is_multiple_of(layout.align()));
                block.write_bytes(step as u8, layout.size());
                live.push((block, layout, step as u8));
            }
        }
        FREE.with(|free| assert!(free.bytes.get() < MOST_KEPT + STEP * SIZES));
    }
}
