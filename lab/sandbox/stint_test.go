//go:build linux

package sandbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/run"
)

func (t *stint) given() error {
	if len(t.order) == 0 {
		return nil
	}
	return <-t.order
}

func TestALowDiskPutsOffOnlyAPause(t *testing.T) {
	full := errors.New("the disk is full")
	for name, c := range map[string]struct {
		pauseAtTTL  bool
		left        time.Duration
		disk, order error
		next        time.Duration
	}{
		"idle, with room":           {left: time.Hour, order: run.ErrSuspend, next: time.Hour},
		"idle":                      {left: time.Hour, disk: full, next: putOff},
		"idle, and soon to expire":  {left: time.Second, disk: full, next: time.Second},
		"idle, and expired":         {left: -time.Second, disk: full, order: run.ErrExpired, next: time.Hour},
		"due to pause":              {pauseAtTTL: true, left: -time.Second, disk: full, next: putOff},
		"due to pause, and it fits": {pauseAtTTL: true, left: -time.Second, order: run.ErrSuspend, next: time.Hour},
	} {
		check := func(t *testing.T) {
			s := new(Host).revive(record{Info: Info{Expires: time.Now().Add(c.left), Lifetime: Lifetime{Idle: 1, PauseAtTTL: c.pauseAtTTL}}})
			s.lastUsed = time.Now().Add(-time.Hour)
			running := &stint{order: make(chan error, 1)}
			next := s.keepTime(running, func() error { return c.disk })
			if order := running.given(); !errors.Is(order, c.order) || next != c.next {
				t.Errorf("got the order %v and a wait of %v, not %v and %v", order, next, c.order, c.next)
			}
		}
		t.Run(name, func(t *testing.T) { synctest.Test(t, check) })
	}
}

func TestStoppingTheServerDuringAWakeKeepsThePause(t *testing.T) {
	stopAt := func(state State) (*Sandbox, *stint, context.Context) {
		h := &Host{Options: Options{Home: home.Home(t.TempDir())}}
		s := h.revive(record{Info: Info{State: state, Lifetime: Lifetime{Wake: true}}, Kept: "last"})
		running, interrupt := context.WithCancelCause(t.Context())
		waking := &stint{ready: make(chan struct{}), order: make(chan error, 1), interrupt: interrupt}
		s.shutDown(waking)
		return s, waking, running
	}
	if _, waking, running := stopAt(Running); !errors.Is(waking.given(), run.ErrSuspend) || running.Err() != nil {
		t.Error("one that had given up its last pause was not paused again")
	}
	s, waking, running := stopAt(Paused)
	if err := s.drive(running, waking, nil); err != nil || s.record.State != Paused || s.record.Kept != "last" {
		t.Errorf("one that was interrupted in time is %s, with %q kept (%v)", s.record.State, s.record.Kept, err)
	}
}
