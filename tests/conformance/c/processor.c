// The conformance plugin in C. The cases one folder up say what each action does.

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "headrace.h"

static const char *action, *text;
static int64_t count, wait_ms, seen;
static bool interrupted;

static bool equals(hr_bytes bytes, const char *word) {
    return bytes.data && bytes.size == strlen(word) && memcmp(bytes.data, word, bytes.size) == 0;
}

static bool says(hr_record record, const char *word) { return equals(hr_content(record), word); }
static bool is(const char *name) { return strcmp(action, name) == 0; }

static bool first_time(void) {
    bool first = !interrupted;
    interrupted = true;
    return first;
}

HR_PRINTF(1) static hr_bytes format(const char *pattern, ...) {
    static char line[256];
    va_list arguments;
    va_start(arguments, pattern);
    vsnprintf(line, sizeof line, pattern, arguments);
    va_end(arguments);
    return hr_text(line);
}

#define SHOWN(bytes) (int)(bytes).size, (bytes).data

// Takes what comes before the next separator off `rest`, which is null after the last part.
static hr_bytes cut(hr_bytes *rest, char separator) {
    const char *end = rest->data ? memchr(rest->data, separator, rest->size) : NULL;
    hr_bytes part = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = end ? (hr_bytes){end + 1, rest->size - part.size - 1} : HR_NULL;
    return part;
}

static void attributes(hr_record record) {
    hr_bytes in = hr_attribute(record, "in"), listed = hr_text("missing");
    hr_entry entry;
    for (size_t index = 0; hr_attribute_at(record, index, &entry); index++) {
        if (equals(entry.name, "in")) listed = entry.value;
    }
    hr_output output = hr_transfer(record, HR_SUCCESS);
    hr_set_attribute(output, "out", in.data ? in : hr_text("missing"));
    hr_set_attribute(output, "gone", HR_NULL);
    hr_set_attribute(output, "listed", listed);
    hr_set_attribute(output, "came-by", hr_came_by(record));
}

static void swap(hr_record record) {
    hr_entry headers[8] = {[7] = {hr_text("added"), HR_NULL}};
    size_t known = 0;
    while (known < 7 && hr_header_at(record, known, &headers[6 - known])) known++;
    hr_output output = hr_emit(record, HR_SUCCESS, hr_key(record));
    hr_set_key(output, hr_content(record));
    hr_set_headers(output, &headers[7 - known], known + 1);
    hr_set_timestamp(output, hr_timestamp(record) == -1 ? 7 : hr_timestamp(record) + 1);
}

static void show_properties(hr_record record) {
    hr_bytes line =
        format("%s %" PRId64 " %" PRId64 " %" PRId64 " %g %d %s", text, count, wait_ms, hr_property_integer("max-size"),
               hr_property_number("ratio"), hr_property_boolean("flag"), hr_property_text("colour"));
    hr_set_attribute(hr_emit(record, HR_SUCCESS, line), "words", hr_text(hr_property_json("words")));
}

static void grow(hr_record record) {
    hr_bytes content = hr_content(record);
    hr_stream stream = hr_stream_create();
    for (int64_t n = 0; n < count; n++) hr_stream_write(stream, content);
    hr_stream_attach(stream, hr_emit(record, HR_SUCCESS, hr_text("")));
}

static void measure(hr_record record) {
    static char piece[100000];
    size_t commas = 0;
    for (size_t offset = 0, size; (size = hr_read(record, offset, piece, sizeof piece)) > 0; offset += size) {
        for (size_t index = 0; index < size; index++) commas += piece[index] == ',';
    }
    hr_emit(record, HR_SUCCESS, format("%" PRIu64 " %zu", hr_size(record), commas));
}

static void talk(hr_record record) {
    printf("printed %.*s\n", SHOWN(hr_content(record)));
    hr_log("warn", "logged %.*s", SHOWN(hr_content(record)));
    hr_count("bytes", hr_size(record));
    hr_report_send(record, "test://sent", true);
    hr_report_receive(record, "test://received");
    hr_transfer(record, HR_SUCCESS);
}

// The actions that never fail.
static const hr_error *act(hr_record record) {
    if (is("transform")) hr_emit(record, HR_SUCCESS, format("%s%.*s", text, SHOWN(hr_content(record))));
    if (is("copy")) hr_emit(record, HR_SUCCESS, hr_content(record));
    if (is("tombstones")) hr_emit(record, HR_SUCCESS, hr_is_tombstone(record) ? hr_text("was null") : HR_NULL);
    if (is("attributes")) attributes(record);
    if (is("swap")) swap(record);
    if (is("properties")) show_properties(record);
    if (is("grow")) grow(record);
    if (is("measure")) measure(record);
    if (is("talk")) talk(record);
    if ((is("route") || is("only-other") || is("ticks")) && !says(record, "drop")) {
        hr_transfer(record, says(record, "other") ? "other" : HR_SUCCESS);
    }
    if (is("split")) {
        hr_bytes rest = hr_content(record);
        for (int index = 0; rest.data; index++) {
            hr_set_attribute(hr_emit(record, HR_SUCCESS, cut(&rest, ',')), "fragment.index", format("%d", index));
        }
    }
    if (is("clear")) {
        hr_output output = hr_transfer(record, HR_SUCCESS);
        hr_set_key(output, HR_NULL);
        hr_set_headers(output, NULL, 0);
        hr_set_timestamp(output, -1);
    }
    return HR_OK;
}

static const hr_error *obey(hr_record record) {
    hr_output output = hr_transfer(record, HR_SUCCESS);
    hr_state_put(record, hr_content(record), hr_text("seen"), 0);
    // The last byte is not UTF-8, as when a message quotes bad input.
    if (says(record, "invalid")) return hr_invalid("refusé%s", "\xff");
    if (says(record, "transient") && hr_attempts(record) < count) return hr_transient(0, "not yet");
    if (says(record, "slow") && hr_attempts(record) == 0) return hr_transient(wait_ms, "later");
    assert(!says(record, "trap") && "trap on purpose");
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a test checks that this traps.
    if (says(record, "null")) hr_count("first", *getenv("UNSET"));
    if (says(record, "penalize")) hr_penalize(output, wait_ms);
    if (says(record, "yield")) hr_yield(wait_ms, "resting");
    if (says(record, "postpone") && first_time()) hr_postpone(wait_ms, "postponed");
    if (says(record, "sleep")) nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    return HR_OK;
}

static const hr_error *merge(void) {
    char joined[256] = "";
    size_t size, used = 0;
    const hr_record *records = hr_all_records(&size);
    for (size_t index = 0; index < size; index++) {
        used += snprintf(joined + used, sizeof joined - used, "+%.*s", SHOWN(hr_content(records[index])));
        hr_settle(records[index]);
    }
    hr_merge(records, size, HR_SUCCESS, hr_text(joined + 1));
    return HR_OK;
}

static const hr_error *checkpoint(void) {
    for (hr_record record; hr_next(&record);) {
        hr_transfer(record, HR_SUCCESS);
        hr_settle(record);
        if (says(record, "commit")) hr_commit();
        if (says(record, "rollback") && first_time()) hr_rollback(false, 0);
        if (says(record, "penalized") && first_time()) hr_rollback(true, wait_ms);
        if (says(record, "error")) return hr_invalid("the whole trigger");
    }
    return HR_OK;
}

static bool emit_entry(hr_entry entry, void *record) {
    hr_set_key(hr_emit(*(hr_record *)record, HR_SUCCESS, entry.value), entry.name);
    return true;
}

static bool count_entry(hr_entry entry, void *entries) {
    (void)entry;
    ++*(int *)entries;
    return true;
}

static const hr_error *state(hr_record record) {
    hr_bytes value = hr_content(record), command = cut(&value, ' '), key = cut(&value, ' ');
    if (equals(command, "put")) hr_state_put(record, key, value, 0);
    if (equals(command, "lend")) hr_state_put(record, key, value, wait_ms);
    if (equals(command, "delete")) hr_state_put(record, key, HR_NULL, 0);
    if (equals(command, "get")) hr_emit(record, HR_SUCCESS, hr_state_get(key));
    if (equals(command, "scan")) hr_state_scan(key, emit_entry, &record);
    if (equals(command, "fill")) {
        for (int n = 0; n < count; n++) hr_state_put(record, format("%.*s%d", SHOWN(key), n), hr_text(""), 0);
    }
    if (equals(command, "count")) {
        int entries = 0;
        hr_state_scan(key, count_entry, &entries);
        hr_emit(record, HR_SUCCESS, format("%d", entries));
    }
    return HR_OK;
}

static const hr_error *tick(hr_record record) {
    const char *kind = hr_is_last_tick(record) ? "last" : "tick";
    hr_emit(record, HR_SUCCESS, format("%s %" PRId64, kind, hr_this_session()->now_ms));
    return HR_OK;
}

static const hr_error *churn(hr_record record) {
    hr_output output = hr_emit(record, HR_SUCCESS, hr_content(record));
    if (++seen % 1000 == 0) {
        hr_entry header = {0};
        hr_set_key(output, hr_key(record));
        hr_set_headers(output, &header, hr_header_at(record, 0, &header));
        hr_set_attribute(output, "a", hr_attribute(record, "filename"));
        hr_bytes last = hr_state_get(hr_text("last"));
        hr_state_put(record, hr_text("last"), last.data ? last : hr_content(record), 0);
        hr_count("batches", 1);
    }
    if (seen == count) hr_emit(record, "other", format("%" PRId64, seen));
    return HR_OK;
}

static void put_bytes(FILE *line, hr_bytes bytes) {
    if (!bytes.data) bytes = hr_text("-");
    fprintf(line, " %.*s", SHOWN(bytes));
}

static hr_bytes shown_time(int64_t time) { return time == HR_NO_TIME ? hr_text("-") : format("%" PRId64, time); }

static const hr_error *events(hr_record record) {
    char words[512];
    FILE *line = fmemopen(words, sizeof words, "w");
    assert(line);
    put_bytes(line, hr_partition_value(record));
    put_bytes(line, shown_time(hr_event_time(record)));
    put_bytes(line, shown_time(hr_mark(record)));
    put_bytes(line, shown_time(hr_node_mark()));
    put_bytes(line, hr_came_from(record));
    for (size_t index = 0; hr_input_at(index).data; index++) put_bytes(line, hr_input_at(index));
    fclose(line);
    hr_set_key(hr_emit(record, HR_SUCCESS, hr_text(words + 1)), hr_origin(record));
    return HR_OK;
}

static int64_t number_in(hr_bytes digits) {
    return digits.data ? strtoll(format("%.*s", SHOWN(digits)).data, NULL, 10) : 0;
}

static const hr_error *command(hr_record record, hr_bytes key, int64_t now) {
    hr_bytes word = cut(&key, ' '), argument = cut(&key, ' ');
    int64_t time = number_in(argument);
    if (equals(word, "set") || equals(word, "refuse")) hr_set_timer(record, key, time);
    if (equals(word, "cancel")) hr_cancel_timer(record, key, time);
    if (equals(word, "fill")) {
        for (int64_t n = number_in(key); n > 0; n--) hr_set_timer(record, format("#%" PRId64, n - 1), time);
    }
    if (equals(word, "refuse")) return hr_invalid("refused");
    if (equals(word, "repeat")) hr_set_timer(record, word, now + 10);
    if (equals(word, "flaky") && first_time()) return hr_transient(0, "not yet");
    if (equals(word, "stamp")) hr_set_timestamp(hr_emit(record, HR_SUCCESS, hr_text("stamped")), 7);
    if (equals(word, "mark")) {
        int64_t mark = hr_mark(record);
        hr_emit(record, HR_SUCCESS, mark == HR_NO_TIME ? hr_text("mark -") : format("mark %" PRId64, mark));
    }
    if (equals(word, "closing")) hr_emit(record, HR_SUCCESS, hr_text(hr_is_closing_tick(record) ? "closing" : "open"));
    if (equals(word, "put")) hr_state_put(record, format("\xff%.*s", SHOWN(argument)), hr_text(""), 0);
    if (equals(word, "count")) {
        int entries = 0;
        hr_state_scan(hr_text(""), count_entry, &entries);
        hr_emit(record, HR_SUCCESS, format("count %d", entries));
    }
    return HR_OK;
}

static const hr_error *timers(hr_record record) { return command(record, hr_content(record), hr_event_time(record)); }

static const hr_error *session_timers(void) {
    hr_for_each(timers);
    return HR_OK;
}

static const hr_error *run_timer(hr_record tick, hr_bytes key, int64_t time) {
    hr_count("fired", 1);
    if (key.size > 0 && key.data[0] == '#') return HR_OK;
    hr_emit(tick, HR_SUCCESS, format("%" PRId64 ": %.*s", time, SHOWN(key)));
    return command(tick, key, time);
}

static const hr_error *tally(hr_record record) {
    int64_t end = ((hr_event_time(record) / 60000) + 1) * 60000, total = 0;
    if (end <= hr_mark(record)) {
        hr_transfer(record, "late");
        return HR_OK;
    }
    char buffer[256];
    hr_bytes value = hr_partition_value(record);
    size_t start = snprintf(buffer, sizeof buffer, "%" PRId64 " ", end);
    if (value.size > sizeof buffer - start) return hr_invalid("the partition value is too long");
    if (value.data) memcpy(buffer + start, value.data, value.size);
    hr_bytes key = {buffer, start + value.size}, before = hr_state_get(key);
    if (before.data) memcpy(&total, before.data, sizeof total);
    total++;
    hr_state_put(record, key, (hr_bytes){(const char *)&total, sizeof total}, 0);
    hr_set_timer(record, key, end);
    return HR_OK;
}

static const hr_error *report(hr_record tick, hr_bytes key, int64_t time) {
    (void)time;
    char digits[24];
    int64_t total;
    memcpy(&total, hr_state_get(key).data, sizeof total);
    snprintf(digits, sizeof digits, "%" PRId64, total);
    hr_set_key(hr_emit(tick, HR_SUCCESS, hr_text(digits)), key);
    hr_state_put(tick, key, HR_NULL, 0);
    return HR_OK;
}

static const hr_error *look_up(hr_record record) {
    hr_emit(record, HR_SUCCESS, hr_table_get("prices", hr_content(record)));
    return HR_OK;
}

static const hr_error *look_up_all(void) {
    size_t size;
    const hr_record *records = hr_all_records(&size);
    hr_bytes *keys = calloc(2 * size, sizeof *keys);
    assert(keys);
    hr_bytes *prices = keys + size;
    for (size_t index = 0; index < size; index++) keys[index] = hr_content(records[index]);
    hr_table_get_many("prices", keys, size, prices);
    for (size_t index = 0; index < size; index++) {
        hr_emit(records[index], HR_SUCCESS, prices[index].data ? prices[index] : hr_text("unknown"));
        hr_settle(records[index]);
    }
    free(keys);
    return HR_OK;
}

// The actions that use partition values, event time or tables.
static void configure_streams(hr_setup *setup) {
    static const char *const with_late[] = {HR_SUCCESS, "late", NULL}, *const prices[] = {"prices", NULL};
    if (is("events") || is("declares")) setup->process = events;
    if (is("declares")) {
        setup->partitioned = setup->event_time = true;
        setup->inputs = count;
        setup->mark_lag_ms = wait_ms;
    }
    if (is("timers") || is("session-timers")) {
        setup->process = timers;
        setup->tick = tick;
        setup->on_timer = run_timer;
    }
    if (is("session-timers")) setup->trigger = session_timers;
    if (is("tally")) {
        *setup = (hr_setup){.process = tally, .on_timer = report, .partitioned = true, .relationships = with_late};
    }
    if (is("lookup")) setup->process = look_up;
    if (is("lookup-all")) *setup = (hr_setup){.trigger = look_up_all, .tables = prices};
}

static const hr_error *configure(hr_setup *setup) {
    static const char *const only_other[] = {"other", NULL};
    action = hr_property_text("action");
    text = hr_property_text("text");
    count = hr_property_integer("count");
    wait_ms = hr_property_integer("wait");
    if (count < 0) return hr_invalid("count must not be negative");

    if (is("obey")) setup->process = obey;
    if (is("state")) setup->process = state;
    if (is("churn")) setup->process = churn;
    setup->stateful = setup->process != act;
    setup->tombstones = is("tombstones");
    if (is("only-other")) setup->relationships = only_other;
    if (is("checkpoint")) setup->trigger = checkpoint;
    if (is("merge")) {
        setup->trigger = merge;
        setup->batch.records = count;
        setup->batch.wait_ms = wait_ms;
    }
    if (is("ticks")) {
        setup->tick = tick;
        setup->every_ms = wait_ms;
    }
    configure_streams(setup);
    return HR_OK;
}

static const hr_property properties[] = {
    {.name = "action", .required = true, .description = "What to do."},
    {.name = "text", .default_value = "plain"},
    {.name = "count", .type = "integer", .default_value = "2"},
    {.name = "wait", .type = "duration", .default_value = "5s"},
    {.name = "max-size", .type = "size", .default_value = "1KiB"},
    {.name = "ratio", .type = "number", .default_value = "0.5"},
    {.name = "flag", .type = "boolean", .default_value = "false"},
    {.name = "colour", .default_value = "red", .choices = (const char *const[]){"red", "green", NULL}},
    {.name = "words", .type = "list", .default_value = "[\"a\"]"},
    {0},
};

const hr_plugin headrace_plugin = {
    .name = "conformance",
    .properties = properties,
    .setup = {.process = act, .relationships = (const char *const[]){HR_SUCCESS, "other", NULL}},
    .configure = configure,
};
