// The cache of regular expressions, and replacements for jq's linker.c and util.c, which read files.

#include "hooks.h"

#include <stdlib.h>

#include "compile.h"
#include "jq.h"
#include "jq_parser.h"
#include "linker.h"
#include "util.h"

_Thread_local const struct headrace_hooks *headrace;

void headrace_set_hooks(const struct headrace_hooks *hooks) { headrace = hooks; }

enum { CACHED_REGEXES = 64 };

static _Thread_local struct cached_regex {
    regex_t *compiled;
    jv pattern;
    OnigOptionType options;
} cache[CACHED_REGEXES];
// When the cache is full, the entry that was compiled first gives way.
static _Thread_local unsigned compiled_so_far;

int headrace_regex(regex_t **compiled, jv pattern, OnigOptionType options, OnigErrorInfo *error) {
    for (struct cached_regex *entry = cache; entry < cache + CACHED_REGEXES && entry->compiled; entry++) {
        if (entry->options == options && jv_equal(jv_copy(entry->pattern), jv_copy(pattern))) {
            *compiled = entry->compiled;
            return ONIG_NORMAL;
        }
    }

    // The jq program sets the same limit, which keeps a deeply nested pattern from overflowing the stack.
    onig_set_parse_depth_limit(1024);
    const UChar *start = (const UChar *)jv_string_value(pattern);
    const UChar *end = start + jv_string_length_bytes(jv_copy(pattern));
    int outcome = onig_new(compiled, start, end, options, ONIG_ENCODING_UTF8, ONIG_SYNTAX_PERL_NG, error);
    if (outcome == ONIG_NORMAL) {
        struct cached_regex *entry = &cache[compiled_so_far++ % CACHED_REGEXES];
        if (entry->compiled) {
            onig_free(entry->compiled);
            jv_free(entry->pattern);
        }
        *entry = (struct cached_regex){*compiled, jv_copy(pattern), options};
    }
    return outcome;
}

// Parses a filter, and returns the number of errors.
int load_program(jq_state *jq, struct locfile *source, block *program) {
    int errors = jq_parse(source, program);
    if (errors) {
        return errors;
    }
    int has_main = block_has_main(*program);
    if (!has_main || jv_array_length(block_take_imports(program))) {
        jq_report_error(jq, jv_string(has_main ? "modules cannot be imported" : "there is no filter"));
        block_free(*program);
        return 1;
    }
    *program = block_drop_unreferenced(*program);
    return 0;
}

const void *_jq_memmem(const void *haystack, size_t haystack_length, const void *needle, size_t needle_length) {
    return memmem(haystack, haystack_length, needle, needle_length);
}

#ifdef __wasi__
// WebAssembly has no signals. decNumber raises one only if it is asked to, which jq never does.
int raise(int signal) {
    (void)signal;
    abort();
}
#endif
