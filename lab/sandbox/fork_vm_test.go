//go:build linux

package sandbox

import (
	"context"
	"os"
	"sync/atomic"
	"testing"

	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

func TestWhatComesWhileAMachineIsStoredStands(t *testing.T) {
	// meanwhile is called once, when a run has stored its machine and is not yet sealed.
	var meanwhile atomic.Pointer[func()]
	h, err := Open(Options{Home: labtest.Home(t), Run: func(ctx context.Context, o run.Options) (*evidence.Result, error) {
		watch := o.Watch
		o.VMM, o.Watch = labtest.VMM(), func(e event.Event) {
			if watch(e); e.Kind != event.KindSnapshot {
				return
			} else if f := meanwhile.Swap(nil); f != nil {
				(*f)()
			}
		}
		return run.Run(ctx, o)
	}})
	labtest.Check(t, err)
	defer h.Close()
	ctx, key := t.Context(), keys.Key{Role: keys.Researcher, Name: "ana"}
	s, err := h.Create(ctx, key, Spec{Lifetime: Lifetime{Wake: true}})
	labtest.Check(t, err)
	freezeByRun := func(s *Sandbox) {
		meanwhile.Store(new(func() {
			if sent, err := run.Freeze(h.Home, s.Info().Run, run.Order{Operator: "root", Reason: "late"}); err != nil || sent.Close() != nil {
				t.Errorf("send the order: %v", err)
			}
		}))
	}

	var renewed Info
	meanwhile.Store(new(func() {
		if err := s.SetTTL(3000); err != nil {
			t.Error(err)
		}
		renewed = s.Info()
	}))
	child, err := s.Fork(ctx, key, Offspring{})
	labtest.Check(t, err)
	if now := s.Info(); now.TTL != 3000 || !now.Expires.Equal(renewed.Expires) {
		t.Errorf("after a fork it has %v s until %v, though it was renewed meanwhile until %v", now.TTL, now.Expires, renewed.Expires)
	}

	freezeByRun(s)
	runs := len(s.Info().Runs)
	if _, err := s.Fork(ctx, key, Offspring{}); !is[*FrozenError](err) || len(s.Info().Runs) != runs || len(h.List(key)) != 2 {
		t.Errorf("a fork overtook an order: it gave %v, and left %+v", err, s.Info())
	}

	// Nothing but the record can carry this one to the next server.
	freezeByRun(child)
	h.Close()
	resting, err := Resting(h.Home)
	labtest.Check(t, err)
	if stored := resting[child.Info().Run]; stored.State != Frozen || stored.Reason != "Frozen by root: late" {
		t.Errorf("an order during the server's last pause left %+v", stored)
	}
}
