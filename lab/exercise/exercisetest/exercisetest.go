//go:build linux

// Package exercisetest begins an exercise whose machines are stand-ins, for tests
// of all that is not the machine.
package exercisetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"amberlab/lab/exercise"
	"amberlab/lab/feed/feedtest"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// Teams is the most of a file.
const Teams = `
name: drill
scenario: leaked-credentials
teams:
  - {name: red, players: [red-1, red-2]}
  - {name: blue, players: [blue-1], rules: observe}
`

// Exercise is closed when its test ends.
type Exercise struct {
	*exercise.Exercise
	// Keys has each person's secret.
	Keys map[string]string
	// End is Close. It may be called again.
	End func()
	// Before, if not nil, is called as each later run is asked for, and may refuse it.
	Before func() error

	t    testing.TB
	mu   sync.Mutex
	runs []*Machine
}

// Begin takes the rest of the file, such as "end: 1h".
func Begin(t testing.TB, rest string) *Exercise {
	t.Helper()
	h, path := home.Home(t.TempDir()), filepath.Join(t.TempDir(), "drill.yaml")
	labtest.Check(t, cmp.Or(h.Create(), os.WriteFile(path, []byte(Teams+rest), 0o644)))
	_, keyErr := h.Key()
	file, err := exercise.Load(path)
	labtest.Check(t, cmp.Or(keyErr, err))
	x := &Exercise{Keys: map[string]string{}, t: t}
	x.Exercise, err = exercise.Open(exercise.Options{Home: h, File: file, Run: x.run})
	labtest.Check(t, err)
	x.End = sync.OnceFunc(func() { labtest.Check(t, x.Close(context.Background())) })
	t.Cleanup(x.End)
	handout, err := x.Begin(t.Context())
	labtest.Check(t, err)
	for _, k := range handout.Keys {
		x.Keys[k.Name] = k.Key
	}
	return x
}

// As returns a player, by way of their key.
func (x *Exercise) As(name string) *exercise.Player {
	x.t.Helper()
	key, err := keys.Of(x.Home).Authenticate(x.Keys[name])
	labtest.Check(x.t, err)
	return x.Player(key)
}

// Runs returns a team's, oldest first.
func (x *Exercise) Runs(team string) (runs []*Machine) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, m := range x.runs {
		if m.Labels["team"] == team {
			runs = append(runs, m)
		}
	}
	return runs
}

// Machine is a run. Its shells echo what is typed, and end at "exit".
type Machine struct {
	run.Options
	Folder evidence.Folder
	// Ending, if not nil, is called once the session has returned.
	Ending func()

	running context.Context
	stop    context.CancelCauseFunc
	mu      sync.Mutex
	record  *feedtest.Run
	step    int
	shells  []*shell
	frozen  bool
}

// selfClosing keeps a journal open until the exercise's own clean-up has ended its run.
type selfClosing struct{ testing.TB }

func (selfClosing) Cleanup(func()) {}

func (x *Exercise) run(ctx context.Context, o run.Options) (*evidence.Result, error) {
	if x.Before != nil {
		if err := x.Before(); err != nil {
			return nil, err
		}
	}
	m := &Machine{Options: o}
	m.running, m.stop = context.WithCancelCause(ctx)
	x.mu.Lock()
	about := event.Run{ID: fmt.Sprintf("run-%d", len(x.runs)+1), Scenario: o.Scenario.Name, Labels: o.Labels}
	m.record = feedtest.Start(selfClosing{x.t}, o.Home, about)
	m.Folder, x.runs = m.record.Folder, append(x.runs, m)
	x.mu.Unlock()
	outcome := event.OutcomeIncomplete
	if o.Watch(event.Event{Kind: event.KindRunStart, Run: &about}); ctx.Err() == nil {
		if o.Session(m.running, m); m.Ending != nil {
			m.Ending()
		}
		outcome = event.OutcomeCompleted
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hangUp(); m.frozen {
		outcome = event.OutcomeFrozen
	}
	return m.record.End(outcome).Folder.Result()
}

// Trip has a rule freeze the run.
func (m *Machine) Trip(rule string) {
	finding := &event.Finding{Rule: rule, Action: event.ActionFreeze, Severity: event.SeverityHigh, Message: "It tripped " + rule + "."}
	m.freeze(event.Event{Kind: event.KindFinding, Finding: finding}, errors.New(finding.Message))
}

// Freeze has an operator freeze it.
func (m *Machine) Freeze() {
	m.freeze(event.Event{Kind: event.KindFreeze, Operator: "lead"}, errors.New("it was frozen"))
}

func (m *Machine) freeze(e event.Event, why error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stop(why)
	e.Source, m.frozen = event.SourceLab, true
	m.record.Add(e)
	m.Watch(e)
}

func (m *Machine) hangUp() {
	for _, sh := range m.shells {
		sh.HangUp()
	}
}

func (m *Machine) begin(who string) error {
	if m.step++; m.running.Err() == nil {
		m.record.Add(event.Event{Source: event.SourceLab, Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: m.step, Operator: who})
	}
	return context.Cause(m.running)
}

// Checkpoint implements run.Machine.
func (m *Machine) Checkpoint(who, _ string) (evidence.At, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hangUp()
	err := m.begin(who)
	return evidence.At(m.step), err
}

// Shell implements run.Machine. It shows its step, as in "shell 2$ ".
func (m *Machine) Shell(who, _ string, screen io.Writer) (run.Shell, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.begin(who); err != nil {
		return nil, err
	}
	sh := &shell{screen: screen}
	sh.alive, sh.end = context.WithCancelCause(m.running)
	m.shells = append(m.shells, sh)
	fmt.Fprintf(screen, "shell %d$ ", m.step)
	return sh, nil
}

type shell struct {
	screen io.Writer
	alive  context.Context
	end    context.CancelCauseFunc
}

func (sh *shell) Write(keys []byte) (int, error) {
	if strings.HasPrefix(string(keys), "exit") {
		sh.end(io.EOF)
	}
	return sh.screen.Write(keys)
}

func (*shell) Resize(_, _ uint16) error { return nil }

func (sh *shell) HangUp() { sh.end(run.ErrHungUp) }

func (sh *shell) Wait() (int, error) {
	if <-sh.alive.Done(); errors.Is(context.Cause(sh.alive), io.EOF) {
		return 7, nil
	}
	return 0, context.Cause(sh.alive)
}
