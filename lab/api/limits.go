//go:build linux

package api

import (
	"sync"
	"time"
)

// maxRequests is how many the keys of one name may have open.
const maxRequests = 128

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

// perName counts open requests.
type perName struct {
	mu   sync.Mutex
	open map[string]int
}

func (p *perName) add(name string, n int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open == nil {
		p.open = map[string]int{}
	}
	p.open[name] += n
	return p.open[name]
}
