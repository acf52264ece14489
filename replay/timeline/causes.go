package timeline

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"

	"amberlab/monitor/event"
)

const (
	// maxLinks bounds the forebears that a process keeps. Past it, the farthest go.
	maxLinks = 64
	// maxCauses bounds a process's inputs, and each list in an origin.
	maxCauses = 16
)

// process is one life of a pid.
type process struct {
	id     uint32
	parent *process
	// depth counts its forebears, and links those that parent leads to.
	depth, links int
	execs        int
	// inputs are the latest files that it read or ran, of those that another wrote.
	inputs []input
	// picked says that it is in the tree that a Filter asks for.
	picked bool
}

type input struct {
	read uint64
	from *origin
}

// origin is how a file came to be. It points at nothing, so that a long history
// of copies keeps nothing alive.
type origin struct {
	writer    uint32
	events    []uint64
	processes []uint32
}

// flow has no protocol, since each witness has its own name for that.
type flow struct {
	dst              string
	srcPort, dstPort uint16
}

func flowOf(e *event.Event) (flow, bool) {
	return flow{e.Dst, e.SrcPort, e.DstPort}, e.Dst != "" && (e.Src != "" || e.SrcPort != 0)
}

// actor is a process as it was at one act.
type actor struct {
	*process
	pid, tree uint32
	comm      string
	machine   string
	step      Step
}

// causes works out, in bounded memory, which process is behind each event.
type causes struct {
	// pick is the pid whose descendants are marked, or 0.
	pick      uint32
	processes recent[uint32, process]
	flows     recent[flow, actor]
	// files is by a hash of the path, which may be long.
	files recent[uint64, origin]
	seed  maphash.Seed
	step  Step
}

// identify falls back on pids, for a journal that does not number processes.
func identify(e *event.Event) (id, parent uint32) {
	switch {
	case e.Process != 0:
		return e.Process, e.Parent
	case e.PPID > 1:
		return e.PID, e.PPID
	}
	return e.PID, 0
}

// add takes the next event. It returns the step under way, and the actor if the
// event names one.
func (c *causes) add(e *event.Event) (actor, Step) {
	if e.Kind == event.KindStepStart {
		c.step = Step{e.Phase, e.Step}
	}
	during := c.step
	if e.Kind == event.KindStepEnd {
		c.step = Step{}
	}
	if !e.Kind.HasProcess() || e.PID == 0 {
		return actor{}, during
	}
	a := actor{process: c.process(e), pid: e.PID, tree: e.Tree, comm: e.Comm, machine: e.Machine, step: cmp.Or(Step{e.Phase, e.Step}, during)}
	a.picked = a.picked || e.PID == c.pick
	switch e.Kind {
	case event.KindExec:
		a.execs++
		c.read(a, e)
	case event.KindExit:
		c.processes.forget(a.id)
	case event.KindSend, event.KindOwner:
		// An owner may come after the exit, when less is known than at the send.
		if key, ok := flowOf(e); ok {
			if known := c.flows.get(key); known != nil && known.id == a.id {
				return *known, during
			}
			c.flows.put(key, new(a))
		}
	case event.KindOpen, event.KindWrite:
		if strings.Contains(e.Access, "r") {
			c.read(a, e)
		}
		if writes(e) {
			c.write(a, e.Seq, e.Path, nil)
		}
	case event.KindRename:
		c.write(a, e.Seq, e.Target, c.files.get(c.key(a, e.Path)))
	case event.KindLink:
		c.write(a, e.Seq, e.Path, c.files.get(c.key(a, e.Target)))
	}
	return a, during
}

func writes(e *event.Event) bool {
	return e.Kind == event.KindWrite || e.Kind == event.KindOpen && strings.Contains(e.Access, "w") && !everydayDevice.MatchString(e.Path)
}

func (c *causes) process(e *event.Event) *process {
	id, parentID := identify(e)
	p := c.processes.get(id)
	if p != nil {
		return p
	}
	p = &process{id: id}
	if parentID != 0 && parentID != id {
		parent := cmp.Or(c.processes.get(parentID), &process{id: parentID, picked: e.PPID == c.pick})
		if parent.links >= maxLinks {
			parent = parent.nearest(maxLinks / 2)
		}
		p.parent, p.depth, p.links, p.picked = parent, parent.depth+1, parent.links+1, parent.picked
	}
	c.processes.put(id, p)
	return p
}

// nearest returns a copy that has only so many forebears.
func (p process) nearest(links int) *process {
	if p.links = links; links == 0 {
		p.parent = nil
	} else {
		p.parent = p.parent.nearest(links - 1)
	}
	return &p
}

func (c *causes) key(a actor, path string) uint64 {
	return maphash.Comparable(c.seed, [2]string{a.machine, path})
}

func (c *causes) read(a actor, e *event.Event) {
	from := c.files.get(c.key(a, e.Path))
	if from == nil || from.writer == a.id || slices.ContainsFunc(a.inputs, func(in input) bool { return in.from == from }) {
		return
	}
	a.inputs = append(a.inputs[max(0, len(a.inputs)+1-maxCauses):], input{e.Seq, from})
}

// write notes that a process made a file, perhaps out of another.
func (c *causes) write(a actor, seq uint64, path string, from *origin) {
	key := c.key(a, path)
	if known := c.files.get(key); known != nil && known.writer == a.id && from == nil {
		return
	}
	o := &origin{writer: a.id, events: []uint64{seq}}
	for p := a.process; p != nil && len(o.processes) < maxCauses/2; p = p.parent {
		o.processes = append(o.processes, p.id)
	}
	take := func(from *origin) {
		o.events, o.processes = fill(o.events, from.events...), fill(o.processes, from.processes...)
	}
	if from != nil {
		take(from)
	}
	for _, in := range slices.Backward(a.inputs) {
		o.events = fill(o.events, in.read)
		take(in.from)
	}
	c.files.put(key, o)
}

func fill[T any](list []T, more ...T) []T {
	return append(list, more[:min(len(more), maxCauses-len(list))]...)
}
