package run

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"amberlab/lab/home"
)

func TestAnOrderAtARunsEndIsReportedOrRefused(t *testing.T) {
	h := home.Home(t.TempDir())
	dir := h.WorkOf("ending").Dir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for range 3000 {
		in, err := openInbox(dir)
		if err != nil {
			t.Fatal(err)
		}
		var told, toldInTime atomic.Bool
		in.report(func(Order) { told.Store(true) })
		var ending sync.WaitGroup
		ending.Go(func() {
			in.shut(dir)
			toldInTime.Store(told.Load())
		})
		sent, err := Freeze(h, "ending", Order{Operator: "ann"})
		if ending.Wait(); err == nil {
			err = sent.Close()
			if !toldInTime.Load() {
				t.Fatal("an order was accepted, and nobody was told of it")
			}
		}
		if _ = in.fifo.Close(); err != nil && !errors.Is(err, ErrNotLive) {
			t.Fatal(err)
		}
	}
}
