#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "headrace.h"

static const char *greeting;

static const hr_error *configure(hr_setup *setup) {
    (void)setup;
    greeting = hr_property_text("greeting");
    return HR_OK;
}

static const hr_error *process(hr_record record) {
    hr_bytes name = hr_content(record);
    if (name.size == 0) return hr_invalid("the record has no name");

    size_t size = strlen(greeting) + name.size + sizeof ", !";
    char *line = malloc(size);
    assert(line);
    snprintf(line, size, "%s, %.*s!", greeting, (int)name.size, name.data);
    hr_output output = hr_emit(record, HR_SUCCESS, hr_text(line));
    hr_set_attribute(output, "name", name);
    free(line);
    return HR_OK;
}

static const hr_property properties[] = {
    {.name = "greeting", .description = "What to say before the name.", .default_value = "Hello"},
    {0},
};

const hr_plugin headrace_plugin = {
    .name = "my-processor",
    .description = "Greets each name.",
    .properties = properties,
    .setup = {.process = process},
    .configure = configure,
};
