// Claiming the records of a trigger, and finishing with them.

#include "internal.h"

// The most records between two looks at the clock. It bounds the harm when slow records follow quick ones.
#define LONGEST_STRIDE 64
// Claiming stops once this much large content has been read whole, because it is kept until the trigger ends.
#define BORROW_LIMIT (8 * PIECE)
// A tick stops after this many bytes, so that a great many timers are committed in pieces.
#define MOST_TIMER_BYTES (4 * PIECE)

static hr_session session;

static struct progress {
    uint32_t claimed, announced;
    // Records below this may be claimed without a look at the clock.
    uint32_t granted;
    // The number claimed, and the time, at the last look.
    uint32_t last_claimed;
    uint64_t last_ms;
    bool stopped, rolled_back;
} progress;

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

const hr_session *hr_this_session(void) { return &session; }

uint64_t hr_time_left_ms(void) { return session.time_limit_ms - least(session.time_limit_ms, host_elapsed_ms()); }

// Allows as many more records as would, at the recent pace, take a quarter of the remaining time.
COLD bool grant(void) {
    if (progress.claimed == session.offered) return false;
    uint64_t now = host_elapsed_ms(), allowed = session.time_limit_ms / 2;
    if (now >= allowed) return false;
    uint64_t records = progress.claimed - progress.last_claimed;
    uint64_t fitting = (allowed - now) * records / (4 * (now - progress.last_ms + 1));
    uint64_t stride = least(fitting, least(2 * records, LONGEST_STRIDE));
    progress.last_claimed = progress.claimed;
    progress.last_ms = now;
    progress.granted = least(progress.claimed + (stride > 0 ? stride : 1), session.offered);
    return true;
}

HOT bool next(hr_record *record) {
    bool full = hr__charged >= session.output_limit / 2 || hr__borrowed >= BORROW_LIMIT;
    if (progress.stopped || (full && progress.claimed > 0)) return false;
    if (progress.claimed >= progress.granted && !grant()) return false;
    record->row = progress.claimed++;
    return true;
}

bool hr_next(hr_record *record) { return next(record); }

const hr_record *hr_all_records(size_t *count) {
    *count = session.offered - progress.claimed;
    hr_record *records = hr__borrow(*count * sizeof(hr_record));
    for (size_t index = 0; index < *count; index++) records[index].row = progress.claimed++;
    return records;
}

static void announce_claims(void) {
    if (progress.announced < progress.claimed) host_claim(progress.claimed);
    progress.announced = progress.claimed;
}

static void flush(void) {
    announce_claims();
    hr__flush_pending();
}

void hr_fail(hr_record record, const hr_error *error) {
    flush();
    if (host_fail(record.row, error->transient, TEXT(error->message), MILLIS(error->penalty_ms))) {
        progress.stopped = true;
    }
}

HOT void finish(hr_record record, const hr_error *error) {
    if (progress.rolled_back) return;
    if (error) {
        hr_fail(record, error);
    } else {
        hr_settle(record);
    }
}

void hr_for_each(hr_work *work) {
    for (hr_record record; next(&record);) finish(record, work(record));
}

static const hr_error *dispatch(const hr_setup *setup, hr_record record) {
    uint8_t mark = hr__mark(record);
    if (mark == MARK_TICK || mark == MARK_LAST_TICK) return setup->tick ? setup->tick(record) : HR_OK;
    if (mark == MARK_NULL && !setup->tombstones) {
        hr_transfer(record, HR_SUCCESS);
        return HR_OK;
    }
    if (!setup->process) hr__trap("the processor got a record, but has no `process`");
    return setup->process(record);
}

static const hr_error *work_on_records(const hr_setup *setup) {
    if (setup->trigger) return setup->trigger();
    if (setup->process && hr__all_plain()) {
        hr_for_each(setup->process);
    } else {
        for (hr_record record; hr_next(&record);) finish(record, dispatch(setup, record));
    }
    return HR_OK;
}

bool hr__rolled_back(void) { return progress.rolled_back; }

bool hr__out_of_timer_budget(void) {
    bool full = hr__charged >= least(session.output_limit / 2, MOST_TIMER_BYTES);
    return progress.stopped || full || host_elapsed_ms() >= session.time_limit_ms / 2;
}

// Works on the inputs before the first mark tick, and then fires its timers. Later inputs stay queued.
COLD const hr_error *work_in_event_time(const hr_setup *setup) {
    uint32_t row = hr__first_mark_tick();
    bool has_tick = row < session.offered;
    session.offered = row;
    const hr_error *error = row > 0 ? work_on_records(setup) : HR_OK;
    if (!error && has_tick && progress.claimed == row && (row == 0 || !hr__out_of_timer_budget())) {
        hr_record tick = {progress.claimed++};
        finish(tick, hr__fire_timers(tick));
    }
    hr__release_timers();
    return error;
}

const hr_error *hr__run(hr_session offered, const hr_setup *setup) {
    session = offered;
    progress = (struct progress){.granted = 1};
    const hr_error *error = setup->event_time ? work_in_event_time(setup) : work_on_records(setup);
    if (!error && !progress.rolled_back) flush();
    hr__reset_pending();
    hr__release_inputs();
    hr__release_events();
    hr__release_tables();
    return error;
}

void hr_commit(void) {
    flush();
    host_commit();
}

void hr_rollback(bool penalize, uint64_t penalty_ms) {
    announce_claims();
    progress.stopped = progress.rolled_back = true;
    host_rollback(penalize, MILLIS(penalty_ms));
}

void hr_yield(uint64_t rest_ms, const char *reason) {
    progress.stopped = true;
    host_yield_for(MILLIS(rest_ms), TEXT(reason ? reason : ""));
}

void hr_postpone(uint64_t rest_ms, const char *reason) {
    hr_commit();
    hr_rollback(false, 0);
    hr_yield(rest_ms, reason);
}

void hr_report_send(hr_record record, const char *uri, bool forced) {
    hr__charge(strlen(uri));
    host_report(record.row, TEXT("SEND"), TEXT(uri), forced);
}

void hr_report_receive(hr_record record, const char *uri) {
    hr__charge(strlen(uri));
    host_report(record.row, TEXT("RECEIVE"), TEXT(uri), false);
}
