// What the SDK's own files share.

#ifndef HEADRACE_INTERNAL_H
#define HEADRACE_INTERNAL_H

#include <stdlib.h>
#include <string.h>

#include "abi.h"
#include "headrace.h"

// How much crosses the boundary at a time. Content no longer than this travels in the batch's column.
#define PIECE ((size_t)1 << 20)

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

// properties.c
void hr__keep_properties(const char *json, size_t size);

// inputs.c
uint8_t hr__mark(hr_record record);
// Memory that is freed when the trigger ends.
void *hr__borrow(size_t size);
size_t hr__borrowed(void);
void hr__release_inputs(void);

// pending.c
void hr__charge(size_t bytes);
uint64_t hr__charged(void);
void hr__flush_writes(void);
void hr__flush_pending(void);
void hr__reset_pending(void);

// session.c
const hr_error *hr__run(hr_session session, const hr_setup *setup);

#endif
