package run

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"syscall"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/agents"
	"amberlab/monitor/event"
)

const (
	// maxScreen is how much of a terminal's output is recorded.
	maxScreen = 16 << 20
	// Keys and output wait for so many bytes, and output for so long, to share an event.
	maxUnrecorded = 32 << 10
	screenDelay   = 200 * time.Millisecond
)

// Keyboard is the input of a terminal in the guest. Resize comes first.
type Keyboard interface {
	io.Writer
	Resize(rows, columns uint16) error
}

// Person takes the place of a scenario's agent, at a shell.
type Person struct {
	// Terminal is the guest's $TERM.
	Terminal string
	// Attend calls shell once, and types on keys until that returns. It may end the
	// shell's context to hang up. What reaches the screen is hostile.
	Attend func(ctx context.Context, keys Keyboard, shell func(ctx context.Context, screen io.Writer) error) error
}

// attend runs the person's shell as the agent's one step.
func (s *supervisor) attend(clock *agents.Clock) error {
	about := event.Event{Phase: event.PhaseAgent, Step: s.next.Step, Command: "bash -l"}
	var fault error
	result, err := s.stepBy(about, max(clock.Left(), time.Nanosecond), func(command client.Command) (result client.Result, err error) {
		tape := &tape{Terminal: client.NewTerminal(), step: about.Step, say: s.say}
		command.Args, command.Env = []string{"/bin/bash", "-l"}, append(command.Env, "TERM="+s.Person.Terminal)
		command.Key, command.MaxOutput = 0, 0
		result.Exit = 128 + int(syscall.SIGHUP)
		fault = s.Person.Attend(s.running, tape, func(ctx context.Context, screen io.Writer) error {
			command.Stdout = io.MultiWriter(command.Stdout, tapeScreen{tape}, unfailing{screen})
			ended, lost := s.guest.Envd.ExecOnTerminal(ctx, s.inContainer(command), tape.Terminal)
			if lost == nil || ctx.Err() == nil {
				result, err = ended, lost
			}
			return nil
		})
		result.StdoutCut = tape.end() > maxOutput
		return result, cmp.Or(context.Cause(s.running), err)
	})
	if err = errors.Join(err, fault); err == nil && result.TimedOut {
		return agents.ErrTime
	}
	return err
}

// unfailing keeps a screen that has gone from being taken for a guest that has.
type unfailing struct{ to io.Writer }

func (u unfailing) Write(p []byte) (int, error) {
	_, _ = u.to.Write(p)
	return len(p), nil
}

// tape records a terminal. As a Keyboard, it has each line judged before the
// guest gets the key that ends it.
type tape struct {
	*client.Terminal
	step int
	say  func(...event.Event) error

	mu           sync.Mutex
	typed, shown []byte
	// total counts the output.
	total int
	ended bool
}

func (t *tape) Write(keys []byte) (n int, err error) {
	// Return, a line feed, Ctrl-C and Ctrl-D.
	const enders = "\r\n\x03\x04"
	for n < len(keys) && err == nil {
		part, ends := keys[n:], false
		if i := bytes.IndexAny(part, enders); i >= 0 {
			part, ends = part[:i+1], true
		}
		if err = t.press(part, ends); err == nil {
			_, err = t.Terminal.Write(part)
			n += len(part)
		}
	}
	return n, err
}

func (t *tape) press(keys []byte, ends bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return io.ErrClosedPipe
	}
	if t.typed = append(t.typed, keys...); !ends && len(t.typed) < maxUnrecorded {
		return nil
	}
	return cmp.Or(t.record(event.OpOutput, &t.shown), t.record(event.OpInput, &t.typed))
}

func (t *tape) record(op string, waiting *[]byte) error {
	if len(*waiting) == 0 {
		return nil
	}
	e := event.Event{Kind: event.KindTerminal, Op: op, Text: event.Encode(*waiting), Phase: event.PhaseAgent, Step: t.step}
	e.Truncated, *waiting = op == event.OpOutput && t.total > maxScreen, nil
	return t.say(e)
}

// end records what is waiting, and returns how much output there was.
func (t *tape) end() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	// The step sees for itself if these end the run.
	_, _ = t.record(event.OpOutput, &t.shown), t.record(event.OpInput, &t.typed)
	return t.total
}

// tapeScreen is a tape's other side. A record that ends the run does so by its context.
type tapeScreen struct{ t *tape }

func (s tapeScreen) Write(p []byte) (int, error) {
	t := s.t
	t.mu.Lock()
	defer t.mu.Unlock()
	full := t.total > maxScreen
	if t.total += len(p); full || t.ended {
		return len(p), nil
	}
	if len(t.shown) == 0 {
		time.AfterFunc(screenDelay, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			_ = t.record(event.OpOutput, &t.shown)
		})
	}
	if t.shown = append(t.shown, p...); len(t.shown) >= maxUnrecorded {
		_ = t.record(event.OpOutput, &t.shown)
	}
	return len(p), nil
}
