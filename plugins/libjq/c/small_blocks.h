// Keeps jq's small blocks of memory for reuse. jq allocates and frees dozens for each record, and the sandbox's malloc
// is slow. Every block comes from malloc, so `free` and `realloc` work on them too.

#include <malloc.h>
#include <stdlib.h>

// Blocks are listed by their size in steps of 16 bytes. At most 32 of each size are kept, which is about 1 MiB in all.
enum { BLOCK_STEP = 16, BLOCK_SIZES = 64, MOST_KEPT_BLOCKS = 32 };

static _Thread_local struct kept_blocks {
    unsigned count;
    void *blocks[MOST_KEPT_BLOCKS];
} kept_blocks[BLOCK_SIZES];

static inline void *headrace_allocate(size_t size) {
    if (size > (BLOCK_SIZES - 1) * BLOCK_STEP) {
        return malloc(size);
    }
    size_t steps = (size + BLOCK_STEP - 1) / BLOCK_STEP;
    struct kept_blocks *kept = &kept_blocks[steps];
    return kept->count ? kept->blocks[--kept->count] : malloc(steps * BLOCK_STEP);
}

static inline void headrace_free(void *block) {
    size_t steps = block ? malloc_usable_size(block) / BLOCK_STEP : BLOCK_SIZES;
    if (steps < BLOCK_SIZES && kept_blocks[steps].count < MOST_KEPT_BLOCKS) {
        kept_blocks[steps].blocks[kept_blocks[steps].count++] = block;
    } else {
        free(block);
    }
}
