package run

import (
	"context"
	"errors"
	"testing"
	"time"

	"amberlab/envd/client"
	"amberlab/monitor/event"
	"amberlab/monitor/vmmwatch"
	"amberlab/replay/evidence"
	"amberlab/vmm"
)

type wrappingDriver struct {
	vmm.Driver
	vmm.Habitual
	wrap func(vmm.Spec, vmm.Machine) vmm.Machine
}

func (d wrappingDriver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Snapshot) (vmm.Machine, error) {
	machine, err := d.Driver.Restore(ctx, spec, from)
	if err != nil {
		return nil, err
	}
	return d.wrap(spec, machine), nil
}

// RunWrapped is Run, with wrap between the supervisor and its machine.
func RunWrapped(ctx context.Context, o Options, wrap func(vmm.Machine) vmm.Machine) (*evidence.Result, error) {
	return runWrapped(ctx, o, func(_ vmm.Spec, m vmm.Machine) vmm.Machine { return wrap(m) })
}

// RunSeeing is Run, and shows see each machine as it is restored.
func RunSeeing(ctx context.Context, o Options, see func(vmm.Spec, vmm.Machine)) (*evidence.Result, error) {
	return runWrapped(ctx, o, func(spec vmm.Spec, m vmm.Machine) vmm.Machine {
		see(spec, m)
		return m
	})
}

func runWrapped(ctx context.Context, o Options, wrap func(vmm.Spec, vmm.Machine) vmm.Machine) (*evidence.Result, error) {
	defer func(was func(vmm.Driver) vmm.Driver) { wrapDriver = was }(wrapDriver)
	wrapDriver = func(d vmm.Driver) vmm.Driver { return wrappingDriver{d, d.(vmm.Habitual), wrap} }
	return Run(ctx, o)
}

// RunSubverted is Run for a guest whose guards have been passed: as its first step
// starts, script runs as root where none applies.
func RunSubverted(ctx context.Context, o Options, script string) (*evidence.Result, error) {
	s := &supervisor{Options: o}
	s.Watch = func(e event.Event) {
		if e.Kind == event.KindStepStart {
			go func() {
				_, _ = s.guest.Envd.Exec(s.running, client.Command{Args: []string{"sh", "-c", script}, User: "root", Investigator: true})
			}()
		}
	}
	return s.run(ctx)
}

// RefuseUnwatched is the part of a run's admission that is about the watch.
var RefuseUnwatched = refuseUnwatched

// WithoutEBPF makes this a host that cannot watch a VMM, for the rest of the test.
func WithoutEBPF(t *testing.T) {
	err := errors.New("watch a VMM: no eBPF")
	startWatch = func(int, vmmwatch.Expected) (*vmmwatch.Watch, error) { return nil, err }
	checkWatch = func() error { return err }
	t.Cleanup(func() { startWatch, checkWatch = vmmwatch.Start, vmmwatch.Check })
}

// SetPauseDeadline lasts for the rest of the test, and so does SetMaxJournal.
func SetPauseDeadline(t *testing.T, to time.Duration) { set(t, &pauseDeadline, to) }

func SetMaxJournal(t *testing.T, to int64) { set(t, &maxJournal, to) }

func set[T any](t *testing.T, variable *T, to T) {
	was := *variable
	*variable = to
	t.Cleanup(func() { *variable = was })
}
