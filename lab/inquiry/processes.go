package inquiry

import (
	"context"
	"slices"

	"amberlab/envd/wire"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/timeline"
)

// Process is one entry of `replay ps`.
type Process struct {
	*wire.Process
	Depth int `json:"depth"`
	timeline.Step
	Held string `json:"held,omitempty"`
}

// Processes returns those of a kept machine in the tree's order: all, or those with the given pids.
func (l Lab) Processes(ctx context.Context, folder evidence.Folder, at evidence.At, fresh bool, pids []uint32) ([]Process, error) {
	x, err := l.Examination(ctx, folder, at, wire.Survey{Processes: true}, fresh)
	if err != nil {
		return nil, err
	}
	defer x.Close()
	if x.Processes == nil {
		return nil, mistakef("the processes of run %s were withheld (ask for an export that has them)", folder.ID())
	}
	trails, err := x.Trails(ctx, folder, at)
	if err != nil {
		return nil, err
	}
	list, err := listProcesses(x, trails, pids)
	if err != nil {
		return nil, err
	}
	if l.warn(x.ProcessOmissions...); x.NoEnvironment {
		l.warn("the processes' environment was withheld")
	}
	return list, nil
}

func listProcesses(x *examine.Examination, trails examine.Trails, pids []uint32) ([]Process, error) {
	list := []Process{}
	for _, branch := range x.Tree() {
		p := Process{Process: branch.Process, Depth: branch.Depth}
		if trail := trails.Processes[p.PID]; trail != nil {
			p.Step, p.Held = trail.Step, trail.Held
		}
		if len(pids) == 0 || slices.Contains(pids, p.PID) {
			list = append(list, p)
		}
	}
	for _, pid := range pids {
		if !slices.ContainsFunc(list, func(p Process) bool { return p.PID == pid }) {
			return nil, mistakef("the workload had no process %d (leave it out to see them all)", pid)
		}
	}
	return list, nil
}
