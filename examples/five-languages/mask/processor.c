#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "headrace.h"

static const hr_error *process(hr_record record) {
    hr_bytes line = hr_content(record);
    const char *space = memchr(line.data, ' ', line.size);
    size_t end = space ? (size_t)(space - line.data) : 0, kept = end;
    while (kept > 0 && line.data[kept - 1] != '.') kept--;
    if (kept == 0) return hr_invalid("the line does not start with an IPv4 address");

    size_t rest = line.size - end;
    char *masked = malloc(kept + 1 + rest);
    assert(masked);
    memcpy(masked, line.data, kept);
    masked[kept] = '0';
    memcpy(masked + kept + 1, space, rest);
    hr_emit(record, HR_SUCCESS, (hr_bytes){masked, kept + 1 + rest});
    free(masked);
    return HR_OK;
}

const hr_plugin headrace_plugin = {
    .name = "mask",
    .description = "Replaces the last part of the address that starts a line with 0.",
    .setup = {.process = process},
};
