//go:build linux

package sandbox

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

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
		synctest.Test(t, func(t *testing.T) {
			s := new(Host).revive(record{Info: Info{Expires: time.Now().Add(c.left), Lifetime: Lifetime{Idle: 1, PauseAtTTL: c.pauseAtTTL}}})
			s.lastUsed = time.Now().Add(-time.Hour)
			running := &stint{order: make(chan error, 1)}
			next := s.keepTime(running, func() error { return c.disk })
			if order := running.given(); !errors.Is(order, c.order) || next != c.next {
				t.Errorf("%s: got the order %v and a wait of %v, not %v and %v", name, order, next, c.order, c.next)
			}
		})
	}
}
