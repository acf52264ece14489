package run

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"amberlab/monitor/event"
)

func TestLastWordsEndAtThePause(t *testing.T) {
	memory, err := os.Create(filepath.Join(t.TempDir(), "memory"))
	if err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	// The memory holds one stamp, and a later time that is no record's.
	if _, err := memory.WriteAt(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, 300), 450), 3<<20+8); err != nil {
		t.Fatal(err)
	}
	var heard []uint64
	w := &lastWords{memory: memory, delivered: 10, sink: func(e event.Event) { heard = append(heard, e.GuestNS) }}
	for i, stamp := range []uint64{100, 300, 400, 200, 500} {
		w.add(event.Event{GuestNS: stamp}, uint64(11+i))
	}
	w.add(event.Event{Kind: event.KindLoss}, 16)
	if w.sort(); !slices.Equal(heard, []uint64{100, 300, 200, 0}) || w.delivered != 12 || w.err != nil {
		t.Errorf("heard %v, up to record %d: %v", heard, w.delivered, w.err)
	}
}
