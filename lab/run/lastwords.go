package run

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"os"

	"amberlab/monitor/event"
	"amberlab/replay/restore"
	"amberlab/vmm/sparse"
)

// maxUnsorted bounds the bytes of the events that wait for a search of the saved memory.
const maxUnsorted = 64 << 20

// hearLastWords journals the events that were still inside the guest at its
// pause. The machine has been stored, so it can be resumed for that, with its
// network shut and its workload stopped.
func (m *machine) hearLastWords(ctx context.Context, memory *os.File) error {
	ctx, cancel := within(ctx, cmp.Or(m.of.Patience, DefaultPatience))
	defer cancel()
	guest, err := restore.Resume(ctx, m.guest.Machine)
	if err != nil {
		return err
	}
	words := &lastWords{memory: memory, sink: m.senseGuest, delivered: m.guest.Envd.Delivered()}
	followed := make(chan struct{})
	go func() {
		defer close(followed)
		// A fault also fails the Stop.
		_ = guest.Envd.Events(ctx, words.delivered, m.tripwires(), func(e event.Event) { words.add(e, guest.Envd.Delivered()+1) })
		cancel()
	}()
	err = guest.Envd.Stop(ctx)
	_ = guest.Close() // release reports how that went
	<-followed
	words.sort()
	if err = errors.Join(err, words.err); err == nil {
		m.flows.Settle(m.flows.Mark())
	}
	return errors.Join(err, m.store.SetDelivered(words.delivered))
}

// lastWords passes on the events of acts that came before a pause. The workload
// may run for a moment after it, and the guest's clock does not show where. But
// the sensor stamps each record to the nanosecond, and the saved memory holds
// the stamp of every record that was made in time and not yet acknowledged. Such a
// stamp is never in a page that is as the template's, so memory need not have those.
type lastWords struct {
	memory *os.File
	sink   event.Sink
	// delivered is the last record up to which all have gone to the sink.
	delivered uint64
	skipped   bool
	err       error

	events  []event.Event
	numbers []uint64
	size    int
}

func (w *lastWords) add(e event.Event, number uint64) {
	w.events, w.numbers = append(w.events, e), append(w.numbers, number)
	const perEvent, perItem = 1 << 10, 96
	w.size += perEvent + len(e.Path) + len(e.Target) + len(e.Name) + perItem*(len(e.Args)+len(e.Ancestry))
	for _, arg := range e.Args {
		w.size += len(arg)
	}
	if w.size >= maxUnsorted {
		w.sort()
	}
}

func (w *lastWords) sort() {
	newest, err := w.newestSaved()
	w.err = cmp.Or(w.err, err)
	for i, e := range w.events {
		if e.GuestNS > newest && e.Kind != event.KindLoss {
			w.skipped = true
			continue
		}
		w.sink(e)
		// A copy of the machine need not report a loss at the same place.
		if !w.skipped && e.Kind != event.KindLoss {
			w.delivered = w.numbers[i]
		}
	}
	w.events, w.numbers, w.size = nil, nil, 0
}

// newestSaved returns the latest of the events' stamps that is in the memory, or 0.
func (w *lastWords) newestSaved() (newest uint64, err error) {
	stamps, least, most := map[uint64]bool{}, uint64(math.MaxUint64), uint64(0)
	for _, e := range w.events {
		if e.GuestNS != 0 {
			stamps[e.GuestNS], least, most = true, min(least, e.GuestNS), max(most, e.GuestNS)
		}
	}
	info, err := w.memory.Stat()
	if err != nil || len(stamps) == 0 {
		return 0, err
	}
	buffer := make([]byte, 1<<20)
	err = sparse.Scan(info.Size(), []*os.File{w.memory}, func(offset int64, length int) error {
		if err := sparse.ReadAt(w.memory, buffer[:length], offset); err != nil {
			return err
		}
		for rest := buffer[:length]; len(rest) >= 8; rest = rest[8:] {
			if word := binary.LittleEndian.Uint64(rest); word-least <= most-least && stamps[word] {
				newest = max(newest, word)
			}
		}
		return nil
	})
	return newest, err
}
