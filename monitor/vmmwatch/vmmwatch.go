// Package vmmwatch is the host's witness of one VMM, which its guest may take
// over. An eBPF program kills the VMM as it returns from an exec, an unexpected
// open, a new socket or a call that its seccomp filter traps, so that the thread
// never sees the result, and keeps that call for Anomaly.
//
// The program acts only within the VMM's pid namespace, and spares its PID 1.
// It needs nothing of this process but that the Watch stays open.
package vmmwatch

//go:generate go tool bpf2go -target amd64 -type call -type sign bpf watch.c -- -mcpu=v3 -Wall -Werror -fdebug-compilation-dir=.

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"amberlab/monitor/event"
)

// Expected is what a sound VMM does once it has started.
type Expected struct {
	// Reads and Writes are paths as it gives them. One that ends in a slash
	// stands for all that start with it.
	Reads, Writes []string
	UnixSockets   bool
}

// Watch is the attached programs of one VMM. The caller closes it.
type Watch struct {
	// namespace is held, so that the kernel cannot give its number to another.
	namespace *os.File
	objects   bpfObjects
	links     []link.Link
}

// Start watches the pid namespace of a process, which must not be our own.
func Start(pid int, expected Expected) (_ *Watch, err error) {
	w := &Watch{}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("watch the VMM: %w", err), w.Close())
		}
	}()
	if w.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/pid", pid)); err != nil {
		return nil, err
	}
	var theirs, ours unix.Stat_t
	if err := errors.Join(unix.Fstat(int(w.namespace.Fd()), &theirs), unix.Stat("/proc/self/ns/pid", &ours)); err != nil {
		return nil, err
	}
	if theirs.Ino == ours.Ino {
		return nil, fmt.Errorf("process %d has no pid namespace of its own", pid)
	}
	const minorBits = 20 // in the kernel's own form of a device number
	if err := w.attach(uint64(unix.Major(theirs.Dev))<<minorBits|uint64(unix.Minor(theirs.Dev)), theirs.Ino, expected); err != nil {
		return nil, err
	}
	return w, nil
}

// Check says why this host cannot watch a VMM. It watches no process.
func Check() error {
	w := &Watch{}
	if err := errors.Join(w.attach(0, 0, Expected{}), w.Close()); err != nil {
		return fmt.Errorf("watch a VMM: %w", err)
	}
	return nil
}

func (w *Watch) attach(device, inode uint64, expected Expected) error {
	const remedy = "%w (run as root, on a kernel with CONFIG_BPF_EVENTS and CONFIG_FTRACE_SYSCALLS and without lockdown=confidentiality)"
	spec, err := loadBpf()
	if err != nil {
		return err
	}
	var specs bpfSpecs
	if err := spec.Assign(&specs); err != nil {
		return err
	}
	if err := errors.Join(specs.NamespaceDevice.Set(device), specs.NamespaceInode.Set(inode), specs.UnixSockets.Set(expected.UnixSockets)); err != nil {
		return err
	}
	// Before Linux 5.11, maps count as locked memory.
	err = spec.LoadAndAssign(&w.objects, nil)
	if errors.Is(err, unix.EPERM) && unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}) == nil {
		err = spec.LoadAndAssign(&w.objects, nil)
	}
	if err != nil {
		return fmt.Errorf(remedy, err)
	}
	if err := errors.Join(w.expect(expected.Reads, false), w.expect(expected.Writes, true)); err != nil {
		return err
	}
	for name, program := range map[string]*ebpf.Program{"sys_exit": w.objects.OnReturn, "signal_generate": w.objects.OnSignal} {
		l, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: name, Program: program})
		if err != nil {
			return fmt.Errorf(remedy, err)
		}
		w.links = append(w.links, l)
	}
	return nil
}

func (w *Watch) expect(paths []string, writable bool) error {
	for _, path := range paths {
		if !strings.HasSuffix(path, "/") {
			path += "\x00"
		}
		var name bpfName
		name.Bits = 8 * uint32(copy(name.Text[:], path))
		if err := w.objects.Expected.Put(name, writable); err != nil {
			return fmt.Errorf("expect %q: %w", path, err)
		}
	}
	return nil
}

// Anomaly returns the VMM's first anomaly, if it has had one. It is there before
// the VMM dies of it. A nil Watch has none.
func (w *Watch) Anomaly() (event.Event, bool) {
	if w == nil {
		return event.Event{}, false
	}
	var call, trap bpfAnomaly
	callErr, trapErr := w.objects.First.Lookup(bpfSignSIGN_CALL, &call), w.objects.First.Lookup(bpfSignSIGN_TRAP, &trap)
	switch {
	case trapErr == nil && callErr == nil && trap.Call == call.Call && trap.Argument == unix.AUDIT_ARCH_X86_64:
		return call.event(true), true
	case trapErr == nil:
		return trap.trapEvent(), true
	case callErr == nil:
		return call.event(false), true
	case errors.Is(callErr, ebpf.ErrKeyNotExist):
		return event.Event{}, false
	}
	return event.Event{Source: event.SourceHost, Kind: event.KindAnomaly, Op: "unknown", Detail: "its watch could not be read: " + callErr.Error()}, true
}

// Close detaches the programs. It may be called again, and on a nil Watch.
func (w *Watch) Close() error {
	if w == nil {
		return nil
	}
	var errs []error
	for _, l := range w.links {
		errs = append(errs, l.Close())
	}
	if w.namespace != nil {
		errs = append(errs, w.namespace.Close())
	}
	w.links, w.namespace = nil, nil
	return errors.Join(append(errs, w.objects.Close())...)
}
