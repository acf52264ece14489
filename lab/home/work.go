package home

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Work is a job's scratch folder, locked for as long as its process lives.
type Work struct {
	Dir  string
	lock *os.File
	// reserve is the path of its reserve, if it has one.
	reserve     string
	reserveSize int64
}

// NewWork makes the work folder of the given name.
func (h Home) NewWork(ctx context.Context, name string) (*Work, error) {
	// Reclaim must not see the folder before it is locked.
	all, err := Lock(ctx, h.work(), unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer all.Close()
	dir := filepath.Join(h.work(), name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := TryLock(dir, unix.LOCK_EX)
	return &Work{Dir: dir, lock: lock}, err
}

// NewScratch is NewWork with a fresh name that starts with purpose.
func (h Home) NewScratch(ctx context.Context, purpose string) (*Work, error) {
	return h.NewWork(ctx, purpose+"-"+strings.ToLower(rand.Text()[:10]))
}

// Working reports whether the job of the given name is alive.
func (h Home) Working(name string) bool {
	lock, err := TryLock(filepath.Join(h.work(), name), unix.LOCK_SH)
	if err == nil {
		_ = lock.Close()
	}
	return errors.Is(err, ErrLocked)
}

// Machine is the folder for the job's VM to make.
func (w *Work) Machine() string { return filepath.Join(w.Dir, "vm") }

// MachineNamed is Machine for one of several. An empty name gives Machine itself.
func (w *Work) MachineNamed(name string) string {
	return strings.TrimSuffix(w.Machine()+"-"+name, "-")
}

// Machines returns the folders that the job's VMs have made.
func (w *Work) Machines() (dirs []string) {
	entries, _ := os.ReadDir(w.Dir) // a job that has gone has none
	for _, entry := range entries {
		if dir := filepath.Join(w.Dir, entry.Name()); strings.HasPrefix(dir+"-", w.Machine()+"-") {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Scratch returns Dir.
func (w *Work) Scratch() string { return w.Dir }

func (w *Work) reclaimMachines() (err error) {
	for _, dir := range w.Machines() {
		err = errors.Join(err, reclaimMachine(dir))
	}
	return err
}

// Close removes the folder. It may be called again.
func (w *Work) Close() error {
	defer w.lock.Close()
	if err := w.reclaimMachines(); err != nil {
		return err
	}
	return os.RemoveAll(w.Dir)
}

// Abandon leaves the folder for Reclaim, as if this process had died.
func (w *Work) Abandon() error { return w.lock.Close() }

// Reclaim removes the work folders of processes that have died, each after a
// call to finish with its name. It leaves one whose finish fails.
func (h Home) Reclaim(ctx context.Context, finish func(name string) error) error {
	all, err := Lock(ctx, h.work(), unix.LOCK_EX)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(h.work())
	var orphans []*Work
	for _, entry := range entries {
		dir := filepath.Join(h.work(), entry.Name())
		lock, err := TryLock(dir, unix.LOCK_EX)
		if err != nil {
			continue
		}
		// Its owner may have removed it, and let go, since it was opened.
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
			_ = lock.Close()
			continue
		}
		orphans = append(orphans, &Work{Dir: dir, lock: lock})
	}
	errs := []error{err, all.Close()}
	for _, orphan := range orphans {
		// The machine's files go first, in case the disk is full of them.
		if err := errors.Join(orphan.reclaimMachines(), h.finish(ctx, orphan, finish)); err != nil {
			errs = append(errs, fmt.Errorf("reclaim %s: %w", orphan.Dir, err), orphan.Abandon())
		} else {
			errs = append(errs, orphan.Close())
		}
	}
	return errors.Join(errs...)
}

// finish may draw on the dead job's reserve, but does not keep a command waiting long for it.
func (h Home) finish(ctx context.Context, w *Work, finish func(name string) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, ErrLocked)
	defer cancel()
	w.findReserve()
	name := filepath.Base(w.Dir)
	return w.WithRoom(ctx, filepath.Join(h.Runs(), name), func() error { return finish(name) })
}

// ErrLocked says that another process holds a lock.
var ErrLocked = errors.New("it is in use")

// TryLock takes a flock of the given kind on an existing file or folder.
// Closing the result releases it.
func TryLock(path string, kind int) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), kind|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, errors.Join(&fs.PathError{Op: "lock", Path: path, Err: err}, file.Close())
	}
	return file, nil
}

// Lock is TryLock that waits its turn.
func Lock(ctx context.Context, path string, kind int) (*os.File, error) {
	for {
		if file, err := TryLock(path, kind); !errors.Is(err, ErrLocked) {
			return file, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
		}
	}
}
