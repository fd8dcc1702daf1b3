package headrace

import "headrace/internal/host"

// Table has the latest record for each key, as it is now.
//
// A key that the table's filter gave is text: a string as it is, and anything else as compact JSON.
type Table struct{ name string }

// Table returns one of the tables in the node's `allow.tables`.
func (s *Session) Table(name string) Table { return Table{name} }

// Get returns the content of the key's record, or nil if it has none.
func (t Table) Get(key string) []byte { return t.GetMany(key)[0] }

// GetMany returns the contents for many keys, in one call to the host.
func (t Table) GetMany(keys ...string) [][]byte {
	return host.TableGet(t.name, host.ColumnOf(keys)).Rows()
}
