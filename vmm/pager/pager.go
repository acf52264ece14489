// Package pager serves a restored guest's memory through userfaultfd. It copies in
// a recorded working set while the VMM is still loading, and the rest on demand.
//
// The VMM hands over the descriptor before its guest has run, and may be taken over
// after. All that it can then get is the memory file, which is its own, and zeros.
// A VMM whose pager has stopped hangs at its next fault, so the caller ends the VMM
// when Err is set, and closes the Pager after the VMM.
package pager

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/vmm/sparse"
)

const (
	pageSize = sparse.PageSize
	// A fault brings in the aligned block around it. Zeros cost no memory, and a
	// snapshot reads them all, so their block is larger.
	dataBlock = 16
	zeroBlock = 512
	// prefetchBlock bounds how long a fault waits behind the prefetch.
	prefetchBlock = 64
)

// Pager serves one VMM.
type Pager struct {
	faults  *os.File
	regions []region
	memory  []byte
	// stored has the pages that are no holes in the file. given has those that the
	// VMM has had or has discarded: a fault on one of them means that it is zeros now.
	stored, given bitmap
	// waiting holds the pages of faults that have been read and not yet served.
	waiting  []int
	prefetch WorkingSet

	done chan struct{}
	err  error

	mu        sync.Mutex
	recording bool
	touched   []int
}

// Start takes a VMM's handshake from conn, and serves it from memory, which the
// caller may close at once. With a nil set, it records one until Recorded is called.
func Start(conn *net.UnixConn, memory *os.File, set WorkingSet) (_ *Pager, err error) {
	info, err := memory.Stat()
	if err != nil {
		return nil, err
	}
	pages := int(info.Size() / pageSize)
	p := &Pager{given: newBitmap(pages), prefetch: slices.Clone(set), recording: set == nil, done: make(chan struct{})}
	if err := set.check(pages); err != nil {
		return nil, err
	}
	if p.stored, err = storedPages(memory, pages); err != nil {
		return nil, err
	}
	if p.faults, p.regions, err = shakeHands(conn, pages); err != nil {
		return nil, fmt.Errorf("take the VMM's userfaultfd: %w", err)
	}
	if p.memory, err = unix.Mmap(int(memory.Fd()), 0, pages*pageSize, unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return nil, errors.Join(fmt.Errorf("map %s: %w", memory.Name(), err), p.faults.Close())
	}
	go func() {
		defer close(p.done)
		// The last two say that the VMM has gone.
		if err := p.serve(); !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.ENOSPC) {
			p.err = fmt.Errorf("serve the guest's memory: %w", err)
		}
		p.err = errors.Join(p.err, unix.Munmap(p.memory), p.faults.Close())
	}()
	return p, nil
}

func (p *Pager) serve() error {
	raw, err := p.faults.SyscallConn()
	for busy := false; err == nil; {
		var failure error
		err = raw.Read(func(fd uintptr) bool {
			busy, failure = p.turn(fd)
			return busy || failure != nil
		})
		err = errors.Join(err, failure)
	}
	return err
}

// turn serves the faults that are waiting, or else a part of the working set.
func (p *Pager) turn(fd uintptr) (busy bool, err error) {
	if busy, err = p.readEvents(fd); err != nil {
		return false, err
	}
	busy = busy || len(p.waiting) > 0 || len(p.prefetch) > 0
	if len(p.waiting) == 0 && len(p.prefetch) > 0 {
		err = p.fetchAhead(fd)
	}
	for len(p.waiting) > 0 && err == nil {
		if err = p.fault(fd, p.waiting[0]); err == nil {
			p.waiting = p.waiting[1:]
		}
	}
	if errors.Is(err, unix.EAGAIN) {
		// The kernel fills nothing while a discard is under way, and that waits to be read.
		time.Sleep(100 * time.Microsecond)
		return true, nil
	}
	return busy, err
}

func (p *Pager) readEvents(fd uintptr) (found bool, err error) {
	var buffer [32]message
	messages, err := read(fd, buffer[:])
	for _, m := range messages {
		switch m.event {
		case eventFault:
			page := p.pageAt(m.arguments[1])
			if page < 0 || len(p.waiting) == maxWaiting {
				return false, errors.New("the VMM faulted outside the guest's memory, or more often than its threads can")
			}
			p.waiting = append(p.waiting, page)
		case eventRemove:
			for _, r := range p.regions {
				first, end := r.clip(m.arguments[0], m.arguments[1])
				p.given.set(first, end)
			}
		default:
			return false, fmt.Errorf("the VMM sent an event of unknown kind %#x", m.event)
		}
	}
	return len(messages) > 0, err
}

// maxWaiting is far more than a VMM has threads.
const maxWaiting = 1 << 16

func (p *Pager) fault(fd uintptr, page int) error {
	r := p.regionOf(page)
	if p.given.has(page) {
		// Unless it was discarded, two threads have faulted on it at once.
		_, err := p.fill(fd, r, page, page+1, false)
		return err
	}
	stored, block := p.stored.has(page), zeroBlock
	if p.record(page) {
		block = 1
	} else if stored {
		block = dataBlock
	}
	alike := func(n int) bool {
		return n >= r.first && n < r.end && n/block == page/block && !p.given.has(n) && p.stored.has(n) == stored
	}
	first, end := page, page+1
	for alike(first - 1) {
		first--
	}
	for alike(end) {
		end++
	}
	var err error
	for first < end && err == nil {
		first, err = p.fill(fd, r, first, end, stored)
	}
	return err
}

// fetchAhead copies even zeros, since the guest is about to write most of them.
func (p *Pager) fetchAhead(fd uintptr) (err error) {
	run := &p.prefetch[0]
	first, r := run[0], p.regionOf(run[0])
	end := first
	for end < min(first+min(run[1], prefetchBlock), r.end) && !p.given.has(end) {
		end++
	}
	next := first + 1
	if end > first {
		next, err = p.fill(fd, r, first, end, true)
	}
	if run[0], run[1] = next, run[1]-(next-first); run[1] == 0 {
		p.prefetch = p.prefetch[1:]
	}
	return err
}

// fill gives the VMM some of the pages from first to end, and returns the next.
func (p *Pager) fill(fd uintptr, r region, first, end int, fromFile bool) (next int, err error) {
	address, length := r.address+uint64(first-r.first)*pageSize, uint64(end-first)*pageSize
	var filled int64
	if fromFile {
		filled, err = copyIn(fd, address, p.memory[first*pageSize:end*pageSize])
	} else {
		filled, err = zero(fd, address, length)
	}
	switch {
	case filled > 0:
		next, err = first+int(filled/pageSize), nil
	case errors.Is(err, unix.EEXIST):
		next, err = first+1, wake(fd, address, pageSize)
	default:
		return first, err
	}
	p.given.set(first, next)
	return next, err
}

// record notes a fault, and reports whether a working set is being recorded.
func (p *Pager) record(page int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.recording || len(p.touched) == maxPages {
		return false
	}
	p.touched = append(p.touched, page)
	return true
}

// Recorded ends the recording, and returns the pages that were touched, if any.
func (p *Pager) Recorded() WorkingSet {
	p.mu.Lock()
	defer p.mu.Unlock()
	set := runsOf(p.touched)
	p.recording, p.touched = false, nil
	return set
}

// Done is closed when the Pager has stopped.
func (p *Pager) Done() <-chan struct{} { return p.done }

// Err says, after Done, why it stopped of itself.
func (p *Pager) Err() error { return p.err }

// Close stops the Pager. It may be called again.
func (p *Pager) Close() error {
	_ = p.faults.SetReadDeadline(time.Unix(1, 0)) // fails only once it has stopped
	select {
	case <-p.done:
		return nil
	case <-time.After(10 * time.Second):
		// The VMM shares the descriptor's flags.
		return errors.New("stop serving the guest's memory: the VMM has made its userfaultfd block")
	}
}
