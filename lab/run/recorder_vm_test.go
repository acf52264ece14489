package run

import (
	"path/filepath"
	"strings"
	"testing"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

func TestABacklogOnAFullDiskLeavesTheSnapshotItsRoom(t *testing.T) {
	const reserve = 200 << 20
	disk := labtest.NewDisk(t, 512<<20)
	h := home.Home(filepath.Join(string(disk), "home"))
	labtest.Check(t, h.Create())
	work, err := h.NewScratch(t.Context(), "run")
	labtest.Check(t, err)
	defer work.Close()
	labtest.Check(t, work.Reserve(t.Context(), reserve, true))
	w, err := journal.Create(filepath.Join(h.Runs(), "journal"))
	labtest.Check(t, err)
	defer w.Close()
	r := &recorder{journal: w, halt: func(error) {}, spare: work.Spare, result: new(evidence.Result)}

	stop := disk.KeepFull(true)
	for range 2 * journalShare / 4096 {
		if r.append(&event.Event{Source: event.SourceGuest, Kind: event.KindOpen, Path: strings.Repeat("a", 4096)}); r.unstored == 10 {
			break
		}
	}
	stored := w.Position().Seq
	r.append(&event.Event{Source: event.SourceLab, Kind: event.KindLoss, Detail: strings.Repeat("a", 8192)})
	labtest.Check(t, stop())
	if taken := reserve - h.Reserved(reserve); r.unstored != 10 || taken > smallFiles || stored < 100 {
		t.Errorf("%d events were stored and %d not, for %d MiB of the reserve", stored, r.unstored, taken>>20)
	}
	if w.Position().Seq != stored+1 {
		t.Error("the lab's own event was not stored")
	}
	t.Logf("%d events were stored", stored)
}
