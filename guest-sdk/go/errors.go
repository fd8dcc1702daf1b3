package headrace

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"time"

	"headrace/internal/host"
)

// Error fails a record without a trap, also when another error wraps it.
type Error struct {
	// Transient says whether the record is worth another try.
	Transient bool
	// Penalty replaces the node's `penalty`, unless it is 0.
	Penalty time.Duration
	Err     error
}

// Invalid says that the record can never succeed, so that it goes to `failure`. It formats like [fmt.Errorf].
func Invalid(format string, args ...any) error {
	return &Error{Err: fmt.Errorf(format, args...)}
}

// Transient says that the record may succeed later. It is penalized and tried again, up to the node's `attempts`.
func Transient(format string, args ...any) error {
	return TransientFor(0, format, args...)
}

// TransientFor is [Transient] with a penalty in place of the node's.
func TransientFor(penalty time.Duration, format string, args ...any) error {
	return &Error{Transient: true, Penalty: penalty, Err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// typed traps on any other error. That has no stack, so it names the function that returned it, if one did.
func typed(err error, from any) *host.Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return &host.Error{Transient: e.Transient, Message: err.Error(), PenaltyMs: millis(e.Penalty)}
	}
	place := ""
	if from != nil {
		function := runtime.FuncForPC(reflect.ValueOf(from).Pointer())
		file, line := function.FileLine(function.Entry())
		place = fmt.Sprintf(", returned by %s at %s:%d", function.Name(), file, line)
	}
	panic(fmt.Sprintf("%v (an error that is neither headrace.Invalid nor headrace.Transient%s)", err, place))
}
