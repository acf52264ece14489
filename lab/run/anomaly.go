package run

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"amberlab/monitor/event"
	"amberlab/monitor/vmmwatch"
	"amberlab/scenarios"
	"amberlab/vmm"
)

// errAnomaly is why nothing is kept of a machine whose VMM has misbehaved.
var errAnomaly = errors.New("a VMM that may have been taken over is not asked for a snapshot")

// Tests replace these, to stand for a host that cannot watch.
var startWatch, checkWatch = vmmwatch.Start, vmmwatch.Check

// vmmWitness is the host's watch on the VMM.
type vmmWitness struct {
	// watch is nil on a host that cannot load it.
	watch    *vmmwatch.Watch
	reported sync.Once
}

// refuseUnwatched keeps a high-risk scenario off a host that cannot watch its VMM.
func refuseUnwatched(s *scenarios.Scenario) error {
	if s.Risk != scenarios.RiskHigh {
		return nil
	}
	if err := checkWatch(); err != nil {
		return ScenarioError{s.Errorf("risk", "a high-risk scenario needs a host that can %w", err)}
	}
	return nil
}

// watchedDriver has each machine watched before its vCPUs first run.
type watchedDriver struct {
	vmm.Driver
	s *supervisor
}

func (d watchedDriver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Snapshot) (vmm.Machine, error) {
	machine, err := d.Driver.Restore(ctx, spec, from)
	if err != nil {
		return nil, err
	}
	var habits vmm.Habits
	if habitual, ok := d.Driver.(vmm.Habitual); ok {
		habits = habitual.Habits()
	}
	d.s.witness.watch, err = startWatch(machine.PID(), vmmwatch.Expected(habits))
	if err != nil && d.s.Scenario.Risk == scenarios.RiskHigh {
		return nil, errors.Join(err, machine.Close())
	} else if err != nil {
		d.s.recorder.note(event.Event{Kind: event.KindWarning, Detail: fmt.Sprint("vmm-anomaly cannot fire on this host: ", err)})
	}
	return machine, nil
}

// misbehaved reports whether the VMM has. It waits for nothing.
func (s *supervisor) misbehaved() bool {
	_, found := s.witness.watch.Anomaly()
	return found
}

// reportAnomaly is misbehaved, and also ends the run and records why.
func (s *supervisor) reportAnomaly() bool {
	e, found := s.witness.watch.Anomaly()
	if found {
		s.halt(cutShort{errAnomaly})
		s.witness.reported.Do(func() { s.recorder.record(e) })
	}
	return found
}
