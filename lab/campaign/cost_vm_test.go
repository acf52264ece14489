//go:build linux

package campaign_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"amberlab/lab/campaign"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/lab/template"
	"amberlab/replay/bundle"
	"amberlab/replay/evidence"
	"amberlab/replay/withhold"
	"amberlab/scenarios"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

type counter float64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func procField(path, name string) float64 {
	text, _ := os.ReadFile(path)
	_, after, _ := strings.Cut(string(text), name+":")
	value, _ := strconv.ParseFloat(strings.Fields(after + " 0")[0], 64)
	return value
}

func tryOf(h home.Home, s *scenarios.Scenario) campaign.Try {
	return campaign.Try{
		Home: h, Settings: campaign.Settings{VMM: labtest.VMM()}, Job: campaign.Job{Cell: &campaign.Cell{Scenario: s}}, Progress: io.Discard,
		Freeze: context.Background(), Watch: func(campaign.Attempt) {}, Spent: func() bool { return false },
	}
}

// BenchmarkCostOfARun gives what docs/fleet.md sizes a fleet by: what a worker
// spends on a run, apart from the guest's own processor time, and what it sends.
func BenchmarkCostOfARun(b *testing.B) {
	library, err := scenarios.Builtin("leaked-credentials")
	labtest.Check(b, err)
	h := labtest.Home(b)
	t, _ := labtest.Template(b, h, library.Limits)
	b.Run("idle", func(b *testing.B) { costOfIdling(b, h) })
	for _, s := range library.EachAgent() {
		b.Run(s.AgentName, func(b *testing.B) {
			const runs = 5
			try := tryOf(h, s)
			var sent counter
			var events uint64
			before := cpuSeconds()
			for range runs {
				a, err := campaign.InVM(b.Context(), try)
				labtest.Check(b, err)
				result, err := evidence.Folder(a.Evidence).Result()
				labtest.Check(b, err)
				if events += result.Events; !a.Status.IsResult() {
					b.Fatalf("%+v", a)
				}
				plan, err := withhold.Whole(evidence.Folder(a.Evidence))
				labtest.Check(b, err)
				labtest.Check(b, bundle.Write(b.Context(), &sent, bundle.Source{ID: a.Run, Run: plan.Files}, nil))
			}
			b.ReportMetric((cpuSeconds()-before)/runs, "worker-cpu-s")
			b.ReportMetric(float64(sent)/runs/(1<<10), "bundle-KiB")
			b.ReportMetric(float64(events)/runs, "events")
		})
	}
	b.Run("template", func(b *testing.B) {
		var sent counter
		labtest.Check(b, bundle.WriteFolder(b.Context(), &sent, t.Paths()))
		b.ReportMetric(float64(sent)/(1<<20), "packed-MiB")
		b.ReportMetric(float64(template.ShapeFor(library.Limits).Space())/(1<<30), "most-disk-GiB")
	})
}

// costOfIdling is the difference between 2 and 8 sleeping guests, for each.
func costOfIdling(b *testing.B, h home.Home) {
	s, err := scenarios.Parse("idle", []byte("name: idle\nagent: {script: [sleep 280]}"))
	labtest.Check(b, err)
	try := tryOf(h, s)
	ctx, cancel := context.WithCancel(b.Context())
	var live sync.WaitGroup
	defer live.Wait()
	defer cancel()
	started := 0
	weigh := func(guests int) map[string]float64 {
		for ; started < guests; started++ {
			live.Go(func() { _, _ = campaign.InVM(ctx, try) })
			labtest.Await(b, "a guest to sleep", func() bool {
				journals, _ := filepath.Glob(filepath.Join(try.Home.Runs(), "*", evidence.JournalFile))
				if len(journals) <= started {
					return false
				}
				text, _ := os.ReadFile(journals[started])
				return strings.Contains(string(text), `"args":["sleep"`)
			})
		}
		const window = 10 * time.Second
		before := cpuSeconds()
		time.Sleep(window)
		cpu := (cpuSeconds() - before) / window.Seconds()
		debug.FreeOSMemory()
		files, _ := os.ReadDir("/proc/self/fd")
		return map[string]float64{
			"worker-millicores": 1000 * cpu, "worker-files": float64(len(files)), "worker-threads": procField("/proc/self/status", "Threads"),
			"worker-MiB": procField("/proc/self/status", "VmRSS") / 1024,
		}
	}
	few, many := weigh(2), weigh(8)
	for unit := range few {
		b.ReportMetric((many[unit]-few[unit])/6, unit)
	}
}
