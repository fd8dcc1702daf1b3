// What the host calls, and the messages that go back to it.

// For vasprintf and open_memstream.
#define _GNU_SOURCE

#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>

#include "internal.h"

hr_setup hr__setup;
static const char **relationships;
static uint32_t relationship_count;
static hr_error last_error;
const char *hr__first_relationship;

void hr__trap(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void *hr__allocate(void *old, size_t size) {
    void *memory = realloc(old, size);
    // No message: this may be inside `cabi_realloc`, which must not call the host.
    if (!memory) abort();
    return memory;
}

__attribute__((export_name("cabi_realloc"))) void *cabi_realloc(void *old, size_t old_size, size_t align, size_t size) {
    // An empty list is never freed, but must not be null.
    static max_align_t empty;
    (void)align;
    return size > 0 ? hr__allocate(old_size > 0 ? old : NULL, size) : &empty;
}

hr_bytes hr_text(const char *text) { return (hr_bytes){text, text ? strlen(text) : 0}; }

// A message may quote bad input, and only UTF-8 can cross the boundary.
static char *format_message(const char *format, va_list arguments) {
    char *message;
    if (vasprintf(&message, format, arguments) < 0) hr__trap("cannot format a message");
    locale_t previous = uselocale(newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL));
    for (char *at = message; *at;) {
        int length = mblen(at, 4);
        if (length < 0) *at = '?';
        at += length < 0 ? 1 : length;
    }
    freelocale(uselocale(previous));
    return message;
}

static const hr_error *make_error(bool transient, uint64_t penalty_ms, const char *format, va_list arguments) {
    free(last_error.message);
    last_error = (hr_error){transient, format_message(format, arguments), penalty_ms};
    return &last_error;
}

const hr_error *hr_invalid(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const hr_error *error = make_error(false, 0, format, arguments);
    va_end(arguments);
    return error;
}

const hr_error *hr_transient(uint64_t penalty_ms, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const hr_error *error = make_error(true, penalty_ms, format, arguments);
    va_end(arguments);
    return error;
}

void hr_log(const char *level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = format_message(format, arguments);
    va_end(arguments);
    host_log(TEXT(level), TEXT(message));
    free(message);
}

uint32_t hr__relationship(const char *name) {
    for (uint32_t index = 0; index < relationship_count; index++) {
        if (relationships[index] == name || strcmp(relationships[index], name) == 0) return index;
    }
    hr__trap("\"%s\" is not one of this processor's relationships", name);
}

// The JSON that `describe` or `configure` returns. It stays here until the next.
static struct {
    char *text;
    size_t size;
} answer;
static FILE *json;
static bool needs_comma;

static void put_string(const char *text) {
    fputc('"', json);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        fprintf(json, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    }
    fputc('"', json);
}

// Starts a member or, with no key, an item.
static void put_key(const char *key) {
    if (needs_comma) fputc(',', json);
    if (key) fprintf(json, "\"%s\":", key);
    needs_comma = true;
}

static void put_json(const char *key, const char *value) {
    put_key(key);
    fputs(value, json);
}

static void begin(const char *key, const char *bracket) {
    put_json(key, bracket);
    needs_comma = false;
}

static void end(const char *bracket) {
    fputs(bracket, json);
    needs_comma = true;
}

static void begin_answer(void) {
    free(answer.text);
    json = open_memstream(&answer.text, &answer.size);
    if (!json) hr__trap("out of memory");
    needs_comma = false;
    begin(NULL, "{");
}

static void end_answer(void) {
    end("}");
    fclose(json);
}

// These put nothing for what is not set.

static void put_text(const char *key, const char *text) {
    if (!text) return;
    put_key(key);
    put_string(text);
}

static void put_texts(const char *key, const char *const *texts) {
    if (!texts) return;
    begin(key, "[");
    for (; *texts; texts++) put_text(NULL, *texts);
    end("]");
}

static void put_number(const char *key, uint64_t number) {
    if (number == 0) return;
    put_key(key);
    fprintf(json, "%" PRIu64, number);
}

static void put_flag(const char *key, bool flag) {
    if (flag) put_json(key, "true");
}

static void put_property(const hr_property *property) {
    begin(NULL, "{");
    put_text("name", property->name);
    put_text("type", property->type);
    put_text("description", property->description);
    put_texts("choices", property->choices);
    put_flag("required", property->required);
    put_flag("secret", property->secret);
    if (property->default_value && property->type && strstr("list map json", property->type)) {
        put_json("default", property->default_value);
    } else {
        put_text("default", property->default_value);
    }
    end("}");
}

EXPORT("describe") const void *hr__describe(void) {
    begin_answer();
    put_text("name", headrace_plugin.name);
    put_text("version", headrace_plugin.version);
    put_text("description", headrace_plugin.description);
    begin("properties", "[");
    for (const hr_property *next = headrace_plugin.properties; next && next->name; next++) put_property(next);
    end("]");
    end_answer();
    return &answer;
}

static void list_relationships(void) {
    bool add_success = !hr__setup.relationships || (!hr__setup.trigger && !hr__setup.tombstones);
    uint32_t count = 0;
    while (hr__setup.relationships && hr__setup.relationships[count]) count++;
    relationships = (const char **)hr__allocate(NULL, (count + 1) * sizeof(const char *));
    for (uint32_t index = 0; index < count; index++) {
        relationships[index] = hr__setup.relationships[index];
        if (strcmp(relationships[index], HR_SUCCESS) == 0) add_success = false;
    }
    if (add_success) relationships[count++] = HR_SUCCESS;
    relationship_count = count;
    hr__first_relationship = count > 0 ? relationships[0] : NULL;
}

static void write_settings(void) {
    begin_answer();
    begin("relationships", "[");
    for (uint32_t index = 0; index < relationship_count; index++) put_text(NULL, relationships[index]);
    end("]");
    put_flag("stateful", hr__setup.stateful || hr__setup.event_time);
    put_flag("partitioned", hr__setup.partitioned);
    put_flag("event-time", hr__setup.event_time);
    put_number("mark-lag", hr__setup.mark_lag_ms);
    put_texts("tables", hr__setup.tables);
    put_number("inputs", hr__setup.inputs);
    put_number("every", hr__setup.every_ms);
    if (hr__setup.batch.records > 0 || hr__setup.batch.bytes > 0 || hr__setup.batch.wait_ms > 0 || hr__setup.batch.by) {
        begin("batch", "{");
        put_number("records", hr__setup.batch.records);
        put_number("bytes", hr__setup.batch.bytes);
        put_number("wait", hr__setup.batch.wait_ms);
        put_text("by", hr__setup.batch.by);
        end("}");
    }
    end_answer();
}

EXPORT("configure") const void *hr__configure(char *properties, size_t size) {
    static struct {
        bool refused;
        hr_bytes text;
    } result;
    setvbuf(stdout, NULL, _IOLBF, 0);
    hr__keep_properties(properties, size);
    free(properties);
    hr__setup = headrace_plugin.setup;
    const hr_error *refusal = headrace_plugin.configure ? headrace_plugin.configure(&hr__setup) : HR_OK;
    if (!refusal && !hr__setup.process && !hr__setup.tick && !hr__setup.trigger) {
        refusal = hr_invalid("the setup has no `process`, `tick` or `trigger` function");
    }
    if (!refusal) {
        if (hr__setup.on_timer) hr__setup.event_time = true;
        list_relationships();
        write_settings();
    }
    result.refused = refusal != NULL;
    result.text = hr_text(refusal ? refusal->message : answer.text);
    return &result;
}

EXPORT("on-trigger")
const void *hr__on_trigger(char *lane, size_t lane_size, uint32_t count, int64_t now_ms, char *order, size_t order_size,
                           uint64_t time_limit_ms, uint64_t output_limit) {
    static struct result {
        bool failed;
        _Alignas(8) bool transient;
        hr_bytes message;
        _Alignas(8) bool has_penalty;
        uint64_t penalty_ms;
    } result;
    bool keeps_key_order = order_size != 3 || memcmp(order, "any", 3) != 0;
    hr_session session = {{lane, lane_size}, count, now_ms, keeps_key_order, time_limit_ms, output_limit};
    const hr_error *error = hr__run(session, &hr__setup);
    if (lane_size > 0) free(lane);
    if (order_size > 0) free(order);
    fflush(stdout);
    result.failed = false;
    if (error) result = (struct result){true, error->transient, hr_text(error->message), MILLIS(error->penalty_ms)};
    return &result;
}
