package network

import (
	"errors"
	"os"
	"testing"
	"time"
)

func TestPoolGivesEachNamespaceOnceAndOnlyIfSound(t *testing.T) {
	if testing.Short() {
		t.Skip("needs root, to make network namespaces")
	}
	p := NewPool(2)
	var made []*Namespace
	for range 2 {
		select {
		case n := <-p.ready:
			if made = append(made, n); n == nil {
				t.Fatal("the pool could not make a namespace (this test needs root, or -short to leave it out)")
			}
		case <-time.After(time.Minute):
			t.Fatal("the pool did not fill")
		}
	}
	if err := install(made[1].rules, nil); err != nil {
		t.Fatal(err)
	}
	p.ready <- made[0]
	p.ready <- made[1]

	taken := map[*Namespace]bool{}
	take := func() {
		n, err := p.Take()
		if err != nil || taken[n] || n.Check() != nil {
			t.Fatalf("got a namespace that was used or unsound: %v", err)
		}
		taken[n] = true
		t.Cleanup(func() { _ = n.Close() })
	}
	for range 6 {
		take()
	}
	if !taken[made[0]] || taken[made[1]] || !errors.Is(made[1].Check(), os.ErrClosed) {
		t.Error("the sound namespace should have been given out, and the one without rules closed")
	}
	if err := errors.Join(p.Close(), p.Close()); err != nil {
		t.Error(err)
	}
	take()
}
