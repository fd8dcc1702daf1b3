package main

import (
	"fmt"

	"headrace"
)

type greeter struct {
	Greeting string `doc:"What to say before the name." default:"Hello"`
}

func (g greeter) process(record headrace.Record) error {
	name, err := record.Text()
	if err != nil {
		return err
	}
	if name == "" {
		return headrace.Invalid("the record has no name")
	}
	record.Emit(headrace.Success, fmt.Appendf(nil, "%s, %s!", g.Greeting, name)).SetAttribute("name", name)
	return nil
}

func init() {
	info := headrace.Info{Name: "my-processor", Description: "Greets each name."}
	headrace.Register(info, func(g greeter) (headrace.Processor, error) {
		return headrace.Processor{Process: g.process}, nil
	})
}

// The host calls the processor. Go needs a main, but it never runs.
func main() {}
