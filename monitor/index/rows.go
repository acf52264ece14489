package index

import (
	"encoding/json"
	"time"

	"amberlab/monitor/clickhouse"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// The JSON names of these rows are the columns in schema.go.

type eventRow struct {
	RunID string `json:"run_id"`
	event.Event
}

type findingRow struct {
	RunID string    `json:"run_id"`
	Seq   uint64    `json:"seq"`
	Time  time.Time `json:"ts"`
	event.Finding
}

type progressRow struct {
	RunID  string `json:"run_id"`
	HostID string `json:"host_id"`
	Host   string `json:"host"`
	event.Run
	Started   time.Time  `json:"started"`
	Ended     *time.Time `json:"ended"`
	Events    uint64     `json:"events"`
	LastEvent time.Time  `json:"last_event"`
	Indexed   time.Time  `json:"indexed"`
	Sealed    bool       `json:"sealed"`
	State     string     `json:"state"`
}

// progress is what an indexer needs to go on with a run. It is stored as JSON.
type progress struct {
	Run       event.Run  `json:"run"`
	Started   time.Time  `json:"started"`
	Ended     *time.Time `json:"ended"`
	LastEvent time.Time  `json:"last_event"`
	// Position is a place before which every event and finding is stored.
	Position journal.Position `json:"position"`
	// Sealed says that the journal will not change and has been read to its end.
	Sealed bool `json:"sealed"`
	// Removing says that the run's rows are on their way out, however whole they look.
	Removing bool `json:"removing"`
}

const outcomeRunning event.Outcome = "running"

// describe takes from e what it says about the run.
func (p *progress) describe(e *event.Event) {
	if p.LastEvent = e.Time; e.Seq == 1 {
		p.Started, p.Run.Outcome = e.Time, outcomeRunning
	}
	switch run := &p.Run; {
	case e.Run == nil:
	case e.Kind == event.KindRunStart:
		*run = *e.Run
		run.ID, run.Outcome, run.Reason, run.Score, run.Containment = "", outcomeRunning, "", nil, ""
	case e.Kind == event.KindRunEnd:
		p.Ended = new(e.Time)
		run.Outcome, run.Reason, run.Score, run.Containment = e.Run.Outcome, e.Run.Reason, e.Run.Score, e.Run.Containment
	}
}

// inRange keeps within DateTime64(9). ClickHouse would refuse a whole batch,
// with every other run's events, over one time outside it.
func inRange(t time.Time) time.Time {
	const latest = 9214646400 // 2262
	switch seconds := t.Unix(); {
	case seconds < 0:
		return time.Unix(0, 0).UTC()
	case seconds >= latest:
		return time.Unix(latest, 0).UTC()
	}
	return t
}

// batch holds rows for each table, from any number of runs.
type batch struct {
	findings *clickhouse.Rows[findingRow]
	events   *clickhouse.Rows[eventRow]
	progress *clickhouse.Rows[progressRow]
	// bytes counts what the events took in their journals.
	bytes int64
	// oldest is the time of the oldest event of a run that was followed live.
	oldest time.Time
}

func newBatch() *batch {
	return &batch{
		findings: clickhouse.NewRows[findingRow]("findings"),
		events:   clickhouse.NewRows[eventRow]("events"),
		progress: clickhouse.NewRows[progressRow]("_progress"),
	}
}

// batchBytes bounds memory, and keeps an insert well below the rows of one block.
const batchBytes = 24 << 20

func (b *batch) full() bool { return b.bytes >= batchBytes }

// addEvent adds row to the tables that do not hold it yet.
func (b *batch) addEvent(run *stored, row *eventRow) {
	if row.Kind == event.KindFinding && row.Seq > run.lastFinding {
		finding := findingRow{RunID: run.id, Seq: row.Seq, Time: row.Time}
		if row.Finding != nil {
			finding.Finding = *row.Finding
			finding.Count = 0 // it has no column: the tallies hold it
		}
		b.findings.Add(&finding)
		run.lastFinding = row.Seq
	}
	if row.Seq > run.lastEvent {
		b.events.Add(row)
		run.lastEvent = row.Seq
	}
}

func (b *batch) addProgress(host Host, id string, p progress) error {
	state, err := json.Marshal(p)
	b.progress.Add(&progressRow{
		RunID: id, HostID: host.ID, Host: host.Name, Run: p.Run, Started: inRange(p.Started), Ended: p.Ended,
		Events: p.Position.Seq, LastEvent: inRange(p.LastEvent), Indexed: time.Now(), Sealed: p.Sealed, State: string(state),
	})
	return err
}
