package headrace

import (
	"iter"
	"time"

	"headrace/internal/host"
)

// longestStride is the most records between two looks at the clock. It bounds the harm when slow
// records follow quick ones.
const longestStride = 64

// Session is a batch of records from one lane. Nothing done to it is seen outside until the trigger returns.
type Session struct {
	inputs
	trigger host.Trigger
	pending *pending
	// timers is nil unless the processor has event time.
	timers *timers

	claimed, announced uint32
	// Records below granted may be claimed without a look at the clock.
	granted uint32
	// The number claimed, and the time, at the last look.
	lastClaimed uint32
	lastMs      uint64

	stopped, rolledBack bool
}

// Records claims the records one at a time, ticks and tombstones included. Each must be settled or failed.
//
// It ends early at half the time or output limit, after a yield, and after an error that later
// records must wait for. The rest stay queued.
func (s *Session) Records() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for s.mayClaim() && yield(s.claim()) {
		}
	}
}

// AllRecords claims every record, whatever the limits: for a `batch` that must be merged whole.
func (s *Session) AllRecords() (records []Record) {
	for s.claimed < s.trigger.Count {
		records = append(records, s.claim())
	}
	return records
}

// ForEach calls work on each of [Session.Records], and settles the record or fails it with the error.
func (s *Session) ForEach(work func(Record) error) {
	// A call is slow in WebAssembly, and most claims need none.
	for s.claimed < s.granted && s.pending.charged < s.trigger.OutputLimit/2 && !s.stopped || s.mayClaim() {
		record := s.claim()
		if err := work(record); err == nil {
			record.Settle()
		} else {
			record.failIn(work, err)
		}
	}
}

// Merge makes one output of several records, which must then all be settled or all fail.
// It inherits what they share, and the latest timestamp.
func (s *Session) Merge(parents []Record, to string, content []byte) Output {
	return s.MergeWriter(parents, to).finishWith(content)
}

// MergeWriter is [Session.Merge] for content of any size.
func (s *Session) MergeWriter(parents []Record, to string) *Writer {
	if len(parents) == 0 {
		panic("an output needs at least one parent")
	}
	writer := &Writer{session: s, to: to}
	for _, parent := range parents {
		writer.parents = append(writer.parents, parent.row)
	}
	return writer
}

// State returns this lane's state, for a processor that is stateful.
func (s *Session) State() State { return State{s} }

// Count adds to a counter when the session commits.
func (s *Session) Count(name string, amount uint64) {
	if s.pending.counts == nil {
		s.pending.counts = map[string]uint64{}
	}
	s.pending.counts[name] += amount
}

// Commit is a checkpoint: what is settled or failed so far takes effect even if the trigger later traps or rolls back.
func (s *Session) Commit() {
	s.flush()
	host.Commit()
}

// Rollback discards all since the last checkpoint. The records are queued again with no attempt
// counted, and the node yields. Nothing more may be done with them.
func (s *Session) Rollback() { s.rollBack(false, 0) }

// RollbackPenalized is [Session.Rollback] with a penalty in place of the yield. 0 is the node's `penalty`.
func (s *Session) RollbackPenalized(penalty time.Duration) { s.rollBack(true, millis(penalty)) }

// Yield claims no more, and rests the node after this trigger. 0 is the node's `yield`.
// The reason tells the operator what it is waiting for.
func (s *Session) Yield(rest time.Duration, reason string) {
	s.stopped = true
	host.YieldFor(millis(rest), reason)
}

// Postpone is for trouble that is no record's fault, such as a server that is down. It keeps what is
// settled, queues the other records again with no attempt counted, and yields.
func (s *Session) Postpone(rest time.Duration, reason string) {
	s.Commit()
	s.Rollback()
	s.Yield(rest, reason)
}

// Lane returns the lane that all the records belong to.
func (s *Session) Lane() string { return s.trigger.Lane }

// Offered returns how many records are offered.
func (s *Session) Offered() int { return int(s.trigger.Count) }

// Now returns the host's time when the trigger began. State expires by this clock.
func (s *Session) Now() time.Time { return time.UnixMilli(s.trigger.NowMs) }

// KeepsKeyOrder is false for a node with `order: any`.
func (s *Session) KeepsKeyOrder() bool { return s.trigger.Order != "any" }

// TimeLeft returns how long until the trigger reaches its time limit and traps.
func (s *Session) TimeLeft() time.Duration {
	return time.Duration(s.trigger.TimeLimitMs-min(s.trigger.TimeLimitMs, host.ElapsedMs())) * time.Millisecond
}

func (s *Session) mayClaim() bool {
	if s.stopped || s.claimed > 0 && s.pending.charged >= s.trigger.OutputLimit/2 {
		return false
	}
	return s.claimed < s.granted || s.grant()
}

// grant allows as many more records as would, at the recent pace, take a quarter of the remaining time.
func (s *Session) grant() bool {
	if s.claimed == s.trigger.Count {
		return false
	}
	now, allowed := host.ElapsedMs(), s.trigger.TimeLimitMs/2
	if now >= allowed {
		return false
	}
	records := uint64(s.claimed - s.lastClaimed)
	stride := max(1, min((allowed-now)*records/(4*(now-s.lastMs+1)), 2*records, longestStride))
	s.lastClaimed, s.lastMs = s.claimed, now
	s.granted = min(s.claimed+uint32(stride), s.trigger.Count)
	return true
}

func (s *Session) claim() Record {
	s.claimed++
	return Record{s, s.claimed - 1}
}

func (s *Session) announceClaims() {
	if s.announced < s.claimed {
		host.Claim(s.claimed)
		s.announced = s.claimed
	}
}

func (s *Session) flush() {
	s.announceClaims()
	s.pending.flush()
}

func (s *Session) rollBack(penalize bool, penaltyMs uint64) {
	s.announceClaims()
	s.stopped, s.rolledBack = true, true
	host.Rollback(penalize, penaltyMs > 0, penaltyMs)
}

// end makes a record that was kept panic when it is used, instead of naming a record of a later trigger.
func (s *Session) end() {
	s.pending.reset()
	s.pending = nil
}
