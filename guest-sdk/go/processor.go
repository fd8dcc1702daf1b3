// Package headrace is for writing a Headrace processor in Go: register a function that works on one record.
//
//	func init() {
//		headrace.Register(headrace.Info{Name: "shout"}, func(struct{}) (headrace.Processor, error) {
//			return headrace.Processor{Process: shout}, nil
//		})
//	}
//
//	func shout(record headrace.Record) error {
//		record.Emit(headrace.Success, bytes.ToUpper(record.Content()))
//		return nil
//	}
//
// Only an error from [Invalid] or [Transient] fails a record in an orderly way. Any other error, like a
// panic, is a trap: it is logged, and the host finds the record that caused it.
//
// A session and all that comes from it belong to one goroutine, and to one trigger.
package headrace

import (
	"encoding/json"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"time"
	_ "time/tzdata" // A guest has no files in which time.LoadLocation could find the zones.

	"headrace/internal/host"
)

// Success is the relationship that a processor has by default.
const Success = "success"

// Info describes a plugin to its users.
type Info struct {
	Name        string `json:"name"`
	Version     string `json:"version,omitempty"`
	Description string `json:"description,omitempty"`
}

// Processor is what a configured plugin does, and what it needs of its node.
type Processor struct {
	// Process makes the record's outputs: none drops it, several split it. An error fails this record alone.
	Process func(Record) error
	// Tick is called for each tick of the node's `every`.
	Tick func(Record) error
	// Trigger gets the whole session in place of those two, and settles or fails what it claims.
	// An error rolls the session back, and the host narrows the batch down to the record that caused it.
	Trigger func(*Session) error
	// OnTimer is called for each timer that is due, in order of time and key. It implies EventTime.
	// It makes its outputs and state writes on tick. After an error the whole tick is tried again.
	OnTimer func(tick Record, key string, at time.Time) error

	// Relationships is only [Success] by default.
	Relationships []string
	// Tombstones lets Process see tombstones. Otherwise they go to [Success] unchanged.
	Tombstones bool
	// Stateful gives the node [State].
	Stateful bool
	// Every and Batch apply unless the flow file has its own.
	Every time.Duration
	Batch Batch

	// Partitioned says that the result depends on equal keys meeting, so that a flow with several lanes
	// must give `partition-by`.
	Partitioned bool
	// EventTime says that every record needs an event time. It implies Stateful.
	EventTime bool
	// MarkLag is how far the outputs' times can be behind the node's mark. Later nodes get the mark less this.
	MarkLag time.Duration
	// Tables names the tables that it reads. A flow whose `allow.tables` lacks one is refused.
	Tables []string
	// Inputs is how many `from` entries the node must have, or 0 for any number.
	Inputs int
}

// Batch describes the groups in which a processor wants its records. A zero field sets no bound.
type Batch struct {
	Records int
	Bytes   Size
	Wait    time.Duration
	// By names the attribute that a group's records share.
	By string
}

// Register makes this program a plugin. Call it from an init function.
//
// The exported fields of the struct Config are its properties: MaxAge is `max-age` in a flow. A field
// can be a string, [Secret], bool, integer, float, [time.Duration], [Size], []string, map[string]string
// or, for JSON, anything else. It takes these tags:
//
//	doc:"..."        describes it
//	default:"1h"     as a flow would write it; JSON for a list, a map or JSON
//	required:"true"
//	choices:"a,b"
//	name:"other"     replaces its name
//
// configure is called once for each instance. Any error refuses the flow before a record is read.
func Register[Config any](info Info, configure func(Config) (Processor, error)) {
	slog.SetDefault(slog.New(newLogHandler()))
	host.Plugin = &plugin[Config]{info: info, configure: configure}
}

type plugin[Config any] struct {
	info      Info
	configure func(Config) (Processor, error)
	processor Processor
	// pending outlives the trigger, so that a steady flow allocates nothing for its outputs.
	pending pending
}

func (p *plugin[Config]) Describe() string {
	return toJSON(struct {
		Info
		Properties []property `json:"properties"`
	}{p.info, describeProperties(reflect.TypeFor[Config]())})
}

func (p *plugin[Config]) Configure(properties string) (string, error) {
	var config Config
	if err := readProperties(properties, reflect.ValueOf(&config).Elem()); err != nil {
		return "", err
	}
	processor, err := p.configure(config)
	if err != nil {
		return "", err
	}
	if processor.Process == nil && processor.Tick == nil && processor.Trigger == nil {
		return "", errors.New("the processor has no Process, Tick or Trigger function")
	}
	names := processor.Relationships
	passesTombstones := processor.Trigger == nil && !processor.Tombstones
	if names == nil || passesTombstones && !slices.Contains(names, Success) {
		names = append(slices.Clip(names), Success)
	}
	processor.EventTime = processor.EventTime || processor.OnTimer != nil
	p.processor, p.pending.relationships = processor, names

	type batch struct {
		Records int    `json:"records,omitzero"`
		Bytes   Size   `json:"bytes,omitzero"`
		Wait    uint64 `json:"wait,omitzero"`
		By      string `json:"by,omitzero"`
	}
	b := processor.Batch
	return toJSON(struct {
		Relationships []string `json:"relationships"`
		Stateful      bool     `json:"stateful"`
		Every         uint64   `json:"every,omitzero"`
		Batch         batch    `json:"batch,omitzero"`
		Partitioned   bool     `json:"partitioned,omitzero"`
		EventTime     bool     `json:"event-time,omitzero"`
		MarkLag       uint64   `json:"mark-lag,omitzero"`
		Tables        []string `json:"tables,omitempty"`
		Inputs        int      `json:"inputs,omitzero"`
	}{
		names, processor.Stateful || processor.EventTime, millis(processor.Every),
		batch{b.Records, b.Bytes, millis(b.Wait), b.By},
		processor.Partitioned, processor.EventTime, millis(processor.MarkLag), processor.Tables, processor.Inputs,
	}), nil
}

func (p *plugin[Config]) OnTrigger(trigger host.Trigger) *host.Error {
	session := &Session{trigger: trigger, pending: &p.pending, granted: 1}
	defer session.end()
	work := p.processor.work
	if p.processor.EventTime {
		work = p.processor.workInEventTime
	}
	if err := work(session); err != nil {
		return typed(err, p.processor.Trigger)
	}
	if !session.rolledBack {
		session.flush()
	}
	return nil
}

func (p *Processor) work(session *Session) error {
	if p.Trigger != nil {
		return p.Trigger(session)
	}
	p.eachRecord(session)
	return nil
}

// workInEventTime works on the inputs before the first mark tick, and then fires its timers. Later inputs stay queued.
func (p *Processor) workInEventTime(session *Session) error {
	session.timers = &timers{session: session, onTimer: p.OnTimer}
	row := slices.IndexFunc(session.fetchContents().Marks, isMarkTick)
	if row < 0 {
		return p.work(session)
	}
	session.trigger.Count = uint32(row)
	if row > 0 {
		if err := p.work(session); err != nil || session.claimed < uint32(row) || session.timers.isOutOfBudget() {
			return err
		}
	}
	tick := session.claim()
	if err := session.timers.fire(tick); err == nil {
		tick.Settle()
	} else {
		tick.failIn(p.OnTimer, err)
	}
	return nil
}

func (p *Processor) eachRecord(session *Session) {
	if len(session.fetchContents().Marks) == 0 {
		session.ForEach(p.Process)
		return
	}
	for session.mayClaim() {
		switch record := session.claim(); {
		case record.IsTick():
			if p.Tick == nil {
				record.Settle()
			} else {
				record.run(p.Tick)
			}
		case record.IsTombstone() && !p.Tombstones:
			record.Transfer(Success)
			record.Settle()
		default:
			record.run(p.Process)
		}
	}
}

func toJSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// millis rounds up, because to the host a time of 0 can mean "never".
func millis(duration time.Duration) uint64 {
	if duration <= 0 {
		return 0
	}
	return uint64((duration-1)/time.Millisecond) + 1
}
