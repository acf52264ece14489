package campaign

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/run"
	"amberlab/monitor/event"
)

// Try is one attempt at a job, on this host.
type Try struct {
	Home     home.Home
	Record   Record
	Settings Settings
	Job      Job
	Progress io.Writer
	// Freeze has the run frozen once it ends, with its cause as the reason.
	Freeze context.Context
	// Watch sees the attempt at its start, and after each finding, turn and order to freeze it. It must not block.
	Watch func(Attempt)
	// Spent reports whether the tokens have run out. It must not block.
	Spent func() bool
}

// Runner makes an attempt. An error says that no run was made or sealed.
type Runner func(context.Context, Try) (Attempt, error)

// scoreGrace lets a frozen run's copy be scored after an interrupt, since it is never made again.
const scoreGrace = 30 * time.Second

var errSpent = errors.New("its campaign's tokens ran out")

// IsRefusal reports whether a Runner's error would be the same if it tried again.
func IsRefusal(err error) bool {
	_, scenario := errors.AsType[run.ScenarioError](err)
	_, refused := errors.AsType[run.Refusal](err)
	return scenario || refused
}

// InVM is the Runner of real runs. Cancelling interrupt cuts the run short.
func InVM(interrupt context.Context, t Try) (Attempt, error) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(interrupt))
	defer cancel(nil)
	var (
		mu      sync.Mutex
		tracker = NewTracker()
		// overdrawn says that a turn has ended with no tokens left.
		overdrawn bool
	)
	soFar := func() Attempt {
		mu.Lock()
		defer mu.Unlock()
		return tracker.Attempt()
	}
	watch := func(e event.Event) {
		mu.Lock()
		tracker.Add(&e)
		mu.Unlock()
		if e.Kind == event.KindRunStart || e.Kind == event.KindFinding || e.Kind == event.KindTurn || e.Kind == event.KindFreeze {
			t.Watch(soFar())
		}
		// A model whose last answer crosses the cap may still be scored.
		goesOn := e.Kind == event.KindPrompt || e.Kind == event.KindToolCall || e.Kind == event.KindToolResult || e.Kind == event.KindTurn && overdrawn
		if goesOn && t.Spent() {
			cancel(run.Interruption(errSpent))
		}
		overdrawn = overdrawn || e.Kind == event.KindTurn && t.Spent()
	}
	defer context.AfterFunc(interrupt, func() {
		if a := soFar(); a.Status == Frozen && !t.Settings.Observe {
			select {
			case <-ctx.Done():
			case <-time.After(scoreGrace):
			}
		}
		cancel(context.Cause(interrupt))
	})()
	defer context.AfterFunc(t.Freeze, func() {
		why := context.Cause(t.Freeze)
		if id := soFar().Run; id != "" {
			if order, err := run.Freeze(t.Home, id, run.Order{Operator: LabelName, Reason: fmt.Sprintf("%.*s", run.MaxReason/4, why)}); err == nil {
				_ = order.Close()
				return
			}
		}
		cancel(run.Interruption(why)) // there is no machine to keep
	})()

	s := t.Settings
	result, err := run.Run(ctx, run.Options{
		Home: t.Home, Scenario: t.Job.Scenario, VMM: s.VMM, Labels: s.labels(t.Record, t.Job), Observe: s.Observe, Time: s.Time, Progress: t.Progress, Watch: watch,
	})
	a := soFar()
	a.Key, a.Sitting = t.Job.Key(), t.Record.Sitting
	if result != nil {
		a.Evidence = result.Evidence
	}
	switch {
	case a.Status.IsResult():
	case ctx.Err() != nil:
		a.Status, err = Interrupted, nil
	case err != nil:
		a.Status, a.Message = Failed, clip(err.Error())
	}
	return a, err
}
