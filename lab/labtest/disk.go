package labtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/scenarios"
)

// Disk is the top of an ext4 file system that a test may fill. It is in a sparse
// file, and is mounted only in the tests' own namespace.
type Disk string

// diskMark is what tells a Disk from a folder on one that matters.
const diskMark = "test-disk"

// NewDisk returns an empty Disk, of which 1% is kept for root.
func NewDisk(tb testing.TB, size int64) Disk {
	tb.Helper()
	file, top := filepath.Join(Dir(tb), "disk"), Dir(tb)
	Check(tb, errors.Join(os.WriteFile(file, nil, 0o600), os.Truncate(file, size)))
	mustRun(tb, "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-m", "1", "-N", "30000", "-E", "lazy_journal_init=1", file)
	mustRun(tb, "mount", "-o", "loop", file, top)
	tb.Cleanup(func() { Check(tb, unix.Unmount(top, unix.MNT_DETACH)) })
	Check(tb, os.WriteFile(filepath.Join(top, diskMark), nil, 0o644))
	return Disk(top)
}

func mustRun(tb testing.TB, args ...string) {
	tb.Helper()
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		tb.Fatalf("%v: %v: %s", args, err, out)
	}
}

// Home returns a home on the disk, with a copy of another's default template.
func (d Disk) Home(tb testing.TB, from home.Home) home.Home {
	tb.Helper()
	t, _ := Template(tb, from, scenarios.DefaultLimits())
	h := home.Home(filepath.Join(string(d), "home"))
	Check(tb, os.Mkdir(string(h), 0o755))
	Check(tb, errors.Join(os.Symlink(from.Images(), h.Images()), os.Symlink(from.Engine(), h.Engine()), h.Create()))
	settings, _ := filepath.Glob(filepath.Join(string(from), "*.json"))
	mustRun(tb, append(append([]string{"cp", "--archive"}, settings...), string(from.VMMs()), string(h))...)
	mustRun(tb, "cp", "--archive", filepath.Dir(t.Snapshot().Memory), h.Templates())
	// Blocks that are not yet written are only promised, and might come free later.
	mustRun(tb, "sync", "--file-system", string(d))
	return h
}

// Fill takes all the room that a user could have, and with forRoot the rest too.
// Another process may call it.
func (d Disk) Fill(forRoot bool) error {
	file, err := os.OpenFile(filepath.Join(string(d), diskMark), os.O_WRONLY, 0)
	if err != nil {
		return fmt.Errorf("%s is not a test's disk: %w", d, err)
	}
	defer file.Close()
	free, err := home.Home(d).Free()
	info, statErr := file.Stat()
	if err := errors.Join(err, statErr); err != nil {
		return err
	}
	if free == 0 && !forRoot {
		return nil
	}
	for end, part := info.Size(), max(free, 4096); part >= 4096; {
		if err := unix.Fallocate(int(file.Fd()), 0, end, part); errors.Is(err, unix.ENOSPC) {
			part /= 2
		} else if end, part = end+part, 2*part; err != nil || !forRoot {
			return err
		}
	}
	return nil
}

// KeepFull is Fill, again every millisecond, until stop is called or ten
// minutes have passed. Stop returns the first error.
func (d Disk) KeepFull(forRoot bool) (stop func() error) {
	err := d.Fill(forRoot)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	var filler sync.WaitGroup
	filler.Go(func() {
		for err == nil && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
			err = d.Fill(forRoot)
		}
	})
	return func() error {
		cancel()
		filler.Wait()
		return err
	}
}

// Empty undoes Fill.
func (d Disk) Empty() error {
	file, err := os.OpenFile(filepath.Join(string(d), diskMark), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
