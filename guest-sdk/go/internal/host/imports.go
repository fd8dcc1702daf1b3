// Package host is wit/processor.wit in the component model's canonical ABI. That file documents each call.
//
// It is written by hand because the generated bindings' allocator traps or grows without bound under load.
package host

import "unsafe"

//go:wasmimport headrace:processor/session@0.1.0 contents
func contents(results unsafe.Pointer)

//go:wasmimport headrace:processor/session@0.1.0 keys
func keys(results unsafe.Pointer)

//go:wasmimport headrace:processor/session@0.1.0 timestamps
func timestamps(results unsafe.Pointer)

//go:wasmimport headrace:processor/session@0.1.0 headers
func headers(results unsafe.Pointer)

//go:wasmimport headrace:processor/session@0.1.0 attributes
func attributes(results unsafe.Pointer)

//go:wasmimport headrace:processor/session@0.1.0 attribute
func attribute(name string, results unsafe.Pointer)

//go:wasmimport headrace:processor/session@0.1.0 attempts
func attempts(results unsafe.Pointer)

//go:wasmimport headrace:processor/session@0.1.0 came-by
func cameBy(results unsafe.Pointer)

//go:wasmimport headrace:processor/session@0.1.0 elapsed-ms
func ElapsedMs() uint64

//go:wasmimport headrace:processor/session@0.1.0 claim
func Claim(count uint32)

//go:wasmimport headrace:processor/session@0.1.0 emit
func emit(parents, parentEnds, relationships, data, ends, marks string)

//go:wasmimport headrace:processor/session@0.1.0 set-keys
func setKeys(outputs, data, ends, marks string)

//go:wasmimport headrace:processor/session@0.1.0 set-timestamps
func setTimestamps(outputs, timestamps string)

//go:wasmimport headrace:processor/session@0.1.0 set-headers
func setHeaders(outputs, ends, names, nameEnds, nameMarks, values, valueEnds, valueMarks string)

//go:wasmimport headrace:processor/session@0.1.0 set-attributes
func setAttributes(outputs, ends, names, nameEnds, nameMarks, values, valueEnds, valueMarks string)

//go:wasmimport headrace:processor/session@0.1.0 penalize
func penalize(outputs string, hasPenalty bool, penaltyMs uint64)

//go:wasmimport headrace:processor/session@0.1.0 settle
func settle(inputs string)

//go:wasmimport headrace:processor/session@0.1.0 fail
func fail(input uint32, transient bool, message string, hasPenalty bool, penaltyMs uint64) bool

//go:wasmimport headrace:processor/session@0.1.0 commit
func Commit()

//go:wasmimport headrace:processor/session@0.1.0 rollback
func Rollback(penalize, hasPenalty bool, penaltyMs uint64)

//go:wasmimport headrace:processor/session@0.1.0 yield-for
func yieldFor(hasRest bool, restMs uint64, reason string)

//go:wasmimport headrace:processor/session@0.1.0 add-count
func addCount(name string, amount uint64)

//go:wasmimport headrace:processor/session@0.1.0 report
func report(input uint32, event, uri string, forced bool)

//go:wasmimport headrace:processor/state@0.1.0 get
func get(data, ends, marks string, results unsafe.Pointer)

//go:wasmimport headrace:processor/state@0.1.0 put
func put(inputs, keys, keyEnds, keyMarks, values, valueEnds, valueMarks, ttlMs string)

//go:wasmimport headrace:processor/state@0.1.0 scan
func scan(prefix string, hasAfter bool, after string, limit uint32, results unsafe.Pointer)

//go:wasmimport headrace:processor/streams@0.1.0 size
func Size(input uint32) uint64

//go:wasmimport headrace:processor/streams@0.1.0 read
func read(input uint32, offset uint64, length uint32, results unsafe.Pointer)

//go:wasmimport headrace:processor/streams@0.1.0 create
func Create() uint32

//go:wasmimport headrace:processor/streams@0.1.0 append
func appendBytes(content uint32, bytes string)

//go:wasmimport headrace:processor/streams@0.1.0 attach
func Attach(content, output uint32)

//go:wasmimport headrace:processor/events@0.1.0 partition-values
func partitionValues(results unsafe.Pointer)

//go:wasmimport headrace:processor/events@0.1.0 times
func times(results unsafe.Pointer)

//go:wasmimport headrace:processor/events@0.1.0 marks
func marks(results unsafe.Pointer)

//go:wasmimport headrace:processor/events@0.1.0 came-from
func cameFrom(results unsafe.Pointer)

//go:wasmimport headrace:processor/events@0.1.0 origins
func origins(results unsafe.Pointer)

//go:wasmimport headrace:processor/events@0.1.0 inputs
func inputs(results unsafe.Pointer)

//go:wasmimport headrace:processor/events@0.1.0 node-mark
func nodeMark(results unsafe.Pointer)

//go:wasmimport headrace:processor/events@0.1.0 tick-again
func TickAgain(input uint32)

//go:wasmimport headrace:processor/tables@0.1.0 get
func tableGet(table, data, ends, marks string, results unsafe.Pointer)

//go:wasmimport headrace:processor/logging@0.1.0 log
func log(level, message string)
