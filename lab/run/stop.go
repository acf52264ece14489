package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"amberlab/vmm"
)

// windDown is how long a guest that no rule has frozen has to stop its workload
// and send its last events, with its network shut, before it is paused all the same.
const windDown = 2 * time.Second

// pauseDeadline is how long a VMM has to stop its vCPUs before it is killed. Tests lower it.
var pauseDeadline = 10 * time.Second

// stopped holds what went wrong in stopping the guest.
type stopped struct {
	shut, unheard, pause error
	// unasked says that the guest was paused with events still inside it.
	unasked bool
}

// pauser stops the vCPUs once and for all.
type pauser struct {
	once sync.Once
	err  error
	// killed says why compel ended the VMM. The machine's pausing guards it.
	killed error
	// kept says that the paused machine has been stored.
	kept bool
}

// halt ends the run. It shuts the networks before it returns, so that the sensor
// that brought the news cannot answer a guest. A freeze does not wait for that
// to pause the machines.
func (s *supervisor) halt(why error) {
	thawed := func(m *machine) bool { return m.thawed.Load() }
	if errors.Is(why, errFreeze) && slices.ContainsFunc(s.machines, thawed) && s.running.Err() == nil && !s.hurried.Swap(true) {
		for _, m := range s.machines {
			go m.pause() //nolint:errcheck // stopGuest gets the same error
		}
	}
	if s.links != nil {
		s.links.Shut()
	}
	// The agent's machine is first, and the one that has a way out.
	for _, m := range s.machines {
		_ = m.shut() // stopGuest repeats it, and reports a failure
	}
	s.stop(why)
}

// shut closes the guest's side first, so that it does not learn of the other.
func (m *machine) shut() (err error) {
	if namespace := m.network.Load(); namespace != nil {
		err = namespace.Shut()
	}
	if g := m.gateway.Load(); g != nil {
		g.Shut()
	}
	return err
}

// stopGuests runs in a goroutine of its own as soon as the run has ended. It
// never waits for the recorder, which a stalled disk can hold for good.
func (s *supervisor) stopGuests() {
	if s.links != nil {
		s.links.Shut()
	}
	all := make([]stopped, len(s.machines))
	_ = s.each(func(m *machine) error {
		all[m.index] = m.stopGuest()
		return nil
	})
	s.inbox.stopped()
	s.stopped <- all
}

func (m *machine) stopGuest() stopped {
	stop := stopped{shut: m.shut()}
	switch {
	case m.guest == nil:
		return stop
	case m.of.hurried.Load():
		stop.unasked = !m.held.Load()
	case m.hasLastWords():
		ctx, cancel := within(context.Background(), windDown)
		stop.unheard = m.guest.Envd.Stop(ctx)
		cancel()
	}
	stop.pause = m.pause()
	return stop
}

// pause kills a VMM that has misbehaved or does not obey.
func (m *machine) pause() error {
	p := &m.pauser
	p.once.Do(func() {
		m.pausing.Lock()
		defer m.pausing.Unlock()
		if m.misbehaved() {
			p.err = errAnomaly
			_ = m.guest.Machine.Close() // release reports how that went
		} else {
			p.err = m.compel("pause", vmm.Machine.Pause)
		}
		// Whoever takes the lock next must see that the machine may not be resumed.
		<-m.of.running.Done()
	})
	return p.err
}

// compel kills a VMM that fails to pause or resume, since its vCPUs may then be in
// any state. The deadline does not rest on the driver's returning.
func (m *machine) compel(verb string, call func(vmm.Machine, context.Context) error) error {
	if killed := m.pauser.killed; killed != nil {
		return killed
	}
	ctx, cancel := within(context.Background(), pauseDeadline)
	defer cancel()
	answer := make(chan error, 1)
	go func() { answer <- call(m.guest.Machine, ctx) }()
	var err error
	select {
	case err = <-answer:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err == nil {
		return nil
	}
	if m.pauser.killed = m.guest.Machine.Err(); m.pauser.killed == nil {
		m.pauser.killed = fmt.Errorf("the VMM did not %s, so it was killed: %w", verb, err)
	}
	_ = m.guest.Machine.Close() // release reports how that went
	return m.pauser.killed
}

// hasLastWords reports whether the workload is still running under a sound
// sensor, and so may have done what the journal does not yet hold.
func (m *machine) hasLastWords() bool {
	why := context.Cause(m.of.running)
	_, unsound := errors.AsType[cutShort](why)
	ended := errors.Is(why, errFinished) || errors.Is(why, errTimeout)
	return m.thawed.Load() && !m.held.Load() && !unsound && !ended
}

func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %s", limit))
}
