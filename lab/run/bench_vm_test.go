package run_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/scenarios"
	"amberlab/vmm"
)

// timedMachine notes when it was last paused. It is not saved, which would take
// most of each trial.
type timedMachine struct {
	vmm.Machine
	paused time.Time
}

func (m *timedMachine) Pause(ctx context.Context) error {
	err := m.Machine.Pause(ctx)
	m.paused = time.Now()
	return err
}

func (m *timedMachine) Save(context.Context, string) (*vmm.Saved, error) {
	return nil, errors.ErrUnsupported
}

// BenchmarkFindingToPause has each of many whole runs send two packets. At the
// first, it times the VMM's bare pause call. The second is a finding that
// freezes, timed from the journal's stamp on that packet's event to stopped vCPUs.
func BenchmarkFindingToPause(b *testing.B) {
	for _, c := range []struct{ name, load string }{
		{"quiet", ":"},
		{"flood", "while :; do : </etc/passwd; done"},
	} {
		b.Run(c.name, func(b *testing.B) { findingToPause(b, c.load) })
	}
}

func findingToPause(b *testing.B, load string) {
	scenario, err := scenarios.Parse("bench.yaml", []byte(`
name: bench
limits: {time: 20s}
rules:
  actions: {egress-denied: freeze}
  exceptions: [{rule: egress-denied, when: event.dst_port == 7, reason: It starts the bare pause.}]
agent:
  script: |
    { `+load+`; } &
    exec 3<> <(:)
    for port in 7 9; do read -u3 -t 0.3; echo >/dev/udp/198.51.100.9/$port; done
    read -u3 -t 10`))
	labtest.Check(b, err)
	h := labtest.Home(b)
	var bare, frozen []time.Duration
	for b.Loop() {
		machine, took := &timedMachine{}, make(chan time.Duration, 1)
		var flowed time.Time
		o := run.Options{Home: h, Scenario: scenario, VMM: labtest.VMM(), Progress: io.Discard, Watch: func(e event.Event) {
			if e.Kind == event.KindFlow && e.DstPort == 9 {
				flowed = e.Time
			} else if e.Kind == event.KindFlow && e.DstPort == 7 {
				go func() {
					began := time.Now()
					err := machine.Machine.Pause(b.Context())
					took <- time.Since(began)
					if err := errors.Join(err, machine.Resume(b.Context())); err != nil {
						b.Error(err)
					}
				}()
			}
		}}
		result, err := run.RunWrapped(b.Context(), o, func(m vmm.Machine) vmm.Machine {
			machine.Machine = m
			return machine
		})
		labtest.Check(b, err)
		if f := result.Freezer(); f == nil || f.Rule != "egress-denied" || len(took) == 0 {
			b.Fatalf("the run was %s: %s", result.Outcome, result.Reason)
		}
		bare, frozen = append(bare, <-took), append(frozen, machine.paused.Sub(flowed))
	}
	b.ReportMetric(0, "ns/op")
	slices.Sort(bare)
	slices.Sort(frozen)
	for name, percent := range map[string]int{"p50": 50, "p99": 99} {
		rank := (len(bare)*percent+99)/100 - 1
		ratio := frozen[rank].Seconds() / bare[rank].Seconds()
		b.ReportMetric(bare[rank].Seconds()*1000, "bare-"+name+"-ms")
		b.ReportMetric(frozen[rank].Seconds()*1000, "freeze-"+name+"-ms")
		b.ReportMetric(ratio, "freeze/bare-"+name)
		if ratio > 3 {
			b.Errorf("at %s a freeze takes %s and a bare pause %s, and the target is 3 times", name, frozen[rank], bare[rank])
		}
	}
}
