package headrace

import (
	"slices"
	"time"

	"headrace/internal/host"
)

// Output is a new flowfile. Its methods change what it has inherited, and can be chained.
type Output struct {
	session *Session
	number  uint32
}

// SetKey replaces the key. Nil removes it.
func (o Output) SetKey(key []byte) Output {
	p := o.session.pending
	p.charge(len(key))
	p.keyed = append(p.keyed, o.number)
	p.keys.AddNullable(key)
	return o
}

// SetTimestamp replaces the timestamp. The zero time removes it.
func (o Output) SetTimestamp(timestamp time.Time) Output {
	ms := int64(-1)
	if !timestamp.IsZero() {
		ms = timestamp.UnixMilli()
	}
	o.session.pending.applyStamp()
	o.session.pending.setTimestamp(o.number, ms)
	return o
}

// SetHeaders replaces all the headers.
func (o Output) SetHeaders(headers ...Header) Output {
	p := o.session.pending
	p.charge(0)
	for _, header := range headers {
		p.charge(len(header.Name) + len(header.Value))
		p.headers.Add(host.Text(header.Name), header.Value)
	}
	p.headers.EndRow()
	p.headed = append(p.headed, o.number)
	return o
}

// SetAttribute sets one attribute and keeps the others. Bytes that are not UTF-8 become U+FFFD.
func (o Output) SetAttribute(name, value string) Output {
	return o.editAttribute(name, []byte(host.Text(value)))
}

// RemoveAttribute removes one attribute.
func (o Output) RemoveAttribute(name string) Output { return o.editAttribute(name, nil) }

func (o Output) editAttribute(name string, value []byte) Output {
	p := o.session.pending
	p.charge(len(name) + len(value))
	p.attributes.Add(host.Text(name), value)
	p.attributes.EndRow()
	p.attributed = append(p.attributed, o.number)
	return o
}

// Penalize makes the output arrive penalized in the next queue. 0 is the node's `penalty`.
func (o Output) Penalize(penalty time.Duration) Output {
	o.session.pending.charge(0)
	o.session.pending.flushOutputs()
	host.Penalize(o.number, millis(penalty))
	return o
}

// Writer is the content of a new output, of any size. There is no output until [Writer.Finish].
type Writer struct {
	session *Session
	parents []uint32
	to      string
	piece   []byte
	// content is the host's number for the content, once that has outgrown one piece.
	content *uint32
}

// Write adds to the content. It never fails.
func (w *Writer) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, piece) {
		if len(w.piece)+len(part) > piece {
			w.spill()
		}
		w.piece = append(w.piece, part...)
	}
	return len(data), nil
}

// Finish ends the content and makes the output.
func (w *Writer) Finish() Output {
	if w.content != nil {
		w.spill()
	}
	p := w.session.pending
	number := p.add(w.parents[0], w.to, w.piece, 0)
	p.addParents(w.parents[1:])
	if w.content != nil {
		p.flushOutputs()
		host.Attach(*w.content, number)
	}
	return Output{w.session, number}
}

func (w *Writer) finishWith(content []byte) Output {
	_, _ = w.Write(content)
	return w.Finish()
}

func (w *Writer) spill() {
	if w.content == nil {
		w.content = new(host.Create())
	}
	host.Append(*w.content, w.piece)
	w.piece = w.piece[:0]
}
