package host

import (
	"strings"
	"unsafe"
)

// Error is a typed error. A penalty of 0 is the node's own.
type Error struct {
	Transient bool
	Message   string
	PenaltyMs uint64
}

// Text makes a string fit to cross the boundary, where anything but UTF-8 is a trap.
func Text(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func area() unsafe.Pointer { return unsafe.Pointer(&results) }

func Contents() *Column             { contents(area()); return takeColumn() }
func Keys() *Column                 { keys(area()); return takeColumn() }
func Timestamps() []int64           { timestamps(area()); return takeList[int64]() }
func Headers() *Pairs               { headers(area()); return takePairs() }
func Attributes() *Pairs            { attributes(area()); return takePairs() }
func Attribute(name string) *Column { attribute(Text(name), area()); return takeColumn() }
func Attempts() []uint32            { attempts(area()); return takeList[uint32]() }
func CameBy() *Column               { cameBy(area()); return takeColumn() }

func Emit(parents, parentEnds, relationships []uint32, c *Column) {
	emit(list(parents), list(parentEnds), list(relationships), list(c.Data), list(c.Ends), list(c.Marks))
}

func SetKeys(outputs []uint32, c *Column) {
	setKeys(list(outputs), list(c.Data), list(c.Ends), list(c.Marks))
}

func SetTimestamps(outputs []uint32, values []int64) { setTimestamps(list(outputs), list(values)) }
func SetHeaders(outputs []uint32, p *Pairs)          { sendPairs(setHeaders, outputs, p) }
func SetAttributes(outputs []uint32, p *Pairs)       { sendPairs(setAttributes, outputs, p) }

func sendPairs(send func(_, _, _, _, _, _, _, _ string), outputs []uint32, p *Pairs) {
	n, v := &p.Names, &p.Values
	send(list(outputs), list(p.Ends), list(n.Data), list(n.Ends), "", list(v.Data), list(v.Ends), list(v.Marks))
}

func Penalize(output uint32, ms uint64)   { penalize(list([]uint32{output}), ms > 0, ms) }
func Settle(inputs []uint32)              { settle(list(inputs)) }
func YieldFor(ms uint64, reason string)   { yieldFor(ms > 0, ms, Text(reason)) }
func AddCount(name string, amount uint64) { addCount(Text(name), amount) }
func Append(content uint32, bytes []byte) { appendBytes(content, list(bytes)) }
func Log(level, message string)           { log(level, Text(message)) }

func Fail(input uint32, e *Error) bool {
	return fail(input, e.Transient, Text(e.Message), e.PenaltyMs > 0, e.PenaltyMs)
}

func Report(input uint32, event, uri string, forced bool) { report(input, event, Text(uri), forced) }

func Get(c *Column) *Column {
	get(list(c.Data), list(c.Ends), "", area())
	return takeColumn()
}

func Put(inputs []uint32, k, v *Column, ttlMs []uint64) {
	put(list(inputs), list(k.Data), list(k.Ends), "", list(v.Data), list(v.Ends), list(v.Marks), list(ttlMs))
}

func Scan(prefix string, after []byte, limit uint32) (keys, values Column) {
	defer release()
	scan(prefix, after != nil, list(after), limit, area())
	return resultColumn(0), resultColumn(3)
}

func Read(input uint32, offset uint64, length uint32) []byte {
	read(input, offset, length, area())
	return takeList[byte]()
}

func PartitionValues() *Column { partitionValues(area()); return takeColumn() }
func Times() []int64           { times(area()); return takeList[int64]() }
func Marks() []int64           { marks(area()); return takeList[int64]() }
func CameFrom() *Column        { cameFrom(area()); return takeColumn() }
func Origins() *Column         { origins(area()); return takeColumn() }

func Inputs() (entries []string) {
	inputs(area())
	defer release()
	for _, entry := range resultList[[2]uint32](0) {
		entries = append(entries, unsafe.String((*byte)(unsafe.Add(nil, entry[0])), entry[1]))
	}
	return entries
}

// optionalMark is where node-mark writes its result, which must be aligned as an int64 is.
var optionalMark struct {
	present bool
	ms      int64
}

func NodeMark() (ms int64, ok bool) {
	nodeMark(unsafe.Pointer(&optionalMark))
	return optionalMark.ms, optionalMark.present
}

func TableGet(table string, keys *Column) *Column {
	tableGet(Text(table), list(keys.Data), list(keys.Ends), "", area())
	return takeColumn()
}
