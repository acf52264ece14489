package run

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"amberlab/vmm/network"
)

const (
	// windDown is how long a guest that no rule has frozen has to stop its workload
	// and send its last events, with its network shut, before it is paused all the same.
	windDown = 2 * time.Second
	// pauseDeadline is how long a VMM has to stop its vCPUs before it is killed.
	pauseDeadline = 10 * time.Second
)

// stopped holds what went wrong in stopping the guest.
type stopped struct {
	shut, unheard, pause error
	// unasked says that the guest was paused with events still inside it.
	unasked bool
}

// pauser stops the vCPUs once and for all.
type pauser struct {
	hurried atomic.Bool
	once    sync.Once
	err     error
	// kept says that the paused machine has been stored.
	kept bool
}

// halt ends the run. It shuts the network before it returns, so that the sensor
// that brought the news cannot answer the guest. A freeze does not wait for that
// to pause the machine.
func (s *supervisor) halt(why error) {
	if errors.Is(why, errFreeze) && s.thawed.Load() && s.running.Err() == nil && !s.pauser.hurried.Swap(true) {
		go s.pause() //nolint:errcheck // stopGuest gets the same error
	}
	if namespace := s.network.Load(); namespace != nil {
		_ = s.shut(namespace) // stopGuest repeats it, and reports a failure
	}
	s.stop(why)
}

// shut closes the guest's side first, so that it does not learn of the other.
func (s *supervisor) shut(namespace *network.Namespace) error {
	err := namespace.Shut()
	if g := s.gateway.Load(); g != nil {
		g.Shut()
	}
	return err
}

// stopGuest runs in a goroutine of its own as soon as the run has ended. It
// never waits for the recorder, which a stalled disk can hold for good.
func (s *supervisor) stopGuest() {
	stop := stopped{shut: s.shut(s.network.Load())}
	if s.pauser.hurried.Load() {
		stop.unasked = !s.recorder.held.Load()
	} else if s.hasLastWords() {
		ctx, cancel := within(context.Background(), windDown)
		stop.unheard = s.guest.Envd.Stop(ctx)
		cancel()
	}
	stop.pause = s.pause()
	s.inbox.stopped()
	s.stopped <- stop
}

// pause kills a VMM that has misbehaved or does not obey.
func (s *supervisor) pause() error {
	p := &s.pauser
	p.once.Do(func() {
		s.pausing.Lock()
		defer s.pausing.Unlock()
		if p.err = errAnomaly; !s.misbehaved() {
			ctx, cancel := within(context.Background(), pauseDeadline)
			defer cancel()
			p.err = s.guest.Machine.Pause(ctx)
		}
		if p.err != nil {
			_ = s.guest.Machine.Close() // release reports how that went
		}
		// Whoever takes the lock next must see that the machine may not be resumed.
		<-s.running.Done()
	})
	return p.err
}

// hasLastWords reports whether the workload is still running under a sound
// sensor, and so may have done what the journal does not yet hold.
func (s *supervisor) hasLastWords() bool {
	why := context.Cause(s.running)
	_, unsound := errors.AsType[cutShort](why)
	ended := errors.Is(why, errFinished) || errors.Is(why, errTimeout)
	return s.thawed.Load() && !s.recorder.held.Load() && !unsound && !ended
}

func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %s", limit))
}
