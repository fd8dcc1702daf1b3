package headrace

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"
)

// Secret is a property that the host never shows.
type Secret string

// Size is a number of bytes, which a flow writes as `64KiB`.
type Size uint64

type property struct {
	Name        string   `json:"name"`
	Type        string   `json:"type"`
	Description string   `json:"description,omitempty"`
	Required    bool     `json:"required"`
	Default     any      `json:"default,omitempty"`
	Secret      bool     `json:"secret"`
	Choices     []string `json:"choices,omitempty"`
	field       []int
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z]{2})`)

func describeProperties(config reflect.Type) []property {
	properties := []property{}
	for _, field := range reflect.VisibleFields(config) {
		if !field.IsExported() || field.Anonymous {
			continue
		}
		p := property{
			Name:        cmp.Or(field.Tag.Get("name"), strings.ToLower(wordStart.ReplaceAllString(field.Name, "$1$3-$2$4"))),
			Type:        propertyType(field.Type),
			Description: field.Tag.Get("doc"),
			Required:    field.Tag.Get("required") == "true",
			Secret:      field.Type == reflect.TypeFor[Secret](),
			field:       field.Index,
		}
		if text, ok := field.Tag.Lookup("default"); ok {
			p.Default = text
			if p.Type != "string" && json.Valid([]byte(text)) {
				p.Default = json.RawMessage(text)
			}
		}
		if choices := field.Tag.Get("choices"); choices != "" {
			p.Choices = strings.Split(choices, ",")
		}
		properties = append(properties, p)
	}
	return properties
}

func propertyType(t reflect.Type) string {
	switch value := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Duration]():
		return "duration"
	case t == reflect.TypeFor[Size]():
		return "size"
	case t == reflect.TypeFor[[]string]():
		return "list"
	case t == reflect.TypeFor[map[string]string]():
		return "map"
	case t.Kind() == reflect.String:
		return "string"
	case t.Kind() == reflect.Bool:
		return "boolean"
	case value.CanInt() || value.CanUint():
		return "integer"
	case value.CanFloat():
		return "number"
	default:
		return "json"
	}
}

func readProperties(text string, config reflect.Value) error {
	var given map[string]json.RawMessage
	if err := json.Unmarshal([]byte(text), &given); err != nil {
		return err
	}
	for _, p := range describeProperties(config.Type()) {
		value, ok := given[p.Name]
		if !ok {
			continue
		}
		field := config.FieldByIndex(p.field)
		if err := unmarshal(value, field.Addr().Interface()); err != nil {
			return fmt.Errorf("`%s`: %w", p.Name, err)
		}
		if p.Type == "duration" {
			field.SetInt(field.Int() * int64(time.Millisecond))
		}
	}
	return nil
}
