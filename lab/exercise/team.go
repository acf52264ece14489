//go:build linux

package exercise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// breachRule says that the host itself may be in reach, so no player may simply try again.
const breachRule = "vmm-anomaly"

var (
	errEnded   = untimelyf("the exercise has ended")
	errHeld    = untimelyf("your team's machine is on hold (wait for the lead to resume it)")
	errStopped = untimelyf("your team's machine has stopped (log what you tried, and go on with `amberlab play reset`)")
	errBusy    = untimelyf("the team's machine is starting, or taking a checkpoint (try again in a moment)")
)

// errand is the one thing that may be done to a team's machine at a time.
type errand int

const (
	idle errand = iota
	checkpointing
	restarting
)

type team struct {
	Team
	// stint is its latest run.
	stint       *stint
	busy        errand
	held        bool
	checkpoints []kept
	resets      int
	attempts    []Attempt
}

// kept is a checkpoint, and where it is.
type kept struct {
	Checkpoint
	run string
	at  evidence.At
}

// stint is one of a team's runs.
type stint struct {
	id string
	// machine is set once players may use it, which they may until open ends.
	machine run.Machine
	open    context.Context
	// finish ends the run as an agent that has finished does.
	finish context.CancelFunc
	// seats are its shells that have not ended, and shells counts all.
	seats  []*seat
	shells int
	// sealed is closed once result and err are set.
	sealed chan struct{}
	result *evidence.Result
	err    error
}

func (s *stint) live() bool { return s != nil && s.machine != nil && s.open.Err() == nil }

// isHeld needs the lock. If it cannot tell, it holds every team.
func (x *Exercise) isHeld(t *team) bool {
	if last, err := lastHold(x.Home); err != nil || !last.Equal(x.lastHold) {
		x.lastHold = last
		for _, t := range x.teams {
			t.held = true
		}
	}
	return t.held
}

// stateOf needs the lock.
func (x *Exercise) stateOf(t *team) State {
	switch {
	case x.lasting.Err() != nil:
		return Ended
	case x.isHeld(t):
		return Held
	case t.busy == restarting:
		return Starting
	case t.stint.live():
		return Running
	}
	return Stopped
}

var refusals = map[State]error{Ended: errEnded, Held: errHeld, Starting: errBusy, Stopped: errStopped}

// statusOf needs the lock.
func (x *Exercise) statusOf(t *team) Status {
	s := Status{
		Exercise: x.File.Name, Ends: x.ends, Team: t.Name, Players: t.Players, Task: t.Scenario.Task, State: x.stateOf(t),
		Checkpoints: []Checkpoint{}, CheckpointsLeft: x.File.Checkpoints - max(len(t.checkpoints)-1, 0), ResetsLeft: x.File.Resets - t.resets,
	}
	for _, k := range t.checkpoints {
		s.Checkpoints = append(s.Checkpoints, k.Checkpoint)
	}
	return s
}

func (x *Exercise) folder(id string) evidence.Folder {
	return evidence.Folder(filepath.Join(x.Home.Runs(), id))
}

// launch starts a team's next run, and returns once players can use it. The entry says who asked, and for what.
func (x *Exercise) launch(t *team, parent *run.Parent, why Entry) error {
	s, ready := &stint{sealed: make(chan struct{})}, make(chan struct{})
	var wanted context.Context
	wanted, s.finish = context.WithCancel(x.lasting)
	ctx, interrupt := context.WithCancelCause(x.patience)
	begun := context.AfterFunc(wanted, func() { interrupt(run.Interruption(errEnded)) })
	o := run.Options{
		Home: x.Home, Scenario: t.Scenario, Parent: parent, VMM: x.VMM, Observe: t.Observe, Progress: x.Progress,
		Labels: map[string]string{"exercise": x.ID, "team": t.Name},
		Watch: func(e event.Event) {
			if err := x.see(t, s, &e, why); err != nil {
				interrupt(run.Interruption(err))
			}
		},
		Session: func(running context.Context, machine run.Machine) {
			begun()
			open, shut := context.WithCancel(running)
			defer shut()
			defer context.AfterFunc(wanted, shut)()
			if parent == nil {
				if err := x.keep(t, s, machine, x.File.Lead, StartCheckpoint); err != nil {
					interrupt(run.Interruption(err))
					return
				}
			}
			x.change(func() { s.machine, s.open = machine, open })
			close(ready)
			<-open.Done()
		},
	}
	if err := x.admit(func() error {
		if t.stint != nil {
			o.Labels["replaces"] = t.stint.id
		}
		return nil
	}); err != nil {
		s.finish()
		return err
	}
	go func() {
		defer x.work.Done()
		defer close(s.sealed)
		s.result, s.err = x.Run(ctx, o)
		s.finish()
		if s.result != nil {
			x.Log.Info("run ended", "team", t.Name, "run", s.result.ID, "outcome", s.result.Outcome, "reason", s.result.Reason)
		}
		if s.result != nil && s.err != nil {
			x.Log.Error("a run could not be sealed", "run", s.result.ID, "error", s.err)
		}
	}()
	select {
	case <-ready:
		return nil
	case <-s.sealed:
	}
	if s.err != nil {
		return s.err
	}
	return fmt.Errorf("run %s ended as %s: %s", s.id, s.result.Outcome, s.result.Reason)
}

// see takes a run's event. Its error ends the run.
func (x *Exercise) see(t *team, s *stint, e *event.Event, why Entry) (err error) {
	switch {
	case e.Kind == event.KindRunStart:
		why.Kind, why.Team, why.Run = KindRun, t.Name, e.Run.ID
		err = x.log.add(why)
		x.change(func() {
			// An order that came after the reset was admitted may have found no run to freeze.
			if s.id, t.stint = e.Run.ID, s; x.isHeld(t) {
				err = errors.New("an operator had frozen everything")
			}
		})
	case e.Kind == event.KindFreeze, e.Finding != nil && e.Finding.Rule == breachRule:
		x.change(func() { t.held = true })
	}
	return err
}

// keep takes a checkpoint.
func (x *Exercise) keep(t *team, s *stint, machine run.Machine, who, name string) error {
	at, err := machine.Checkpoint(who, name)
	if err != nil {
		return err
	}
	if err := x.log.add(Entry{Kind: KindCheckpoint, Team: t.Name, Who: who, Name: name, Run: s.id, Step: at}); err != nil {
		return err
	}
	x.change(func() { t.checkpoints = append(t.checkpoints, kept{Checkpoint{name, now(), who}, s.id, at}) })
	return nil
}

// occupy begins an errand, unless check refuses it. The caller calls done.
func (x *Exercise) occupy(t *team, with errand, check func() error) (done func(), err error) {
	err = x.admit(func() error {
		if t.busy != idle {
			return errBusy
		} else if err := check(); err != nil {
			return err
		}
		t.busy = with
		return nil
	})
	return func() {
		x.change(func() { t.busy = idle })
		x.work.Done()
	}, err
}

func (x *Exercise) resume(t *team, who string) error {
	var last *stint
	var held, live bool
	done, err := x.occupy(t, restarting, func() error {
		last, held, live = t.stint, x.isHeld(t), t.stint.live()
		return nil
	})
	if err != nil {
		return err
	}
	defer done()
	if live && !held {
		return nil
	} else if !live {
		// Until then, an operator's order may still come to light.
		<-last.sealed
	}
	x.change(func() { held, t.held = t.held, false })
	if !held {
		return nil
	}
	if err := x.log.add(Entry{Kind: KindResume, Team: t.Name, Who: who}); err != nil || live {
		return err
	}
	r := cmp.Or(last.result, &evidence.Result{})
	if r.Outcome != event.OutcomeFrozen || r.Freezer().Rule != evidence.OperatorRule {
		return nil
	}
	return x.launch(t, &run.Parent{Run: x.folder(last.id), At: evidence.AtFreeze, Reset: true}, Entry{Who: who})
}
