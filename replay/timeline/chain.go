package timeline

import (
	"context"
	"maps"
	"slices"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// maxTraced bounds the cited events whose causes are sought.
const maxTraced = 256

// chain is what led to a freeze: the events that its findings cite, the processes
// behind them with their forebears, and those that wrote what these read or ran.
type chain struct {
	events map[uint64]bool
	// processes says of each whether its fork is all there is to show of its birth.
	processes map[uint32]bool
	flows     map[flow]bool
	// steps are those that began the actors, or were under way.
	steps map[Step]bool
}

// trace reads the journal as far as the last cited event.
func trace(ctx context.Context, run evidence.Folder, at evidence.At, findings []event.Finding) (*chain, error) {
	c := &chain{events: map[uint64]bool{}, processes: map[uint32]bool{}, flows: map[flow]bool{}, steps: map[Step]bool{}}
	freezes := lastCited(findings, func(f *event.Finding) bool { return f.Action == event.ActionFreeze || f.WouldFreeze })
	if len(freezes) == 0 {
		return c, nil
	}
	// An alert in the same tree is a part of the act, as the reader is in `cat key | curl`.
	alerts := lastCited(findings, func(f *event.Finding) bool { return f.Action != event.ActionLog })
	var alerted []*act
	trees := map[uint32]bool{}
	err := read(ctx, run, at, 0, func(a *act) error {
		if _, cited := slices.BinarySearch(freezes, a.Seq); cited {
			trees[a.by.tree] = true
			c.add(a)
		} else if _, cited := slices.BinarySearch(alerts, a.Seq); cited && a.by.tree != 0 {
			alerted = append(alerted, a)
		}
		if a.Seq >= freezes[len(freezes)-1] {
			return errEnough
		}
		return nil
	})
	for _, a := range alerted {
		if trees[a.by.tree] {
			c.add(a)
		}
	}
	return c, err
}

// lastCited returns the last of the events that some findings cite, in order.
func lastCited(findings []event.Finding, wanted func(*event.Finding) bool) []uint64 {
	all := slices.Sorted(maps.Keys(citedBy(findings, wanted)))
	return all[max(0, len(all)-maxTraced):]
}

func (c *chain) add(a *act) {
	c.events[a.Seq], c.steps[a.step()], c.steps[a.during] = true, true, true
	if key, ok := flowOf(a.Event); ok {
		c.flows[key] = true
	}
	include := func(ids ...uint32) {
		for _, id := range ids {
			if _, known := c.processes[id]; !known && id != 0 {
				c.processes[id] = false
			}
		}
	}
	include(a.by.tree)
	for p := a.by.process; p != nil; p = p.parent {
		c.processes[p.id] = p.execs == 0
		for _, in := range p.inputs {
			if in.read <= a.Seq {
				c.events[in.read] = true
				for _, seq := range in.from.events {
					c.events[seq] = true
				}
				include(in.from.processes...)
			}
		}
	}
}

// has reports whether an act is that of one of the chain's processes or
// connections. If no process is known, the whole step stands in.
func (c *chain) has(a *act) bool {
	if key, ok := flowOf(a.Event); ok && c.flows[key] || len(c.processes) == 0 && c.steps[a.during] {
		return true
	}
	if a.by.process == nil {
		return false
	}
	_, there := c.processes[a.by.id]
	return there
}
