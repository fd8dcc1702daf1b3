package host

import (
	"runtime"
	"unsafe"
)

// The host allocates in our memory by calling cabi_realloc, during which no import may be called.
// Go's collector reads the clock, which is an import. So cabi_realloc keeps the collector out, and
// release gives it its turn afterwards.

// collectEvery is how much the host may allocate before the collector gets a turn.
const collectEvery = 1 << 20

var (
	// The WASI adapter takes its stack and its state, 64 KiB each, before Go's heap exists.
	early     [(2<<16 + 64) / 8]uint64
	earlyUsed uintptr
	heapReady bool

	// pinned keeps alive what only the host points to.
	pinned    = make([]unsafe.Pointer, 0, 8)
	allocated uintptr

	// A variable of the package, so that what is assigned to it comes from the heap.
	nudge []byte
)

func init() { heapReady = true }

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func pauseClock(paused bool)

// The host never resizes, and aligns to at most 8.
//
//go:wasmexport cabi_realloc
//go:nosplit
func realloc(_ unsafe.Pointer, _, _, size uintptr) unsafe.Pointer {
	words := (size + 7) / 8
	if !heapReady {
		earlyUsed += words
		return unsafe.Pointer(&early[earlyUsed-words : earlyUsed][0])
	}
	procPin()
	pauseClock(true)
	pointer := unsafe.Pointer(unsafe.SliceData(make([]uint64, words)))
	pinned = append(pinned, pointer)
	allocated += size
	pauseClock(false)
	procUnpin()
	return pointer
}

// release is called once Go's own pointers hold what the host has allocated.
func release() {
	clear(pinned)
	pinned = pinned[:0]
	if allocated >= collectEvery {
		allocated = 0
		// An ordinary large allocation is what makes the runtime consider a collection.
		nudge = make([]byte, 33<<10)
		runtime.Gosched()
	}
}

// list passes a slice as its address and its number of elements, which is how an import takes a string.
func list[T any](values []T) string {
	return unsafe.String((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values))
}

// results is where an import writes its lists, each as an address and a length. It is not on the
// stack, which may move when the host calls cabi_realloc.
var results [14]uint32

func resultList[T any](index int) []T {
	return unsafe.Slice((*T)(unsafe.Add(nil, results[2*index])), results[2*index+1])
}

func resultColumn(index int) Column {
	return Column{resultList[byte](index), resultList[uint32](index + 1), resultList[byte](index + 2)}
}

func takeList[T any]() []T {
	defer release()
	return resultList[T](0)
}

func takeColumn() *Column {
	defer release()
	return new(resultColumn(0))
}

func takePairs() *Pairs {
	defer release()
	return &Pairs{resultList[uint32](0), resultColumn(1), resultColumn(4)}
}
