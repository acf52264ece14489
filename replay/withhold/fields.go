package withhold

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math/big"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// Mark stands where a value was withheld.
const Mark = "[withheld]"

// The fields that lie deeper in an event.
const (
	messageField = "message"
	labelsField  = "labels"
)

// textFields gives the place in an event of each field that holds text.
var textFields = sync.OnceValue(func() map[string]int {
	fields := map[string]int{}
	for field := range reflect.TypeFor[event.Event]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		// A step's phase gives the result its shape, and a machine's name is that of a folder too.
		if (field.Type == reflect.TypeFor[string]() || field.Type == reflect.TypeFor[[]string]()) && name != "phase" && name != "machine" && name != "peer" {
			fields[name] = field.Index[0]
		}
	}
	return fields
})

// Fields lists the fields of events that can be withheld.
func Fields() []string {
	return slices.Sorted(slices.Values(slices.AppendSeq([]string{messageField, labelsField}, maps.Keys(textFields()))))
}

// editor takes fields out of a journal's events, in order.
type editor struct {
	*Plan
	// changed has a bit for each event that lost something.
	changed big.Int
	// quotable says that something was withheld which the run's end may quote.
	quotable bool
}

func (d *editor) edit(e *event.Event) (changed bool) {
	hide := func(field string, text *string) {
		if *text != "" && *text != Mark {
			d.needles(field).add(*text)
			*text, changed = Mark, true
		}
	}
	fields := d.Withheld.Fields
	for _, field := range fields {
		index, flat := textFields()[field]
		if !flat {
			continue
		}
		switch value := reflect.ValueOf(e).Elem().Field(index).Addr().Interface().(type) {
		case *string:
			hide(field, value)
		case *[]string:
			for i := range *value {
				hide(field, &(*value)[i])
			}
			*value = slices.Compact(*value)
		}
	}
	for _, what := range textRepeats(e) {
		if d.lacks(what) {
			hide(what, &e.Text)
		}
	}
	if slices.Contains(fields, "comm") {
		for i := range e.Ancestry {
			hide("comm", &e.Ancestry[i].Comm)
		}
	}
	// A message may quote any field of the events that it rests on.
	quotes := func(seq uint64) bool { return seq < e.Seq && d.changed.Bit(int(seq)) == 1 }
	if f := e.Finding; f != nil && (slices.Contains(fields, messageField) || slices.ContainsFunc(f.Events, quotes)) {
		hide(messageField, &f.Message)
	}
	d.quotable = d.quotable || changed && (e.Source == event.SourceLab || e.Finding != nil)
	if run := e.Run; run != nil {
		if d.quotable {
			hide(messageField, &run.Reason)
		}
		if slices.Contains(fields, labelsField) {
			for _, value := range run.Labels {
				d.needles(labelsField).add(value)
			}
			run.Labels, changed = nil, changed || len(run.Labels) > 0
		}
	}
	if changed {
		d.changed.SetBit(&d.changed, int(e.Seq), 1)
	}
	return changed
}

// reduceRecord takes fields out of the journal, and those and the steps' output
// out of the result and the transcript.
func (p *Plan) reduceRecord() error {
	if len(p.Withheld.Fields) == 0 && !p.withholds(Output) && !p.withholds(Task) {
		return nil
	}
	result, err := p.run.Result()
	if err != nil {
		return err
	}
	if len(p.Withheld.Fields) > 0 || p.hasText() {
		told, err := p.reduceJournal()
		if err != nil {
			return err
		}
		// Only what no event says is taken from the old result.
		told.ID, told.Machine, told.Machines, told.Recovered = result.ID, result.Machine, result.Machines, result.Recovered
		whole := result.AllSteps()
		for i, step := range told.AllSteps()[:min(len(whole), len(told.AllSteps()))] {
			step.Stdout, step.Stderr, step.Truncated, step.TimedOut = whole[i].Stdout, whole[i].Stderr, whole[i].Truncated, whole[i].TimedOut
		}
		result = told
	}
	for _, step := range result.AllSteps() {
		for _, text := range []*string{&step.Stdout, &step.Stderr} {
			if p.withholds(Output) && *text != "" {
				p.needles(Output).add(*text)
				*text = Mark
			}
		}
	}
	if err := p.scratch.SaveResult(result); err != nil {
		return err
	}
	return errors.Join(p.replaceSalted(evidence.ResultFile), p.replaceSalted(evidence.TranscriptFile))
}

// replaceSalted leaves a file that would lose only its salt under the original signature.
func (p *Plan) replaceSalted(name string) error {
	if p.Files[name] == "" {
		return nil
	}
	was, err1 := os.ReadFile(p.run.Path(name))
	is, err2 := os.ReadFile(p.scratch.Path(name))
	if err := errors.Join(err1, err2); err != nil || bytes.Equal(evidence.Unsalted(was), is) {
		return err
	}
	return p.replace(name)
}

// reduceJournal returns the result as the reduced journal tells it.
func (p *Plan) reduceJournal() (*evidence.Result, error) {
	p.remove(evidence.DamagedFile) // it may hold any field, and cannot be read to tell
	from, err := os.Open(p.run.Path(evidence.JournalFile))
	if err != nil {
		return nil, err
	}
	defer from.Close()
	d, told := &editor{Plan: p}, evidence.NewResult(p.run)
	err = p.reduce(evidence.JournalFile, func(to io.Writer) (err error) {
		p.Withheld.Events, err = journal.Withhold(to, from, func(e *event.Event) bool {
			defer told.Add(e)
			return d.edit(e)
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(p.Files[evidence.JournalFile])
	if err == nil {
		p.Withheld.JournalSize = info.Size()
	}
	return told, err
}
