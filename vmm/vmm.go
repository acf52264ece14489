// Package vmm is the interface between the lab and a virtual machine monitor.
//
// A Driver starts machines and knows nothing of what runs in them. Deadlines,
// evidence and the guest's protocol live above it. Every driver passes
// TestConformance. A VMM process may be taken over by its guest, so drivers
// run it in a jail and bound all that they read from it.
package vmm

import (
	"context"
	"errors"
	"io"
	"os"

	"amberlab/vmm/sparse"
)

// Driver starts machines on one VMM binary.
type Driver interface {
	Identity() Identity
	// Boot starts a kernel on a copy of the blank disk at the given path.
	// The machine is running when Boot returns.
	Boot(ctx context.Context, spec Spec, disk string) (Machine, error)
	// Restore loads a snapshot that was saved under the same Spec, apart from
	// Dir, Network and Console. The machine is paused when Restore returns. It
	// never changes the snapshot's files, which must not change while it lives.
	Restore(ctx context.Context, spec Spec, from Snapshot) (Machine, error)
}

// Machine is one VM. A context bounds only the call that it is given to: the
// machine lives until Close, or until this process dies.
type Machine interface {
	// Dial connects to the guest's control port, once the last connection has
	// been closed. On a paused machine it may wait for Resume.
	Dial(ctx context.Context) (io.ReadWriteCloser, error)
	// Pause returns once the vCPUs have stopped.
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Save snapshots a paused machine. It may end the control connection. Unless
	// base is Whole, it names a memory file whose pages may be left out: see
	// Saved.Changed. Until Resume, no later Save may then name another.
	Save(ctx context.Context, base string) (*Saved, error)
	// PID is the VMM's process id on the host.
	PID() int
	// Done is closed when the VMM has exited, and Err then says how.
	Done() <-chan struct{}
	Err() error
	// Close kills the VMM and removes Spec.Dir. It may be called again.
	Close() error
}

// Metered is a Machine whose VMM keeps counters of its own work.
type Metered interface {
	// Metrics returns them as one JSON object, totalled over the machine's life.
	Metrics(ctx context.Context) ([]byte, error)
}

// Ballooned is a Machine that can be made to give memory back to the host.
type Ballooned interface {
	// SetBalloon asks the guest to give up that many bytes of its RAM in all.
	SetBalloon(ctx context.Context, size int64) error
	// Balloon returns how many it has given up, by its own account.
	Balloon(ctx context.Context) (int64, error)
}

// Paged is a Machine that can record which of its snapshot's memory it needs.
type Paged interface {
	// KeepWorkingSet ends any such recording, and stores it as Snapshot.WorkingSet.
	// Call it before a workload runs, so that none has a say in another's start.
	KeepWorkingSet() error
}

// Spec describes a machine.
type Spec struct {
	// Dir is a folder for the machine to make and own.
	Dir  string
	CPUs int
	// Memory is the guest's RAM in bytes, a multiple of 2 MiB.
	Memory int64
	// Kernel (ELF), Initrd and RootDisk are shared, and must be read-only.
	Kernel, Initrd, RootDisk string
	// KernelArgs follow those that the driver needs.
	KernelArgs string
	Control    Control
	Network    *namespace
	// Console takes the guest's serial output, which has no bound.
	Console io.Writer
}

// Control names the guest's end of the control channel, for each device that
// a driver may choose.
type Control struct {
	SerialName string
	VsockPort  uint32
}

// Snapshot names the files of a saved machine. Memory is its RAM as it lay,
// Disk its writable disk, and State the rest in the VMM's own format.
type Snapshot struct {
	Memory, State, Disk string
	// WorkingSet, unless empty, is where a Paged machine finds or leaves the list
	// of pages to fetch ahead. It is a hint, and no part of the machine.
	WorkingSet string
}

// Saved is a snapshot that is still its machine's: Disk holds what it
// should only until Resume. The files are open, since the VMM could swap a name.
type Saved struct {
	Memory, State, Disk *os.File
	// Changed, unless nil, says for each page whether Memory has it. The rest are
	// as in the base that Save was given.
	Changed []bool
}

// Whole is the base of a Save that leaves nothing out.
const Whole = ""

// MaxState bounds the size of Saved.State.
const MaxState = 64 << 20

// CopyTo makes new read-only files of a Whole snapshot.
func (s *Saved) CopyTo(to Snapshot) error {
	return errors.Join(sparse.Copy(to.Memory, s.Memory, 0o444), sparse.Copy(to.State, s.State, 0o444), sparse.Copy(to.Disk, s.Disk, 0o444))
}

// Close closes those of the files that are open.
func (s *Saved) Close() error {
	var errs []error
	for _, file := range []*os.File{s.Memory, s.State, s.Disk} {
		if file != nil {
			errs = append(errs, file.Close())
		}
	}
	return errors.Join(errs...)
}
