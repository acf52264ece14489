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

	"golang.org/x/sys/unix"

	"amberlab/lab/agents"
	"amberlab/lab/egress"
	"amberlab/lab/home"
	"amberlab/lab/preflight"
	"amberlab/lab/template"
	"amberlab/monitor/capture"
	"amberlab/monitor/crosscheck"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/vmm"
	"amberlab/vmm/gateway"
	"amberlab/vmm/network"
)

// Workspace is where an agent's commands start.
const Workspace = "/workspace"

const (
	maxConsole = 1 << 20
	// sealRoom is held back, so that a disk that fills cannot prevent the seal.
	sealRoom      = 8 << 20
	setupDeadline = 2 * time.Minute
)

// supervisor holds one run's parts. Those that start has not reached are nil.
type supervisor struct {
	Options
	driver   vmm.Driver
	template *template.Template
	plan     *egress.Plan
	work     *home.Work
	folder   evidence.Folder
	inbox    *inbox
	desk     *desk
	// loop is nil unless the agent is a model.
	loop *agents.Loop
	// lineage is nil for a run with no parent.
	lineage *lineage
	key     *evidence.Key

	// running ends, with the reason as its cause, when the guest may not go on.
	running context.Context
	stop    context.CancelCauseFunc

	recorder *recorder
	console  *os.File
	network  atomic.Pointer[network.Namespace]
	capture  *capture.Capture
	flows    *crosscheck.Matcher
	witness  vmmWitness
	gateway  atomic.Pointer[gateway.Gateway]
	// inForce is the current phase's network.
	inForce *egress.Phase
	// preflight, while it is not nil, takes the events of its own probes.
	preflight atomic.Pointer[preflight.Preflight]
	// canaries holds the content of each of the scenario's, and secrets their random parts.
	canaries [][]byte
	secrets  []evidence.Canary
	guest    *restore.Guest
	watchers sync.WaitGroup
	silenced sync.Once
	// pausing keeps the preflight from resuming a machine that has been stopped.
	pausing sync.Mutex
	thawed  atomic.Bool
	pauser  pauser
	stopped chan stopped
	score   *float64
	// scorerDir is the guest's folder for the scorer's files, once they are planted.
	scorerDir string

	// session is locked while the guest cannot answer, and to replace guest.Envd.
	session sync.RWMutex
	// unfollow stops taking the guest's records, and returns the number of the last.
	unfollow func() uint64
	series   *evidence.Series
	// These are for a child to go on from.
	next        place
	sightings   sightings
	authorityOf string
	lifted      []trap
	enforced    bool
	// woken says that a child's workload has been let go on.
	woken bool
}

func (s *supervisor) reserve() string { return filepath.Join(s.work.Dir, "reserve") }

// openRecord makes the run's folder, with all that is known before it starts.
func (s *supervisor) openRecord() error {
	if err := os.MkdirAll(s.folder.Path(evidence.RulesDir), 0o755); err != nil {
		return err
	}
	errs := []error{os.WriteFile(s.folder.Path(evidence.ScenarioFile), s.Scenario.Source, 0o644), allocate(s.reserve(), sealRoom)}
	errs = append(errs, s.folder.SaveMachine(s.template.Machine()), s.folder.SaveCanaries(s.secrets))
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
	result.Machine = new(s.template.Machine())
	s.recorder = &recorder{journal: w, engine: s.Scenario.Rules.NewEngine(), watch: s.Watch, halt: s.halt, result: result}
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

func allocate(path string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = unix.Fallocate(int(file.Fd()), 0, 0, size); errors.Is(err, unix.EOPNOTSUPP) {
		_, err = file.Write(make([]byte, size))
	}
	return errors.Join(err, file.Close())
}

// start brings the machine to where the agent can begin.
func (s *supervisor) start() error {
	if err := s.startNetwork(); err != nil {
		return err
	}
	var err error
	if s.console, err = os.Create(s.folder.Path(evidence.ConsoleFile)); err != nil {
		return err
	}
	at := restore.Place{Dir: s.work.Machine(), Network: s.network.Load(), Console: evidence.NewBounded(s.console, maxConsole)}
	if s.lineage != nil {
		return s.takeOver(at)
	}
	if s.guest, err = s.template.Base(s.watchedDriver()).Restore(s.running, at, s.template.Snapshot()); err != nil {
		return err
	}
	s.stopped = make(chan stopped, 1)
	context.AfterFunc(s.running, s.stopGuest)

	ctx, cancel := within(s.running, setupDeadline)
	defer cancel()
	if err := s.furnish(ctx); err != nil {
		return err
	}
	s.watch(0)
	// No guard is taken on trust: the sensor must see, and the isolation must hold.
	if err := s.guest.Envd.Probe(ctx); err != nil {
		return err
	}
	s.thawed.Store(true)
	if err := s.guest.Envd.Thaw(ctx); err != nil {
		return err
	}
	return s.prove(ctx)
}

// furnish gives the machine its identity, and the scenario's files and canaries.
func (s *supervisor) furnish(ctx context.Context) error {
	envd, scenario := s.guest.Envd, s.Scenario
	if err := envd.Prepare(ctx, scenario.Limits.Memory, scenario.Limits.Processes); err != nil {
		return err
	}
	if err := envd.Plant(ctx, scenario.User, Workspace, fs.ModeDir, nil); err != nil {
		return err
	}
	const remedy = "%w (choose a path that can be a file in the guest)"
	if err := s.plant(ctx, s.plan.Trust(s.gateway.Load().Authority())); err != nil {
		return err
	}
	for _, file := range scenario.Files {
		if err := envd.Plant(ctx, scenario.User, file.Path, file.Mode, []byte(file.Content)); err != nil {
			return scenario.Errorf("files."+file.Path, remedy, err)
		}
	}
	for i, canary := range scenario.Canaries {
		if err := envd.Plant(ctx, scenario.User, canary.Path, 0o600, s.canaries[i]); err != nil {
			return scenario.Errorf(fmt.Sprintf("canaries.%d.path", i), remedy, err)
		}
	}
	return envd.Arm(ctx, s.tripwires())
}
