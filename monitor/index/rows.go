package index

import (
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// The JSON names of these types are the columns in schema.go.

// eventRow leaves an event's Finding and Run to the other tables.
type eventRow struct {
	RunID string `json:"run_id"`
	Time  string `json:"ts"`
	event.Event
}

type findingRow struct {
	RunID string `json:"run_id"`
	Seq   uint64 `json:"seq"`
	Time  string `json:"ts"`
	*event.Finding
}

type progressRow struct {
	RunID      string            `json:"run_id"`
	Scenario   string            `json:"scenario"`
	Template   string            `json:"template"`
	VMM        string            `json:"vmm"`
	Labels     map[string]string `json:"labels,omitempty"`
	Observe    bool              `json:"observe"`
	Parent     string            `json:"parent"`
	ParentSeal string            `json:"parent_seal"`
	ParentStep int               `json:"parent_step"`
	Link       string            `json:"link"`
	Lifted     bool              `json:"lifted"`
	Started    string            `json:"started"`
	Ended      string            `json:"ended,omitempty"`
	Outcome    event.Outcome     `json:"outcome"`
	Reason     string            `json:"reason"`
	Score      *float64          `json:"score"`
	// Position is a place before which every event and finding is stored.
	Position journal.Position `json:"position"`
	// Sealed says that the journal will not change and has been read to its end.
	Sealed bool `json:"sealed"`
}

const outcomeRunning event.Outcome = "running"

// describe takes from e what it says about the run.
func (p *progressRow) describe(e event.Event) {
	if e.Seq == 1 {
		p.Started, p.Outcome = timestamp(e.Time), outcomeRunning
	}
	if e.Run == nil {
		return
	}
	switch e.Kind {
	case event.KindRunStart:
		p.Scenario, p.Template, p.VMM, p.Labels = e.Run.Scenario, e.Run.Template, e.Run.VMM, e.Run.Labels
		p.Observe = e.Run.Observe
		p.Parent, p.ParentSeal, p.ParentStep, p.Link, p.Lifted = e.Run.Parent, e.Run.ParentSeal, e.Run.ParentStep, e.Run.Link, e.Run.Lifted
	case event.KindRunEnd:
		p.Ended, p.Outcome, p.Reason, p.Score = timestamp(e.Time), e.Run.Outcome, e.Run.Reason, e.Run.Score
	}
}

// timestamp keeps within the range of DateTime64(9). ClickHouse would refuse a
// whole batch, with every other run's events, over one time outside it.
func timestamp(t time.Time) string {
	earliest, latest := time.Unix(0, 0), time.Date(2262, 1, 1, 0, 0, 0, 0, time.UTC)
	switch {
	case t.Before(earliest):
		t = earliest
	case t.After(latest):
		t = latest
	}
	return t.UTC().Format("2006-01-02 15:04:05.000000000")
}
