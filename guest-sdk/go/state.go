package headrace

import (
	"iter"
	"math"
	"strings"
	"time"

	"headrace/internal/host"
)

const scanPage = 512

// State is this node's ordered map in the session's lane. Reads see all earlier writes.
//
// Each write is made on behalf of a record. It is discarded if that record fails, and stored when
// the record has finished downstream. A key is any bytes, at most 4 KiB, and a value has at most 1 MiB.
type State struct{ session *Session }

// Get returns a key's value, or nil if it has none.
func (s State) Get(key string) []byte { return s.GetMany(key)[0] }

// GetMany returns the values of many keys, in one call to the host.
func (s State) GetMany(keys ...string) [][]byte {
	s.session.pending.flushWrites()
	return host.Get(host.ColumnOf(keys)).Rows()
}

// Scan yields the keys that start with prefix, in order, with their values. They are fetched a page at a time.
func (s State) Scan(prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for after := []byte(nil); ; {
			s.session.pending.flushWrites()
			keys, values := host.Scan(prefix, after, scanPage)
			if len(keys.Ends) == 0 {
				return
			}
			for row := range uint32(len(keys.Ends)) {
				after = keys.At(row)
				if key := string(after); !s.isReserved(key) && !yield(key, values.At(row)) {
					return
				}
			}
			if s.session.timers != nil && strings.HasPrefix(string(after), timerPrefix) {
				after = []byte(max(string(after), encodeTimer(math.MaxInt64, "")))
			}
		}
	}
}

// Put writes a value that never expires.
func (s State) Put(record Record, key string, value []byte) {
	s.write(record, s.ownKey(key), value, 0, 0)
}

// PutExpiring writes a value that expires ttl after [Session.Now].
func (s State) PutExpiring(record Record, key string, value []byte, ttl time.Duration) {
	s.write(record, s.ownKey(key), value, 0, max(1, millis(ttl)))
}

// Delete removes a key.
func (s State) Delete(record Record, key string) { s.write(record, s.ownKey(key), nil, host.Null, 0) }

func (s State) isReserved(key string) bool { return s.session.timers != nil && isTimersKey(key) }

func (s State) ownKey(key string) string {
	if s.isReserved(key) {
		panic("a state key that starts with 0xff and then t, c, s or e belongs to the timers")
	}
	return key
}

func (s State) scanKeys(prefix, after string, limit uint32) []string {
	s.session.pending.flushWrites()
	page, _ := host.Scan(prefix, []byte(after), limit)
	keys := make([]string, len(page.Ends))
	for row := range keys {
		keys[row] = string(page.At(uint32(row)))
	}
	return keys
}

func (s State) write(record Record, key string, value []byte, mark byte, ttlMs uint64) {
	p := record.session.pending
	p.charge(len(key) + len(value))
	p.writers, p.ttlMs = append(p.writers, record.row), append(p.ttlMs, ttlMs)
	p.writeKeys.Add([]byte(key), 0)
	p.writeValues.Add(value, mark)
}
