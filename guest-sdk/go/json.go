package headrace

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
)

// Every integer of at most this size is exact as a float64.
const maxExact = 1<<53 - 1

// unmarshal is [json.Unmarshal], except that an integer that a float64 would round is stored in an
// interface value as a [json.Number].
func unmarshal(text []byte, value any) error {
	if !hasManyDigits(text) || !json.Valid(text) {
		return json.Unmarshal(text, value)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(value)
	restoreFloats(reflect.ValueOf(value), map[uintptr]bool{})
	return err
}

// hasManyDigits reports whether text has a run of digits that could be more than maxExact.
func hasManyDigits(text []byte) bool {
	run := 0
	for _, letter := range text {
		if letter < '0' || letter > '9' {
			run = 0
		} else if run++; run == 16 {
			return true
		}
	}
	return false
}

// restoreFloats makes a float64 of each other number in an interface value.
func restoreFloats(value reflect.Value, seen map[uintptr]bool) {
	switch value.Kind() {
	case reflect.Interface:
		if number, ok := value.Interface().(json.Number); !ok {
			restoreFloats(value.Elem(), seen)
		} else if float, err := number.Float64(); err == nil && !wouldRound(number, float) && value.CanSet() {
			value.Set(reflect.ValueOf(float))
		}
	case reflect.Pointer:
		// The caller's value may have had a cycle of pointers in it.
		if !value.IsNil() && !seen[value.Pointer()] {
			seen[value.Pointer()] = true
			restoreFloats(value.Elem(), seen)
			delete(seen, value.Pointer())
		}
	case reflect.Slice, reflect.Array:
		for index := range value.Len() {
			restoreFloats(value.Index(index), seen)
		}
	case reflect.Map:
		for key, member := range value.Seq2() {
			settable := reflect.New(member.Type()).Elem()
			settable.Set(member)
			restoreFloats(settable, seen)
			value.SetMapIndex(key, settable)
		}
	case reflect.Struct:
		for index := range value.NumField() {
			// The decoder also fills the exported fields of an embedded struct that is itself not exported.
			field := value.Type().Field(index)
			if field.IsExported() || field.Anonymous && field.Type.Kind() == reflect.Struct {
				restoreFloats(value.Field(index), seen)
			}
		}
	}
}

func wouldRound(number json.Number, float float64) bool {
	return max(float, -float) > maxExact && !strings.ContainsAny(string(number), ".eE")
}
