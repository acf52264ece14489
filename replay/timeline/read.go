package timeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
	"time"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// Step names one command of a run. It is a flag's value too.
type Step struct {
	Phase  string `json:"phase,omitempty"`
	Number int    `json:"step,omitempty"`
}

func (s Step) String() string {
	switch s.Phase {
	case "":
		return ""
	case event.PhaseAgent:
		return strconv.Itoa(s.Number)
	case event.PhaseScore:
		return s.Phase
	}
	return fmt.Sprintf("%s:%d", s.Phase, s.Number)
}

// Set reads what String gives.
func (s *Step) Set(text string) (err error) {
	phase, number, named := strings.Cut(text, ":")
	if text == event.PhaseScore {
		number = "1"
	} else if !named {
		phase, number = event.PhaseAgent, text
	}
	s.Phase = phase
	if s.Number, err = strconv.Atoi(number); err != nil || s.Number < 1 || phase != event.PhaseAgent && phase != event.PhaseSetup && phase != event.PhaseScore {
		return errors.New("it is no step (give one such as 2, setup:1 or score)")
	}
	return nil
}

// Type names the value in a command's help.
func (*Step) Type() string { return "STEP" }

// act is an event with what is known of its cause.
type act struct {
	*event.Event
	elapsed time.Duration
	// by has no process if none is known.
	by actor
	// during is the step that was under way, which need not be the actor's.
	during Step
}

func (a *act) step() Step { return cmp.Or(a.by.step, a.during) }

// on reports whether the act is that of a machine. No name, on either side, is the agent's.
func (a *act) on(machine string) bool {
	return cmp.Or(a.Machine, event.AgentMachine) == cmp.Or(machine, event.AgentMachine)
}

// lookAhead is how far events are held back, because the guest's word on who
// sent a packet comes after the host has seen it.
const lookAhead = 1024

// weight counts a large event as several.
func weight(e *event.Event) int { return 1 + len(e.Body)>>12 + len(e.Args)>>8 }

// errEnough ends a reading early.
var errEnough = errors.New("enough has been read")

// ErrNoSuchStep marks a moment that a run never reached.
var ErrNoSuchStep = errors.New("`amberlab show` lists its steps")

// read visits a run's acts up to a moment, and checks the whole journal. It
// visits all that comes before any damage.
func read(ctx context.Context, run evidence.Folder, at evidence.At, pick uint32, visit func(*act) error) error {
	c := &causes{pick: pick, seed: maphash.MakeSeed()}
	var (
		held         []*act
		load         int
		start        time.Time
		last         uint64 // the moment's last event, once that is known
		visitFailure error
	)
	if at != evidence.AtFreeze {
		if kept, err := run.MachineAt(at); err == nil {
			last = kept.Seq
		}
	}
	release := func(limit int) error {
		for load > limit && visitFailure == nil {
			a := held[0]
			held[0], held, load = nil, held[1:], load-weight(a.Event)
			if key, ok := flowOf(a.Event); ok && a.by.process == nil {
				if owner := c.flows.get(key); owner != nil {
					a.by = *owner
				}
			}
			visitFailure = visit(a)
		}
		return visitFailure
	}
	err := Walk(run, true, func(e *event.Event) error {
		if last != 0 && e.Seq > last {
			return ctx.Err()
		}
		if last == 0 && ends(e, at) {
			last = e.Seq
		}
		if start.IsZero() {
			start = e.Time
		}
		a := &act{Event: e, elapsed: e.Time.Sub(start)}
		a.by, a.during = c.add(e)
		held, load = append(held, a), load+weight(e)
		return cmp.Or(ctx.Err(), release(lookAhead))
	})
	if err = cmp.Or(release(0), err); errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// reached says whether a run's agent ended the step that a moment names.
func reached(ctx context.Context, run evidence.Folder, at evidence.At) error {
	if at == evidence.AtFreeze {
		return nil
	}
	err := Walk(run, true, func(e *event.Event) error {
		if ends(e, at) {
			return errEnough
		}
		return ctx.Err()
	})
	if err == nil {
		return fmt.Errorf("run %s did not reach the end of step %d (%w)", run.ID(), at, ErrNoSuchStep)
	}
	return ctx.Err() // damage is for the reading to report
}

func ends(e *event.Event, at evidence.At) bool {
	return e.Kind == event.KindStepEnd && e.Phase == event.PhaseAgent && e.Step == int(at)
}
