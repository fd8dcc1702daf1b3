// Calls every import, with only the SDK's declarations. It takes one record in each trigger, and does the same as
// `../rust`.

#include "abi.h"

#define TEXT(literal) (literal), sizeof(literal) - 1
#define U32(number) (uint32_t[]){(number)}, 1
#define NONE NULL, 0
#define ONE(literal) TEXT(literal), U32(sizeof(literal) - 1), NONE

// What the host allocates lasts until the trigger ends.
static _Alignas(8) char arena[1 << 20];
static size_t used;

__attribute__((export_name("cabi_realloc"))) void *cabi_realloc(void *old, size_t old_size, size_t align, size_t size) {
    if (old || old_size > 0 || align > 8 || size > sizeof arena - used) __builtin_trap();
    void *memory = arena + used;
    used += (size + 7) / 8 * 8;
    return memory;
}

static abi_list first(abi_column column) {
    return (abi_list){column.data.items, column.ends.count > 0 ? *(uint32_t *)column.ends.items : 0};
}

static bool is(abi_list bytes, const char *text, size_t size) {
    return bytes.count == size && __builtin_memcmp(bytes.items, text, size) == 0;
}

// The output lists what the host answered, with a `|` after each answer.
static void transform(abi_list content) {
    abi_list bytes, timestamps;
    abi_column previous, keys, colour, came_by;
    abi_pairs headers, attributes;
    abi_page page;
    host_get(ONE("last"), &previous);
    host_put(U32(0), ONE("last"), content.items, content.count, U32(content.count), NONE, (uint64_t[]){0}, 1);
    host_scan(TEXT("la"), true, TEXT("las"), 10, &page);
    host_read(0, 0, host_size(0), &bytes);
    host_keys(&keys);
    host_headers(&headers);
    host_attributes(&attributes);
    host_attribute(TEXT("colour"), &colour);
    host_came_by(&came_by);
    host_timestamps(&timestamps);

    abi_list answers[] = {bytes,         first(keys),    first(headers.values), first(attributes.names),
                          first(colour), first(came_by), first(previous),       first(page.keys)};
    uint32_t stream = host_create();
    for (size_t index = 0; index < sizeof answers / sizeof *answers; index++) {
        host_append(stream, answers[index].items, answers[index].count);
        host_append(stream, TEXT("|"));
    }

    host_emit(U32(0), NONE, U32(1), ONE(""));
    host_attach(stream, 0);
    host_set_keys(U32(0), ONE("new key"));
    host_set_timestamps(U32(0), (int64_t[]){*(int64_t *)timestamps.items + 1000}, 1);
    host_set_headers(U32(0), U32(1), ONE("header"), ONE("set"));
    host_set_attributes(U32(0), U32(1), ONE("attribute"), ONE("set"));
    host_penalize(U32(0), true, 20);
    host_report(0, TEXT("SEND"), TEXT("urn:every-import"), false);
    host_add_count(TEXT("records"), 1);
    host_settle(U32(0));
    host_commit();
    host_yield_for(true, 3, TEXT("resting"));
    host_log(TEXT("info"), TEXT("transformed"));
}

EXPORT("describe") const void *describe(void) {
    static abi_list text = {
        TEXT("{\"name\": \"every-import\", \"properties\": [{\"name\": \"refuse\", \"type\": \"boolean\"}]}")};
    return &text;
}

EXPORT("configure") const void *configure(char *properties, size_t size) {
    static struct {
        bool refused;
        abi_list text;
    } refusal = {true, {TEXT("as asked")}},
      settings = {false, {TEXT("{\"relationships\": [\"unused\", \"success\"], \"stateful\": true}")}};
    for (size_t at = 0; at + 4 <= size; at++) {
        if (is((abi_list){properties + at, 4}, TEXT("true"))) return &refusal;
    }
    return &settings;
}

EXPORT("on-trigger")
const void *on_trigger(char *lane, size_t lane_size, uint32_t count, int64_t now_ms, char *order, size_t order_size,
                       uint64_t time_limit_ms, uint64_t output_limit) {
    (void)lane, (void)lane_size, (void)count, (void)now_ms, (void)order, (void)order_size, (void)output_limit;
    static struct {
        bool failed;
        _Alignas(8) bool transient;
        abi_list message;
        _Alignas(8) bool has_penalty;
        uint64_t penalty_ms;
    } result = {.message = {TEXT("as asked")}, .has_penalty = true, .penalty_ms = 5000};

    if (host_elapsed_ms() > time_limit_ms) __builtin_trap();
    host_claim(1);
    abi_column contents;
    host_contents(&contents);
    abi_list content = first(contents);
    result.failed = is(content, TEXT("error"));
    uint8_t mark = contents.marks.count > 0 ? *(uint8_t *)contents.marks.items : MARK_BYTES;
    if (mark == MARK_TICK || mark == MARK_LAST_TICK) {
        host_settle(U32(0));
    } else if (is(content, TEXT("rollback"))) {
        host_rollback(true, true, 7000);
    } else if (is(content, TEXT("fail"))) {
        abi_list attempts;
        host_attempts(&attempts);
        host_fail(0, *(uint32_t *)attempts.items == 0, TEXT("as asked"), true, 5000);
    } else if (!result.failed) {
        transform(content);
    }
    used = 0;
    return &result;
}
