package guest

import (
	"errors"
	"sync"
	"sync/atomic"
)

// hold says why the workload is stopped.
type hold struct {
	tripped atomic.Bool

	mu sync.Mutex
	// era counts the sessions that have ended.
	era int
	// kept is the last command that a later session may follow.
	kept *kept
	jobs map[uint32]*job
}

func (s *server) trip() {
	s.cgroups.freeze()
	s.tripped.Store(true)
}

// detach stops the workload when its host has gone.
func (s *server) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.era++
	s.cgroups.freeze()
}

func (s *server) currentEra() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.era
}

// thaw obeys only the present session. A call that was on its way when the
// machine was saved must not start the workload of a copy.
func (s *server) thaw(era int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if era != s.era {
		return errSessionEnded
	}
	s.tripped.Store(false)
	return errors.Join(s.sensor.ForgetFlows(), s.cgroups.thaw())
}
