//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"amberlab/lab/keys"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// wakeWait is how long a call queues for room to wake its sandbox in.
const wakeWait Seconds = 60

// Sandbox is one of a Host's.
type Sandbox struct {
	host             *Host
	id, owner, keyID string
	created          time.Time
	// memory is that of all its machines.
	memory int64
	// turn is held by whoever starts or ends a run.
	turn chan struct{}
	// changed has the run look at the clock again.
	changed           chan struct{}
	saving, narrowing sync.Mutex

	// mu is taken under the run's recorder, so nothing may call the run while holding it.
	mu     sync.Mutex
	record record
	// stint is nil unless it has a run that is not sealed.
	stint     *stint
	processes []*Process
	// open counts the calls that are, and lastUsed is when one last ended.
	open     int
	lastUsed time.Time
	// forking keeps its streams open through a pause.
	forking bool
	// keepingExpiry counts those for whose sake its time to live runs on through a pause.
	keepingExpiry int
	// freezing is an order that no run may start after. Until a fork runs, its source's counts too.
	freezing *run.Order
	source   *Sandbox
	// leaveQueue ends the wait of a resume that has the turn. None begins while any are deleting.
	leaveQueue func()
	deleting   int
	// unread is the size of the input that its processes were started with and have yet to take.
	unread int
}

func (h *Host) revive(r record) *Sandbox {
	s := &Sandbox{host: h, id: r.ID, owner: r.Owner, keyID: r.KeyID, created: r.Created, turn: make(chan struct{}, 1), changed: make(chan struct{}, 1), record: r, leaveQueue: func() {}}
	for _, m := range r.Machines {
		s.memory += m.Memory
	}
	for _, j := range r.Jobs {
		s.processes = append(s.processes, s.newProcess(j))
	}
	return s
}

func (s *Sandbox) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// ID returns Info's.
func (s *Sandbox) ID() string { return s.id }

// Info describes it now.
func (s *Sandbox) Info() Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.info()
}

func (s *Sandbox) info() Info {
	r := s.record
	if s.stint != nil {
		r.absorb(&s.stint.soFar)
	}
	i := r.Info
	i.Labels, i.Runs, i.Allow, i.Findings = map[string]string{}, append([]string{}, i.Runs...), append([]string{}, i.Allow...), append([]event.Finding{}, i.Findings...)
	maps.Copy(i.Labels, r.Labels)
	return i
}

// Err returns nil if it is running, and otherwise ErrPaused, a *FrozenError or ErrEnded.
func (s *Sandbox) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err()
}

func (s *Sandbox) err() error {
	switch r := &s.record; r.State {
	case Running:
		return nil
	case Paused:
		return s.errPaused()
	case Frozen:
		return &FrozenError{s.info(), *r.Freezer}
	default:
		return errorf(ErrEnded, "sandbox %s has ended: %s (make another; `amberlab show %s` has its record)", s.id, cmp.Or(r.Reason, "it was deleted"), r.Run)
	}
}

func (s *Sandbox) errPaused() error {
	return errorf(ErrPaused, "sandbox %s was paused (resume it, and try again)", s.id)
}

// explain says why a stint's calls were cut off. The caller has left its work.
func (s *Sandbox) explain(ctx context.Context, t *stint) error {
	if err := await(ctx, t.decided); err != nil {
		return err
	}
	return cmp.Or(s.Err(), s.errPaused()) // it may have been resumed since
}

func await(ctx context.Context, c <-chan struct{}) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Sandbox) current() (t *stint, taking bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stint, s.stint != nil && s.stint.taking && s.stint.running.Err() == nil
}

// inTurn calls f with the stint that takes calls, or with nil once there is none.
func (s *Sandbox) inTurn(ctx context.Context, f func(*stint) error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	t, taking := s.current()
	if t != nil && !taking {
		if err := await(ctx, t.sealed); err != nil {
			return err
		}
		t = nil
	}
	return f(t)
}

// enter opens a call, and wakes the sandbox for it if it may. The caller calls t.work.Done
// once it has no more use for the run, and then leave.
func (s *Sandbox) enter(ctx context.Context, short bool) (t *stint, leave func(), err error) {
	s.change(func() { s.open++ })
	leave = sync.OnceFunc(func() { s.change(func() { s.open, s.lastUsed = s.open-1, time.Now() }) })
	for err == nil {
		s.mu.Lock()
		t, wake := s.stint, s.record.Wake
		if t != nil && t.taking && t.running.Err() == nil {
			if t.work.Add(1); short {
				t.short.Add(1)
			}
			s.mu.Unlock()
			return t, leave, nil
		}
		ending := t != nil && isClosed(t.ready)
		s.mu.Unlock()
		if ending {
			err = await(ctx, t.decided)
		}
		if why := s.Err(); err == nil && !errors.Is(why, ErrPaused) {
			err = why
		}
		if err == nil {
			err = s.inTurn(ctx, func(t *stint) error {
				if t != nil {
					return nil
				} else if wake {
					return s.resume(ctx, wakeWait)
				}
				return cmp.Or(s.heed(), s.Err())
			})
		}
	}
	leave()
	return nil, nil, err
}

// use makes a short call, whose context also ends with the run.
func (s *Sandbox) use(ctx context.Context, f func(context.Context, *stint) error) error {
	t, leave, err := s.enter(ctx, true)
	if err != nil {
		return err
	}
	defer leave()
	return s.during(ctx, t, func(ctx context.Context) error {
		defer t.short.Done()
		return f(ctx, t)
	})
}

// during calls f as the stint's work, which the caller has counted.
func (s *Sandbox) during(ctx context.Context, t *stint, f func(context.Context) error) error {
	both, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.calls, func() { cancel(errClosing) })()
	err := f(both)
	t.work.Done()
	if err != nil && t.over() {
		return s.explain(ctx, t)
	}
	return err
}

func (t *stint) over() bool { return t.running.Err() != nil || t.calls.Err() != nil }

// begin starts the first run of a sandbox that the host does not know yet.
func (s *Sandbox) begin(ctx context.Context, o run.Options, free func()) (*Sandbox, error) {
	h := s.host
	t, err := s.launch(o, free)
	if err != nil {
		h.room.own(s.owner, -1)
		return nil, err
	}
	select {
	case <-t.ready:
	case <-t.sealed:
	case <-ctx.Done():
		t.interrupt(errors.New("its client left before it was ready"))
		<-t.sealed
	}
	if err = s.Err(); !isClosed(t.ready) && !is[*FrozenError](err) {
		if h.life.Err() != nil {
			return nil, errStopping
		} else if s.Info().Outcome == event.OutcomeTimeout || failedInSetup(h.runFolder(t.id)) {
			t.err = errorf(ErrBadScenario, "%v", t.err)
		}
		return nil, cmp.Or(context.Cause(ctx), t.err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.all[s.id] = s; is[*FrozenError](err) {
		return nil, err
	}
	return s, nil
}

func failedInSetup(run evidence.Folder) bool {
	result, err := run.Result()
	return err == nil && slices.ContainsFunc(result.Setup, func(step *evidence.Step) bool { return step.Exit != nil && *step.Exit != 0 })
}

// discard removes what was stored of a sandbox that never took a call.
func (h *Host) discard(s *Sandbox) {
	if h.find(s.id) == nil {
		_ = os.Remove(h.pathOf(s.id)) // mostly there is none
	} else {
		s.save()
	}
}

// Pause stores its machines on disk, and returns once that run is sealed. It may be repeated.
func (s *Sandbox) Pause(ctx context.Context) error { return s.inTurn(ctx, s.pause) }

func (s *Sandbox) pause(t *stint) error {
	if t != nil {
		if err := t.remote.MaySuspend(); err != nil {
			return errorf(ErrFull, "%v", err)
		}
		s.stop(t, run.ErrSuspend)
		<-t.sealed
	}
	return s.heed()
}

// Resume lets a paused sandbox go on. A ttl, unless it is 0, is set even if it is running.
func (s *Sandbox) Resume(ctx context.Context, ttl, wait Seconds) error {
	if err := cmp.Or(s.host.checkTTL(ttl), wait.check("wait", maxWait)); err != nil {
		return err
	}
	return s.inTurn(ctx, func(t *stint) error {
		if ttl > 0 {
			if err := s.SetTTL(ttl); err != nil {
				return err
			}
		}
		if t != nil {
			return nil
		}
		return s.resume(ctx, wait)
	})
}

// resume needs the turn, and no stint.
func (s *Sandbox) resume(ctx context.Context, wait Seconds) error {
	if err := s.heed(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.change(func() {
		s.leaveQueue = func() { cancel(errorf(ErrEnded, "sandbox %s is being deleted (make another)", s.id)) }
		if s.deleting > 0 || s.freezing != nil {
			s.leaveQueue()
		}
	})
	free, err := s.host.room.take(ctx, s.host.life, keys.Key{}, s.memory, wait)
	if err != nil {
		return cmp.Or(s.heed(), err)
	}
	return s.resumeIn(free)
}

func (s *Sandbox) resumeIn(free func()) error {
	parent, err := s.parent(event.LinkResume)
	if err = cmp.Or(s.heed(), err); err != nil {
		free()
		return err
	}
	t, err := s.launch(run.Options{Parent: parent}, free)
	if err != nil {
		return err
	}
	select {
	case <-t.ready:
		return nil
	case <-t.sealed:
	}
	if err := s.Err(); isClosed(t.ready) || is[*FrozenError](err) {
		return err
	}
	return t.err
}

// parent returns the run that holds its machines, if today's policy still allows that.
func (s *Sandbox) parent(link string) (*run.Parent, error) {
	s.mu.Lock()
	kept := s.host.runFolder(s.record.Kept)
	s.mu.Unlock()
	scenario, err := s.scenarioIn(kept)
	if err != nil {
		return nil, err
	}
	if link != event.LinkCopy {
		err = classify(s.host.Policy.Check(scenario))
	}
	return &run.Parent{Run: kept, At: evidence.AtFreeze, Link: link}, err
}

func (s *Sandbox) scenarioIn(run evidence.Folder) (*scenarios.Scenario, error) {
	scenario, err := scenarios.LoadDriven(run.Path(evidence.ScenarioFile), run.Path(evidence.FilesDir))
	if err != nil {
		return nil, errorf(ErrConflict, "the last run of sandbox %s cannot be read: %v", s.id, err)
	}
	return scenario, nil
}

// SetTTL sets its time to live, from now or else from its next resume. Zero is DefaultTTL.
func (s *Sandbox) SetTTL(ttl Seconds) (err error) {
	if err := s.host.checkTTL(ttl); err != nil {
		return err
	}
	ttl = cmp.Or(ttl, s.host.usualTTL())
	s.change(func() {
		if err = s.err(); err == nil || s.record.State == Paused && s.keepingExpiry > 0 {
			s.record.TTL, s.record.Expires = ttl, time.Now().UTC().Add(ttl.Duration())
		} else if s.record.State == Paused {
			s.record.TTL = ttl
		}
	})
	if errors.Is(err, ErrPaused) {
		return s.store()
	}
	return err
}

// KeepExpiry has its time to live run on through a pause, where a resume would start it afresh,
// until release is called. It is for a pause that the client did not ask for.
func (s *Sandbox) KeepExpiry() (release func()) {
	s.change(func() { s.keepingExpiry++ })
	return func() { s.change(func() { s.keepingExpiry-- }) }
}

// Delete ends it, and returns once its run is scored and sealed. A paused one is resumed
// if it has a score. A frozen one stays frozen.
func (s *Sandbox) Delete(ctx context.Context) error {
	s.change(func() {
		s.deleting++
		s.leaveQueue()
	})
	defer s.change(func() { s.deleting-- })
	return s.inTurn(ctx, func(t *stint) error {
		reason := "it was deleted while it was paused"
		var scored bool
		if s.change(func() { scored = s.record.Scored }); t == nil && scored && s.heed() == nil {
			free, err := s.host.room.take(ctx, s.host.life, keys.Key{}, s.memory, wakeWait)
			if err != nil {
				return err
			} else if err := s.resumeIn(free); errors.Is(err, ErrFull) || errors.Is(err, ErrStopping) {
				return err
			} else if err != nil {
				reason += fmt.Sprint(", and could not be resumed for its score: ", err)
			}
			t, _ = s.current()
		}
		if t != nil {
			s.stop(t, nil)
			<-t.sealed
		}
		_ = s.heed() // an order to freeze comes first
		return s.endPause(func(r *record) {
			r.State, r.Kept, r.Outcome, r.Reason = Ended, "", r.whole(event.OutcomeCompleted), reason
		})
	})
}

// endPause, which needs the turn, has f make a paused sandbox's state final.
func (s *Sandbox) endPause(f func(*record)) error {
	var paused bool
	s.change(func() {
		if paused = s.record.State == Paused; paused {
			f(&s.record)
			s.cutOff()
		}
	})
	if !paused {
		return nil
	}
	s.host.room.own(s.owner, -1)
	return s.store()
}
