package headrace

import (
	"math"
	"time"

	"headrace/internal/host"
)

// noTime stands for an event time or a mark that does not exist, and is lower than any that does.
const noTime = math.MinInt64

func timeOrZero(ms int64) time.Time {
	if ms == noTime {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// PartitionValue returns what the node's `partition-by` filter gave, and whether it has a filter.
// A string is as it is, and anything else is JSON.
func (r Record) PartitionValue() (string, bool) {
	value := fetched(&r.session.partitionValues, host.PartitionValues).At(r.row)
	return string(value), value != nil
}

// EventTime returns the event time. Every record has one in a node with `event-time`, and elsewhere it is zero.
func (r Record) EventTime() time.Time { return timeOrZero(r.eventMs()) }

func (r Record) eventMs() int64 {
	if r.session.times == nil {
		r.session.times = host.Times()
	}
	return r.session.times[r.row]
}

// Mark returns how far event time had advanced when the record came, or the zero time if it had not begun.
// Timers up to this time may have fired already.
func (r Record) Mark() time.Time {
	if r.session.eventMarks == nil {
		r.session.eventMarks = host.Marks()
	}
	mark := r.session.eventMarks[r.row]
	if r.session.timers != nil {
		// After an earlier run has closed, timers have fired beyond the host's marks.
		mark = max(mark, r.session.timers.progress().cursor)
	}
	return timeOrZero(mark)
}

// CameFrom returns the entry of [Session.Inputs] by which the record came. It is empty unless the node has
// `partition-by` or `event-time`.
func (r Record) CameFrom() string {
	return string(fetched(&r.session.cameFrom, host.CameFrom).At(r.row))
}

// Origin returns bytes that sort as the records' places in their sources do, for breaking ties.
// They are empty if the record has no place.
func (r Record) Origin() []byte { return fetched(&r.session.origins, host.Origins).At(r.row) }

// IsClosingTick reports whether OnTimer was given this tick because all input has ended.
func (r Record) IsClosingTick() bool { return r.contents().Mark(r.row) == host.ClosingTick }

// Inputs returns the node's `from` entries, in the order written.
func (s *Session) Inputs() []string { return host.Inputs() }

// NodeMark returns the node's mark at this lane's last finished mark tick. It is zero just after the lane has opened.
func (s *Session) NodeMark() time.Time {
	if ms, ok := host.NodeMark(); ok {
		return time.UnixMilli(ms)
	}
	return time.Time{}
}
