package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"amberlab/monitor/event"
)

// DefaultPatience is how long the guest's sensor may be silent before
// sensor-silent fires.
const DefaultPatience = 15 * time.Second

const (
	heartbeat = time.Second
	// syncLimit bounds, in patiences, a sync that is kept alive by a trickle of events.
	syncLimit = 8
	// A patience is waited out in parts, so that a stall of the whole host, in
	// which the guest could not answer either, uses up only one.
	patienceParts = 15
)

// watch follows the guest's events, and everything that can fail unasked.
func (m *machine) watch(delivered uint64) {
	s := m.of
	m.follow(delivered)
	m.watched.Store(true)
	s.watchers.Go(func() {
		// This bounds what a power cut can take, and may block without harm.
		for starvedFor := 0; m.index == 0 && s.running.Err() == nil; {
			s.tendDisk(&starvedFor)
			if err := s.recorder.journal.Sync(); err != nil {
				s.halt(cutShort{fmt.Errorf("write the journal: %w", err)})
			}
			select {
			case <-s.running.Done():
			case <-time.After(heartbeat):
			}
		}
	})
	s.watchers.Go(func() {
		for {
			select {
			case <-s.running.Done():
				return
			case <-m.guest.Machine.Done():
				m.silence(m.guest.Machine.Err())
			case err := <-m.capture.Failed():
				s.halt(cutShort{err})
			case <-time.After(heartbeat):
				m.beat()
			}
		}
	})
}

// beat asks the guest to prove that it still sees.
func (m *machine) beat() {
	if m.reportAnomaly() {
		return
	}
	mark := m.flows.Mark()
	if err := m.syncGuest(m.of.running); err != nil {
		m.silence(err)
		return
	}
	// A recorder that is stuck must not hold up the next beat.
	m.of.watchers.Go(func() { m.flows.Settle(mark) })
}

// silence records that the guest has failed as a witness, unless err is nil or
// the run had ended first. The rule sensor-silent then freezes it. A VMM that
// was killed for an anomaly is recorded as that.
func (m *machine) silence(err error) {
	s := m.of
	if err == nil || s.running.Err() != nil || m.reportAnomaly() {
		return
	}
	// The halt comes first, since a recorder that is stuck may be the cause.
	s.halt(cutShort{m.explain(err)})
	s.silenced.Do(func() { m.note(event.Event{Kind: event.KindSilence, Detail: err.Error()}) })
}

// syncGuest waits for the guest's earlier events. A backlog on a busy host is
// not silence, so the deadline moves as long as events arrive.
func (m *machine) syncGuest(ctx context.Context) error {
	s := m.of
	s.session.RLock()
	defer s.session.RUnlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if !m.watched.Load() {
		return nil // nothing has run in it yet
	}
	envd, patience := m.guest.Envd, cmp.Or(s.Patience, DefaultPatience)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		seen := envd.Delivered()
		for round := 1; ; round++ {
			for range patienceParts {
				select {
				case <-ctx.Done():
					return
				case <-time.After(patience / patienceParts):
				}
			}
			was := seen
			if seen = envd.Delivered(); seen == was || round == syncLimit {
				cancel(fmt.Errorf("no answer in %s", time.Duration(round)*patience))
			}
		}
	}()
	return envd.Sync(ctx)
}

// sync returns nil once all that the guests have done so far has been judged, and
// the run may go on.
func (s *supervisor) sync() error { return s.syncAll(s.machines...) }

func (s *supervisor) syncAll(machines ...*machine) error {
	pending := func(m *machine) bool { return m.flows.Pending() }
	if err := s.syncOnce(machines...); err != nil || !slices.ContainsFunc(machines, pending) {
		return err
	}
	return s.syncOnce(machines...)
}

// syncOnce is syncAll, but may leave the newest flows to be set against the guests'
// reports by the next.
func (s *supervisor) syncOnce(machines ...*machine) error {
	var others sync.WaitGroup
	for _, m := range machines[1:] {
		others.Go(m.catchUp)
	}
	machines[0].catchUp()
	others.Wait()
	s.inbox.heed()
	return context.Cause(s.running)
}

// catchUp has all that one machine has done judged, or else ends the run.
func (m *machine) catchUp() {
	s, mark := m.of, m.flows.Mark()
	if err := m.syncGuest(s.running); err != nil {
		m.silence(err)
	} else {
		m.flows.Settle(mark)
	}
	if err := errors.Join(m.capture.Sync(s.running), m.gateway.Load().Sync(s.running)); err != nil {
		s.halt(cutShort{m.explain(err)})
	}
}
