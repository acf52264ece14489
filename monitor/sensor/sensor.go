// Package sensor is the guest's eBPF sensor: Sensor loads it and collects its
// records inside the guest, and Decode turns them into events on the host.
//
// Records cross the control channel as the kernel wrote them, which keeps the
// guest's share of the work small. Decode trusts nothing in them.
//
// The programs stay attached only while the Sensor is reachable.
package sensor

//go:generate go tool bpf2go -target amd64 -no-global-types -type header -type identity -type ancestor -type flow -type returned -type holdings -type mark -type wire -type name -type node -type kind -type op -type flag -type mode -type role -type ring bpf sensor.c -- -mcpu=v3 -Wall -Werror -fdebug-compilation-dir=.

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"amberlab/monitor/event"
)

// Config connects a Sensor to its owner.
type Config struct {
	// Probe is a folder that the workload cannot reach.
	Probe  *os.File
	Estate Estate
	// Emit takes each record in order, and must copy it. If it has no room it
	// returns false, and the record is counted as lost. Records that are
	// vital (held calls and reports of loss) may not be refused.
	Emit func(record []byte, vital bool) bool
	// OnTrip is called when a call has been held or has tampered, before its
	// record is emitted.
	OnTrip func()
}

// Sensor is the loaded sensor. It lives as long as the guest.
type Sensor struct {
	config  Config
	objects bpfObjects

	mu            sync.Mutex
	links         []link.Link
	estate        bpfHoldings
	rules         []Rule
	lifted        [event.MaxTripwires]bool
	calls         [callTable]bpfWire
	nodes         map[bpfName]*bpfNode
	events, trips *ringbuf.Reader
	record        ringbuf.Record
	marked        []*os.File // a mark lasts only while its inode is in memory
	held          []int      // the processes that a tripwire has stopped
	probe         []byte     // the latest probe record
	refused       uint64     // records that Emit had no room for
	reported      uint64     // losses that have been emitted
}

// Load attaches the sensor to this kernel and starts collecting. It must be the
// first to use BPF, and come before any other process.
func Load(config Config) (*Sensor, error) {
	s := &Sensor{config: config, nodes: map[bpfName]*bpfNode{}}
	if err := loadBpfObjects(&s.objects, nil); err != nil {
		if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok {
			return nil, fmt.Errorf("load sensor: %w\n%s", err, fmt.Sprintf("%-12v", refusal))
		}
		return nil, fmt.Errorf("load sensor: %w", err)
	}
	var err error
	if s.events, err = pollingReader(s.objects.Events); err != nil {
		return nil, err
	}
	if s.trips, err = pollingReader(s.objects.Trips); err != nil {
		return nil, err
	}
	probe := bpfMark{Wire: bpfWire{Mode: uint16(bpfModeMODE_PROBE)}}
	if err := errors.Join(s.guard(config.Estate), s.assignRoles(), s.objects.Marks.Put(int32(config.Probe.Fd()), probe), s.Attach(), s.Sync(false)); err != nil {
		return nil, err
	}
	batches, err := newPacer(s.objects.Events, s.events)
	if err != nil {
		return nil, err
	}
	go s.follow(batches.await)
	go s.follow(s.awaitTrip)
	return s, nil
}

// Attach undoes Detach, and otherwise does nothing.
func (s *Sensor) Attach() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.links) > 0 {
		return nil
	}
	for field, value := range reflect.ValueOf(s.objects.bpfPrograms).Fields() {
		program, _ := reflect.TypeAssert[*ebpf.Program](value)
		var l link.Link
		var err error
		if program.Type() == ebpf.LSM {
			l, err = link.AttachLSM(link.LSMOptions{Program: program})
		} else {
			l, err = link.AttachTracing(link.TracingOptions{Program: program})
		}
		if err != nil {
			return fmt.Errorf("attach the sensor's %s: %w", field.Name, err)
		}
		s.links = append(s.links, l)
	}
	return nil
}

// Detach takes every program away, so that their cost can be measured. Sync
// fails until Attach.
func (s *Sensor) Detach() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.links {
		err = errors.Join(err, l.Close())
	}
	s.links = nil
	return err
}

// Attribute gives its origin to the next process that envd starts, and so to all
// that descend from it.
func (s *Sensor) Attribute(origin Origin) error { return s.objects.NextOrigin.Set(origin) }

// ForgetFlows has each flow's next packet reported, as a copy of the machine needs.
func (s *Sensor) ForgetFlows() error {
	var now unix.Timespec
	return errors.Join(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now), s.objects.ForgottenBefore.Set(now.Nano()))
}

// Exempt stops watching the processes that one thread of envd starts. They meet
// no tripwire and no guard.
func (s *Sensor) Exempt(thread int) error { return s.objects.InvestigatorThread.Set(uint32(thread)) }
