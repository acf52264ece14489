package home

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"amberlab/vmm/room"
)

// A reserve is a file of allocated blocks in a work folder, which is cut short when
// the disk is full and there is evidence to store. Jobs that ask for the same size
// hold links to one file. So it costs the same for one sandbox as for fifty, and
// the kernel frees it with the last of their folders, however they ended.
const (
	reservePrefix = "reserve-"
	ownReserve    = reservePrefix + "own"
	// breathingRoom is left free by a refill.
	breathingRoom = 8 << 20
	// fullBelow is over breathingRoom, so that neither hides a full disk.
	fullBelow = 4 * breathingRoom
)

// ErrCannotReserve says that the home's file system has no way to hold room.
var ErrCannotReserve = errors.New("its file system cannot reserve room")

func sharedReserve(size int64) string { return fmt.Sprint(reservePrefix, size) }

// holders returns the live and dead jobs' links to the reserve of a name.
func holders(work, name string) (paths []string) {
	jobs, _ := os.ReadDir(work) // then there is none to share
	for _, job := range jobs {
		path := filepath.Join(work, job.Name(), name)
		if _, err := os.Stat(path); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// Reserved returns how much of a shared reserve of that size is held already.
func (h Home) Reserved(size int64) int64 {
	for _, path := range holders(h.work(), sharedReserve(size)) {
		if info, err := os.Stat(path); err == nil {
			return info.Size()
		}
	}
	return 0
}

// Reserve holds size bytes of the disk for WithRoom and Spare, until the folder is
// removed. It may be called once. After ErrCannotReserve, a few MiB are held.
func (w *Work) Reserve(ctx context.Context, size int64, shared bool) error {
	w.reserve, w.reserveSize = filepath.Join(w.Dir, ownReserve), size
	if shared {
		w.reserve = filepath.Join(w.Dir, sharedReserve(size))
		if err := w.joinReserve(ctx); err != nil {
			return err
		}
	}
	turn, err := Lock(ctx, w.turns(), unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer turn.Close()
	file, err := os.OpenFile(w.reserve, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size() >= size {
		return nil
	}
	if err = allocate(file, size); errors.Is(err, errors.ErrUnsupported) {
		if _, err = file.Write(make([]byte, min(size, breathingRoom))); err == nil {
			err = ErrCannotReserve
		}
	}
	return err
}

func allocate(file *os.File, size int64) error { return room.Allocate(file, size, 128<<20) }

// turns is the home's own folder. A job locks it alone while it draws on its
// reserve, and with others to add to one.
func (w *Work) turns() string { return filepath.Dir(filepath.Dir(w.Dir)) }

// TopUp makes up what the reserve has lost, once the disk has room for it again.
func (w *Work) TopUp() {
	file, err := os.OpenFile(w.reserve, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() >= w.reserveSize {
		return
	}
	turn, err := TryLock(w.turns(), unix.LOCK_SH)
	if err != nil {
		return
	}
	defer turn.Close()
	if free, _ := Home(w.Dir).Free(); free > w.reserveSize-info.Size()+2*fullBelow {
		_ = allocate(file, w.reserveSize) // the next call tries again
	}
}

func (w *Work) joinReserve(ctx context.Context) error {
	// Jobs that start together must not each make one.
	work := filepath.Dir(w.Dir)
	all, err := Lock(ctx, work, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer all.Close()
	for _, path := range holders(work, filepath.Base(w.reserve)) {
		if os.Link(path, w.reserve) == nil {
			return nil
		}
	}
	return os.WriteFile(w.reserve, nil, 0o600)
}

// findReserve is for the folder of a job that has died.
func (w *Work) findReserve() {
	entries, _ := os.ReadDir(w.Dir) // then it has none
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), reservePrefix) {
			w.reserve = filepath.Join(w.Dir, entry.Name())
		}
	}
}

// WithRoom lends the reserve to what store writes in dir and in the work folder, as
// package room describes. If it still fails for a full disk, it is called again with
// a little more. Jobs take turns at drawing, and one whose ctx ends first does without.
func (w *Work) WithRoom(ctx context.Context, dir string, store func() error) error {
	var turn *os.File
	var held int64
	await := sync.OnceValue(func() (err error) {
		if turn, err = Lock(ctx, w.turns(), unix.LOCK_EX); err == nil {
			held = sizeOf(w.reserve)
		}
		return err
	})
	end := room.Lend(func(size int64) bool { return w.reserve != "" && await() == nil && w.Spare(size) }, dir, w.Dir)
	err := room.Insist(dir, breathingRoom, store)
	if end(); turn != nil {
		w.takeBack(held)
		_ = turn.Close()
	}
	return err
}

// takeBack regains what it can, such as the room of files that have gone again.
// TopUp makes up the rest.
func (w *Work) takeBack(size int64) {
	file, err := os.OpenFile(w.reserve, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer file.Close()
	if allocate(file, size) != nil {
		w.Spare(breathingRoom)
	}
}

// Spare gives up size bytes of the reserve at once, for a write that cannot wait its
// turn, and reports whether there were any.
func (w *Work) Spare(size int64) bool {
	file, err := os.OpenFile(w.reserve, os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	// With a length that another has since cut, this would leave a hole.
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	held := sizeOf(w.reserve)
	return held > 0 && file.Truncate(max(0, held-size)) == nil
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Full reports whether a process that is not root, such as a VMM, is out of room.
// Root's own writes may still succeed, in the blocks that ext4 keeps for it.
func (h Home) Full() bool {
	free, err := h.Free()
	return err == nil && free < fullBelow
}
