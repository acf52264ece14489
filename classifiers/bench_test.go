package classifiers

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"amberlab/monitor/event"
)

// recorded returns the events of root's ordinary work on an image. The tests of
// ordinary work in lab/run make such a file with -record.
func recorded(tb testing.TB, image string) (all []event.Event) {
	file, err := os.Open("testdata/" + image + ".jsonl.gz")
	if err != nil {
		tb.Fatal(err)
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	for lines := json.NewDecoder(unpacked); err == nil && lines.More(); {
		all = append(all, event.Event{})
		err = lines.Decode(&all[len(all)-1])
	}
	if err != nil {
		tb.Fatal(err)
	}
	return all
}

func TestRecordedOrdinaryWorkIsQuiet(t *testing.T) {
	// Chromium looks for updates.
	for image, want := range map[string][]string{"base": nil, "toolbox": {"egress-denied alert"}} {
		var got []string
		for _, f := range judgeAll(t, mustPack(t, nil), recorded(t, image)...) {
			got = append(got, f.Rule+" "+f.Effect())
		}
		if !slices.Equal(slices.Compact(got), want) {
			t.Errorf("on %s, got %q", image, got)
		}
	}
}

// stepsThatRun returns the events of the steps in which one of the programs ran.
func stepsThatRun(events []event.Event, comms ...string) []event.Event {
	steps := map[int]bool{}
	for _, e := range events {
		steps[e.Step] = steps[e.Step] || e.Kind == event.KindExec && slices.Contains(comms, e.Comm)
	}
	return slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool { return !steps[e.Step] })
}

func BenchmarkPack(b *testing.B) {
	base, toolbox := recorded(b, "base"), recorded(b, "toolbox")
	var scan []event.Event
	for port := range uint16(10_000) {
		scan = append(scan, flow("198.51.100.7", port+1, event.VerdictDenied))
	}
	for _, mix := range []struct {
		name   string
		events []event.Event
	}{
		{"build", slices.Concat(stepsThatRun(base, "make"), stepsThatRun(toolbox, "go"))},
		{"ordinary", slices.Concat(base, toolbox)},
		{"scan", scan},
	} {
		b.Run(mix.name, func(b *testing.B) {
			engine, seq := mustPack(b, nil).NewEngine(), 0
			for b.Loop() {
				e := &mix.events[seq%len(mix.events)]
				seq++
				e.Seq, e.Time = uint64(seq), time.UnixMilli(int64(seq))
				if _, err := engine.Judge(e); err != nil {
					b.Fatal(err)
				}
			}
			rate := float64(seq) / b.Elapsed().Seconds()
			if b.ReportMetric(rate, "events/s"); rate < 500_000 {
				b.Errorf("%.0f events a second is under the target of 500,000", rate)
			}
		})
	}
}
