// wit/processor.wit in the component model's canonical ABI. That file documents each call.
// A list or a string is passed as an address and a number of elements, and a result that has one is written
// to `result`, in memory that the host takes from `cabi_realloc` and that we free.

#ifndef HEADRACE_ABI_H
#define HEADRACE_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *items;
    size_t count;
} abi_list;

typedef struct {
    abi_list data, ends, marks;
} abi_column;

typedef struct {
    abi_list ends;
    abi_column names, values;
} abi_pairs;

typedef struct {
    abi_column keys, values;
} abi_page;

typedef struct {
    bool present;
    int64_t time;
} abi_optional_time;

enum {
    MARK_BYTES,
    MARK_NULL,
    MARK_LARGE,
    MARK_TICK,
    MARK_LAST_TICK,
    MARK_PARENTS_CONTENT,
    MARK_MARK_TICK,
    MARK_CLOSING_TICK
};

#define IMPORT(interface, name)                                                                                        \
    __attribute__((import_module("headrace:processor/" interface "@0.1.0"), import_name(name)))
#define EXPORT(name) __attribute__((export_name("headrace:processor/plugin@0.1.0#" name)))
#define LIST const void *, size_t
#define COLUMN LIST, LIST, LIST
#define PAIRS LIST, COLUMN, COLUMN
#define OPTIONAL_MS bool, uint64_t

IMPORT("session", "contents") void host_contents(abi_column *result);
IMPORT("session", "keys") void host_keys(abi_column *result);
IMPORT("session", "timestamps") void host_timestamps(abi_list *result);
IMPORT("session", "headers") void host_headers(abi_pairs *result);
IMPORT("session", "attributes") void host_attributes(abi_pairs *result);
IMPORT("session", "attribute") void host_attribute(LIST, abi_column *result);
IMPORT("session", "attempts") void host_attempts(abi_list *result);
IMPORT("session", "came-by") void host_came_by(abi_column *result);
IMPORT("session", "elapsed-ms") uint64_t host_elapsed_ms(void);
IMPORT("session", "claim") void host_claim(uint32_t count);
IMPORT("session", "emit") void host_emit(LIST, LIST, LIST, COLUMN);
IMPORT("session", "set-keys") void host_set_keys(LIST, COLUMN);
IMPORT("session", "set-timestamps") void host_set_timestamps(LIST, LIST);
IMPORT("session", "set-headers") void host_set_headers(LIST, PAIRS);
IMPORT("session", "set-attributes") void host_set_attributes(LIST, PAIRS);
IMPORT("session", "penalize") void host_penalize(LIST, OPTIONAL_MS);
IMPORT("session", "settle") void host_settle(LIST);
IMPORT("session", "fail") bool host_fail(uint32_t input, bool transient, LIST, OPTIONAL_MS);
IMPORT("session", "commit") void host_commit(void);
IMPORT("session", "rollback") void host_rollback(bool penalize, OPTIONAL_MS);
IMPORT("session", "yield-for") void host_yield_for(OPTIONAL_MS, LIST);
IMPORT("session", "add-count") void host_add_count(LIST, uint64_t amount);
IMPORT("session", "report") void host_report(uint32_t input, LIST, LIST, bool forced);

IMPORT("state", "get") void host_get(COLUMN, abi_column *result);
IMPORT("state", "put") void host_put(LIST, COLUMN, COLUMN, LIST);
IMPORT("state", "scan") void host_scan(LIST, bool has_after, LIST, uint32_t limit, abi_page *result);

IMPORT("streams", "size") uint64_t host_size(uint32_t input);
IMPORT("streams", "read") void host_read(uint32_t input, uint64_t offset, uint32_t length, abi_list *result);
IMPORT("streams", "create") uint32_t host_create(void);
IMPORT("streams", "append") void host_append(uint32_t content, LIST);
IMPORT("streams", "attach") void host_attach(uint32_t content, uint32_t output);

IMPORT("events", "partition-values") void host_partition_values(abi_column *result);
IMPORT("events", "times") void host_times(abi_list *result);
IMPORT("events", "marks") void host_marks(abi_list *result);
IMPORT("events", "came-from") void host_came_from(abi_column *result);
IMPORT("events", "origins") void host_origins(abi_column *result);
IMPORT("events", "inputs") void host_inputs(abi_list *result);
IMPORT("events", "node-mark") void host_node_mark(abi_optional_time *result);
IMPORT("events", "tick-again") void host_tick_again(uint32_t input);

IMPORT("tables", "get") void host_table_get(LIST, COLUMN, abi_column *result);

IMPORT("logging", "log") void host_log(LIST, LIST);

#endif
