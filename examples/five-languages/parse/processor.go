package main

import (
	"fmt"

	"headrace"
)

type request struct {
	Network string `json:"network"`
	Method  string `json:"method"`
	URL     string `json:"url"`
	Status  int    `json:"status"`
}

func process(record headrace.Record) error {
	var r request
	if _, err := fmt.Sscan(string(record.Content()), &r.Network, &r.Method, &r.URL, &r.Status); err != nil {
		return headrace.Invalid("expected an address, a method, a URL and a status: %w", err)
	}
	_, err := record.EmitJSON(headrace.Success, r)
	return err
}

func init() {
	info := headrace.Info{Name: "parse", Description: "Turns a line of an access log into JSON."}
	headrace.Register(info, func(struct{}) (headrace.Processor, error) {
		return headrace.Processor{Process: process}, nil
	})
}

func main() {}
