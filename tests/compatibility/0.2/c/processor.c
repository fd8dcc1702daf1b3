// Calls every import of `events` and `tables`, with only the SDK's declarations. It takes one input in each trigger,
// and does the same as `../rust`.

#include "abi.h"

#define TEXT(literal) (literal), sizeof(literal) - 1
#define U32(number) (uint32_t[]){(number)}, 1
#define NONE NULL, 0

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

static void emit(const void *content, size_t size, int64_t timestamp) {
    host_emit(U32(0), NONE, NONE, content, size, U32(size), NONE);
    host_set_timestamps(U32(0), &timestamp, 1);
}

// The output lists what the host answered, with a `|` after each answer.
static void transform(int64_t time) {
    abi_column values, prices, came_from, origins;
    abi_list marks, inputs;
    abi_optional_time node_mark;
    host_partition_values(&values);
    abi_list value = first(values);
    host_table_get(TEXT("prices"), value.items, value.count, U32(value.count), NONE, &prices);
    host_came_from(&came_from);
    host_origins(&origins);
    host_marks(&marks);
    host_inputs(&inputs);
    host_node_mark(&node_mark);
    int64_t mark = *(int64_t *)marks.items;
    if (first(origins).count == 0 || (node_mark.present && node_mark.time > mark)) __builtin_trap();

    abi_list answers[] = {value, first(prices), first(came_from), *(abi_list *)inputs.items,
                          time < mark ? (abi_list){TEXT("late")} : (abi_list){TEXT("in time")}};
    char line[256];
    size_t size = 0;
    for (size_t index = 0; index < sizeof answers / sizeof *answers; index++) {
        if (answers[index].count >= sizeof line - size) __builtin_trap();
        __builtin_memcpy(line + size, answers[index].items, answers[index].count);
        size += answers[index].count;
        line[size++] = '|';
    }
    emit(line, size, time);
}

EXPORT("describe") const void *describe(void) {
    static abi_list text = {TEXT("{\"name\": \"event-imports\"}")};
    return &text;
}

EXPORT("configure") const void *configure(char *properties, size_t size) {
    (void)properties, (void)size;
    static struct {
        bool refused;
        abi_list text;
    } settings = {false,
                  {TEXT("{\"stateful\": true, \"partitioned\": true, \"event-time\": true, \"mark-lag\": 1000, "
                        "\"inputs\": 1, \"tables\": [\"prices\"]}")}};
    return &settings;
}

EXPORT("on-trigger")
const void *on_trigger(char *lane, size_t lane_size, uint32_t count, int64_t now_ms, char *order, size_t order_size,
                       uint64_t time_limit_ms, uint64_t output_limit) {
    (void)lane, (void)lane_size, (void)count, (void)now_ms, (void)order, (void)order_size, (void)time_limit_ms,
        (void)output_limit;
    static _Alignas(8) char succeeded[40];
    // The first closing tick asks for another.
    static bool has_asked_again;

    abi_column contents;
    abi_list times;
    host_contents(&contents);
    host_times(&times);
    int64_t time = *(int64_t *)times.items;
    uint8_t mark = contents.marks.count > 0 ? *(uint8_t *)contents.marks.items : MARK_BYTES;
    if (mark == MARK_CLOSING_TICK && !has_asked_again) {
        has_asked_again = true;
        host_tick_again(0);
    } else if (mark == MARK_CLOSING_TICK) {
        emit(TEXT("closed|"), time);
    } else if (mark != MARK_MARK_TICK) {
        transform(time);
    }
    host_settle(U32(0));
    used = 0;
    return succeeded;
}
