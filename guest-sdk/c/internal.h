// What the SDK's own files share.

#ifndef HEADRACE_INTERNAL_H
#define HEADRACE_INTERNAL_H

#include <stdlib.h>
#include <string.h>

#include "abi.h"
#include "headrace.h"

// How much crosses the boundary at a time. Content no longer than this travels in the batch's column.
#define PIECE ((size_t)1 << 20)

// A call costs a look at the time limit and at the stack, so the path of a plain record has few: what it needs is
// inlined or a variable, and what is rare is kept out of it.
#define HOT static inline __attribute__((always_inline))
#define COLD static __attribute__((noinline))

struct hr_error {
    bool transient;
    char *message;
    uint64_t penalty_ms;
};

// Arguments of imports.
#define TEXT(text) (text), strlen(text)
#define MILLIS(ms) (ms) > 0, (ms)

// plugin.c
_Noreturn void hr__trap(const char *format, ...) HR_PRINTF(1);
// Like realloc, but traps when memory runs out.
void *hr__allocate(void *old, size_t size);
uint32_t hr__relationship(const char *name);
extern const char *hr__first_relationship;

// properties.c
void hr__keep_properties(const char *json, size_t size);

// inputs.c
uint8_t hr__mark(hr_record record);
// Whether no record is large, a tombstone or a tick.
bool hr__all_plain(void);
// Memory that is freed when the trigger ends.
void *hr__borrow(size_t size);
extern size_t hr__borrowed;
void hr__release_inputs(void);

// pending.c
void hr__charge(size_t bytes);
// For the whole trigger, handed over or not.
extern uint64_t hr__charged;
void hr__flush_writes(void);
void hr__flush_pending(void);
void hr__reset_pending(void);

// session.c
const hr_error *hr__run(hr_session session, const hr_setup *setup);

#endif
