package sensor

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// Records gather before they are read, so that a busy workload does not wake the
// reader for each. A batch takes milliseconds under emulation, so batches are
// spaced by what they cost. Held calls and Sync wait for none of this.
const (
	shortestWait = 20 * time.Millisecond
	longestWait  = 500 * time.Millisecond
	// restPerWork keeps the reader to about a hundredth of a CPU.
	restPerWork = 100
)

// waitFor returns how long the next batch gathers, given the CPU time that the
// last one took and how long ago it was read.
func waitFor(cost, since time.Duration) time.Duration {
	return max(shortestWait, min(cost*restPerWork, longestWait)-since)
}

// pacer says when to read the ring of events. Its waits block no thread: for 10 ms
// after one blocks, Go's monitor wakes some fifty times, at the workload's cost.
type pacer struct {
	ring   *ringbuf.Reader
	file   *os.File
	poller syscall.RawConn

	read time.Time     // when the last batch was due
	used time.Duration // this process's CPU time as that batch began to gather
}

func newPacer(events *ebpf.Map, ring *ringbuf.Reader) (*pacer, error) {
	fd, err := unix.FcntlInt(uintptr(events.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		return nil, fmt.Errorf("watch the sensor's ring: %w", err)
	}
	p := &pacer{ring: ring, file: os.NewFile(uintptr(fd), "ring")}
	if err := p.file.SetReadDeadline(time.Time{}); err != nil {
		return nil, fmt.Errorf("watch the sensor's ring: %w", err)
	}
	p.poller, err = p.file.SyscallConn()
	return p, err
}

// await returns when a batch is due, or sooner if the ring is getting crowded.
func (p *pacer) await() bool {
	p.until(1, time.Time{})
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // fails only for a bad argument
	used := time.Duration(now.Nano())
	p.until(int(bpfRingRING_CROWDED), time.Now().Add(waitFor(used-p.used, time.Since(p.read))))
	p.read, p.used = time.Now(), used
	return true
}

// until waits for the ring to hold so many bytes. The kernel wakes it for the
// first record, and for each once the ring is crowded.
func (p *pacer) until(bytes int, deadline time.Time) {
	// newPacer has shown that the file can be waited on, so the only error is the deadline.
	_ = p.file.SetReadDeadline(deadline)
	_ = p.poller.Read(func(uintptr) bool { return p.ring.AvailableBytes() >= bytes })
}
