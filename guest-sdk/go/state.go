package headrace

import (
	"iter"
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
	var column host.Column
	for _, key := range keys {
		column.Add([]byte(key), 0)
	}
	s.session.pending.flushWrites()
	found, values := host.Get(&column), make([][]byte, len(keys))
	for row := range values {
		values[row] = found.At(uint32(row))
	}
	return values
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
				if after = keys.At(row); !yield(string(after), values.At(row)) {
					return
				}
			}
		}
	}
}

// Put writes a value that never expires.
func (s State) Put(record Record, key string, value []byte) { s.write(record, key, value, 0, 0) }

// PutExpiring writes a value that expires ttl after [Session.Now].
func (s State) PutExpiring(record Record, key string, value []byte, ttl time.Duration) {
	s.write(record, key, value, 0, max(1, millis(ttl)))
}

// Delete removes a key.
func (s State) Delete(record Record, key string) { s.write(record, key, nil, host.Null, 0) }

func (s State) write(record Record, key string, value []byte, mark byte, ttlMs uint64) {
	p := record.session.pending
	p.charge(len(key) + len(value))
	p.writers, p.ttlMs = append(p.writers, record.row), append(p.ttlMs, ttlMs)
	p.writeKeys.Add([]byte(key), 0)
	p.writeValues.Add(value, mark)
}
