//go:build linux

package sandbox

import (
	"errors"
	"testing"
	"testing/synctest"

	"amberlab/lab/home"
	"amberlab/lab/keys"
)

func TestOrdersPassAQueuedResume(t *testing.T) {
	for want, order := range map[State]func(*testing.T, *Sandbox) error{
		Frozen: func(t *testing.T, s *Sandbox) error { return s.Freeze(t.Context(), keys.Key{Name: "ana"}, "") },
		Ended:  func(t *testing.T, s *Sandbox) error { return s.Delete(t.Context()) },
	} {
		synctest.Test(t, func(t *testing.T) {
			h, err := Open(Options{Home: home.Home(t.TempDir()), Most: 1})
			if err != nil {
				t.Fatal(err)
			}
			defer h.Close()
			defer h.room.extra(0)()
			s := h.newSandbox(keys.Key{Name: "ana"}, record{Info: Info{State: Paused, Run: "gone"}, Kept: "gone"})
			resumed := make(chan error, 1)
			go func() { resumed <- s.Resume(t.Context(), 0, maxWait) }()
			synctest.Wait()
			if err := order(t, s); err != nil || s.Info().State != want {
				t.Errorf("it is %s, not %s (%v)", s.Info().State, want, err)
			}
			// If the order had waited, the resume would have waited its time out.
			if err := <-resumed; !is[*FrozenError](err) && !errors.Is(err, ErrEnded) {
				t.Errorf("the resume gave %v", err)
			}
		})
	}
}
