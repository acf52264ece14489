package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/vmm/jail"
)

const (
	// stalledAfter is how long a supervisor may leave its orders unread.
	stalledAfter = 2 * time.Second
	orderPoll    = 5 * time.Millisecond
)

// ErrNotLive says that a run has no supervisor.
var ErrNotLive = errors.New("it is not running")

// Live returns the ids of the runs that have not ended, whichever process has
// them. One that is still starting may have no folder yet.
func Live(h home.Home) ([]string, error) {
	jobs, err := h.Jobs()
	var ids []string
	for _, job := range jobs {
		if _, err := os.Stat(filepath.Join(h.WorkOf(job).Dir, ordersFile)); err == nil {
			ids = append(ids, job)
		}
	}
	return ids, err
}

// Freezing is an order to freeze that has been sent. The caller closes it.
type Freezing struct {
	fd   int
	work *home.Work
}

// Freeze sends a run's supervisor the order to freeze it, and waits for nothing.
// A run that is still starting is frozen before its first step.
func Freeze(h home.Home, id string, order Order) (*Freezing, error) {
	line, err := json.Marshal(order)
	if err != nil {
		return nil, err
	}
	f := &Freezing{work: h.WorkOf(id)}
	path := filepath.Join(f.work.Dir, ordersFile)
	f.fd, err = unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		// A full pipe holds an earlier order.
		if _, err = unix.Write(f.fd, append(line, '\n')); err == nil || errors.Is(err, unix.EAGAIN) {
			// Once it has no name, the supervisor may have read it for the last time.
			if _, err = os.Stat(path); err == nil {
				return f, nil
			}
		}
		_ = f.Close()
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EPIPE) {
		err = ErrNotLive
	}
	return nil, fmt.Errorf("freeze run %s: %w", id, err)
}

// Stopped returns once the run's vCPUs are stopped. If its supervisor has stalled,
// it is the jail that has stopped them, and the freeze is kept when that goes on.
func (f *Freezing) Stopped(ctx context.Context) (stalled bool, err error) {
	for heard := time.Now(); ; {
		switch {
		case unix.Flock(f.fd, unix.LOCK_SH|unix.LOCK_NB) == nil:
			// A supervisor that died lets go a moment before its VMM is killed.
			if !f.orphaned() || f.still() {
				return false, nil
			}
		case unread(f.fd) == 0:
			heard = time.Now()
			_, _ = unix.Write(f.fd, []byte{'\n'})
		case time.Since(heard) > stalledAfter && f.still():
			return true, nil
		}
		if err := rest(ctx); err != nil {
			return false, err
		}
	}
}

// Ended returns once the supervisor has sealed the run, or died.
func (f *Freezing) Ended(ctx context.Context) error {
	for !f.orphaned() {
		if err := rest(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (f *Freezing) still() bool {
	return !slices.ContainsFunc(f.work.Machines(), func(dir string) bool { return !jail.Still(dir) })
}

func (f *Freezing) orphaned() bool {
	state := []unix.PollFd{{Fd: int32(f.fd)}}
	_, _ = unix.Poll(state, 0) // a failure leaves it unset, to be asked again
	return state[0].Revents&unix.POLLERR != 0
}

// Close leaves the order standing.
func (f *Freezing) Close() error { return unix.Close(f.fd) }

func rest(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(orderPoll):
		return nil
	}
}
