package index

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"amberlab/monitor/clickhouse"
)

const (
	// annexDir is the folder of a run that grows after its seal.
	annexDir = "annexes"
	// verdictsEvery is how often a server is told of new verdicts unasked. Every run must be looked at.
	verdictsEvery = 5 * time.Second
)

// Verdict is a row of the table verdicts.
type Verdict struct {
	Rule     string    `json:"rule"`
	MatchSeq uint64    `json:"match_seq"`
	Verdict  string    `json:"verdict"`
	Who      string    `json:"who"`
	Why      string    `json:"why"`
	Key      string    `json:"key"`
	Time     time.Time `json:"ts"`
}

type verdictsRow struct {
	RunID    string `json:"run_id"`
	HostID   string `json:"host_id"`
	Verdicts string `json:"verdicts"`
}

// storeVerdicts replaces the row of each run whose verdicts have changed.
func (f *follower) storeVerdicts(ctx context.Context) error {
	if f.verdicts == nil {
		return nil
	}
	rows := clickhouse.NewRows[verdictsRow]("_verdicts")
	for _, r := range f.runs {
		if r.folder == "" || r.expired {
			continue
		}
		// The listing changes when an annex is added, or the run is replaced.
		listing := "none"
		info, err := os.Stat(filepath.Join(r.folder, annexDir))
		if err == nil {
			annexes, _ := os.ReadDir(filepath.Join(r.folder, annexDir)) // f.verdicts says what is wrong
			listing = fmt.Sprint(len(annexes), info.ModTime())
		}
		if listing == r.annexes && r.verdictProblem == nil {
			continue
		}
		var all []Verdict
		if r.annexes, r.verdictProblem = listing, nil; err == nil {
			all, r.verdictProblem = f.verdicts(r.folder)
		}
		text, err := encodeVerdicts(all)
		if err != nil {
			return err
		}
		if text != r.verdicts {
			r.verdicts = text
			rows.Add(&verdictsRow{r.id, f.store.host.ID, text})
		}
	}
	if f.lastVerdicts = time.Now(); rows.Len() == 0 {
		return nil
	}
	return f.store.db.Insert(ctx, &rows.Block)
}

func encodeVerdicts(all []Verdict) (string, error) {
	if len(all) == 0 {
		return "", nil
	}
	type numbered struct {
		Number int `json:"number"`
		Verdict
	}
	list := make([]numbered, len(all))
	for i, one := range all {
		one.Time = inRange(one.Time).UTC()
		list[i] = numbered{i + 1, one}
	}
	text, err := json.Marshal(list)
	return string(text), err
}
