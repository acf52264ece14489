//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// Label is on each of a sandbox's runs, and has its id.
const Label = "sandbox"

// grace is how long a pause waits for short calls to end, before it cuts them off.
const grace = 5 * time.Second

// putOff is how long a pause that is due waits for room on the disk. The sandbox is better left running than lost.
const putOff = time.Minute

// errClosing is the cause with which a stint's calls end. Sandbox.explain words it.
var errClosing = errors.New("the sandbox's run is ending")

// stint is one of a sandbox's runs.
type stint struct {
	// ready is closed once it takes calls, decided once the sandbox's state says what
	// became of it, and sealed once all is done.
	ready, decided, sealed chan struct{}
	decide                 func()
	// order takes what the Driver is to return.
	order     chan error
	interrupt context.CancelCauseFunc
	// err, once it is sealed, is why it never took calls.
	err error

	// These are set once it is ready. running ends when the guests may not go on, and
	// calls when the work that uses remote has to end. Short calls are counted twice.
	remote         *run.Remote
	running, calls context.Context
	work, short    sync.WaitGroup
	helpers        atomic.Int32

	// The sandbox's mu guards these. soFar has no steps.
	id     string
	taking bool
	soFar  evidence.Result
}

// launch starts a run, with the sandbox's turn held, and calls free once that has ended.
func (s *Sandbox) launch(o run.Options, free func()) (*stint, error) {
	h := s.host
	if err := h.hold(); err != nil {
		free()
		return nil, err
	}
	t := &stint{ready: make(chan struct{}), decided: make(chan struct{}), sealed: make(chan struct{}), order: make(chan error, 1)}
	t.decide = sync.OnceFunc(func() { close(t.decided) })
	ctx, interrupt := context.WithCancelCause(context.Background())
	t.interrupt = func(why error) { interrupt(run.Interruption(why)) }
	s.mu.Lock()
	s.stint = t
	o.Labels = map[string]string{}
	maps.Copy(o.Labels, s.record.Labels)
	s.mu.Unlock()
	o.Home, o.Owner, o.Progress, o.Labels[Label] = h.Home, s.owner, logLines{h.Log}, s.id
	o.Watch = func(e event.Event) {
		if e.Kind == event.KindRunStart {
			go h.Policy.Weigh(ctx, h.runFolder(e.Run.ID), t.interrupt)
		}
		s.see(t, &e)
	}
	o.Ordered = s.noteOrder
	o.Driver = func(running context.Context, r *run.Remote) error { return s.drive(running, t, r) }
	go func() {
		defer h.busy.Done()
		detach := context.AfterFunc(h.life, func() { s.shutDown(t) })
		result, err := h.Run(ctx, o)
		detach()
		interrupt(nil)
		s.settle(t, result, err, free)
	}()
	return t, nil
}

func (s *Sandbox) shutDown(t *stint) {
	// Under the lock, so that drive does not give up a pause between the choice and the interrupt.
	s.change(func() {
		if r := &s.record; (r.State == Running || isClosed(t.ready)) && (r.Wake || r.PauseAtTTL) {
			t.give(run.ErrSuspend)
		} else {
			t.interrupt(errors.New("the server was stopped"))
		}
	})
}

// see follows the run's journal, and must not block.
func (s *Sandbox) see(t *stint, e *event.Event) {
	switch e.Kind {
	case event.KindRunStart, event.KindFinding, event.KindFreeze, event.KindLoss, event.KindStream, event.KindPause:
	default:
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch t.soFar.Add(e); e.Kind {
	case event.KindRunStart:
		t.id, s.record.Run, s.record.Runs = e.Run.ID, e.Run.ID, append(slices.Clip(s.record.Runs), e.Run.ID)
	case event.KindPause:
		// Callers need not wait for the machines to be stored.
		if s.record.Freezer = t.soFar.Freezer(); s.record.Freezer != nil {
			s.record.State = Frozen
			s.cutOff()
			t.decide()
		}
	}
}

// drive is the run's Driver.
func (s *Sandbox) drive(running context.Context, t *stint, r *run.Remote) (order error) {
	calls, endCalls := context.WithCancelCause(context.Background())
	t.remote, t.running, t.calls = r, running, calls
	defer t.work.Wait()
	defer endCalls(errClosing)
	defer s.change(func() { t.taking = false })
	defer context.AfterFunc(running, func() { endCalls(errClosing) })()

	// The run is live by now, so an order is either seen here or sent to it.
	now := time.Now().UTC()
	if order := s.ordered(); order != nil {
		if err := s.send(*order); err != nil {
			return err
		}
		<-running.Done()
		return nil
	}
	var waiting []*Process
	var narrowed, late bool
	var allow []string
	var narrower string
	s.change(func() {
		if late = running.Err() != nil; late {
			return
		}
		narrowed, allow, s.record.Woken, s.source = s.record.Narrowed, s.record.Allow, now, nil
		s.record.State, s.record.Kept, narrower = Running, "", cmp.Or(s.record.NarrowedBy, s.owner)
		if s.lastUsed = time.Now(); s.keepingExpiry == 0 {
			s.record.Expires = s.lastUsed.UTC().Add(s.record.TTL.Duration())
		}
		waiting = slices.DeleteFunc(slices.Clone(s.processes), func(p *Process) bool { return p.Exit != nil })
	})
	if late {
		return nil // with its last pause as it was
	}
	// Before any of it runs, so that no crash can leave it to go on from the last pause.
	if err := s.store(); err != nil {
		return fmt.Errorf("store the sandbox: %w", err)
	}
	// It may have been narrowed while it was paused.
	if narrowed {
		if err := r.Narrow(narrower, allow); err != nil {
			return err
		}
	}
	for _, p := range waiting {
		if err := p.takeUp(t); err != nil {
			return err
		}
	}
	if err := r.Wake(); err != nil {
		return err
	}
	s.change(func() { t.taking = len(t.order) == 0 })
	close(t.ready)

	for alarm := time.NewTimer(0); ; {
		select {
		case <-running.Done():
			return nil
		case <-s.changed:
		case <-alarm.C:
		case order = <-t.order:
			done := make(chan struct{})
			go func() { t.short.Wait(); close(done) }()
			if errors.Is(order, run.ErrSuspend) {
				select {
				case <-done:
				case <-time.After(grace):
				}
			}
			return order
		}
		alarm.Reset(s.keepTime(t, r.MaySuspend))
	}
}

// keepTime stops a sandbox whose time has come, and otherwise returns when to look again.
func (s *Sandbox) keepTime(t *stint, maySuspend func() error) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, left := s.record.Lifetime, time.Until(s.record.Expires)
	next, order := left, run.ErrSuspend
	if l.Idle > 0 && s.open == 0 {
		next = min(left, l.Idle.Duration()-time.Since(s.lastUsed))
	}
	switch {
	case next > 0:
		return next
	case left <= 0 && !l.PauseAtTTL:
		order = run.ErrExpired
	case maySuspend() == nil:
	case l.PauseAtTTL:
		return putOff
	default:
		return min(left, putOff)
	}
	t.give(order)
	return time.Hour
}

// give needs the sandbox's mu. The first order stands.
func (t *stint) give(order error) {
	t.taking = false
	select {
	case t.order <- order:
	default:
	}
}

func (s *Sandbox) stop(t *stint, order error) { s.change(func() { t.give(order) }) }

// settle takes what a run came to.
func (s *Sandbox) settle(t *stint, result *evidence.Result, err error, free func()) {
	h := s.host
	kept := err == nil && result != nil && s.keptAtPause(result)
	s.mu.Lock()
	r := &s.record
	if result == nil {
		result = &t.soFar
		result.Outcome, result.Reason = event.OutcomeError, fmt.Sprint(err)
	} else if err != nil {
		h.Log.Error("end a sandbox's run", "sandbox", s.id, "error", err)
	}
	// A resume that fails before anything has run leaves the pause as it was.
	untouched := r.State == Paused && r.Kept != "" && result.Freezer() == nil
	switch {
	case untouched:
	case kept:
		r.absorb(result)
		r.State, r.Kept = Paused, result.ID
	default:
		r.absorb(result)
		r.conclude(result)
	}
	// The order came too late for the run. It is stored with the pause, since the server may be stopping.
	if r.State == Paused && s.freezing != nil {
		r.freeze(*s.freezing)
		untouched = false
	}
	if !isClosed(t.ready) {
		t.err = cmp.Or(classify(err), fmt.Errorf("the sandbox did not start: %s (see `amberlab show %s`)", result.Reason, t.id))
	}
	state, known := r.State, t.id != "" && (isClosed(t.ready) || r.State != Ended)
	s.stint = nil
	s.mu.Unlock()

	if known {
		s.save()
	} else if !untouched {
		h.discard(s)
	}
	if free(); state != Paused {
		h.room.own(s.owner, -1)
	}
	h.Log.Info("sandbox", "sandbox", s.id, "state", state, "run", t.id, "outcome", result.Outcome)
	s.change(func() {
		if !s.forking || state != Paused {
			s.cutOff()
		}
	})
	t.decide()
	close(t.sealed)
	h.forgetOld()
}

// keptAtPause reports whether a run was sealed with its machines kept for a pause.
func (s *Sandbox) keptAtPause(result *evidence.Result) bool {
	folder := s.host.runFolder(result.ID)
	members, err := folder.Members()
	return result.Freezer() == nil && err == nil && !slices.ContainsFunc(members, func(m evidence.Member) bool {
		_, err := folder.Of(m.Name).Snapshot()
		return err != nil
	})
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
