package headrace

import (
	"fmt"
	"slices"
	"strings"

	"headrace/internal/host"
)

const (
	// overhead is what the host charges for each output, edit, state write and event, besides its bytes.
	overhead = 64
	// piece is how much crosses the boundary at a time. Content no longer than this travels in the batch's column.
	piece = 1 << 20
)

// pending is what a session has done that the host has not been told yet.
type pending struct {
	relationships []string

	parents, parentEnds, routes []uint32
	contents                    host.Column

	// Each kind of edit: the outputs that it is for, and a row for each.
	keyed, stamped, headed, attributed []uint32
	keys                               host.Column
	timestamps                         []int64
	headers, attributes                host.Pairs

	writers                []uint32
	writeKeys, writeValues host.Column
	ttlMs                  []uint64

	settled []uint32
	counts  map[string]uint64
	// Both count the whole trigger, handed over or not.
	emitted uint32
	charged uint64

	// While a timer fires, the outputs from stampFrom on get the timestamp stamp unless they are given another.
	stamping  bool
	stamp     int64
	stampFrom uint32
}

func (p *pending) charge(bytes int) { p.charged += overhead + uint64(bytes) }

// add adds an output and returns its number.
func (p *pending) add(parent uint32, to string, content []byte, mark byte) uint32 {
	if len(p.contents.Data)+16*len(p.parents) >= piece {
		p.flushOutputs()
	}
	row := len(p.contents.Ends)
	if len(p.relationships) == 0 || to != p.relationships[0] {
		p.routes = append(padded(p.routes, row), p.route(to))
	}
	if mark != 0 {
		p.contents.Marks = append(padded(p.contents.Marks, row), mark)
	}
	p.parents = append(p.parents, parent)
	p.parentEnds = append(p.parentEnds, uint32(len(p.parents)))
	p.contents.Data = append(p.contents.Data, content...)
	p.contents.Ends = append(p.contents.Ends, uint32(len(p.contents.Data)))
	p.charge(len(content))
	p.emitted++
	return p.emitted - 1
}

// addParents makes the latest output a merge.
func (p *pending) addParents(parents []uint32) {
	p.parents = append(p.parents, parents...)
	p.parentEnds[len(p.parentEnds)-1] = uint32(len(p.parents))
}

func (p *pending) route(to string) uint32 {
	route := slices.Index(p.relationships, to)
	if route < 0 {
		panic(fmt.Sprintf("%q is not one of this processor's relationships: %s", to, strings.Join(p.relationships, ", ")))
	}
	return uint32(route)
}

// padded adds the zeros that were left out of a list that stays empty until an output needs it.
func padded[T any](list []T, rows int) []T { return append(list, make([]T, rows-len(list))...) }

// stampOutputs sets the default timestamp of the outputs from now on, or that they have none.
func (p *pending) stampOutputs(stamping bool, ms int64) {
	p.applyStamp()
	p.stamping, p.stamp, p.stampFrom = stamping, ms, p.emitted
}

// applyStamp must come before any other edit of a timestamp, because the last edit wins.
func (p *pending) applyStamp() {
	for ; p.stamping && p.stampFrom < p.emitted; p.stampFrom++ {
		p.setTimestamp(p.stampFrom, p.stamp)
	}
}

func (p *pending) setTimestamp(output uint32, ms int64) {
	p.charge(8)
	p.stamped, p.timestamps = append(p.stamped, output), append(p.timestamps, ms)
}

// flushOutputs hands over the outputs, and then the edits that name them.
func (p *pending) flushOutputs() {
	rows := len(p.contents.Ends)
	if len(p.parents) == rows {
		p.parentEnds = p.parentEnds[:0]
	}
	if len(p.routes) > 0 {
		p.routes = padded(p.routes, rows)
	}
	if len(p.contents.Marks) > 0 {
		p.contents.Marks = padded(p.contents.Marks, rows)
	}
	if rows > 0 {
		host.Emit(p.parents, p.parentEnds, p.routes, &p.contents)
	}
	if len(p.keyed) > 0 {
		host.SetKeys(p.keyed, &p.keys)
	}
	if len(p.stamped) > 0 {
		host.SetTimestamps(p.stamped, p.timestamps)
	}
	if len(p.headed) > 0 {
		host.SetHeaders(p.headed, &p.headers)
	}
	if len(p.attributed) > 0 {
		host.SetAttributes(p.attributed, &p.attributes)
	}
	p.clearOutputs()
}

func (p *pending) flushWrites() {
	if len(p.writers) > 0 {
		host.Put(p.writers, &p.writeKeys, &p.writeValues, p.ttlMs)
		p.clearWrites()
	}
}

func (p *pending) flush() {
	p.flushOutputs()
	p.flushWrites()
	if len(p.settled) > 0 {
		host.Settle(p.settled)
		p.settled = p.settled[:0]
	}
	for name, amount := range p.counts {
		host.AddCount(name, amount)
	}
	clear(p.counts)
}

// reset forgets all that was not handed over.
func (p *pending) reset() {
	p.clearOutputs()
	p.clearWrites()
	clear(p.counts)
	p.settled, p.emitted, p.charged = p.settled[:0], 0, 0
}

func (p *pending) clearOutputs() {
	p.parents, p.parentEnds, p.routes = p.parents[:0], p.parentEnds[:0], p.routes[:0]
	p.keyed, p.stamped, p.headed, p.attributed = p.keyed[:0], p.stamped[:0], p.headed[:0], p.attributed[:0]
	p.timestamps = p.timestamps[:0]
	p.contents.Reset()
	p.keys.Reset()
	p.headers.Reset()
	p.attributes.Reset()
}

func (p *pending) clearWrites() {
	p.writers, p.ttlMs = p.writers[:0], p.ttlMs[:0]
	p.writeKeys.Reset()
	p.writeValues.Reset()
}
