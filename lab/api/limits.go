//go:build linux

package api

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// The keys of one name may have maxRequests open, and maxReaders of those reading evidence.
const maxRequests, maxReaders = 128, 4

// They may also have maxSandboxCalls open, since an evaluation queues for all its samples at once.
const maxSandboxCalls = 1024

// slots counts machines.
type slots struct {
	most       int
	what, flag string

	mu      sync.Mutex
	taken   int
	closed  bool
	holders sync.WaitGroup
}

// take waits only a moment, for a machine that has ended and is being cleared away.
// Its free may be called again.
func (s *slots) take() (free func(), err error) {
	for began := time.Now(); ; time.Sleep(poll) {
		if free, err = s.takeNow(); err == nil || time.Since(began) > time.Second {
			return free, err
		}
	}
}

func (s *slots) takeNow() (free func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errStopping
	} else if s.taken == s.most {
		return nil, errorf(CodeBusy, "the server is at its limit of %d for %s (try again when one has ended, or ask an operator to raise %s)", s.most, s.what, s.flag)
	}
	s.taken++
	s.holders.Add(1)
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.taken--
		s.holders.Done()
	}), nil
}

// drain gives out no more, and waits for those that are taken.
func (s *slots) drain() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.holders.Wait()
}

// share is what the keys of one name are using. The server's runs are supervised in
// the same process, and would take a starved sensor for a silent one.
type share struct {
	requests, sandboxCalls atomic.Int32
	// Streams take turns apart from the rest, so that a long answer cannot stall them.
	answers, streams turns
	// bodies is for reading a sandbox's large ones.
	bodies turns
}

func (s *server) shareOf(name string) *share {
	known, _ := s.shares.LoadOrStore(name, &share{answers: make(turns, maxReaders), streams: make(turns, maxReaders), bodies: make(turns, maxReaders)})
	return known.(*share)
}

type turns chan struct{}

// wait returns what ends the turn, which may be called again.
func (t turns) wait(ctx context.Context) (end func(), err error) {
	select {
	case t <- struct{}{}:
		return sync.OnceFunc(func() { <-t }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
