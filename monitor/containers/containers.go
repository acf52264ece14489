// Package containers works out, from one guest's events, which container each of
// its processes is in. It knows no runtime: a process enters a container when it
// runs a program after changing its root or joining a mount namespace, and all
// that it starts is then in there too.
//
// It rests on the guest's sensor, and is no boundary itself.
package containers

import (
	"maps"
	"strconv"
	"sync"

	"amberlab/monitor/event"
)

const (
	// maxTracked is more processes than a guest is likely to have in containers at once.
	maxTracked = 1 << 20
	newMounts  = 0x20000 // CLONE_NEWNS
)

// State is where a process is. It is stored with a kept machine.
type State struct {
	Container uint32 `json:"container,omitempty"`
	// Rooted and Joined say how it has moved since its last program. A runtime may
	// fork after it has joined. One that has only changed a thread's root forks outside.
	Rooted bool `json:"rooted,omitempty"`
	Joined bool `json:"joined,omitempty"`
}

// Tracker follows one guest. Its zero value is ready, and it is safe for concurrent use.
type Tracker struct {
	mu        sync.Mutex
	processes map[uint32]State
}

// Mark takes the guest's next event, and sets its Container.
func (t *Tracker) Mark(e *event.Event) {
	if e.Process == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	was := t.processes[e.Process]
	now := was
	switch {
	case e.Kind == event.KindFork:
		parent := t.processes[e.Parent]
		now = State{Container: parent.Container, Joined: parent.Joined}
	case was.Container != 0:
		// One that is nested counts as the outer.
	case e.Kind == event.KindExec && (was.Rooted || was.Joined):
		now = State{Container: e.Process}
	case e.Kind == event.KindSyscall && e.Result == 0:
		now.Rooted = was.Rooted || e.Syscall == "pivot_root" || e.Syscall == "chroot"
		now.Joined = was.Joined || e.Syscall == "setns" && joinsMounts(e.Args)
	}
	switch e.Container = now.Container; {
	case e.Kind == event.KindExit:
		delete(t.processes, e.Process)
	case now == was || was == State{} && len(t.processes) >= maxTracked:
	case t.processes == nil:
		t.processes = map[uint32]State{e.Process: now}
	default:
		t.processes[e.Process] = now
	}
}

// joinsMounts takes a call that names no type of namespace for one that may.
func joinsMounts(args []string) bool {
	if len(args) < 2 {
		return false
	}
	kinds, err := strconv.ParseUint(args[1], 0, 64)
	return err == nil && (uint32(kinds) == 0 || kinds&newMounts != 0)
}

// Save returns what Load needs to go on with a copy of the guest.
func (t *Tracker) Save() map[uint32]State {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.processes)
}

// Load replaces all that the tracker knows.
func (t *Tracker) Load(saved map[uint32]State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.processes = maps.Clone(saved)
}
