package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
func (s *supervisor) watch(delivered uint64) {
	s.follow(delivered)
	s.watchers.Go(func() {
		// This bounds what a power cut can take, and may block without harm.
		for s.running.Err() == nil {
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
			case <-s.guest.Machine.Done():
				s.silence(s.guest.Machine.Err())
			case err := <-s.capture.Failed():
				s.halt(cutShort{err})
			case <-time.After(heartbeat):
				s.beat()
			}
		}
	})
}

// beat asks the guest to prove that it still sees.
func (s *supervisor) beat() {
	if s.reportAnomaly() {
		return
	}
	mark := s.flows.Mark()
	if err := s.syncGuest(s.running); err != nil {
		s.silence(err)
		return
	}
	// A recorder that is stuck must not hold up the next beat.
	s.watchers.Go(func() { s.flows.Settle(mark) })
}

// silence records that the guest has failed as a witness, unless err is nil or
// the run had ended first. The rule sensor-silent then freezes it. A VMM that
// was killed for an anomaly is recorded as that.
func (s *supervisor) silence(err error) {
	if err == nil || s.running.Err() != nil || s.reportAnomaly() {
		return
	}
	// The halt comes first, since a recorder that is stuck may be the cause.
	s.halt(cutShort{err})
	s.silenced.Do(func() { s.recorder.note(event.Event{Kind: event.KindSilence, Detail: err.Error()}) })
}

// syncGuest waits for the guest's earlier events. A backlog on a busy host is
// not silence, so the deadline moves as long as events arrive.
func (s *supervisor) syncGuest(ctx context.Context) error {
	s.session.RLock()
	defer s.session.RUnlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	envd, patience := s.guest.Envd, cmp.Or(s.Patience, DefaultPatience)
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

// sync returns nil once all that the guest has done so far has been judged, and
// the run may go on.
func (s *supervisor) sync() error {
	if err := s.syncOnce(); err != nil || !s.flows.Pending() {
		return err
	}
	return s.syncOnce()
}

// syncOnce is sync, but may leave the newest flows to be set against the guest's
// reports by the next.
func (s *supervisor) syncOnce() error {
	mark := s.flows.Mark()
	if err := s.syncGuest(s.running); err != nil {
		s.silence(err)
	} else {
		s.flows.Settle(mark)
	}
	if err := errors.Join(s.capture.Sync(s.running), s.gateway.Load().Sync(s.running)); err != nil {
		s.halt(cutShort{err})
	}
	s.inbox.heed()
	return context.Cause(s.running)
}
