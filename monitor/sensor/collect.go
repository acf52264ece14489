package sensor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// pollingReader returns a reader that never waits for a record.
func pollingReader(ring *ebpf.Map) (*ringbuf.Reader, error) {
	r, err := ringbuf.NewReader(ring)
	if err != nil {
		return nil, fmt.Errorf("map sensor ring: %w", err)
	}
	r.SetDeadline(time.Unix(1, 0))
	return r, nil
}

// Sync emits every record of an act that came before it, and proves that the
// sensor still sees by opening its probe. With report, that proof is
// emitted too.
func (s *Sensor) Sync(report bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A flood on another CPU can fill the ring and cost us a probe.
	for range 5 {
		s.probe = nil
		fd, err := unix.Openat(int(s.config.Probe.Fd()), ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open the sensor's probe: %w", err)
		}
		if err := errors.Join(unix.Close(fd), s.drain()); err != nil {
			return err
		}
		if s.probe != nil {
			if report {
				s.config.Emit(s.probe, true)
			}
			return nil
		}
	}
	return errors.New("the sensor did not see its probe")
}

// awaitTrip stops the workload at once, without waiting for a batch to be read.
func (s *Sensor) awaitTrip() bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.objects.Trips.FD()), Events: unix.POLLIN}}, -1)
	if ready > 0 {
		s.config.OnTrip()
	}
	return ready > 0
}

// follow collects records each time that await says to.
func (s *Sensor) follow(await func() bool) {
	for {
		if !await() {
			continue
		}
		s.mu.Lock()
		_ = s.drain() // a lasting fault fails the next Sync, which the host hears of
		s.mu.Unlock()
	}
}

func (s *Sensor) drain() error {
	// A held call is emitted after all that led up to it, so trips are counted
	// before the events are read.
	tripped := s.trips.AvailableBytes()
	if tripped > 0 {
		s.config.OnTrip()
	}
	err := errors.Join(s.read(s.events, s.events.AvailableBytes(), false), s.read(s.trips, tripped, true))

	var lost uint64
	if err := errors.Join(err, s.objects.Lost.Get(&lost)); err != nil {
		return fmt.Errorf("read sensor: %w", err)
	}
	if lost += s.refused; lost > s.reported {
		record, err := binary.Append(nil, binary.LittleEndian, bpfHeader{Kind: uint8(bpfKindKIND_LOSS), Value: uint32(lost - s.reported)})
		if err != nil {
			return err
		}
		s.config.Emit(record, true)
		s.reported = lost
	}
	return nil
}

// read emits size bytes of a ring: what was there, and not what a flood adds.
func (s *Sensor) read(ring *ringbuf.Reader, size int, vital bool) error {
	for size > 0 {
		if err := ring.ReadInto(&s.record); errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		} else if err != nil {
			return err
		}
		record := s.record.RawSample
		size -= unix.BPF_RINGBUF_HDR_SZ + (len(record)+7)&^7
		kind := bpfKind(record[unsafe.Offsetof(bpfHeader{}.Kind)])
		if vital && kind != bpfKindKIND_TAMPER {
			s.held = append(s.held, int(binary.LittleEndian.Uint32(record[unsafe.Offsetof(bpfHeader{}.Pid):])))
		}
		if kind == bpfKindKIND_PROBE {
			s.probe = append([]byte(nil), record...)
		} else if !s.config.Emit(record, vital) {
			s.refused++
		}
	}
	return nil
}
