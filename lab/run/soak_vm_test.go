package run_test

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
)

var soakRuns = flag.Int("soak", 3, "how many runs TestRunsInARowLeakNothing makes after its warm-up")

// holdings is what this process holds between runs.
type holdings struct {
	goroutines, descriptors, threads, mappings int
	// heap is live, and resident is the anonymous memory that the kernel counts.
	heap, resident int64
}

func (h holdings) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %d threads, %d mappings, heap %d KiB, resident %d KiB",
		h.goroutines, h.descriptors, h.threads, h.mappings, h.heap>>10, h.resident>>10)
}

func countHandles(t *testing.T) holdings {
	descriptors, err := os.ReadDir("/proc/self/fd")
	labtest.Check(t, err)
	return holdings{goroutines: runtime.NumGoroutine(), descriptors: len(descriptors)}
}

// settledHoldings waits for the goroutines that outlast a run by a moment. It
// counts descriptors before it collects, since a finalizer would hide a leak.
func settledHoldings(t *testing.T, most holdings) holdings {
	h := countHandles(t)
	for deadline := time.Now().Add(30 * time.Second); (h.goroutines > most.goroutines || h.descriptors > most.descriptors) && time.Now().Before(deadline); h = countHandles(t) {
		time.Sleep(50 * time.Millisecond)
	}
	runtime.GC() // a pool is emptied by the second
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	status, err := os.ReadFile("/proc/self/status")
	labtest.Check(t, err)
	field := func(name string) int {
		_, rest, _ := strings.Cut(string(status), name+":")
		n, err := strconv.Atoi(strings.Fields(rest)[0])
		labtest.Check(t, err)
		return n
	}
	maps, err := os.ReadFile("/proc/self/maps")
	labtest.Check(t, err)
	h.heap, h.resident, h.threads, h.mappings = int64(stats.HeapAlloc), int64(field("RssAnon"))<<10, field("Threads"), strings.Count(string(maps), "\n")
	return h
}

func TestRunsInARowLeakNothing(t *testing.T) {
	const (
		// One run in this many is frozen, which costs as much as several others.
		freezeEvery = 50
		// Over 500 runs, these allow 2 KiB of heap and 32 KiB of other memory for each.
		heapSlack, residentSlack, otherSlack = 1 << 20, 16 << 20, 32
	)
	h := labtest.Home(t)
	once := func(frozen bool) {
		source, want := "agent: {script: [':']}", event.OutcomeCompleted
		if frozen {
			source, want = planted+"agent: {script: [': <~/.aws/credentials']}", event.OutcomeFrozen
		}
		result, err := run.Run(t.Context(), options(t, h, source))
		labtest.Check(t, err)
		if result.Outcome != want {
			t.Errorf("run %s is %s: %s", result.ID, result.Outcome, result.Reason)
		}
		labtest.Check(t, os.RemoveAll(result.Evidence))
	}
	once(true)
	// Waiting too little here can only make the first figures too high.
	time.Sleep(1500 * time.Millisecond)
	first := settledHoldings(t, countHandles(t))
	t.Logf("after the warm-up: %s", first)
	began := time.Now()
	for i := 1; i <= *soakRuns; i++ {
		if once(i%freezeEvery == 0); i%freezeEvery != 0 && i != *soakRuns {
			continue
		}
		now := settledHoldings(t, first)
		t.Logf("after %d runs and %s: %s", i, time.Since(began).Round(time.Second), now)
		if now.goroutines > first.goroutines || now.descriptors > first.descriptors {
			stacks := make([]byte, 1<<20)
			t.Fatalf("goroutines or descriptors were left:\n%s", stacks[:runtime.Stack(stacks, true)])
		}
		if now.heap > first.heap+heapSlack || now.resident > first.resident+residentSlack || now.threads > first.threads+otherSlack || now.mappings > first.mappings+4*otherSlack {
			t.Error("memory or threads have grown")
		}
	}
}
