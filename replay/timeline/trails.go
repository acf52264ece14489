package timeline

import (
	"context"
	"strings"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// Trail is the journal's last word on a file or a process. Its text is the guest's.
type Trail struct {
	Seq  uint64 `json:"seq"`
	PID  uint32 `json:"pid"`
	Comm string `json:"comm"`
	Step
	// Held, if not empty, words the call that a tripwire is holding.
	Held string `json:"held,omitempty"`
}

// Trails asks the journal about files and processes. Its keys are the questions,
// and an answer stays nil if the journal has none.
type Trails struct {
	// Machine is the one of a range that is asked about, or empty for the agent's.
	Machine string
	// Files gets the last change of each path, as the process that made it saw the path.
	Files map[string]*Trail
	// Processes gets the last act of each pid.
	Processes map[uint32]*Trail
}

// Follow fills in the answers, as of a moment.
func (t Trails) Follow(ctx context.Context, run evidence.Folder, at evidence.At) error {
	return read(ctx, run, at, 0, func(a *act) error {
		if a.Source != event.SourceGuest || a.by.process == nil || !a.on(t.Machine) {
			return nil
		}
		trail := func() *Trail { return &Trail{Seq: a.Seq, PID: a.PID, Comm: a.Comm, Step: a.step()} }
		if was, asked := t.Processes[a.PID]; asked {
			now := trail()
			if a.Held {
				now.Held, _, _ = strings.Cut(describe(a.Event), ", and is held")
			} else if was != nil && a.Kind != event.KindExit {
				now.Held = was.Held
			}
			t.Processes[a.PID] = now
		}
		var changed []string
		switch a.Kind {
		case event.KindRename:
			changed = []string{a.Path, a.Target}
		case event.KindCreate, event.KindUnlink, event.KindLink, event.KindChmod:
			changed = []string{a.Path}
		default:
			if writes(a.Event) {
				changed = []string{a.Path}
			}
		}
		for _, name := range changed {
			if _, asked := t.Files[name]; asked {
				t.Files[name] = trail()
			}
		}
		return nil
	})
}
