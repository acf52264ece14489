package run

import (
	"errors"
	"fmt"
	"sync"

	"amberlab/monitor/event"
	"amberlab/monitor/vmmwatch"
	"amberlab/replay/restore"
	"amberlab/scenarios"
	"amberlab/vmm"
)

// errAnomaly is why nothing is kept of a machine whose VMM has misbehaved.
var errAnomaly = errors.New("a VMM that may have been taken over is not asked for a snapshot")

// Tests replace these, to stand for a host that cannot watch, and to see what a VMM is asked.
var (
	startWatch, checkWatch = vmmwatch.Start, vmmwatch.Check
	wrapDriver             = func(d vmm.Driver) vmm.Driver { return d }
)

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

// watchedDriver has the run's VMM watched. Only a high-risk run insists on that.
func (m *machine) watchedDriver() vmm.Driver {
	return restore.WatchedDriver{Driver: wrapDriver(m.driver), Watch: func(pid int, expected vmmwatch.Expected) (err error) {
		if m.witness.watch, err = startWatch(pid, expected); err == nil || m.of.Scenario.Risk == scenarios.RiskHigh {
			return err
		}
		m.note(event.Event{Kind: event.KindWarning, Detail: fmt.Sprint("vmm-anomaly cannot fire on this host: ", err)})
		return nil
	}}
}

// misbehaved reports whether the VMM has. It waits for nothing.
func (m *machine) misbehaved() bool {
	_, found := m.witness.watch.Anomaly()
	return found
}

// reportAnomaly is misbehaved, and also ends the run and records why.
func (m *machine) reportAnomaly() bool {
	e, found := m.witness.watch.Anomaly()
	if found {
		m.of.halt(cutShort{errAnomaly})
		m.witness.reported.Do(func() { m.record(e) })
	}
	return found
}
