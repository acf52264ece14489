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
		if err := os.WriteFile(path, make([]byte, size), 0o600); err != nil {
			return errors.Join(err, os.RemoveAll(path))
		}
		return nil
	}
}

// impatientOnly fails if it is called before ctx has ended.
func impatientOnly(ctx context.Context) func() error {
	return func() error {
		if ctx.Err() == nil {
			return errors.New("a second job did not wait its turn")
		}
		return nil
	}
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
	if err := store(h, "unhelped", mib)(); !home.IsFull(err) || !h.Full() {
		t.Fatalf("the disk is not full: %v", err)
	}
	labtest.Check(t, first.WithRoom(t.Context(), 30*mib, func() error {
		// The room that looks free now is the first's.
		impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		labtest.Check(t, second.WithRoom(impatient, mib, impatientOnly(impatient)))
		second.TopUp()
		return store(h, "first", 30*mib)()
	}))
	// What the first left has been taken back, and so is safe from this.
	labtest.Check(t, disk.Fill(true))
	labtest.Check(t, second.WithRoom(t.Context(), 30*mib, store(h, "second", 30*mib)))

	labtest.Check(t, errors.Join(disk.Fill(true), dead.Abandon()))
	labtest.Check(t, h.Reclaim(t.Context(), func(name string) error { return store(h, name, 2*mib)() }))

	if labtest.Check(t, disk.Fill(true)); !first.Spare() {
		t.Fatal("there is nothing to spare")
	}
	labtest.Check(t, store(h, "spared", 4*mib)())
	if err := first.WithRoom(t.Context(), 0, store(h, "too much", 100*mib)); !home.IsFull(err) {
		t.Errorf("storing more than is left gave %v", err)
	}

	labtest.Check(t, disk.Empty())
	if second.TopUp(); h.Reserved(100*mib) != 100*mib {
		t.Errorf("with room again, the reserve has %d bytes", h.Reserved(100*mib))
	}
}
