// What a session has done that the host has not been told yet. The buffers outlive the trigger, so a steady
// flow allocates nothing here.

#include "internal.h"

// What the host charges for each output, edit, state write and event, besides its bytes.
#define OVERHEAD 64

// Sizes are in bytes.
typedef struct {
    char *data;
    size_t size, capacity;
} buffer;

typedef struct {
    buffer data, ends, marks;
} column;

typedef struct {
    buffer outputs, ends;
    column names, values;
} pair_edits;

typedef struct counter {
    struct counter *next;
    uint64_t amount;
    char name[];
} counter;

static buffer parents, parent_ends, routes, keyed, stamped, timestamps, writers, ttls, settled;
static column contents, keys, write_keys, write_values;
static pair_edits headers, attributes;
static counter *counters;
// For the whole trigger, handed over or not.
static uint32_t emitted;
uint64_t hr__charged;
// While a timer fires, the outputs from `from` on get this timestamp unless they are given another.
static struct stamp {
    bool stamping;
    int64_t timestamp;
    uint32_t from;
} stamp;

// Arguments of imports.
#define LIST_OF(type, list) (list).data, (list).size / sizeof(type)
#define U32S(list) LIST_OF(uint32_t, list)
#define COLUMN_OF(rows) LIST_OF(char, (rows).data), U32S((rows).ends), LIST_OF(char, (rows).marks)
#define EDITS_OF(edits) U32S((edits).outputs), U32S((edits).ends), COLUMN_OF((edits).names), COLUMN_OF((edits).values)

COLD void grow(buffer *to, size_t size) {
    to->capacity = 2 * (to->size + size);
    to->data = hr__allocate(to->data, to->capacity);
}

HOT void push(buffer *to, const void *data, size_t size) {
    if (size == 0) return;
    if (size > to->capacity - to->size) grow(to, size);
    char *end = to->data + to->size;
    to->size += size;
    memcpy(end, data, size);
}

HOT void push_u32(buffer *to, uint32_t value) { push(to, &value, sizeof value); }

static inline void push_marked(column *to, hr_bytes bytes, uint8_t mark) {
    push(&to->data, bytes.data, bytes.size);
    push_u32(&to->ends, to->data.size);
    push(&to->marks, &mark, 1);
}

static uint8_t mark_of(hr_bytes bytes) { return bytes.data ? MARK_BYTES : MARK_NULL; }
static void push_nullable(column *to, hr_bytes bytes) { push_marked(to, bytes, mark_of(bytes)); }
static void clear(column *rows) { rows->data.size = rows->ends.size = rows->marks.size = 0; }

static void clear_edits(pair_edits *edits) {
    edits->outputs.size = edits->ends.size = 0;
    clear(&edits->names);
    clear(&edits->values);
}

static void clear_outputs(void) {
    parents.size = parent_ends.size = routes.size = keyed.size = stamped.size = timestamps.size = 0;
    clear(&contents);
    clear(&keys);
    clear_edits(&headers);
    clear_edits(&attributes);
}

static void clear_writes(void) {
    writers.size = ttls.size = 0;
    clear(&write_keys);
    clear(&write_values);
}

// Hands over the outputs, and then the edits that name them.
static void flush_outputs(void) {
    if (parents.size > 0) host_emit(U32S(parents), U32S(parent_ends), U32S(routes), COLUMN_OF(contents));
    if (keyed.size > 0) host_set_keys(U32S(keyed), COLUMN_OF(keys));
    if (stamped.size > 0) host_set_timestamps(U32S(stamped), LIST_OF(int64_t, timestamps));
    if (headers.outputs.size > 0) host_set_headers(EDITS_OF(headers));
    if (attributes.outputs.size > 0) host_set_attributes(EDITS_OF(attributes));
    clear_outputs();
}

void hr__flush_writes(void) {
    if (writers.size == 0) return;
    host_put(U32S(writers), COLUMN_OF(write_keys), COLUMN_OF(write_values), LIST_OF(uint64_t, ttls));
    clear_writes();
}

void hr__flush_pending(void) {
    flush_outputs();
    hr__flush_writes();
    if (settled.size > 0) host_settle(U32S(settled));
    for (counter *next = counters; next; next = next->next) host_add_count(TEXT(next->name), next->amount);
    settled.size = 0;
    counters = NULL;
}

void hr__reset_pending(void) {
    clear_outputs();
    clear_writes();
    counters = NULL;
    settled.size = emitted = hr__charged = 0;
}

void hr__charge(size_t bytes) { hr__charged += OVERHEAD + bytes; }

HOT bool piece_is_full(void) { return contents.data.size + (4 * parents.size) >= PIECE; }

HOT hr_output add_content(hr_bytes content) {
    hr__charge(content.size);
    push_u32(&contents.ends, contents.data.size + content.size);
    push(&contents.data, content.data, content.size);
    return (hr_output){emitted++};
}

HOT hr_output add(const hr_record *from, size_t count, const char *to, hr_bytes content, uint8_t mark) {
    if (piece_is_full()) flush_outputs();
    uint32_t row = contents.ends.size / sizeof row, route = hr__relationship(to);
    push(&parents, from, count * sizeof *from);

    // These lists stay empty until an output needs them.
    if (count > 1 || parent_ends.size > 0) {
        for (uint32_t known = parent_ends.size / sizeof row; known < row; known++) push_u32(&parent_ends, known + 1);
        push_u32(&parent_ends, parents.size / sizeof *from);
    }
    if (route > 0 || routes.size > 0) {
        while (routes.size < row * sizeof route) push_u32(&routes, 0);
        push_u32(&routes, route);
    }
    if (mark != MARK_BYTES || contents.marks.size > 0) {
        while (contents.marks.size < row) push(&contents.marks, &(uint8_t){MARK_BYTES}, 1);
        push(&contents.marks, &mark, 1);
    }
    return add_content(content);
}

hr_output hr_transfer(hr_record record, const char *to) { return add(&record, 1, to, HR_NULL, MARK_PARENTS_CONTENT); }

COLD hr_output emit_any(hr_record record, const char *to, const char *data, size_t size) {
    hr_bytes content = {data, size};
    return size > PIECE ? hr_merge(&record, 1, to, content) : add(&record, 1, to, content, mark_of(content));
}

hr_output hr_emit(hr_record record, const char *to, hr_bytes content) {
    bool all_plain = (parent_ends.size | routes.size | contents.marks.size) == 0;
    if (!all_plain || to != hr__first_relationship || !content.data || content.size > PIECE || piece_is_full()) {
        return emit_any(record, to, content.data, content.size);
    }
    push_u32(&parents, record.row);
    return add_content(content);
}

hr_output hr_merge(const hr_record *from, size_t count, const char *to, hr_bytes content) {
    if (count == 0) hr__trap("an output needs at least one parent");
    if (content.size <= PIECE) return add(from, count, to, content, mark_of(content));
    hr_output output = add(from, count, to, HR_NULL, MARK_BYTES);
    hr_stream stream = hr_stream_create();
    hr_stream_write(stream, content);
    hr_stream_attach(stream, output);
    return output;
}

hr_stream hr_stream_create(void) { return (hr_stream){host_create()}; }

void hr_stream_write(hr_stream stream, hr_bytes bytes) {
    for (size_t offset = 0; offset < bytes.size; offset += PIECE) {
        size_t left = bytes.size - offset;
        host_append(stream.number, bytes.data + offset, left < PIECE ? left : PIECE);
    }
}

void hr_stream_attach(hr_stream stream, hr_output output) {
    flush_outputs();
    host_attach(stream.number, output.number);
}

void hr_set_key(hr_output output, hr_bytes key) {
    hr__charge(key.size);
    push_u32(&keyed, output.number);
    push_nullable(&keys, key);
}

static void set_timestamp(hr_output output, int64_t timestamp) {
    hr__charge(sizeof timestamp);
    push_u32(&stamped, output.number);
    push(&timestamps, &timestamp, sizeof timestamp);
}

// This must come before any other edit of a timestamp, because the last edit wins.
static void apply_stamp(void) {
    for (; stamp.stamping && stamp.from < emitted; stamp.from++)
        set_timestamp((hr_output){stamp.from}, stamp.timestamp);
}

void hr__stamp_outputs(bool stamping, int64_t timestamp) {
    apply_stamp();
    stamp = (struct stamp){stamping, timestamp, emitted};
}

void hr_set_timestamp(hr_output output, int64_t timestamp) {
    apply_stamp();
    set_timestamp(output, timestamp);
}

static void edit(pair_edits *edits, hr_output output, const hr_entry *entries, size_t count) {
    for (size_t index = 0; index < count; index++) {
        hr__charge(entries[index].name.size + entries[index].value.size);
        push_marked(&edits->names, entries[index].name, MARK_BYTES);
        push_nullable(&edits->values, entries[index].value);
    }
    push_u32(&edits->outputs, output.number);
    push_u32(&edits->ends, edits->names.marks.size);
}

void hr_set_headers(hr_output output, const hr_entry *entries, size_t count) {
    hr__charge(0);
    edit(&headers, output, entries, count);
}

void hr_set_attribute(hr_output output, const char *name, hr_bytes value) {
    edit(&attributes, output, &(hr_entry){hr_text(name), value}, 1);
}

void hr_penalize(hr_output output, uint64_t penalty_ms) {
    hr__charge(0);
    flush_outputs();
    host_penalize(&output.number, 1, MILLIS(penalty_ms));
}

void hr_state_put(hr_record record, hr_bytes key, hr_bytes value, uint64_t ttl_ms) {
    if (hr__is_timers_key(key))
        hr__trap("a state key that starts with 0xff and then t, c, s or e belongs to the timers");
    hr__write(record, key, value, ttl_ms);
}

void hr__write(hr_record record, hr_bytes key, hr_bytes value, uint64_t ttl_ms) {
    hr__charge(key.size + value.size);
    push_u32(&writers, record.row);
    push_marked(&write_keys, key, MARK_BYTES);
    push_nullable(&write_values, value);
    push(&ttls, &ttl_ms, sizeof ttl_ms);
}

void hr_settle(hr_record record) { push_u32(&settled, record.row); }

void hr_count(const char *name, uint64_t amount) {
    counter *known = counters;
    while (known && strcmp(known->name, name) != 0) known = known->next;
    if (!known) {
        size_t size = strlen(name) + 1;
        known = hr__borrow(sizeof(counter) + size);
        memcpy(known->name, name, size);
        known->amount = 0;
        known->next = counters;
        counters = known;
    }
    known->amount += amount;
}
