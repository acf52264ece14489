package timeline

import (
	"context"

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
	cited := map[uint64]bool{}
	for _, f := range findings {
		if f.Action == event.ActionFreeze || f.WouldFreeze {
			for _, seq := range f.Events[max(0, len(f.Events)+len(cited)-maxTraced):] {
				cited[seq] = true
			}
		}
	}
	if len(cited) == 0 {
		return c, nil
	}
	err := read(ctx, run, at, 0, func(a *act) error {
		if cited[a.Seq] {
			delete(cited, a.Seq)
			c.add(a)
		}
		if len(cited) == 0 {
			return errEnough
		}
		return nil
	})
	return c, err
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
