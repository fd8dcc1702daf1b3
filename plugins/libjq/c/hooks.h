// The functions that jq.patch makes jq call.

#include <math.h>
#include <oniguruma.h>
#include <string.h>
#include <time.h>

#include "bytecode.h"
#include "jv.h"
#include "jv_unicode.h"

// The native library is only for unit tests, and is not optimized.
#ifdef __wasi__
#define HEADRACE_INLINE __attribute__((always_inline))
#else
#define HEADRACE_INLINE
#endif

// Those that are written in Rust. src/hooks.rs fills this in.
struct headrace_hooks {
    const struct cfunction *functions;
    int function_count;
    jv (*raw_bytes)(jv string);
    const char *(*strptime)(const char *text, const char *format, struct tm *time);
    size_t (*strftime)(char *buffer, size_t size, const char *format, const struct tm *time, const char *zone);
    jv (*exact_arithmetic)(char operator, jv left, jv right, double rounded);
    int (*is_integer)(jv number);
};
extern _Thread_local const struct headrace_hooks *headrace;

// Sets `compiled` to a regular expression that stays valid until the next call. It returns what onig_new does.
int headrace_regex(regex_t **compiled, jv pattern, OnigOptionType options, OnigErrorInfo *error);

// From this size on, a double cannot tell every integer from its neighbour.
static inline int headrace_is_big(double number) { return fabs(number) >= 0x1p53; }

// The result of `left operator right`, where `rounded` is the result that doubles give.
static inline jv headrace_arithmetic(char operator, jv left, jv right, double rounded) {
    if (headrace_is_big(rounded) || headrace_is_big(jv_number_value(left)) || headrace_is_big(jv_number_value(right))) {
        return headrace->exact_arithmetic(operator, left, right, rounded);
    }
    return jv_number(rounded);
}

// Whether `function` only rounds, and `number` is a big integer, which therefore stays as it is.
static inline int headrace_keeps_integer(const char *function, jv number) {
    int rounds = !strcmp(function, "floor") || !strcmp(function, "ceil") || !strcmp(function, "round") ||
                 !strcmp(function, "trunc");
    return rounds && headrace_is_big(jv_number_value(number)) && headrace->is_integer(number);
}

// The start of a character in a string, and how many characters come before it.
struct headrace_cursor {
    const char *at;
    unsigned long index;
};

// Moves the cursor to the start of the character that holds the byte `target`, and returns that start.
static inline const char *headrace_seek(struct headrace_cursor *cursor, const char *target) {
    while (cursor->at > target) {
        do {
            cursor->at--;
        } while ((*cursor->at & 0xC0) == 0x80);
        cursor->index--;
    }
    while (cursor->at + jvp_utf8_decode_length(*cursor->at) <= target) {
        cursor->at += jvp_utf8_decode_length(*cursor->at);
        cursor->index++;
    }
    return cursor->at;
}
