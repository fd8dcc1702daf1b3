#include "headrace.h"

static const hr_error *process(hr_record record) {
    hr_emit(record, HR_SUCCESS, hr_content(record));
    return HR_OK;
}

const hr_plugin headrace_plugin = {.name = "copy", .setup = {.process = process}};
