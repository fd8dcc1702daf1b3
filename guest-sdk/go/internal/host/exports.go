package host

import (
	"runtime"
	"unsafe"
)

// Trigger is what a trigger offers.
type Trigger struct {
	Lane, Order              string
	Count                    uint32
	NowMs                    int64
	TimeLimitMs, OutputLimit uint64
}

// Plugin answers the host's calls.
var Plugin interface {
	Describe() string
	Configure(properties string) (string, error)
	OnTrigger(Trigger) *Error
}

// What an export returns stays here until the next one.
var (
	answer     [5]uint64
	answerText string
)

// reply fills the answer with 32-bit words.
func reply(words ...uint32) unsafe.Pointer {
	copy(unsafe.Slice((*uint32)(unsafe.Pointer(&answer)), 2*len(answer)), words)
	// Nothing else lets the collector's goroutines run.
	runtime.Gosched()
	return unsafe.Pointer(&answer)
}

func keep(text string) (address, length uint32) {
	answerText = Text(text)
	return uint32(uintptr(unsafe.Pointer(unsafe.StringData(answerText)))), uint32(len(answerText))
}

//go:wasmexport headrace:processor/plugin@0.1.0#describe
func describe() unsafe.Pointer {
	if Plugin == nil {
		panic("no processor is registered: call headrace.Register in an init function, because main never runs")
	}
	return reply(keep(Plugin.Describe()))
}

//go:wasmexport headrace:processor/plugin@0.1.0#configure
func configure(properties string) unsafe.Pointer {
	release()
	text, err := Plugin.Configure(properties)
	if err != nil {
		text = err.Error()
	}
	address, length := keep(text)
	return reply(flag(err != nil), address, length)
}

//go:wasmexport headrace:processor/plugin@0.1.0#on-trigger
func onTrigger(lane string, count uint32, nowMs int64, order string, timeLimitMs, outputLimit uint64) unsafe.Pointer {
	release()
	e := Plugin.OnTrigger(Trigger{lane, order, count, nowMs, timeLimitMs, outputLimit})
	if e == nil {
		return reply(0)
	}
	address, length := keep(e.Message)
	answer[4] = e.PenaltyMs
	return reply(1, 0, flag(e.Transient), address, length, 0, flag(e.PenaltyMs > 0))
}

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
