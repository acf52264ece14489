package lab_test

import (
	"context"
	"flag"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/drivers"
	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/labtest"
	"amberlab/lab/labtest/bare"
	"amberlab/lab/run"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/replay/restore"
	"amberlab/scenarios"
	"amberlab/vmm"
	"amberlab/vmm/firecracker"
	"amberlab/vmm/pager"
	"amberlab/vmm/stopwatch"
)

var speedRounds = flag.Int("rounds", 20, "how often BenchmarkSpeed takes each time")

// speed is what the parts of BenchmarkSpeed share.
type speed struct {
	table
	home     home.Home
	template *template.Template
	driver   vmm.Driver
}

// BenchmarkSpeed prints the table of starts, freezes and idle sandboxes, on the VMM
// that this host would use for a run. The sides of each ratio take turns.
func BenchmarkSpeed(b *testing.B) {
	const variable = "AMBERLAB_TEST_VMM"
	b.Setenv(variable, drivers.Choose(os.Getenv(variable)))
	s := &speed{home: labtest.Home(b)}
	s.template, s.driver = labtest.Template(b, s.home, scenarios.DefaultLimits())
	b.Run("start", s.start)
	if s.template.VMM.Name == firecracker.Name {
		b.Run("memory", s.memory)
	}
	b.Run("freeze", s.freeze)
	b.Run("pool", s.pool)
	b.Run("idle", s.idle)
	s.print(s.template.VMM, *speedRounds)
}

func shell(script string) client.Command {
	return client.Command{Args: []string{"/bin/bash", "-c", script}, User: scenarios.UserAgent}
}

// onBare takes the template through some commands on the bare VMM, whose namespace
// is made before the clock starts.
func (s *speed) onBare(b *testing.B, took *samples, script string) *bare.Machine {
	var m *bare.Machine
	ctx := labtest.Context(b)
	at, console := labtest.NewPlace(b)
	took.timed(func() {
		var err error
		if m, err = bare.Restore(ctx, s.home, s.template, s.driver, at); err != nil {
			b.Fatalf("%v\n%s", err, event.PrintableLines(console.String()))
		}
		if result, err := m.Envd.Exec(ctx, shell(script)); err != nil || result.Exit != 0 {
			b.Fatalf("on the bare VMM, %q gave status %d: %v", script, result.Exit, err)
		}
	})
	return m
}

// profiled makes a whole run, and returns its stages.
func (s *speed) profiled(b *testing.B, scenario *scenarios.Scenario, want event.Outcome, watch func(context.Context, event.Event)) []stopwatch.Stage {
	ctx, clock := stopwatch.Start(b.Context())
	result, err := run.Run(ctx, run.Options{Home: s.home, Scenario: scenario, VMM: labtest.VMM(), Progress: io.Discard, Watch: func(e event.Event) { watch(ctx, e) }})
	stopwatch.Lap(ctx, "seal")
	labtest.Check(b, err)
	if result.Outcome != want {
		b.Fatalf("the run was %s: %s", result.Outcome, result.Reason)
	}
	return clock.Stages()
}

// cut splits stages after the one of a name.
func cut(b *testing.B, stages []stopwatch.Stage, name string) (through, after []stopwatch.Stage) {
	i := slices.IndexFunc(stages, func(s stopwatch.Stage) bool { return s.Name == name })
	if i < 0 {
		b.Fatalf("there is no stage %q in %v", name, stages)
	}
	return stages[:i+1], stages[i+1:]
}

// toFirstCommand times a whole run from the request to its first step's judged end.
func (s *speed) toFirstCommand(b *testing.B, p *profile) time.Duration {
	scenario, err := scenarios.Parse("bench.yaml", []byte("name: bench\nagent: {script: ['true']}"))
	labtest.Check(b, err)
	stages, _ := cut(b, s.profiled(b, scenario, event.OutcomeCompleted, func(ctx context.Context, e event.Event) {
		switch e.Kind {
		case event.KindStepStart:
			stopwatch.Lap(ctx, "enter the agent's phase")
		case event.KindStepEnd:
			stopwatch.Lap(ctx, "first command")
		default:
		}
	}), "first command")
	return p.add(stages)
}

// memory sets Firecracker's two back ends against each other, with the preflight.
func (s *speed) memory(b *testing.B) {
	took, profiles := map[string]samples{}, map[string]*profile{firecracker.MemoryFile: {}, firecracker.MemoryPaged: {}}
	b.Setenv(firecracker.MemoryVariable, firecracker.MemoryPaged)
	labtest.Check(b, os.RemoveAll(s.template.Snapshot().WorkingSet))
	s.alone("a start that records the working set", samples{s.toFirstCommand(b, new(profile))})
	if pager.ReadSet(s.template.Snapshot().WorkingSet, s.template.Memory) == nil {
		b.Fatal("no working set was recorded")
	}
	for range *speedRounds {
		for backend, p := range profiles {
			b.Setenv(firecracker.MemoryVariable, backend)
			took[backend] = append(took[backend], s.toFirstCommand(b, p))
		}
	}
	s.compare(b, "a whole start on userfaultfd", took[firecracker.MemoryPaged], "the file mapping", took[firecracker.MemoryFile], 0)
	for backend, p := range profiles {
		s.profile("a start on "+backend, *p)
	}
}

func (s *speed) start(b *testing.B) {
	lab := &labtest.Lab{Base: s.template.Base(s.driver), Limits: scenarios.DefaultLimits()}
	blank := filepath.Join(labtest.Dir(b), "blank")
	labtest.Check(b, image.MakeScratchDisk(b.Context(), blank, lab.Limits.Disk, ""))
	var apart, whole, bares, boots samples
	var p profile
	for round := range *speedRounds {
		labtest.Check(b, s.onBare(b, &bares, "true").Close())
		whole = append(whole, s.toFirstCommand(b, &p))
		apart = append(apart, whole[round]-p.took["preflight"][round])
		// A boot takes as long as several rounds.
		if round%4 == 0 {
			var g *labtest.Guest
			boots.timed(func() {
				g = labtest.Launch(b, func(at restore.Place) (*restore.Guest, error) { return lab.Base.Boot(b.Context(), at, blank) })
				lab.Ready(b, g)
				g.Shell(b, "true")
			})
			labtest.Check(b, g.Close())
		}
	}
	s.compare(b, "restore to first command", apart, "the bare VMM", bares, 1.25)
	s.compare(b, "restore to first command", apart, "cold boot", boots, 0.1)
	s.alone("its preflight, timed apart", p.took["preflight"])
	s.compare(b, "the two together", whole, "the bare VMM", bares, 0)
	s.profile("a start", p)
}

// freeze times an operator's order to freeze a guest that has written 16 MiB.
func (s *speed) freeze(b *testing.B) {
	const work = "head -c 16M /dev/urandom >/var/tmp/noise"
	scenario, err := scenarios.Parse("bench.yaml", []byte("name: bench\nagent: {script: ['"+work+"', sleep 120]}"))
	labtest.Check(b, err)
	var ours, seals, bares samples
	var p profile
	for range *speedRounds {
		m := s.onBare(b, new(samples), work)
		bares.timed(func() { labtest.Check(b, m.Save(labtest.Context(b))) })
		labtest.Check(b, m.Close())

		var id string
		_, stages := cut(b, s.profiled(b, scenario, event.OutcomeFrozen, func(ctx context.Context, e event.Event) {
			if e.Kind == event.KindRunStart {
				id = e.Run.ID
			} else if e.Kind == event.KindStepStart && e.Step == 2 {
				stopwatch.Lap(ctx, "order")
				if order, err := run.Freeze(s.home, id, run.Order{Operator: "bench"}); err != nil || order.Close() != nil {
					b.Errorf("order the freeze: %v", err)
				}
			}
		}), "order")
		stages, rest := cut(b, stages, "store the snapshot")
		ours, seals = append(ours, p.add(stages)), append(seals, new(profile).add(rest))
	}
	s.compare(b, "freeze to snapshot safe on disk", ours, "the bare VMM's snapshot", bares, 1.25)
	s.alone("last events and sealing, timed apart", seals)
	s.profile("a freeze", p)
}
