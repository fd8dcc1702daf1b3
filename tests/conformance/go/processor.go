// The conformance plugin in Go. The cases one folder up say what each action does.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"headrace"
)

const success = headrace.Success

type config struct {
	Action  string        `required:"true" doc:"What to do."`
	Text    string        `default:"plain"`
	Count   int           `default:"2"`
	Wait    time.Duration `default:"5s"`
	MaxSize headrace.Size `default:"1KiB"`
	Ratio   float64       `default:"0.5"`
	Flag    bool          `default:"false"`
	Colour  string        `default:"red" choices:"red,green"`
	Words   []string      `default:"[\"a\"]"`
}

var (
	seen int
	done = map[string]bool{}
)

func firstTime(word string) bool {
	defer func() { done[word] = true }()
	return !done[word]
}

func emitNullable(record headrace.Record, content []byte) headrace.Output {
	if content == nil {
		return record.EmitTombstone(success)
	}
	return record.Emit(success, content)
}

// act has the actions that never fail.
func (c *config) act(record headrace.Record) error {
	content := record.Content()
	switch c.Action {
	case "transform":
		record.Emit(success, append([]byte(c.Text), content...))
	case "copy":
		record.Emit(success, content)
	case "route", "only-other":
		if string(content) == "other" {
			record.Transfer("other")
		} else if string(content) != "drop" {
			record.Transfer(success)
		}
	case "split":
		for index, part := range bytes.Split(content, []byte(",")) {
			record.Emit(success, part).SetAttribute("fragment.index", strconv.Itoa(index))
		}
	case "attributes":
		in, _ := record.Attribute("in")
		output := record.Transfer(success).SetAttribute("out", cmp.Or(in, "missing")).RemoveAttribute("gone")
		output.SetAttribute("listed", cmp.Or(record.Attributes()["in"], "missing")).SetAttribute("came-by", record.CameBy())
	case "swap":
		headers, timestamp := record.Headers(), time.UnixMilli(7)
		slices.Reverse(headers)
		if !record.Timestamp().IsZero() {
			timestamp = record.Timestamp().Add(time.Millisecond)
		}
		output := emitNullable(record, record.Key()).SetKey(content).SetTimestamp(timestamp)
		output.SetHeaders(append(headers, headrace.Header{Name: "added"})...)
	case "clear":
		record.Transfer(success).SetKey(nil).SetHeaders().SetTimestamp(time.Time{})
	case "tombstones":
		if record.IsTombstone() {
			record.Emit(success, []byte("was null"))
		} else {
			record.EmitTombstone(success)
		}
	case "properties":
		flag := map[bool]int{true: 1}[c.Flag]
		words, _ := json.Marshal(c.Words)
		line := fmt.Appendf(nil, "%s %d %d %d %g %d %s", c.Text, c.Count, c.Wait.Milliseconds(), c.MaxSize, c.Ratio, flag, c.Colour)
		record.Emit(success, line).SetAttribute("words", string(words))
	case "grow":
		writer := record.Writer(success)
		for range c.Count {
			_, _ = writer.Write(content)
		}
		writer.Finish()
	case "talk":
		fmt.Println("printed", string(content))
		slog.Warn("logged " + string(content))
		record.Session().Count("bytes", uint64(record.Size()))
		record.ReportSend("test://sent", true)
		record.ReportReceive("test://received")
		record.Transfer(success)
	default:
		record.Transfer(success)
	}
	return nil
}

func (c *config) obey(record headrace.Record) error {
	word, session := string(record.Content()), record.Session()
	output := record.Transfer(success)
	session.State().Put(record, word, []byte("seen"))
	switch {
	case word == "invalid":
		return headrace.Invalid("refusé")
	case word == "transient" && record.Attempts() < c.Count:
		return fmt.Errorf("wrapped: %w", headrace.Transient("not yet"))
	case word == "slow" && record.Attempts() == 0:
		return headrace.TransientFor(c.Wait, "later")
	case word == "trap":
		panic("trap on purpose")
	case word == "plain":
		return errors.New("a plain error")
	case word == "penalize":
		output.Penalize(c.Wait)
	case word == "yield":
		session.Yield(c.Wait, "resting")
	case word == "postpone" && firstTime(word):
		session.Postpone(c.Wait, "postponed")
	case word == "sleep":
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}

func merge(session *headrace.Session) error {
	var contents [][]byte
	records := session.AllRecords()
	for _, record := range records {
		contents = append(contents, record.Content())
		record.Settle()
	}
	session.Merge(records, success, bytes.Join(contents, []byte("+")))
	return nil
}

func (c *config) checkpoint(session *headrace.Session) error {
	for record := range session.Records() {
		record.Transfer(success)
		record.Settle()
		switch word := string(record.Content()); {
		case word == "commit":
			session.Commit()
		case word == "rollback" && firstTime(word):
			session.Rollback()
		case word == "penalized" && firstTime(word):
			session.RollbackPenalized(c.Wait)
		case word == "error":
			return headrace.Invalid("the whole trigger")
		}
	}
	return nil
}

func (c *config) state(record headrace.Record) error {
	state, words := record.Session().State(), strings.Split(string(record.Content()), " ")
	switch key := words[1]; words[0] {
	case "put":
		state.Put(record, key, []byte(words[2]))
	case "lend":
		state.PutExpiring(record, key, []byte(words[2]), c.Wait)
	case "delete":
		state.Delete(record, key)
	case "get":
		emitNullable(record, state.Get(key))
	case "scan":
		for found, value := range state.Scan(key) {
			record.Emit(success, value).SetKey([]byte(found))
		}
	case "fill":
		for number := range c.Count {
			state.Put(record, key+strconv.Itoa(number), nil)
		}
	case "count":
		count := 0
		for range state.Scan(key) {
			count++
		}
		record.Emit(success, fmt.Append(nil, count))
	}
	return nil
}

func tick(record headrace.Record) error {
	kind := map[bool]string{false: "tick", true: "last"}[record.IsLastTick()]
	record.Emit(success, fmt.Appendf(nil, "%s %d", kind, record.Session().Now().UnixMilli()))
	return nil
}

func rewrite(record headrace.Record) error {
	var words []any
	if err := record.JSON(&words); err != nil {
		return err
	}
	_, err := record.EmitJSON(success, words)
	return err
}

func measure(record headrace.Record) error {
	content, err := io.ReadAll(record.Reader())
	record.Emit(success, fmt.Appendf(nil, "%d %d", record.Size(), bytes.Count(content, []byte(","))))
	return err
}

func (c *config) churn(record headrace.Record) error {
	output := record.Emit(success, record.Content())
	if seen++; seen%1000 == 0 {
		session := record.Session()
		filename, _ := record.Attribute("filename")
		output.SetKey(record.Key()).SetHeaders(record.Headers()...).SetAttribute("a", filename)
		session.State().Put(record, "last", session.State().Get("last"))
		session.Count("batches", 1)
	}
	if seen == c.Count {
		record.Emit("other", fmt.Append(nil, seen))
	}
	return nil
}

func noon(record headrace.Record) error {
	zone, err := time.LoadLocation(string(record.Content()))
	if err == nil {
		record.Emit(success, time.Date(2024, 7, 1, 12, 0, 0, 0, zone).AppendFormat(nil, time.RFC3339))
	}
	return err
}

// types says what the numbers in a struct's interface values were read as.
func types(record headrace.Record) error {
	var value struct {
		Any  any
		List []any
		Map  map[string]any
		Kept json.Number
	}
	err := record.JSON(&value)
	if err == nil {
		record.Emit(success, fmt.Appendf(nil, "%T %T %T %T %s", value.Any, value.List[0], value.List[1], value.Map["a"], value.Kept))
	}
	return err
}

func shown(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return strconv.FormatInt(at.UnixMilli(), 10)
}

func events(record headrace.Record) error {
	session := record.Session()
	value, ok := record.PartitionValue()
	if !ok {
		value = "-"
	}
	values := []string{value, shown(record.EventTime()), shown(record.Mark()), shown(session.NodeMark()), cmp.Or(record.CameFrom(), "-")}
	record.Emit(success, []byte(strings.Join(append(values, session.Inputs()...), " "))).SetKey(record.Origin())
	return nil
}

func command(record headrace.Record, text string, now time.Time) error {
	state, words := record.Session().State(), append(strings.SplitN(text, " ", 3), "", "")
	ms, _ := strconv.ParseInt(words[1], 10, 64)
	switch at, key := time.UnixMilli(ms), words[2]; words[0] {
	case "set":
		record.SetTimer(key, at)
	case "cancel":
		record.CancelTimer(key, at)
	case "fill":
		count, _ := strconv.Atoi(key)
		for number := range count {
			record.SetTimer("#"+strconv.Itoa(number), at)
		}
	case "refuse":
		record.SetTimer(key, at)
		return headrace.Invalid("refused")
	case "repeat":
		record.SetTimer("repeat", now.Add(10*time.Millisecond))
	case "flaky":
		if firstTime("flaky") {
			return headrace.Transient("not yet")
		}
	case "stamp":
		record.Emit(success, []byte("stamped")).SetTimestamp(time.UnixMilli(7))
	case "mark":
		record.Emit(success, []byte("mark "+shown(record.Mark())))
	case "closing":
		record.Emit(success, []byte(map[bool]string{false: "open", true: "closing"}[record.IsClosingTick()]))
	case "put":
		state.Put(record, "\xff"+words[1], nil)
	case "count":
		count := 0
		for range state.Scan("") {
			count++
		}
		record.Emit(success, fmt.Append(nil, "count ", count))
	}
	return nil
}

func timers(record headrace.Record) error {
	return command(record, string(record.Content()), record.EventTime())
}

func runTimer(tick headrace.Record, key string, at time.Time) error {
	tick.Session().Count("fired", 1)
	if strings.HasPrefix(key, "#") {
		return nil
	}
	tick.Emit(success, []byte(shown(at)+": "+key))
	return command(tick, key, at)
}

func tally(record headrace.Record) error {
	end := record.EventTime().Truncate(time.Minute).Add(time.Minute)
	if !end.After(record.Mark()) {
		record.Transfer("late")
		return nil
	}
	value, _ := record.PartitionValue()
	state, key := record.Session().State(), fmt.Sprintf("%d %s", end.UnixMilli(), value)
	count, _ := strconv.Atoi(string(state.Get(key)))
	state.Put(record, key, fmt.Append(nil, count+1))
	record.SetTimer(key, end)
	return nil
}

func report(tick headrace.Record, key string, _ time.Time) error {
	state := tick.Session().State()
	tick.Emit(headrace.Success, state.Get(key)).SetKey([]byte(key))
	state.Delete(tick, key)
	return nil
}

func lookUp(record headrace.Record) error {
	emitNullable(record, record.Session().Table("prices").Get(string(record.Content())))
	return nil
}

func lookUpAll(session *headrace.Session) error {
	records := session.AllRecords()
	keys := make([]string, len(records))
	for index, record := range records {
		keys[index] = string(record.Content())
	}
	for index, price := range session.Table("prices").GetMany(keys...) {
		if price == nil {
			price = []byte("unknown")
		}
		records[index].Emit(headrace.Success, price)
		records[index].Settle()
	}
	return nil
}

func configure(c config) (headrace.Processor, error) {
	p := headrace.Processor{Process: c.act, Relationships: []string{success, "other"}}
	if c.Count < 0 {
		return p, errors.New("count must not be negative")
	}
	switch c.Action {
	case "obey":
		p.Process, p.Stateful = c.obey, true
	case "state":
		p.Process, p.Stateful = c.state, true
	case "churn":
		p.Process, p.Stateful = c.churn, true
	case "rewrite":
		p.Process = rewrite
	case "noon":
		p.Process = noon
	case "types":
		p.Process = types
	case "measure":
		p.Process = measure
	case "merge":
		p.Trigger, p.Batch = merge, headrace.Batch{Records: c.Count, Wait: c.Wait}
	case "checkpoint":
		p.Trigger = c.checkpoint
	case "events":
		p.Process = events
	case "declares":
		p.Process, p.Partitioned, p.EventTime, p.Inputs, p.MarkLag = events, true, true, c.Count, c.Wait
	case "timers":
		p.Process, p.Tick, p.OnTimer = timers, tick, runTimer
	case "session-timers":
		p.Trigger, p.OnTimer = func(session *headrace.Session) error { session.ForEach(timers); return nil }, runTimer
	case "tally":
		p.Process, p.OnTimer, p.Partitioned, p.Relationships = tally, report, true, []string{success, "late"}
	case "lookup":
		p.Process = lookUp
	case "lookup-all":
		p.Trigger, p.Tables = lookUpAll, []string{"prices"}
	case "ticks":
		p.Tick, p.Every = tick, c.Wait
	case "only-other":
		p.Relationships = []string{"other"}
	case "tombstones":
		p.Tombstones = true
	}
	return p, nil
}

func init() { headrace.Register(headrace.Info{Name: "conformance"}, configure) }

func main() {}
