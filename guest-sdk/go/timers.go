package headrace

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"

	"headrace/internal/host"
)

// Timers are kept in the state under these keys, in the form that every SDK shares.
const (
	timerPrefix   = "\xfft"
	cursorKey     = "\xffc"
	scanStartKey  = "\xffs"
	closingEndKey = "\xffe"
	// A timer's own key comes after the prefix and the time.
	timerKeyStart = len(timerPrefix) + 8
)

const (
	// A tick stops after this many timers or bytes, so that a great many timers are committed in pieces.
	mostTimers     = 10_000
	mostTimerBytes = 4 << 20
	// Most ticks fire few timers, so the pages start small.
	firstTimerPage = 16
)

// SetTimer has OnTimer called once for this key and time, when the node's mark reaches the time.
// The time is kept in whole milliseconds.
func (r Record) SetTimer(key string, at time.Time) {
	t, ms := r.session.requireTimers(), at.UnixMilli()
	t.write(r, encodeTimer(ms, key), true)
	if t.queue != nil {
		return
	}
	// The fetched progress is left as it is, because these writes are discarded if the record fails.
	if ms < t.progress().scanStart && ms < t.read(scanStartKey)[0] {
		t.store(r, scanStartKey, ms)
	}
	if t.progress().closingEnd != noTime {
		// Input has come since closing began, so the next closing must find its end anew.
		t.store(r, closingEndKey, noTime)
	}
}

// CancelTimer removes the timer with this key and time, if there is one.
func (r Record) CancelTimer(key string, at time.Time) {
	r.session.requireTimers().write(r, encodeTimer(at.UnixMilli(), key), false)
}

func (s *Session) requireTimers() *timers {
	if s.timers == nil || s.timers.onTimer == nil {
		panic("a processor that uses timers needs an OnTimer function")
	}
	return s.timers
}

func encodeTimer(ms int64, key string) string {
	return string(binary.BigEndian.AppendUint64([]byte(timerPrefix), uint64(ms^noTime))) + key
}

func timerMs(timer string) int64 {
	return int64(binary.BigEndian.Uint64([]byte(timer[len(timerPrefix):timerKeyStart]))) ^ noTime
}

// justBefore returns the key after which a scan finds the timers from this time on.
func justBefore(ms int64) string {
	if ms == noTime {
		return timerPrefix
	}
	// This is as long as a state key can be, so it sorts last of the timers with its time.
	return encodeTimer(ms-1, strings.Repeat("\xff", 4096-timerKeyStart))
}

func isTimersKey(key string) bool {
	return len(key) >= 2 && slices.Contains([]string{timerPrefix, cursorKey, scanStartKey, closingEndKey}, key[:2])
}

// timerQueue has the timers in order. Every timer up to horizon is in timers, and the later ones are only in the state.
type timerQueue struct {
	state   State
	timers  []string
	horizon string
	page    uint32
}

func (q *timerQueue) isEmpty() bool {
	if len(q.timers) == 0 {
		if q.timers = q.state.scanKeys(timerPrefix, q.horizon, q.page); len(q.timers) > 0 {
			q.horizon, q.page = q.timers[len(q.timers)-1], min(2*q.page, scanPage)
		}
	}
	return len(q.timers) == 0
}

func (q *timerQueue) update(timer string, exists bool) {
	if timer > q.horizon {
		return
	}
	if at, known := slices.BinarySearch(q.timers, timer); exists && !known {
		q.timers = slices.Insert(q.timers, at, timer)
	} else if !exists && known {
		q.timers = slices.Delete(q.timers, at, at+1)
	}
}

// timerProgress says how far the lane's timers have fired. A time that is not stored is noTime.
type timerProgress struct {
	// cursor is the highest time that has fired.
	cursor int64
	// No timer is earlier than scanStart.
	scanStart int64
	// closingEnd is the time at which closing stops, while that takes several ticks.
	closingEnd int64
}

// timers is the lane's timers during one trigger.
type timers struct {
	session *Session
	onTimer func(Record, string, time.Time) error
	fetched *timerProgress
	// There is a queue only while a tick fires timers.
	queue *timerQueue
}

func (t *timers) progress() *timerProgress {
	if t.fetched == nil {
		times := t.read(cursorKey, scanStartKey, closingEndKey)
		t.fetched = &timerProgress{times[0], times[1], times[2]}
	}
	return t.fetched
}

// isOutOfBudget reports whether the trigger should leave the remaining timers to another.
func (t *timers) isOutOfBudget() bool {
	s := t.session
	full := s.pending.charged >= min(s.trigger.OutputLimit/2, mostTimerBytes)
	return s.stopped || full || host.ElapsedMs() >= s.trigger.TimeLimitMs/2
}

// fire fires the timers that are due at a mark tick, or as many of them as fit in this trigger.
func (t *timers) fire(tick Record) error {
	// Records before the tick in this session may have changed what is stored.
	t.fetched = nil
	progress, closing, end := t.progress(), tick.IsClosingTick(), int64(noTime)
	if closing {
		end = progress.closingEnd
	}
	limit := max(tick.eventMs(), progress.cursor, end)
	t.queue = &timerQueue{state: t.session.State(), horizon: justBefore(progress.scanStart), page: firstTimerPage}
	fired, unfinished := 0, false
	for ; !t.queue.isEmpty(); fired++ {
		if ms := timerMs(t.queue.timers[0]); ms > limit {
			if !closing || end != noTime {
				break
			}
			// The end is found only now, so that it does not depend on which mark ticks the host skipped.
			end = t.latestFrom(ms)
			limit = end
		}
		if unfinished = fired >= mostTimers || fired > 0 && t.isOutOfBudget(); unfinished {
			break
		}
		if err := t.fireFirst(tick); err != nil || t.session.rolledBack {
			return err
		}
	}

	if fired > 0 {
		start := progress.cursor
		if len(t.queue.timers) > 0 {
			start = min(start, timerMs(t.queue.timers[0]))
		}
		t.store(tick, cursorKey, progress.cursor)
		t.store(tick, scanStartKey, start)
	}
	if !unfinished {
		end = noTime
	}
	if closing {
		t.store(tick, closingEndKey, end)
	}
	if unfinished {
		host.TickAgain(tick.row)
	}
	return nil
}

func (t *timers) fireFirst(tick Record) error {
	timer := t.queue.timers[0]
	ms := timerMs(timer)
	t.queue.timers = t.queue.timers[1:]
	t.session.State().write(tick, timer, nil, host.Null, 0)
	t.fetched.cursor = max(t.fetched.cursor, ms)
	if t.onTimer == nil {
		return nil
	}
	t.session.pending.stampOutputs(true, ms-1)
	defer t.session.pending.stampOutputs(false, 0)
	return t.onTimer(tick, timer[timerKeyStart:], time.UnixMilli(ms))
}

// latestFrom returns the time of the last timer, given that there is one at low. State cannot be scanned backwards.
func (t *timers) latestFrom(low int64) int64 {
	for high := int64(math.MaxInt64); low < high; {
		middle := high - int64(uint64(high-low)/2)
		if found := t.session.State().scanKeys(timerPrefix, justBefore(middle), 1); len(found) > 0 {
			low = timerMs(found[0])
		} else {
			high = middle - 1
		}
	}
	return low
}

func (t *timers) write(record Record, timer string, exists bool) {
	mark := host.Null
	if exists {
		mark = 0
	}
	t.session.State().write(record, timer, nil, mark, 0)
	if t.queue != nil {
		t.queue.update(timer, exists)
	}
}

func (t *timers) read(keys ...string) (times []int64) {
	for _, value := range t.session.State().GetMany(keys...) {
		ms := int64(noTime)
		if value != nil {
			ms = int64(binary.BigEndian.Uint64(value))
		}
		times = append(times, ms)
	}
	return times
}

func (t *timers) store(record Record, key string, ms int64) {
	if state := t.session.State(); ms == noTime {
		state.write(record, key, nil, host.Null, 0)
	} else {
		state.write(record, key, binary.BigEndian.AppendUint64(nil, uint64(ms)), 0, 0)
	}
}
