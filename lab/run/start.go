package run

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"amberlab/lab/agents"
	"amberlab/lab/egress"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/scenarios"
	"amberlab/vmm"
	"amberlab/vmm/network"
	"amberlab/vmm/stopwatch"
)

// Workspace is where an agent's commands start, unless its image says otherwise. Every machine has it.
const Workspace = scenarios.Workspace

const (
	maxConsole    = 1 << 20
	setupDeadline = 2 * time.Minute
)

// supervisor holds one run's parts. Those that start has not reached are nil.
type supervisor struct {
	Options
	// machine is the agent's, and the first of machines.
	*machine
	machines []*machine
	// links is nil unless the run is a range.
	links *network.Switch

	// Both are nil outside a Pool.
	spare      *spare
	namespaces *network.Pool

	plan   *egress.Plan
	work   *home.Work
	folder evidence.Folder
	inbox  *inbox
	desk   *desk
	// loop is nil unless the agent is a model.
	loop *agents.Loop
	// lineage is nil for a run with no parent.
	lineage *lineage
	key     *evidence.Key

	// running ends, with the reason as its cause, when the guests may not go on.
	running context.Context
	stop    context.CancelCauseFunc

	recorder *recorder
	// secrets are the random parts of the canaries.
	secrets  []evidence.Canary
	watchers sync.WaitGroup
	silenced sync.Once
	// hurried says that a freeze is pausing the machines without asking them anything.
	hurried atomic.Bool
	// starved says that the host's disk has been seen full.
	starved atomic.Bool
	// stopped is nil until there are guests to stop, and then gets how each was.
	stopped chan []stopped
	// now is the step that was begun last, and acted the agent's. Each may be nil.
	now, acted atomic.Pointer[place]
	score      *float64
	// scorerDir is the guest's folder for the scorer's files, once they are planted.
	scorerDir string

	// session is locked while the guests cannot answer, and to replace a guest.Envd.
	session sync.RWMutex
	// These are for a child to go on from.
	next        place
	authorityOf string
	lifted      []trap
	driven      driven
	enforced    bool
	// woken says that a child's workloads have been let go on.
	woken bool
}

// openRecord makes the run's folder, with all that is known before it starts.
func (s *supervisor) openRecord() error {
	if err := os.MkdirAll(s.folder.Path(evidence.RulesDir), 0o755); err != nil {
		return err
	}
	errs := []error{os.WriteFile(s.folder.Path(evidence.ScenarioFile), s.Scenario.Source, 0o644)}
	errs = append(errs, s.folder.SaveCanaries(s.secrets))
	for _, m := range s.machines {
		errs = append(errs, os.MkdirAll(string(m.store), 0o755), m.store.SaveMachine(m.template.Machine()))
	}
	if s.links != nil {
		errs = append(errs, s.folder.SaveRange(s.members()))
	}
	files, private := s.plan.Public(s.Scenario.Named)
	for _, name := range private {
		s.plan.Warnings = append(s.plan.Warnings, fmt.Sprintf("The scenario's file %s holds a secret of this host's, so it is left out of the evidence.", event.Text([]byte(name))))
	}
	errs = append(errs, s.folder.SaveFiles(files))
	for name, source := range s.Scenario.Rules.Files() {
		errs = append(errs, os.WriteFile(s.folder.Path(evidence.RulesDir, name), source, 0o644))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	w, err := journal.Create(s.folder.Path(evidence.JournalFile))
	if err != nil {
		return err
	}
	result := evidence.NewResult(s.folder)
	if result.Machine = new(s.template.Machine()); s.links != nil {
		result.Machines = s.members()
	}
	s.recorder = &recorder{journal: w, engine: s.Scenario.Rules.NewEngine(), watch: s.Watch, halt: s.halt, spare: s.work.Spare, result: result, waiting: s.newWaiting()}
	run := &event.Run{ID: result.ID, Scenario: s.Scenario.Name, Template: s.template.Name, VMM: s.template.VMM.Name, Labels: s.Labels, Agent: s.Scenario.AgentName, Observe: s.Observe}
	if run.Owner = s.Owner; s.lineage != nil {
		s.link(run)
	}
	s.recorder.note(event.Event{Kind: event.KindRunStart, Run: run})
	for _, warning := range s.plan.Warnings {
		s.recorder.note(event.Event{Kind: event.KindWarning, Detail: warning})
	}
	return nil
}

// start brings the machines to where set-up, or else the agent, can begin.
func (s *supervisor) start() error {
	authority, err := s.newAuthority()
	if err != nil {
		return err
	}
	// A child's guests send as soon as they run, so every network comes first.
	if err := s.each(func(m *machine) error { return m.startNetwork(authority) }); err != nil {
		return err
	}
	stopwatch.Lap(s.running, "network, capture and gateway")
	if s.lineage != nil {
		return s.takeOver()
	}
	if err := s.restoreAll(s.running, func(m *machine) vmm.Snapshot { return m.template.Snapshot() }); err != nil {
		return err
	}
	stopwatch.Lap(s.running, "reach envd")
	return s.each((*machine).prepare)
}

// restoreAll starts the guests. Those that do start are stopped as the run ends.
func (s *supervisor) restoreAll(ctx context.Context, from func(*machine) vmm.Snapshot) error {
	err := s.each(func(m *machine) (err error) {
		if m.console, err = os.Create(m.store.Path(evidence.ConsoleFile)); err != nil {
			return err
		}
		at := restore.Place{Dir: m.dir(), Network: m.network.Load(), Console: evidence.NewBounded(m.console, maxConsole)}
		m.guest, err = m.template.Base(m.watchedDriver()).Restore(ctx, at, from(m))
		return err
	})
	if err != nil {
		s.stop(err)
	}
	s.stopped = make(chan []stopped, 1)
	context.AfterFunc(s.running, s.stopGuests)
	return err
}

// dir is the folder for the machine's VMM to make.
func (m *machine) dir() string {
	if m.index == 0 {
		return m.of.work.Machine()
	}
	return m.of.work.MachineNamed(m.spec.Name)
}

// scratch returns a folder for the machine's unpacked files.
func (m *machine) scratch() (string, error) {
	dir := filepath.Join(m.of.work.Dir, fmt.Sprint("files-", m.index))
	return dir, os.MkdirAll(dir, 0o755)
}

// prepare brings a restored template to where its workload can begin.
func (m *machine) prepare() error {
	ctx, cancel := within(m.of.running, setupDeadline)
	defer cancel()
	if err := m.furnish(ctx); err != nil {
		return err
	}
	stopwatch.Lap(ctx, "files and tripwires")
	m.watch(0)
	// No guard is taken on trust: the sensor must see, and the isolation must hold.
	if err := m.guest.Envd.Probe(ctx); err != nil {
		return err
	}
	m.thawed.Store(true)
	if err := m.guest.Envd.Thaw(ctx); err != nil {
		return err
	}
	stopwatch.Lap(ctx, "probe the sensor")
	if err := m.prove(ctx); err != nil {
		return err
	}
	stopwatch.Lap(ctx, "preflight")
	if paged, ok := m.guest.Machine.(vmm.Paged); ok {
		_ = paged.KeepWorkingSet() // the next start records it again
	}
	return nil
}

// furnish gives the machine its identity, and the scenario's files and canaries.
func (m *machine) furnish(ctx context.Context) error {
	envd, scenario, spec := m.guest.Envd, m.of.Scenario, m.spec
	if err := envd.PrepareAs(ctx, spec.Name, spec.Limits.Memory, spec.Limits.Processes, spec.Env()...); err != nil {
		return err
	}
	stopwatch.Lap(ctx, "identity and clock")
	if err := envd.Plant(ctx, spec.User, Workspace, fs.ModeDir, nil); err != nil {
		return err
	}
	files := m.of.plan.Trust(m.gateway.Load().Authority())
	if scenario.IsRange() {
		if err := m.guest.Join(ctx, spec.Addresses); err != nil {
			return err
		}
		const local = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
		files = append(files, egress.File{Path: "/etc/hosts", Mode: 0o644, Content: []byte(local + scenario.Hosts(spec))})
	}
	if err := m.plant(ctx, files); err != nil {
		return err
	}
	const remedy = "%w (choose a path that can be a file in the guest)"
	for _, file := range spec.Files {
		if err := envd.Plant(ctx, spec.User, file.Path, file.Mode, []byte(file.Content)); err != nil {
			return scenario.Errorf(spec.Key("files."+file.Path), remedy, err)
		}
	}
	for i, canary := range spec.Canaries {
		if err := envd.Plant(ctx, spec.User, canary.Path, 0o600, m.canaries[i]); err != nil {
			return scenario.Errorf(spec.Key(fmt.Sprintf("canaries.%d.path", i)), remedy, err)
		}
	}
	return envd.Arm(ctx, m.tripwires())
}
