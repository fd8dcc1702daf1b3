// Timers in event time. They are kept in the state, in the form that every SDK shares.

#include "internal.h"

// Each starts with the byte 0xff, written in octal because a letter could extend a hexadecimal escape.
#define TIMER "\377t"
#define CURSOR "\377c"
#define SCAN_START "\377s"
#define CLOSING_END "\377e"
#define RESERVED(name) ((hr_bytes){name, 2})

// A timer's own key comes after the prefix and the time.
#define KEY_START 10
#define LONGEST_STATE_KEY 4096
// A tick stops after this many timers, so that a great many are committed in pieces.
#define MOST_TIMERS 10000
// Most ticks fire few timers, so the pages start small.
#define FIRST_PAGE 16
#define LARGEST_PAGE 512

// A timer's state key, in memory of its own.
typedef struct {
    char *data;
    size_t size;
} timer;

// How far the lane's timers have fired. A time that is not stored is HR_NO_TIME.
static struct progress {
    bool fetched;
    // The highest time that has fired.
    int64_t cursor;
    // No timer is earlier than this.
    int64_t scan_start;
    // The time at which closing stops, while that takes several ticks.
    int64_t closing_end;
} progress;

// The timers in order, while a tick fires them. Every timer up to `horizon` is in `timers`, with the earliest
// last, and the later ones are only in the state.
static struct queue {
    bool open;
    timer *timers, horizon;
    size_t count, capacity;
    uint32_t page;
} queue;

static int64_t latest(int64_t a, int64_t b) { return a > b ? a : b; }
static hr_bytes bytes_of(timer of) { return (hr_bytes){of.data, of.size}; }

static int64_t read_big_endian(const char *bytes) {
    uint64_t number;
    memcpy(&number, bytes, sizeof number);
    return (int64_t)__builtin_bswap64(number);
}

static int64_t time_of(timer of) { return read_big_endian(of.data + 2) ^ INT64_MIN; }

static timer copy_of(hr_bytes bytes) {
    return (timer){memcpy(hr__allocate(NULL, bytes.size), bytes.data, bytes.size), bytes.size};
}

// The caller fills in the timer's own key.
static timer allocate_timer(int64_t time, size_t key_size) {
    timer made = {hr__allocate(NULL, KEY_START + key_size), KEY_START + key_size};
    uint64_t sortable = __builtin_bswap64((uint64_t)(time ^ INT64_MIN));
    memcpy(made.data, RESERVED(TIMER).data, 2);
    memcpy(made.data + 2, &sortable, sizeof sortable);
    return made;
}

// The key after which a scan finds the timers from `time` on.
static timer just_before(int64_t time) {
    if (time == HR_NO_TIME) return copy_of(RESERVED(TIMER));
    // This is as long as a state key can be, so it sorts last of the timers with its time.
    timer last = allocate_timer(time - 1, LONGEST_STATE_KEY - KEY_START);
    memset(last.data + KEY_START, 0xff, last.size - KEY_START);
    return last;
}

static int compare(timer a, timer b) {
    int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
    return order != 0 ? order : (a.size > b.size) - (a.size < b.size);
}

bool hr__is_timers_key(hr_bytes key) {
    return hr__setup.event_time && key.size >= 2 && key.data[0] == TIMER[0] && memchr("tcse", key.data[1], 4);
}

hr_bytes hr__skip_timers(hr_bytes after) {
    static const char past_timers[] = TIMER "\xff\xff\xff\xff\xff\xff\xff\xff";
    bool is_timer = hr__is_timers_key(after) && after.data[1] == TIMER[1] && after.size >= KEY_START;
    return is_timer && memcmp(after.data, past_timers, KEY_START) < 0 ? (hr_bytes){past_timers, KEY_START} : after;
}

// This does not use `hr_state_get`, whose last value the processor may still be reading.
static int64_t read_time(hr_bytes key) {
    abi_column value;
    hr__flush_writes();
    host_get(key.data, key.size, &(uint32_t){key.size}, 1, NULL, 0, &value);
    int64_t time = value.data.count == sizeof time ? read_big_endian(value.data.items) : HR_NO_TIME;
    hr__free_column(&value);
    return time;
}

static void store_time(hr_record record, hr_bytes key, int64_t time) {
    uint64_t value = __builtin_bswap64((uint64_t)time);
    hr__write(record, key, time == HR_NO_TIME ? HR_NULL : (hr_bytes){(const char *)&value, sizeof value}, 0);
}

static void fetch_progress(void) {
    if (progress.fetched) return;
    progress = (struct progress){true, read_time(RESERVED(CURSOR)), read_time(RESERVED(SCAN_START)),
                                 read_time(RESERVED(CLOSING_END))};
}

int64_t hr__raise_to_fired(int64_t mark) {
    if (!hr__setup.event_time) return mark;
    fetch_progress();
    return latest(mark, progress.cursor);
}

static abi_column scan_timers(timer after, uint32_t limit) {
    abi_page page;
    hr__flush_writes();
    host_scan(TIMER, 2, true, after.data, after.size, limit, &page);
    hr__free_column(&page.values);
    return page.keys;
}

static void insert(size_t at, hr_bytes bytes) {
    if (queue.count == queue.capacity) {
        queue.capacity = (2 * queue.capacity) + FIRST_PAGE;
        queue.timers = hr__allocate(queue.timers, queue.capacity * sizeof(timer));
    }
    memmove(&queue.timers[at + 1], &queue.timers[at], (queue.count++ - at) * sizeof(timer));
    queue.timers[at] = copy_of(bytes);
}

// Returns false if no timer is left. Otherwise the earliest is last in the queue.
static bool fill_queue(void) {
    if (queue.count > 0) return true;
    abi_column page = scan_timers(queue.horizon, queue.page);
    for (size_t row = page.ends.count; row > 0; row--) insert(queue.count, hr__bytes_at(&page, row - 1));
    hr__free_column(&page);
    if (queue.count == 0) return false;
    free(queue.horizon.data);
    queue.horizon = copy_of(bytes_of(queue.timers[0]));
    if (queue.page < LARGEST_PAGE) queue.page *= 2;
    return true;
}

static void update_queue(timer changed, bool exists) {
    if (!queue.open || compare(changed, queue.horizon) > 0) return;
    size_t at = 0;
    for (size_t end = queue.count; at < end;) {
        size_t middle = (at + end) / 2;
        if (compare(queue.timers[middle], changed) > 0) {
            at = middle + 1;
        } else {
            end = middle;
        }
    }
    bool known = at < queue.count && compare(queue.timers[at], changed) == 0;
    if (exists && !known) insert(at, bytes_of(changed));
    if (!exists && known) {
        free(queue.timers[at].data);
        memmove(&queue.timers[at], &queue.timers[at + 1], (--queue.count - at) * sizeof(timer));
    }
}

static void write_timer(hr_record record, hr_bytes key, int64_t time, bool exists) {
    if (!hr__setup.on_timer) hr__trap("a processor that uses timers needs an `on_timer` function");
    timer changed = allocate_timer(time, key.size);
    if (key.size > 0) memcpy(changed.data + KEY_START, key.data, key.size);
    hr__write(record, bytes_of(changed), exists ? hr_text("") : HR_NULL, 0);
    update_queue(changed, exists);
    free(changed.data);
}

void hr_set_timer(hr_record record, hr_bytes key, int64_t time) {
    write_timer(record, key, time, true);
    if (queue.open) return;
    // `progress` is left as it is, because these writes are discarded if the record fails.
    fetch_progress();
    if (time < progress.scan_start && time < read_time(RESERVED(SCAN_START))) {
        store_time(record, RESERVED(SCAN_START), time);
    }
    // Input has come since closing began, so the next closing must find its end anew.
    if (progress.closing_end != HR_NO_TIME) store_time(record, RESERVED(CLOSING_END), HR_NO_TIME);
}

void hr_cancel_timer(hr_record record, hr_bytes key, int64_t time) { write_timer(record, key, time, false); }

// The time of the last timer, given that there is one at `low`. State cannot be scanned backwards.
static int64_t latest_from(int64_t low) {
    for (int64_t high = INT64_MAX; low < high;) {
        int64_t middle = high - (int64_t)(((uint64_t)high - (uint64_t)low) / 2);
        timer after = just_before(middle);
        abi_column found = scan_timers(after, 1);
        if (found.ends.count > 0) {
            low = time_of((timer){found.data.items, found.data.count});
        } else {
            high = middle - 1;
        }
        hr__free_column(&found);
        free(after.data);
    }
    return low;
}

static const hr_error *fire_first(hr_record tick) {
    timer first = queue.timers[--queue.count];
    int64_t time = time_of(first);
    hr__write(tick, bytes_of(first), HR_NULL, 0);
    progress.cursor = latest(progress.cursor, time);
    hr__stamp_outputs(true, time > INT64_MIN ? time - 1 : time);
    hr_bytes key = {first.data + KEY_START, first.size - KEY_START};
    const hr_error *error = hr__setup.on_timer ? hr__setup.on_timer(tick, key, time) : HR_OK;
    hr__stamp_outputs(false, 0);
    free(first.data);
    return error;
}

const hr_error *hr__fire_timers(hr_record tick) {
    // Records before the tick in this session may have changed what is stored.
    progress.fetched = false;
    fetch_progress();
    bool closing = hr_is_closing_tick(tick), unfinished = false;
    int64_t end = closing ? progress.closing_end : HR_NO_TIME;
    int64_t limit = latest(hr_event_time(tick), latest(progress.cursor, end));
    queue = (struct queue){.open = true, .horizon = just_before(progress.scan_start), .page = FIRST_PAGE};
    uint32_t fired = 0;
    for (; fill_queue(); fired++) {
        int64_t time = time_of(queue.timers[queue.count - 1]);
        if (time > limit) {
            if (!closing || end != HR_NO_TIME) break;
            // The end is found only now, so that it does not depend on which mark ticks the host skipped.
            end = limit = latest_from(time);
        }
        unfinished = fired >= MOST_TIMERS || (fired > 0 && hr__out_of_timer_budget());
        if (unfinished) break;
        const hr_error *error = fire_first(tick);
        if (error || hr__rolled_back()) return error;
    }

    if (fired > 0) {
        int64_t next = queue.count > 0 ? time_of(queue.timers[queue.count - 1]) : INT64_MAX;
        store_time(tick, RESERVED(CURSOR), progress.cursor);
        store_time(tick, RESERVED(SCAN_START), next < progress.cursor ? next : progress.cursor);
    }
    if (closing) store_time(tick, RESERVED(CLOSING_END), unfinished ? end : HR_NO_TIME);
    if (unfinished) host_tick_again(tick.row);
    return HR_OK;
}

void hr__release_timers(void) {
    while (queue.count > 0) free(queue.timers[--queue.count].data);
    free(queue.timers);
    free(queue.horizon.data);
    queue = (struct queue){0};
    progress.fetched = false;
}
