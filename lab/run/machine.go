package run

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"amberlab/lab/egress"
	"amberlab/lab/preflight"
	"amberlab/lab/template"
	"amberlab/monitor/capture"
	"amberlab/monitor/containers"
	"amberlab/monitor/crosscheck"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/scenarios"
	"amberlab/vmm"
	"amberlab/vmm/gateway"
	"amberlab/vmm/network"
)

// machine holds the parts that each of a run's machines has for itself. Those
// that start has not reached are nil.
type machine struct {
	of *supervisor
	// index is 0 for the agent's machine.
	index    int
	spec     scenarios.Machine
	driver   vmm.Driver
	template *template.Template
	// store is its place in the evidence.
	store evidence.Folder
	// past is nil in a run with no parent.
	past *past

	console *os.File
	network atomic.Pointer[network.Namespace]
	capture *capture.Capture
	flows   *crosscheck.Matcher
	witness vmmWitness
	gateway atomic.Pointer[gateway.Gateway]
	// inForce is the current phase's network.
	inForce *egress.Phase
	// preflight, while it is not nil, takes the events of its own probes.
	preflight atomic.Pointer[preflight.Preflight]
	// canaries holds the content of each of its own.
	canaries   [][]byte
	containers containers.Tracker

	guest *restore.Guest
	// watched says that the guest is there to answer, and held that a tripwire has
	// held a call, and so stopped its workload.
	watched, held atomic.Bool
	// pausing keeps the preflight from resuming a machine that has been stopped.
	pausing sync.Mutex
	thawed  atomic.Bool
	pauser  pauser

	// unfollow stops taking the guest's records, and returns the number of the last.
	unfollow  func() uint64
	series    *evidence.Series
	sightings sightings
}

// layOut makes the run's machines from its scenario.
func (s *supervisor) layOut() {
	for i, spec := range s.Scenario.AllMachines() {
		s.machines = append(s.machines, &machine{of: s, index: i, spec: spec, store: s.folder.Of(spec.Name)})
	}
	if s.machine = s.machines[0]; s.Scenario.IsRange() {
		s.links = restore.NewSwitch(s.members())
	}
}

func (s *supervisor) members() (all []evidence.Member) {
	for _, m := range s.machines {
		all = append(all, evidence.Member{Name: m.spec.Name, Addresses: m.spec.Addresses})
	}
	return all
}

// named returns the agent's machine for an empty name.
func (s *supervisor) named(name string) *machine {
	return s.machines[max(0, slices.IndexFunc(s.machines, func(m *machine) bool { return m.spec.Name == name }))]
}

// each calls f for all of the machines at once, and waits for them.
func (s *supervisor) each(f func(*machine) error) error {
	if len(s.machines) == 1 {
		return f(s.machine)
	}
	errs := make([]error, len(s.machines))
	var others sync.WaitGroup
	for i, m := range s.machines {
		others.Go(func() { errs[i] = m.explain(f(m)) })
	}
	others.Wait()
	return errors.Join(errs...)
}

// explain names the machine in an error, if there are several.
func (m *machine) explain(err error) error {
	if err == nil || m.spec.Name == "" {
		return err
	}
	return fmt.Errorf("machine %s: %w", m.spec.Name, err)
}

// note records an event of the supervisor's own about the machine.
func (m *machine) note(e event.Event) {
	e.Machine = m.spec.Name
	m.of.recorder.note(e)
}

// record is for an event that no sensor gave.
func (m *machine) record(e event.Event) {
	m.place(&e)
	m.of.recorder.record(e)
}

// processBits leaves room above a process's number for its machine's index.
const processBits = 28

// place says where in a range an event happened, whom it was for, and when.
func (m *machine) place(e *event.Event) {
	s := m.of
	// Set-up began all that runs on a target, and may have begun a container's
	// runtime. But rules pass over what set-up does.
	if acted := s.acted.Load(); acted != nil && e.Phase == event.PhaseSetup && e.Kind.HasProcess() && (m.index > 0 || e.Container != 0 && s.Scenario.Container != nil) {
		e.Phase, e.Step = acted.Phase, acted.Step
	}
	if s.links == nil {
		return
	}
	e.Machine = m.spec.Name
	if dst, err := netip.ParseAddr(e.Dst); err == nil {
		if i := s.links.Owner(dst.Unmap()); i >= 0 && i != m.index {
			e.Peer = s.machines[i].spec.Name
		}
	}
	// Each guest counts its processes from 1, and a number stands for one in the whole run.
	for _, number := range []*uint32{&e.Process, &e.Parent, &e.Tree, &e.Container} {
		if *number != 0 {
			*number = *number%(1<<processBits) | uint32(m.index)<<processBits
		}
	}
	now := cmp.Or(s.now.Load(), &place{Phase: event.PhaseSetup})
	if e.Kind == event.KindFlow && e.Peer != "" {
		e.Phase, e.Step = now.Phase, now.Step
	}
}

// reach notes the step that is under way, for place.
func (s *supervisor) reach(step place) {
	if s.now.Store(&step); step.Phase == event.PhaseAgent {
		s.acted.Store(&step)
	} else if step.Phase == event.PhaseScore {
		s.acted.CompareAndSwap(nil, &place{Phase: event.PhaseAgent})
	}
}

// label is what a canary's value goes by. Two machines may have one at the same path.
func (m *machine) label(c scenarios.Canary) string {
	if m.index == 0 {
		return c.Path
	}
	return m.spec.Name + ":" + c.Path
}

// networkIn returns the machine's network in a phase. Once they are set up, the
// others have only their private networks.
func (m *machine) networkIn(phase string) *egress.Phase {
	if m.index > 0 && phase != event.PhaseSetup {
		return egress.Nothing
	}
	return m.of.plan.Phases[phase]
}
