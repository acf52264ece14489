package home_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/vmm/room"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

const mib = 1 << 20

func smallHome(t *testing.T) (labtest.Disk, home.Home) {
	disk := labtest.NewDisk(t, 512*mib)
	h := home.Home(filepath.Join(string(disk), "home"))
	labtest.Check(t, h.Create())
	return disk, h
}

func reserving(t *testing.T, h home.Home, shared bool) *home.Work {
	work, err := h.NewScratch(t.Context(), "job")
	labtest.Check(t, err)
	t.Cleanup(func() { _ = work.Close() })
	labtest.Check(t, work.Reserve(t.Context(), 100*mib, shared))
	return work
}

// store writes a file in the home, or leaves none.
func store(h home.Home, name string, size int) func() error {
	return func() error {
		path := filepath.Join(h.Runs(), name)
		if err := writeInParts(path, size); err != nil {
			return errors.Join(err, os.RemoveAll(path))
		}
		return nil
	}
}

// writeInParts writes as a snapshot is written.
func writeInParts(path string, size int) error {
	file, err := room.Create(path, 0o600)
	if err != nil {
		return err
	}
	for part := make([]byte, mib); err == nil && size > 0; size -= mib {
		_, err = room.Writer{File: file}.Write(part)
	}
	return errors.Join(err, file.Sync(), file.Close())
}

func TestReserveIsSharedAndGoesWithItsLastJob(t *testing.T) {
	_, h := smallHome(t)
	before, err := h.Free()
	labtest.Check(t, err)
	expect := func(reserves int64) {
		t.Helper()
		if free, err := h.Free(); err != nil || (before-free+mib)/mib/100 != reserves {
			t.Errorf("%d MiB are held, want %d00 (%v)", (before-free)/mib, reserves, err)
		}
	}
	first, second := reserving(t, h, true), reserving(t, h, true)
	expect(1)
	own := reserving(t, h, false)
	expect(2)
	labtest.Check(t, errors.Join(own.Close(), first.Close()))
	if expect(1); h.Reserved(100*mib) != 100*mib || h.Reserved(50*mib) != 0 {
		t.Errorf("%d and %d bytes are said to be reserved", h.Reserved(100*mib), h.Reserved(50*mib))
	}
	labtest.Check(t, errors.Join(second.Abandon(), h.Reclaim(t.Context(), func(string) error { return nil })))
	expect(0)
}

func TestJobsTakeTurnsAtTheReserveOfAFullDisk(t *testing.T) {
	disk, h := smallHome(t)
	first, second, dead := reserving(t, h, true), reserving(t, h, true), reserving(t, h, true)
	labtest.Check(t, disk.Fill(true))
	if err := store(h, "unhelped", mib)(); !room.IsFull(err) || !h.Full() {
		t.Fatalf("the disk is not full: %v", err)
	}
	labtest.Check(t, first.WithRoom(t.Context(), h.Runs(), func() error {
		err := store(h, "first", 30*mib)()
		impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := second.WithRoom(impatient, h.Templates(), func() error { return writeInParts(filepath.Join(h.Templates(), "second"), 8*mib) }); !room.IsFull(err) {
			t.Errorf("a second job did not wait its turn: %v", err)
		}
		return err
	}))
	if left := h.Reserved(100 * mib); left < 60*mib {
		t.Errorf("storing 30 MiB left %d in the reserve", left/mib)
	}
	labtest.Check(t, disk.Fill(true))
	labtest.Check(t, second.WithRoom(t.Context(), h.Runs(), store(h, "second", 30*mib)))

	labtest.Check(t, errors.Join(disk.Fill(true), dead.Abandon()))
	labtest.Check(t, h.Reclaim(t.Context(), func(name string) error { return store(h, name, 2*mib)() }))

	if labtest.Check(t, disk.Fill(true)); !first.Spare(8 * mib) {
		t.Fatal("there is nothing to spare")
	}
	labtest.Check(t, store(h, "spared", 4*mib)())
	if err := first.WithRoom(t.Context(), h.Runs(), store(h, "too much", 100*mib)); !room.IsFull(err) {
		t.Errorf("storing more than is left gave %v", err)
	}

	labtest.Check(t, disk.Empty())
	if second.TopUp(); h.Reserved(100*mib) != 100*mib {
		t.Errorf("with room again, the reserve has %d bytes", h.Reserved(100*mib))
	}
}

func TestAWriterThatKeepsTheDiskFullCannotTakeTheReserve(t *testing.T) {
	disk, h := smallHome(t)
	work, err := h.NewScratch(t.Context(), "job")
	labtest.Check(t, err)
	defer work.Close()
	labtest.Check(t, work.Reserve(t.Context(), 400*mib, true))
	stop := disk.KeepFull(true)
	labtest.Check(t, errors.Join(work.WithRoom(t.Context(), h.Runs(), store(h, "snapshot", 20*mib)), stop()))
	t.Logf("storing 20 MiB took %d of the reserve", 400-h.Reserved(400*mib)/mib)
}
