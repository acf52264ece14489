package run

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"amberlab/monitor/event"
)

// ordersFile is a FIFO in a live run's work folder, which takes an Order on each
// line. It needs no room on the disk, and keeps an order for a supervisor that
// has stalled. The supervisor locks it for as long as the guest may run.
const ordersFile = "orders"

// MaxReason is the most bytes in an order's reason, so that it is one write.
const MaxReason = 500

// Order says who wants a run frozen or released, and why.
type Order struct {
	Operator string `json:"operator"`
	Reason   string `json:"reason"`
}

// inbox takes the first order to freeze a run.
type inbox struct {
	fifo *os.File

	mu    sync.Mutex
	order *Order
	// freeze is nil until there is a machine that is worth keeping.
	freeze func()
	// tell is nil once it has been told, or if nobody asked.
	tell func(Order)
}

func openInbox(dir string) (*inbox, error) {
	// No sender may find it before it is open and locked.
	path := filepath.Join(dir, ordersFile)
	draft := path + ".draft"
	if err := unix.Mkfifo(draft, 0o600); err != nil {
		return nil, fmt.Errorf("make %s: %w", path, err)
	}
	fifo, err := os.OpenFile(draft, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	in := &inbox{fifo: fifo}
	in.with(func(fd int) { err = unix.Flock(fd, unix.LOCK_EX) })
	raw, rawErr := fifo.SyscallConn()
	if err := errors.Join(err, rawErr, os.Rename(draft, path)); err != nil {
		return nil, errors.Join(err, fifo.Close())
	}
	go func() {
		_ = raw.Read(func(fd uintptr) bool { // until it is closed
			in.read(int(fd))
			return false
		})
	}()
	return in, nil
}

func (in *inbox) with(f func(fd int)) {
	if raw, err := in.fifo.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // fails only once it is closed
	}
}

func (in *inbox) read(fd int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if unread(fd) > 0 {
		lines := make([]byte, unread(fd))
		n, _ := unix.Read(fd, lines)
		for line := range bytes.Lines(lines[:max(n, 0)]) {
			if order := new(Order); in.order == nil && json.Unmarshal(line, order) == nil {
				in.order = order
			}
		}
	}
	if in.order != nil && in.freeze != nil {
		in.freeze()
		in.freeze = nil
	}
	if in.order != nil && in.tell != nil {
		in.tell(*in.order)
		in.tell = nil
	}
}

func unread(fd int) int {
	n, _ := unix.IoctlGetInt(fd, unix.TIOCINQ)
	return n
}

// heed returns once any order that has been sent has had its effect.
func (in *inbox) heed() { in.with(in.read) }

// obey has an order call freeze, from now on.
func (in *inbox) obey(freeze func()) {
	in.mu.Lock()
	in.freeze = freeze
	in.mu.Unlock()
	in.heed()
}

// report has the order passed to tell, whenever it comes.
func (in *inbox) report(tell func(Order)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.tell = tell
}

// shut takes the last orders. A sender looks for the FIFO's name after it has written,
// so each order is either heeded here or refused there.
func (in *inbox) shut(dir string) {
	_ = os.Remove(filepath.Join(dir, ordersFile)) // an unclaimed spare's was never there
	in.heed()
}

// stopped tells the senders that the vCPUs have stopped.
func (in *inbox) stopped() { in.with(func(fd int) { _ = unix.Flock(fd, unix.LOCK_UN) }) }

// restarted undoes stopped. It fails if a sender has already been told.
func (in *inbox) restarted() (ok bool) {
	in.with(func(fd int) { ok = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil })
	return ok
}

func (s *supervisor) obeyOrders() { s.inbox.obey(func() { s.halt(errFreeze) }) }

// noteOrder journals the order to freeze the run, if it came before the run ended.
func (s *supervisor) noteOrder() {
	s.inbox.obey(nil)
	s.inbox.mu.Lock()
	order := s.inbox.order
	s.inbox.mu.Unlock()
	if order != nil {
		s.recorder.note(event.Event{Kind: event.KindFreeze, Operator: order.Operator, Detail: order.Reason})
	}
}
