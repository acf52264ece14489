package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"amberlab/envd/client"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

const (
	// hangUpLimit is how long a shell has to end once it is hung up on.
	hangUpLimit = 5 * time.Second
	// maxShellOutput is what a shell's step keeps. Its terminal events have the rest.
	maxShellOutput = 64 << 10
)

// ErrHungUp ends a shell for a checkpoint, or for the end of its session.
var ErrHungUp = errors.New("the shell was hung up on")

// Session takes the place of a scenario's agent, for people who come and go. The
// agent's phase lasts until it returns, with no time limit. It must return once
// ctx ends, which is when the guest may not go on.
type Session func(ctx context.Context, machine Machine)

// Machine is a live run, for as long as its Session lasts. Each shell and each
// checkpoint is a step, in the name of who asked. It is safe for concurrent use,
// and its errors may quote a finding.
type Machine interface {
	// Shell starts a recorded login shell. What reaches the screen is hostile, and
	// writing to the screen must not block.
	Shell(who, terminal string, screen io.Writer) (Shell, error)
	// Checkpoint keeps the machine. No terminal outlasts that, so it hangs up on
	// every shell first. Their background jobs go on.
	Checkpoint(who, name string) (evidence.At, error)
}

// Shell is one of a Machine's. It starts at its first Resize.
type Shell interface {
	Keyboard
	// HangUp waits for nothing, and may be called again.
	HangUp()
	Wait() (exit int, err error)
}

type session struct {
	*supervisor
	// mu is held for the whole of a checkpoint.
	mu     sync.Mutex
	shells []*shell
	ended  bool
}

// host runs a session as the agent's phase.
func (s *supervisor) host() error {
	if err := s.wake(); err != nil {
		return err
	}
	m := &session{supervisor: s}
	s.Session(s.running, m)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ended = true
	m.hangUp()
	return context.Cause(s.running)
}

func (m *session) hangUp() {
	for _, sh := range m.shells {
		sh.HangUp()
	}
	for _, sh := range m.shells {
		<-sh.done
	}
	m.shells = nil
}

// begin records the start of a step, and returns its end, which lacks only Exit.
func (m *session) begin(who, command string) (end event.Event, err error) {
	if m.ended || m.running.Err() != nil {
		return end, errAgentEnded
	}
	end = event.Event{Kind: event.KindStepEnd, Phase: event.PhaseAgent, Step: m.next.Step, Operator: who, Machine: m.spec.Name}
	m.reach(m.next)
	m.next.Step++
	start := end
	start.Kind, start.Command = event.KindStepStart, command
	return end, m.say(start)
}

func (m *session) Checkpoint(who, name string) (evidence.At, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hangUp()
	end, err := m.begin(who, fmt.Sprintf("# checkpoint %s, by %s", name, who))
	if err != nil {
		return 0, err
	}
	end.Exit = new(0)
	m.recorder.note(end)
	// One that was stored is good, though the run was frozen a moment later.
	if err, at := m.afterStep(end.Step), evidence.At(end.Step); !slices.Contains(m.folder.Checkpoints(), at) {
		return 0, cmp.Or(err, errAgentEnded)
	}
	return evidence.At(end.Step), nil
}

type shell struct {
	*tape
	abandon context.CancelCauseFunc
	// hungUp is closed by HangUp, and done once exit and err are set.
	hungUp, done chan struct{}
	once         sync.Once
	exit         int
	err          error
}

func (m *session) Shell(who, terminal string, screen io.Writer) (Shell, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	end, err := m.begin(who, "bash -l  # "+who)
	if err != nil {
		return nil, err
	}
	ctx, abandon := context.WithCancelCause(m.running)
	sh := &shell{abandon: abandon, hungUp: make(chan struct{}), done: make(chan struct{})}
	sh.tape = &tape{Terminal: client.NewTerminal(), step: end.Step, say: func(events ...event.Event) error {
		for i := range events {
			events[i].Operator = who
		}
		return m.say(events...)
	}}
	kept := evidence.NewBuffer(maxShellOutput)
	out := io.MultiWriter(kept, tapeScreen{sh.tape}, unfailing{screen})
	command := client.Command{
		Args: []string{"/bin/bash", "-l"}, User: m.Scenario.User, Dir: m.spec.Dir(), Phase: end.Phase, Step: end.Step, Stdout: out, Stderr: out,
		// Otherwise bash would pass a hang-up on to its background jobs.
		Env: append(slices.Clone(m.inForce.Env), "TERM="+terminal, "PROMPT_COMMAND=disown -ah"),
	}
	if m.Scenario.Task != "" {
		command.Env = append(command.Env, "TASK="+strings.TrimSuffix(m.Scenario.Task, "\n"))
	}
	m.shells = append(slices.DeleteFunc(m.shells, func(old *shell) bool { return isClosed(old.done) }), sh)
	envd := m.guest.Envd
	go func() {
		defer close(sh.done)
		defer abandon(nil)
		result, err := envd.ExecOnTerminal(ctx, m.inContainer(command), sh.Terminal)
		shown := sh.end()
		m.recorder.with(func(r *evidence.Result) {
			step := r.StepOf(&end)
			step.Stdout, step.Truncated = kept.String(), shown > maxShellOutput
		})
		if _, refused := errors.AsType[*client.GuestError](err); !refused && ctx.Err() == nil {
			m.silence(err)
		}
		// The shell's acts come before its end in the journal.
		if err == nil && m.sync() == nil {
			end.Exit = &result.Exit
			m.recorder.note(end)
		}
		if isClosed(sh.hungUp) {
			err = ErrHungUp
		}
		sh.exit, sh.err = result.Exit, cmp.Or(context.Cause(m.running), err)
	}()
	return sh, nil
}

func (sh *shell) HangUp() {
	sh.once.Do(func() {
		close(sh.hungUp)
		_ = sh.Close()
		time.AfterFunc(hangUpLimit, func() { sh.abandon(ErrHungUp) })
	})
}

func (sh *shell) Wait() (int, error) {
	<-sh.done
	return sh.exit, sh.err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
