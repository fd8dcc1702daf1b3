// Write a Headrace processor in C: define `headrace_plugin`.
//
//     static const hr_error *process(hr_record record) {
//         hr_emit(record, HR_SUCCESS, hr_content(record));
//         return HR_OK;
//     }
//
//     const hr_plugin headrace_plugin = {.name = "copy", .setup = {.process = process}};
//
// Only a returned error fails a record in an orderly way. A failed `assert`, `abort` or a bad pointer
// is a trap: it is logged, and the host finds the record that caused it.
//
// What a function returns belongs to the SDK and lasts until the trigger ends, unless it says otherwise.
// What a function is given is copied. Text is UTF-8. A time of 0 means the node's own setting.

#ifndef HEADRACE_H
#define HEADRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

// Bytes with no terminating zero. If `data` is NULL they are null, which is not the same as empty.
typedef struct {
    const char *data;
    size_t size;
} hr_bytes;

#define HR_NULL ((hr_bytes){NULL, 0})
hr_bytes hr_text(const char *text);

// A claimed flowfile. It lives on in its outputs: with one it has been transferred or transformed, with
// several cloned or split, and with none removed. They inherit all but its content.
typedef struct {
    uint32_t row;
} hr_record;

typedef struct {
    uint32_t number;
} hr_output;

// A header, an attribute, or a key of the state with its value.
typedef struct {
    hr_bytes name, value;
} hr_entry;

// Errors. Each lasts until the next is made.

typedef struct hr_error hr_error;
#define HR_OK ((const hr_error *)NULL)

// The record can never succeed. It goes to `failure`.
const hr_error *hr_invalid(const char *format, ...) HR_PRINTF(1);
// The record may succeed later. It is penalized and tried again, up to the node's `attempts`.
const hr_error *hr_transient(uint64_t penalty_ms, const char *format, ...) HR_PRINTF(2);

// The plugin.

#define HR_SUCCESS "success"

typedef const hr_error *hr_work(hr_record record);

typedef struct {
    // Makes the record's outputs. An error fails this record alone.
    hr_work *process;
    // Called for each tick of the node's `every`.
    hr_work *tick;
    // Gets the whole session in place of those two, and settles or fails what it claims. An error rolls
    // the session back, and the host narrows the batch down to the record that caused it.
    const hr_error *(*trigger)(void);

    // Ends with NULL. Only `success` by default.
    const char *const *relationships;
    // Whether `process` sees tombstones. Otherwise they go to `success` unchanged.
    bool tombstones;
    bool stateful;
    // These apply unless the flow file has its own.
    uint64_t every_ms;
    struct {
        uint64_t records, bytes, wait_ms;
        const char *by;
    } batch;

    // Called for each timer that is due, in order of time and key. It implies `event_time`. It makes its outputs
    // and state writes on `tick`, and `key` lasts for the call. After an error the whole tick is tried again.
    const hr_error *(*on_timer)(hr_record tick, hr_bytes key, int64_t time);
    // Whether the result depends on equal keys meeting, so that a flow with several lanes must give `partition-by`.
    bool partitioned;
    // Whether every record needs an event time. It implies `stateful`.
    bool event_time;
    // How far the outputs' times can be behind the node's mark. Later nodes get the mark less this.
    uint64_t mark_lag_ms;
    // The tables that it reads. Ends with NULL. A flow whose `allow.tables` lacks one is refused.
    const char *const *tables;
    // How many `from` entries the node must have, or 0 for any number.
    uint32_t inputs;
} hr_setup;

typedef struct {
    const char *name, *description;
    // "string" (the default), "integer", "number", "boolean", "duration", "size", "list", "map" or "json".
    const char *type;
    // As a flow would write it; JSON for the last three types.
    const char *default_value;
    // Ends with NULL.
    const char *const *choices;
    bool required, secret;
} hr_property;

typedef struct {
    const char *name, *version, *description;
    // Ends with {0}.
    const hr_property *properties;
    hr_setup setup;
    // Called once for each instance, and may change the setup. An error refuses the flow.
    const hr_error *(*configure)(hr_setup *setup);
} hr_plugin;

extern const hr_plugin headrace_plugin;

// Properties, which the host has checked. A missing one is NULL, 0 or false. Read them in `configure`:
// each text is a new allocation, which is yours.

char *hr_property_text(const char *name);
char *hr_property_json(const char *name);
// Also a duration, in milliseconds, and a size, in bytes.
int64_t hr_property_integer(const char *name);
double hr_property_number(const char *name);
bool hr_property_boolean(const char *name);

// Reading a record.

// Null for a tombstone or a tick. `hr_read` reads what may not fit in memory.
hr_bytes hr_content(hr_record record);
uint64_t hr_size(hr_record record);
// Copies up to `size` bytes of the content, and returns how many: 0 at the end.
size_t hr_read(hr_record record, uint64_t offset, void *buffer, size_t size);
bool hr_is_tombstone(hr_record record);
bool hr_is_tick(hr_record record);
bool hr_is_last_tick(hr_record record);
hr_bytes hr_key(hr_record record);
// Milliseconds since 1970, or -1.
int64_t hr_timestamp(hr_record record);
// These return false when `index` is past the last.
bool hr_header_at(hr_record record, size_t index, hr_entry *header);
bool hr_attribute_at(hr_record record, size_t index, hr_entry *attribute);
hr_bytes hr_attribute(hr_record record, const char *name);
// How often this node has tried the record before.
uint32_t hr_attempts(hr_record record);
hr_bytes hr_came_by(hr_record record);

// Making outputs. Null content is a tombstone.

hr_output hr_emit(hr_record record, const char *to, hr_bytes content);
// The same content, which is not copied.
hr_output hr_transfer(hr_record record, const char *to);
// The parents must then all be settled, or all fail.
hr_output hr_merge(const hr_record *parents, size_t count, const char *to, hr_bytes content);

// Content of any size: write it a piece at a time, and give it to an output in place of its own.
typedef struct {
    uint32_t number;
} hr_stream;

hr_stream hr_stream_create(void);
void hr_stream_write(hr_stream stream, hr_bytes bytes);
void hr_stream_attach(hr_stream stream, hr_output output);

// Changing what an output has inherited. Null, or a timestamp of -1, removes.

void hr_set_key(hr_output output, hr_bytes key);
void hr_set_timestamp(hr_output output, int64_t timestamp);
void hr_set_headers(hr_output output, const hr_entry *headers, size_t count);
void hr_set_attribute(hr_output output, const char *name, hr_bytes value);
// The output arrives penalized in the next queue.
void hr_penalize(hr_output output, uint64_t penalty_ms);

// The session. Nothing done in it is seen outside until the trigger returns.

typedef struct {
    hr_bytes lane;
    uint32_t offered;
    // The host's time when the trigger began. State expires by this clock.
    int64_t now_ms;
    // False for a node with `order: any`.
    bool keeps_key_order;
    uint64_t time_limit_ms, output_limit;
} hr_session;

const hr_session *hr_this_session(void);
uint64_t hr_time_left_ms(void);

// Claims the next record, ticks and tombstones included. It returns false early at half the time or output
// limit, after a yield, and after an error that later records must wait for. The rest stay queued.
bool hr_next(hr_record *record);
// Claims every record, whatever the limits: for a `batch` that must be merged whole.
const hr_record *hr_all_records(size_t *count);
// Calls `work` on each record that `hr_next` gives, and settles it or fails it with the error.
void hr_for_each(hr_work *work);
void hr_settle(hr_record record);
// In place of settling. It discards the record's outputs and state writes.
void hr_fail(hr_record record, const hr_error *error);

// A checkpoint: what is settled or failed so far takes effect even if the trigger later traps or rolls back.
void hr_commit(void);
// Discards all since the last checkpoint, and queues the records again with no attempt counted. If they are
// not penalized, the node yields.
void hr_rollback(bool penalize, uint64_t penalty_ms);
// Claims no more, and rests the node after this trigger.
void hr_yield(uint64_t rest_ms, const char *reason);
// For trouble that is no record's fault: keeps what is settled, rolls the rest back, and yields.
void hr_postpone(uint64_t rest_ms, const char *reason);

void hr_count(const char *name, uint64_t amount);
// Provenance. A forced event is kept even if the record fails.
void hr_report_send(hr_record record, const char *uri, bool forced);
void hr_report_receive(hr_record record, const char *uri);
// `level` is "debug", "info", "warn" or "error". What `printf` prints reaches the host's log too.
void hr_log(const char *level, const char *format, ...) HR_PRINTF(2);

// State: an ordered map for this node and lane, in a processor that is `stateful`. Reads see all earlier
// writes. A write is discarded if its record fails.

// The value lasts until the next call of this function.
hr_bytes hr_state_get(hr_bytes key);
// Null deletes the key. A `ttl_ms` of 0 is never.
void hr_state_put(hr_record record, hr_bytes key, hr_bytes value, uint64_t ttl_ms);
// Visits the keys that start with `prefix`, in order, until `visit` returns false. An entry lasts for its visit.
void hr_state_scan(hr_bytes prefix, bool (*visit)(hr_entry entry, void *context), void *context);

// Partition values and event time. Times are milliseconds since 1970.

#define HR_NO_TIME INT64_MIN

// What the node's `partition-by` filter gave: a string as it is, and anything else as JSON. Null if it has no filter.
hr_bytes hr_partition_value(hr_record record);
// Every record has one in a node with `event-time`. Elsewhere it is HR_NO_TIME.
int64_t hr_event_time(hr_record record);
// How far event time had advanced when the record came, or HR_NO_TIME. Timers up to this time may have fired already.
int64_t hr_mark(hr_record record);
// The node's mark at this lane's last finished mark tick. It is HR_NO_TIME just after the lane has opened.
int64_t hr_node_mark(void);
// The node's `from` entries, in the order written. Null when `index` is past the last.
hr_bytes hr_input_at(size_t index);
// The entry by which the record came. Null unless the node has `partition-by` or `event-time`.
hr_bytes hr_came_from(hr_record record);
// Bytes that sort as the records' places in their sources do, for breaking ties. Empty if it has no place.
hr_bytes hr_origin(hr_record record);

// Has `on_timer` called once for this key and time, when the node's mark reaches the time. Like a state write, it
// is discarded if the record fails.
void hr_set_timer(hr_record record, hr_bytes key, int64_t time);
void hr_cancel_timer(hr_record record, hr_bytes key, int64_t time);
// Whether `on_timer` was given this tick because all input has ended.
bool hr_is_closing_tick(hr_record record);

// Tables, which the node's `allow.tables` must name. A key that the table's filter gave is text: a string as it is,
// and anything else as compact JSON. What is read lasts until the next call of either function.

// The content of the key's latest record, or null if it has none.
hr_bytes hr_table_get(const char *table, hr_bytes key);
// Fills `found` with the contents for `count` keys, in one call to the host.
void hr_table_get_many(const char *table, const hr_bytes *keys, size_t count, hr_bytes *found);

#endif
