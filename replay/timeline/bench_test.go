package timeline

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// BenchmarkTimelineMemory opens the default timeline of runs that were frozen at
// their last event. The middle one fills every table. The largest needs 4 GB of disk.
func BenchmarkTimelineMemory(b *testing.B) {
	var small, middle float64
	for _, events := range []int{10_000, 1_000_000, 10_000_000} {
		b.Run(strconv.Itoa(events), func(b *testing.B) {
			run := busyRun(b, events)
			var peak float64
			var took time.Duration
			for b.Loop() {
				start := time.Now()
				peak = peakMiB(b, func() {
					if t, err := Write(b.Context(), io.Discard, run, Filter{}); err != nil || !t.Chain || t.Events < uint64(events) {
						b.Fatalf("got %+v: %v", t, err)
					}
				})
				took = time.Since(start)
			}
			switch {
			case small == 0:
				small = peak
			case middle == 0:
				middle = peak
			case peak > 1.5*middle:
				b.Errorf("ten times the events took %.1f times the memory", peak/middle)
			}
			b.ReportMetric(peak, "peak-MiB")
			b.ReportMetric(peak/small, "x-small")
			b.ReportMetric(float64(events)/took.Seconds(), "events/s")
		})
	}
}

// busyRun fills every table that a timeline keeps: each of its processes has a
// file and a flow of its own, reads the last one's file, and never ends.
func busyRun(b *testing.B, events int) evidence.Folder {
	run := evidence.Folder(b.TempDir())
	w, err := journal.Create(run.Path(evidence.JournalFile))
	must(b, err)
	s, result := &script{}, evidence.NewResult(run)
	flush := func() {
		for i := range s.events {
			must(b, w.Append(&s.events[i]))
			result.Add(&s.events[i])
		}
		s.events = s.events[:0]
	}
	shell := s.begin("work")
	for n := 0; w.Position().Seq < uint64(events); n++ {
		p := s.start(shell, "tool")
		s.do(p, event.KindOpen, fmt.Sprint("/tmp/", n-1))
		s.do(p, event.KindWrite, fmt.Sprint("/tmp/", n))
		s.post(p, "a.test")
		flush()
	}
	s.find(event.ActionFreeze, w.Position().Seq)
	flush()
	must(b, w.Close())
	must(b, run.Seal(result, w.Position()))
	return run
}

// peakMiB returns the most memory that the process had resident during work.
func peakMiB(b *testing.B, work func()) float64 {
	debug.FreeOSMemory()
	if err := os.WriteFile("/proc/self/clear_refs", []byte("5"), 0); err != nil {
		b.Skip("needs Linux's /proc/self/clear_refs:", err)
	}
	work()
	status, err := os.ReadFile("/proc/self/status")
	must(b, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	must(b, err)
	return kib / 1024
}
