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
extern hr_setup hr__setup;

// properties.c
void hr__keep_properties(const char *json, size_t size);

// inputs.c
void hr__free_list(abi_list list);
void hr__free_column(abi_column *column);
hr_bytes hr__bytes_at(const abi_column *column, uint32_t row);
uint8_t hr__mark(hr_record record);
// Whether no record is large, a tombstone or a tick.
bool hr__all_plain(void);
// The row of the first mark tick or closing tick, or the number of rows if there is none.
uint32_t hr__first_mark_tick(void);
// Memory that is freed when the trigger ends.
void *hr__borrow(size_t size);
extern size_t hr__borrowed;
void hr__release_inputs(void);

// pending.c
void hr__charge(size_t bytes);
// For the whole trigger, handed over or not.
extern uint64_t hr__charged;
// Like `hr_state_put`, for the timers' keys too.
void hr__write(hr_record record, hr_bytes key, hr_bytes value, uint64_t ttl_ms);
// Sets the default timestamp of the outputs from now on, or that they have none.
void hr__stamp_outputs(bool stamping, int64_t timestamp);
void hr__flush_writes(void);
void hr__flush_pending(void);
void hr__reset_pending(void);

// session.c
const hr_error *hr__run(hr_session session, const hr_setup *setup);
bool hr__rolled_back(void);
// Whether the trigger should leave the remaining timers to another.
bool hr__out_of_timer_budget(void);

// events.c
void hr__release_events(void);

// tables.c
void hr__release_tables(void);

// timers.c
// Fires the timers that are due at a mark tick, or as many of them as fit in this trigger.
const hr_error *hr__fire_timers(hr_record tick);
// After an earlier run has closed, timers have fired beyond the host's marks.
int64_t hr__raise_to_fired(int64_t mark);
bool hr__is_timers_key(hr_bytes key);
// The key from which a scan goes on, so that it does not read every timer.
hr_bytes hr__skip_timers(hr_bytes after);
void hr__release_timers(void);

#endif
