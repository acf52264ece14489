package run

import (
	"context"
	"testing"

	"amberlab/scenarios"
)

func TestARequestRestartsEveryFailedSlot(t *testing.T) {
	scenario, err := scenarios.ParseDriven("warm.yaml", []byte("name: warm"), "")
	if err != nil {
		t.Fatal(err)
	}
	o := Options{Scenario: scenario, Driver: func(context.Context, *Remote) error { return nil }}
	seed, _ := seedOf(o)
	newSlot := func(sp *spare) *slot {
		return &slot{first: seed, seed: seed, spare: sp, failed: sp == nil, changed: make(chan struct{}, 1)}
	}
	sound := &spare{ready: make(chan struct{})}
	close(sound.ready)
	one, other := newSlot(nil), newSlot(nil)
	p := &Pool{slots: map[string][]*slot{scenario.Template: {one, newSlot(sound), other}}}
	if p.take(o) != sound {
		t.Error("the request did not get the spare that was ready")
	}
	for _, sl := range []*slot{one, other} {
		if sl.failed || len(sl.changed) == 0 {
			t.Error("a failed slot was not started again")
		}
	}
}
