package main

import "headrace"

func process(record headrace.Record) error {
	record.Emit(headrace.Success, record.Content())
	return nil
}

func init() {
	headrace.Register(headrace.Info{Name: "copy"}, func(struct{}) (headrace.Processor, error) {
		return headrace.Processor{Process: process}, nil
	})
}

func main() {}
