package headrace

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"time"
	"unicode/utf8"

	"headrace/internal/host"
)

// Record is a claimed flowfile. It lives on in its outputs: with one it has been transferred or
// transformed, with several cloned or split, and with none removed. They inherit all but its content.
type Record struct {
	session *Session
	row     uint32
}

// Header is one of a record's headers. Names may repeat, and a nil value is null.
type Header struct {
	Name  string
	Value []byte
}

// inputs has the columns of a trigger's inputs. Each is fetched when it is first needed.
type inputs struct {
	contents, keys, cameBy *host.Column
	headers, attributes    *host.Pairs
	named                  map[string]*host.Column
	timestamps             []int64
	attempts               []uint32

	partitionValues, cameFrom, origins *host.Column
	times, eventMarks                  []int64
}

func fetched[T any](column **T, fetch func() *T) *T {
	if *column == nil {
		*column = fetch()
	}
	return *column
}

// fetchContents is small enough to be inlined, which matters because a call is slow in WebAssembly.
func (i *inputs) fetchContents() *host.Column {
	if i.contents == nil {
		i.contents = host.Contents()
	}
	return i.contents
}

func (r Record) contents() *host.Column { return r.session.fetchContents() }

// Session returns the record's session, for state, counters and the like.
func (r Record) Session() *Session { return r.session }

// Content returns the whole content: nil for a tombstone or a tick. [Record.Reader] reads what may not fit in memory.
func (r Record) Content() []byte {
	if contents := r.session.fetchContents(); contents.Mark(r.row) != host.Large {
		return contents.At(r.row)
	}
	content := make([]byte, r.Size())
	if _, err := io.ReadFull(&largeContent{row: r.row}, content); err != nil {
		panic(err)
	}
	return content
}

// Text returns the content as text, or an [Invalid] error if it is not UTF-8.
func (r Record) Text() (string, error) {
	content := r.Content()
	if !utf8.Valid(content) {
		return "", Invalid("the record is not UTF-8 text")
	}
	return string(content), nil
}

// JSON reads the content into value, or returns an [Invalid] error. In an interface value, a number is a
// float64, but an integer that a float64 would round is a [json.Number].
func (r Record) JSON(value any) error {
	if err := unmarshal(bytes.TrimPrefix(r.Content(), []byte("\uFEFF")), value); err != nil {
		return Invalid("the record is not the expected JSON: %w", err)
	}
	return nil
}

// Reader returns the content as a stream, in constant memory.
func (r Record) Reader() io.Reader {
	if r.contents().Mark(r.row) == host.Large {
		return bufio.NewReaderSize(&largeContent{row: r.row}, piece)
	}
	return bytes.NewReader(r.Content())
}

type largeContent struct {
	row    uint32
	offset uint64
}

func (c *largeContent) Read(buffer []byte) (int, error) {
	n := copy(buffer, host.Read(c.row, c.offset, uint32(min(len(buffer), piece))))
	c.offset += uint64(n)
	if n == 0 && len(buffer) > 0 {
		return 0, io.EOF
	}
	return n, nil
}

// Size returns the content's length in bytes.
func (r Record) Size() int64 {
	if r.contents().Mark(r.row) == host.Large {
		return int64(host.Size(r.row))
	}
	return int64(len(r.Content()))
}

// IsTombstone reports whether the content is null, which is not the same as empty.
func (r Record) IsTombstone() bool { return r.contents().Mark(r.row) == host.Null }

// IsTick reports whether this is a tick: one of the node's `every`, or the one that OnTimer is given.
func (r Record) IsTick() bool {
	mark := r.contents().Mark(r.row)
	return mark == host.Tick || mark == host.LastTick || isMarkTick(mark)
}

func isMarkTick(mark byte) bool { return mark == host.MarkTick || mark == host.ClosingTick }

// IsLastTick reports whether this is the tick that follows the end of the lane's input.
func (r Record) IsLastTick() bool { return r.contents().Mark(r.row) == host.LastTick }

// Key returns the key, or nil if there is none.
func (r Record) Key() []byte { return fetched(&r.session.keys, host.Keys).At(r.row) }

// Timestamp returns the timestamp, or the zero time if there is none.
func (r Record) Timestamp() time.Time {
	if r.session.timestamps == nil {
		r.session.timestamps = host.Timestamps()
	}
	if ms := r.session.timestamps[r.row]; ms != -1 {
		return time.UnixMilli(ms)
	}
	return time.Time{}
}

// Headers returns the headers in order.
func (r Record) Headers() []Header { return r.entries(fetched(&r.session.headers, host.Headers)) }

// Header returns the value of the last header of this name, or nil.
func (r Record) Header(name string) []byte {
	for _, header := range slices.Backward(r.Headers()) {
		if header.Name == name {
			return header.Value
		}
	}
	return nil
}

// Attributes returns a copy of every attribute. [Record.Attribute] costs less.
func (r Record) Attributes() map[string]string {
	attributes := map[string]string{}
	for _, entry := range r.entries(fetched(&r.session.attributes, host.Attributes)) {
		attributes[entry.Name] = string(entry.Value)
	}
	return attributes
}

func (r Record) entries(pairs *host.Pairs) (entries []Header) {
	for entry, end := host.Bounds(pairs.Ends, r.row); entry < end; entry++ {
		entries = append(entries, Header{string(pairs.Names.At(entry)), pairs.Values.At(entry)})
	}
	return entries
}

// Attribute returns one attribute, and whether the record has it.
func (r Record) Attribute(name string) (string, bool) {
	s := r.session
	if s.named == nil {
		s.named = map[string]*host.Column{}
	}
	if s.named[name] == nil {
		s.named[name] = host.Attribute(name)
	}
	value := s.named[name].At(r.row)
	return string(value), value != nil
}

// Attempts returns how often this node has tried the record before: 0 the first time.
func (r Record) Attempts() int {
	if r.session.attempts == nil {
		r.session.attempts = host.Attempts()
	}
	return int(r.session.attempts[r.row])
}

// CameBy returns the relationship by which the record came.
func (r Record) CameBy() string { return string(fetched(&r.session.cameBy, host.CameBy).At(r.row)) }

// Emit makes an output with a copy of content. Nil is empty: see [Record.EmitTombstone].
func (r Record) Emit(to string, content []byte) Output {
	if len(content) > piece {
		return r.Writer(to).finishWith(content)
	}
	return Output{r.session, r.session.pending.add(r.row, to, content, 0)}
}

// EmitJSON makes an output of value as compact JSON, or returns an [Invalid] error.
func (r Record) EmitJSON(to string, value any) (Output, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return Output{}, Invalid("the output is not JSON: %w", err)
	}
	return r.Emit(to, bytes.TrimSpace(text.Bytes())), nil
}

// EmitTombstone makes an output whose content is null.
func (r Record) EmitTombstone(to string) Output { return r.add(to, nil, host.Null) }

// Transfer makes an output with the same content, which is not copied. Call it again for a clone.
func (r Record) Transfer(to string) Output { return r.add(to, nil, host.ParentsContent) }

func (r Record) add(to string, content []byte, mark byte) Output {
	return Output{r.session, r.session.pending.add(r.row, to, content, mark)}
}

// Writer starts an output of any size.
func (r Record) Writer(to string) *Writer { return r.session.MergeWriter([]Record{r}, to) }

// ReportSend records in provenance that the record was sent to uri. A forced event is kept even if the record fails.
func (r Record) ReportSend(uri string, forced bool) {
	r.session.pending.charge(len(uri))
	host.Report(r.row, "SEND", uri, forced)
}

// ReportReceive records in provenance that data for the record came from uri.
func (r Record) ReportReceive(uri string) {
	r.session.pending.charge(len(uri))
	host.Report(r.row, "RECEIVE", uri, false)
}

// Settle finishes with a record from [Session.Records] or [Session.AllRecords]. With no outputs, that removes it.
func (r Record) Settle() { r.session.pending.settled = append(r.session.pending.settled, r.row) }

// Fail fails the record in place of settling it, and discards its outputs and state writes.
func (r Record) Fail(err error) { r.fail(typed(err, nil)) }

func (r Record) fail(e *host.Error) {
	r.session.flush()
	if host.Fail(r.row, e) {
		r.session.stopped = true
	}
}

func (r Record) run(work func(Record) error) {
	if err := work(r); err == nil {
		r.Settle()
	} else {
		r.failIn(work, err)
	}
}

func (r Record) failIn(work any, err error) {
	if e := typed(err, work); !r.session.rolledBack {
		r.fail(e)
	}
}
