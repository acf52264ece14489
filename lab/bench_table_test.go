package lab_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"amberlab/vmm"
	"amberlab/vmm/stopwatch"
)

// percentile is by nearest rank, so the 99th of under 100 samples is the largest.
func (s samples) percentile(percent int) time.Duration {
	return slices.Sorted(slices.Values(s))[(len(s)*percent+99)/100-1]
}

func (s samples) cells() string {
	return fmt.Sprintf("%.1f\t%.1f", s.percentile(50).Seconds()*1000, s.percentile(99).Seconds()*1000)
}

// timed adds how long f takes.
func (s *samples) timed(f func()) {
	began := time.Now()
	f()
	*s = append(*s, time.Since(began))
}

// table is BenchmarkSpeed's result.
type table struct{ times, sizes, profiles []string }

// verdict fails the benchmark if a figure is over a target that is not 0.
func verdict(b *testing.B, what string, figure, target float64) string {
	if target == 0 {
		return "report\t"
	} else if figure <= target {
		return fmt.Sprintf("%g\tmet", target)
	}
	b.Errorf("%s: %.2f, and the target is %g", what, figure, target)
	return fmt.Sprintf("%g\tMISSED", target)
}

// compare adds a row, whose target is for the ratio of the medians.
func (t *table) compare(b *testing.B, measure string, ours samples, against string, theirs samples, target float64) {
	ratio := func(percent int) float64 {
		return ours.percentile(percent).Seconds() / theirs.percentile(percent).Seconds()
	}
	t.times = append(t.times, fmt.Sprintf("%s\t%s\t%s\t%s\t%.2f\t%.2f\t%s", measure, ours.cells(), against, theirs.cells(), ratio(50), ratio(99),
		verdict(b, measure+" against "+against, ratio(50), target)))
}

func (t *table) alone(measure string, ours samples) {
	t.times = append(t.times, measure+"\t"+ours.cells()+strings.Repeat("\t", 7))
}

func (t *table) size(b *testing.B, measure string, figure, target float64) {
	t.sizes = append(t.sizes, fmt.Sprintf("%s\t%.2f\t%s", measure, figure, verdict(b, measure, figure, target)))
}

// profile gathers the stages of many trials.
type profile struct {
	names []string
	took  map[string]samples
}

// add returns the stages' sum.
func (p *profile) add(stages []stopwatch.Stage) (sum time.Duration) {
	if p.took == nil {
		p.took = map[string]samples{}
	}
	for _, stage := range stages {
		if p.took[stage.Name] == nil {
			p.names = append(p.names, stage.Name)
		}
		p.took[stage.Name] = append(p.took[stage.Name], stage.Took)
		sum += stage.Took
	}
	return sum
}

func (t *table) profile(of string, p profile) {
	for _, name := range p.names {
		t.profiles = append(t.profiles, of+"\t"+name+"\t"+p.took[name].cells())
	}
}

func (t *table) print(on vmm.Identity, rounds int) {
	how := "on KVM"
	if on.Accelerator != vmm.AccelKVM {
		how = "EMULATED"
	} else if strings.Contains(on.CPU, "QEMU TCG") {
		how = "on the KVM of an EMULATED host"
	}
	fmt.Printf("\n%s %s, %s; %s; %d rounds; times in ms; p99 of under 100 samples is the slowest\n", on.Name, on.Version, how, on.CPU, rounds)
	for _, part := range [][]string{
		append([]string{"measure\tp50\tp99\tagainst\tp50\tp99\tratio\tat p99\ttarget\t"}, t.times...),
		append([]string{"measure\tfigure\ttarget\t"}, t.sizes...),
		append([]string{"profile of\tstage\tp50\tp99"}, t.profiles...),
	} {
		if len(part) > 1 {
			w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintf(w, "\n%s\n", strings.Join(part, "\n"))
			_ = w.Flush()
		}
	}
}
