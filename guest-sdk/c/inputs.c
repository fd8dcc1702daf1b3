// Reading records and state. Each column is fetched when it is first needed.

#include "internal.h"

#define SCAN_PAGE 512

typedef struct named {
    struct named *next;
    abi_column values;
    char name[];
} named;

typedef struct borrowed {
    struct borrowed *next;
    max_align_t memory[];
} borrowed;

// Every trigger has a row, so a column with none has not been fetched.
static struct {
    abi_column contents, keys, came_by, state_value;
    abi_pairs headers, attributes;
    abi_list timestamps, attempts;
    named *named;
    borrowed *borrowed;
    bool all_plain;
} inputs;

size_t hr__borrowed;

void hr__free_list(abi_list list) {
    if (list.count > 0) free(list.items);
}

void hr__free_column(abi_column *column) {
    hr__free_list(column->data);
    hr__free_list(column->ends);
    hr__free_list(column->marks);
}

static void free_pairs(abi_pairs *pairs) {
    hr__free_list(pairs->ends);
    hr__free_column(&pairs->names);
    hr__free_column(&pairs->values);
}

void *hr__borrow(size_t size) {
    if (size > SIZE_MAX / 2) hr__trap("out of memory");
    borrowed *block = hr__allocate(NULL, sizeof(borrowed) + size);
    block->next = inputs.borrowed;
    inputs.borrowed = block;
    hr__borrowed += size;
    return block->memory;
}

void hr__release_inputs(void) {
    hr__free_column(&inputs.contents);
    hr__free_column(&inputs.keys);
    hr__free_column(&inputs.came_by);
    hr__free_column(&inputs.state_value);
    free_pairs(&inputs.headers);
    free_pairs(&inputs.attributes);
    hr__free_list(inputs.timestamps);
    hr__free_list(inputs.attempts);
    for (named *attribute = inputs.named; attribute; attribute = attribute->next) hr__free_column(&attribute->values);
    while (inputs.borrowed) {
        borrowed *block = inputs.borrowed;
        inputs.borrowed = block->next;
        free(block);
    }
    memset(&inputs, 0, sizeof inputs);
    hr__borrowed = 0;
}

static uint8_t mark(const abi_column *column, uint32_t row) {
    return column->marks.count > 0 ? ((const uint8_t *)column->marks.items)[row] : MARK_BYTES;
}

static uint32_t start(abi_list ends, uint32_t row) { return row > 0 ? ((const uint32_t *)ends.items)[row - 1] : 0; }

HOT hr_bytes plain_bytes_at(const abi_column *column, uint32_t row) {
    uint32_t from = start(column->ends, row);
    return (hr_bytes){(const char *)column->data.items + from, ((const uint32_t *)column->ends.items)[row] - from};
}

hr_bytes hr__bytes_at(const abi_column *column, uint32_t row) {
    return mark(column, row) == MARK_BYTES ? plain_bytes_at(column, row) : HR_NULL;
}

static const abi_column *contents(void) {
    if (inputs.contents.ends.count == 0) {
        host_contents(&inputs.contents);
        inputs.all_plain = inputs.contents.marks.count == 0;
    }
    return &inputs.contents;
}

bool hr__all_plain(void) { return contents()->marks.count == 0; }
uint8_t hr__mark(hr_record record) { return mark(contents(), record.row); }
static bool is_large(hr_record record) { return hr__mark(record) == MARK_LARGE; }
bool hr_is_tombstone(hr_record record) { return hr__mark(record) == MARK_NULL; }
bool hr_is_last_tick(hr_record record) { return hr__mark(record) == MARK_LAST_TICK; }
bool hr_is_closing_tick(hr_record record) { return hr__mark(record) == MARK_CLOSING_TICK; }
static bool is_mark_tick(hr_record record) { return hr__mark(record) == MARK_MARK_TICK || hr_is_closing_tick(record); }

bool hr_is_tick(hr_record record) {
    return hr__mark(record) == MARK_TICK || hr_is_last_tick(record) || is_mark_tick(record);
}

uint32_t hr__first_mark_tick(void) {
    for (uint32_t row = 0; row < contents()->marks.count; row++) {
        if (is_mark_tick((hr_record){row})) return row;
    }
    return contents()->ends.count;
}

uint64_t hr_size(hr_record record) {
    return is_large(record) ? host_size(record.row) : hr__bytes_at(contents(), record.row).size;
}

size_t hr_read(hr_record record, uint64_t offset, void *buffer, size_t size) {
    abi_list piece;
    host_read(record.row, offset, size < PIECE ? size : PIECE, &piece);
    memcpy(buffer, piece.items, piece.count);
    hr__free_list(piece);
    return piece.count;
}

COLD hr_bytes any_content(hr_record record) {
    if (!is_large(record)) return hr__bytes_at(contents(), record.row);
    uint64_t whole = host_size(record.row);
    size_t size = whole < SIZE_MAX ? (size_t)whole : SIZE_MAX;
    char *content = hr__borrow(size);
    for (size_t offset = 0; offset < size;) offset += hr_read(record, offset, content + offset, size - offset);
    return (hr_bytes){content, size};
}

hr_bytes hr_content(hr_record record) {
    return inputs.all_plain ? plain_bytes_at(&inputs.contents, record.row) : any_content(record);
}

hr_bytes hr_key(hr_record record) {
    if (inputs.keys.ends.count == 0) host_keys(&inputs.keys);
    return hr__bytes_at(&inputs.keys, record.row);
}

int64_t hr_timestamp(hr_record record) {
    if (inputs.timestamps.count == 0) host_timestamps(&inputs.timestamps);
    return ((const int64_t *)inputs.timestamps.items)[record.row];
}

static bool entry_at(const abi_pairs *pairs, uint32_t row, size_t index, hr_entry *entry) {
    uint32_t first = start(pairs->ends, row);
    if (index >= start(pairs->ends, row + 1) - first) return false;
    *entry = (hr_entry){hr__bytes_at(&pairs->names, first + index), hr__bytes_at(&pairs->values, first + index)};
    return true;
}

bool hr_header_at(hr_record record, size_t index, hr_entry *header) {
    if (inputs.headers.ends.count == 0) host_headers(&inputs.headers);
    return entry_at(&inputs.headers, record.row, index, header);
}

bool hr_attribute_at(hr_record record, size_t index, hr_entry *attribute) {
    if (inputs.attributes.ends.count == 0) host_attributes(&inputs.attributes);
    return entry_at(&inputs.attributes, record.row, index, attribute);
}

hr_bytes hr_attribute(hr_record record, const char *name) {
    named *attribute = inputs.named;
    while (attribute && strcmp(attribute->name, name) != 0) attribute = attribute->next;
    if (!attribute) {
        size_t size = strlen(name) + 1;
        attribute = hr__borrow(sizeof(named) + size);
        memcpy(attribute->name, name, size);
        host_attribute(TEXT(name), &attribute->values);
        attribute->next = inputs.named;
        inputs.named = attribute;
    }
    return hr__bytes_at(&attribute->values, record.row);
}

uint32_t hr_attempts(hr_record record) {
    if (inputs.attempts.count == 0) host_attempts(&inputs.attempts);
    return ((const uint32_t *)inputs.attempts.items)[record.row];
}

hr_bytes hr_came_by(hr_record record) {
    if (inputs.came_by.ends.count == 0) host_came_by(&inputs.came_by);
    return hr__bytes_at(&inputs.came_by, record.row);
}

hr_bytes hr_state_get(hr_bytes key) {
    // The key may be the last value, so that is freed afterwards.
    abi_column last = inputs.state_value;
    uint32_t end = key.size;
    hr__flush_writes();
    host_get(key.data, key.size, &end, 1, NULL, 0, &inputs.state_value);
    hr__free_column(&last);
    return hr__bytes_at(&inputs.state_value, 0);
}

void hr_state_scan(hr_bytes prefix, bool (*visit)(hr_entry entry, void *context), void *context) {
    abi_page page = {0};
    hr_bytes after = HR_NULL;
    for (bool more = true; more;) {
        abi_page last = page;
        hr__flush_writes();
        host_scan(prefix.data, prefix.size, after.data != NULL, after.data, after.size, SCAN_PAGE, &page);
        hr__free_column(&last.keys);
        more = page.keys.ends.count > 0;
        for (uint32_t row = 0; more && row < page.keys.ends.count; row++) {
            after = hr__bytes_at(&page.keys, row);
            if (!hr__is_timers_key(after)) more = visit((hr_entry){after, hr__bytes_at(&page.values, row)}, context);
        }
        if (more) after = hr__skip_timers(after);
        hr__free_column(&page.values);
    }
    hr__free_column(&page.keys);
}
