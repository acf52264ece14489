package examine

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
)

// Branch is a process in its place in the tree.
type Branch struct {
	*wire.Process
	Depth int
}

// Tree returns every process after its parent, whatever parents they claim.
func (x *Examination) Tree() []Branch {
	children, known := map[uint32][]*wire.Process{}, map[uint32]bool{}
	for i := range x.Processes {
		p := &x.Processes[i]
		children[p.PPID], known[p.PID] = append(children[p.PPID], p), true
	}
	var tree []Branch
	placed := map[*wire.Process]bool{}
	var place func(*wire.Process, int)
	place = func(p *wire.Process, depth int) {
		if placed[p] {
			return
		}
		placed[p], tree = true, append(tree, Branch{p, depth})
		below := children[p.PID]
		delete(children, p.PID)
		for _, child := range below {
			place(child, depth+1)
		}
	}
	for _, roots := range []bool{true, false} {
		for i := range x.Processes {
			if p := &x.Processes[i]; !roots || !known[p.PPID] {
				place(p, 0)
			}
		}
	}
	return tree
}

// Command words a process's arguments. The text is the guest's.
func Command(p *wire.Process) string {
	if len(p.Args) == 0 {
		return "[" + p.Comm + "]"
	}
	return timeline.Quote(p.Args)
}

// DescribeOpen words what a descriptor leads to. The text is the guest's.
func DescribeOpen(f wire.OpenFile) string {
	s := f.Socket
	if s == nil {
		return f.Target
	}
	text := s.Proto + " " + cmp.Or(s.Local, f.Target)
	if s.Remote != "" {
		text += " -> " + s.Remote
	}
	return strings.TrimSpace(text + " " + s.State)
}

// Trails has the journal's last word on each of an examination's files and processes.
type Trails struct{ timeline.Trails }

// Trails reads the journal of the run that was examined, up to that moment.
func (x *Examination) Trails(ctx context.Context, run evidence.Folder, at evidence.At) (Trails, error) {
	t := timeline.Trails{Machine: x.Machine, Files: map[string]*timeline.Trail{}, Processes: map[uint32]*timeline.Trail{}}
	for _, p := range x.Processes {
		t.Processes[p.PID] = nil
	}
	for _, c := range x.Changes {
		t.Files[journalled(c.Path)] = nil
	}
	return Trails{t}, t.Follow(ctx, run, at)
}

// Of returns the last act on a path that the workload changed, or nil.
func (t Trails) Of(c *wire.Change) *timeline.Trail {
	if c.ByLab {
		return nil
	}
	return t.Files[journalled(c.Path)]
}

// Author words who made a change. The text may be the guest's.
func (t Trails) Author(c *wire.Change) string { return Author(c, t.Of(c)) }

// Author is Trails.Author for a change whose last act is known, or is nil.
func Author(c *wire.Change, trail *timeline.Trail) string {
	switch {
	case c.ByLab:
		return "lab"
	case trail == nil || trail.Phase == "":
		return "workload"
	case trail.Phase == event.PhaseAgent:
		return fmt.Sprint("step ", trail.Number)
	}
	return fmt.Sprint(trail.Step)
}

func journalled(path string) string { return event.Text(event.Decode(path)) }
