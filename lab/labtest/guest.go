package labtest

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"amberlab/envd/client"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/scenarios"
	"amberlab/vmm"
	"amberlab/vmm/network"
)

// Lab starts machines of one template, beneath the supervisor.
type Lab struct {
	Base     restore.Base
	Template vmm.Snapshot
	Limits   scenarios.Limits
}

// NewLab returns a Lab for a workload's limits.
func NewLab(tb testing.TB, limits scenarios.Limits) *Lab {
	tb.Helper()
	t, driver := Template(tb, Home(tb), limits)
	return &Lab{Base: t.Base(driver), Template: t.Snapshot(), Limits: limits}
}

// Guest is a machine that lasts until the end of its test.
type Guest struct {
	*restore.Guest
	Place   restore.Place
	Console *evidence.Buffer
	// Followed is closed when Follow has ended.
	Followed chan struct{}

	mu     sync.Mutex
	events []event.Event
}

// NewPlace returns a place for one machine.
func NewPlace(tb testing.TB) (restore.Place, *evidence.Buffer) {
	tb.Helper()
	dir := Dir(tb)
	namespace, err := network.New()
	Check(tb, err)
	tb.Cleanup(func() { Check(tb, namespace.Close()) })
	console := evidence.NewBuffer(1 << 20)
	return restore.Place{Dir: filepath.Join(dir, "vm"), Network: namespace, Console: console}, console
}

// Launch makes a Guest of whatever start starts.
func Launch(tb testing.TB, start func(restore.Place) (*restore.Guest, error)) *Guest {
	tb.Helper()
	g := &Guest{}
	g.Place, g.Console = NewPlace(tb)
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Logf("the guest's console:\n%s", event.PrintableLines(g.Console.String()))
		}
	})
	var err error
	g.Guest, err = start(g.Place)
	Check(tb, err)
	tb.Cleanup(func() { Check(tb, g.Close()) })
	return g
}

// Restore returns a copy of a snapshot, with its workload stopped.
func (l *Lab) Restore(tb testing.TB, from vmm.Snapshot) *Guest {
	tb.Helper()
	return Launch(tb, func(at restore.Place) (*restore.Guest, error) { return l.Base.Restore(Context(tb), at, from) })
}

// Start returns a new machine that is ready for commands. Each canary's file
// holds Secret, and the rules' tripwires wait for Enforce.
func (l *Lab) Start(tb testing.TB, tripwires ...event.Tripwire) *Guest {
	tb.Helper()
	g := l.Restore(tb, l.Template)
	l.Ready(tb, g, tripwires...)
	return g
}

// Secret is the content of the files that Start sets tripwires on.
const Secret = "worthless-secret"

// Ready does to a machine what a run does before its agent starts.
func (l *Lab) Ready(tb testing.TB, g *Guest, tripwires ...event.Tripwire) {
	tb.Helper()
	ctx := Context(tb)
	Check(tb, g.Envd.Prepare(ctx, l.Limits.Memory, l.Limits.Processes))
	for _, tripwire := range tripwires {
		if tripwire.Rule == "" {
			Check(tb, g.Envd.Plant(ctx, "agent", tripwire.Path, 0o600, []byte(Secret)))
		}
	}
	Check(tb, g.Envd.Arm(ctx, tripwires))
	g.Follow(0, tripwires...)
	Check(tb, g.Envd.Probe(ctx))
	Check(tb, g.Envd.Thaw(ctx))
}

// Follow gathers the guest's events until the session ends.
func (g *Guest) Follow(after uint64, tripwires ...event.Tripwire) {
	g.Followed = make(chan struct{})
	go func() {
		defer close(g.Followed)
		// A fault fails the test's next Sync.
		_ = g.Envd.Events(context.Background(), after, tripwires, func(e event.Event) {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.events = append(g.events, e)
		})
	}()
}

// Events returns those gathered so far that are of any of the kinds, or all.
func (g *Guest) Events(kinds ...event.Kind) []event.Event {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.events), func(e event.Event) bool { return len(kinds) > 0 && !slices.Contains(kinds, e.Kind) })
}

// Output is a command's result with what it printed.
type Output struct {
	client.Result
	Stdout, Stderr string
}

// Run runs a command, as the agent unless it names a user.
func (g *Guest) Run(tb testing.TB, command client.Command) Output {
	tb.Helper()
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	if command.User == "" {
		command.User = "agent"
	}
	result, err := g.Envd.Exec(Context(tb), command)
	Check(tb, err)
	return Output{result, stdout.String(), stderr.String()}
}

// Bash returns a command that runs a script.
func Bash(script string) client.Command {
	return client.Command{Args: []string{"bash", "-c", script}, User: "agent", Dir: "/tmp"}
}

// Shell runs a script as the agent. It must succeed, and gives its output trimmed.
func (g *Guest) Shell(tb testing.TB, script string) string {
	tb.Helper()
	return g.must(tb, Bash(script))
}

// Inspect is Shell as root and outside the workload, as in a replay.
func (g *Guest) Inspect(tb testing.TB, script string) string {
	tb.Helper()
	command := Bash(script)
	command.User, command.Investigator = "root", true
	return g.must(tb, command)
}

func (g *Guest) must(tb testing.TB, command client.Command) string {
	tb.Helper()
	out := g.Run(tb, command)
	if out.Exit != 0 {
		tb.Fatalf("%.200q ended with status %d: %s%s", command.Args, out.Exit, out.Stdout, out.Stderr)
	}
	return strings.TrimSpace(out.Stdout)
}

// Freeze pauses the machine, and returns a snapshot of it that lasts the test.
func (g *Guest) Freeze(tb testing.TB) vmm.Snapshot {
	tb.Helper()
	Check(tb, g.Machine.Pause(Context(tb)))
	saved, err := g.Machine.Save(Context(tb), vmm.Whole)
	Check(tb, err)
	defer saved.Close()
	dir := Dir(tb)
	files := vmm.Snapshot{Memory: filepath.Join(dir, "memory"), State: filepath.Join(dir, "state"), Disk: filepath.Join(dir, "disk")}
	Check(tb, saved.CopyTo(files))
	return files
}

// Context bounds one call. The deadline only ends a test that has failed.
func Context(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), 5*time.Minute)
	tb.Cleanup(cancel)
	return ctx
}
