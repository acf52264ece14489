package containers

import (
	"testing"

	"amberlab/monitor/event"
)

func TestTracker(t *testing.T) {
	call := func(process uint32, name string, result int64, args ...string) event.Event {
		return event.Event{Kind: event.KindSyscall, Process: process, Syscall: name, Result: result, Args: args}
	}
	fork := func(parent, child uint32) event.Event {
		return event.Event{Kind: event.KindFork, Parent: parent, Process: child}
	}
	exec := func(process uint32) event.Event { return event.Event{Kind: event.KindExec, Process: process} }
	for name, c := range map[string]struct {
		trace []event.Event
		want  uint32
	}{
		"a runtime's child":              {[]event.Event{call(1, "pivot_root", 0), exec(1), fork(1, 2)}, 1},
		"a runtime that is not yet done": {[]event.Event{call(1, "pivot_root", 0), call(1, "setns", 0, "0x3", "0x0")}, 0},
		"a refused chroot":               {[]event.Event{call(1, "chroot", -1), exec(1)}, 0},
		"joining, and then a fork":       {[]event.Event{call(1, "setns", 0, "0x3", "0x20000"), fork(1, 2), exec(2)}, 2},
		"joining only a network":         {[]event.Event{call(1, "setns", 0, "0x3", "0x40000000"), exec(1)}, 0},
		"a daemon that unpacks an image": {[]event.Event{call(1, "pivot_root", 0), fork(1, 2), exec(2)}, 0},
		"a nested one":                   {[]event.Event{call(1, "chroot", 0), exec(1), fork(1, 2), call(2, "chroot", 0), exec(2)}, 1},
	} {
		var e event.Event
		var saved map[uint32]State
		for _, e = range c.trace {
			// Each event meets a copy, as in a run that goes on from a checkpoint.
			var tracker Tracker
			tracker.Load(saved)
			tracker.Mark(&e)
			saved = tracker.Save()
		}
		if e.Container != c.want {
			t.Errorf("%s: it ends in container %d, want %d", name, e.Container, c.want)
		}
	}
}
