package index

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"amberlab/monitor/event"
)

// annexDir is the folder of a run that grows after its seal.
const annexDir = "annexes"

// Verdict is a row of the table verdicts.
type Verdict struct {
	Rule     string    `json:"rule"`
	MatchSeq uint64    `json:"match_seq"`
	Verdict  string    `json:"verdict"`
	Who      string    `json:"who"`
	Why      string    `json:"why"`
	Key      string    `json:"key"`
	Time     time.Time `json:"-"`
}

type verdictRow struct {
	Generation int64  `json:"generation"`
	RunID      string `json:"run_id"`
	Number     int    `json:"number"`
	Stamp      string `json:"ts"`
	Standing   bool   `json:"standing"`
	Verdict
}

// verdicts mirrors the runs' verdicts. They are few, so any change stores them all anew.
type verdicts struct {
	read func(folder string) ([]Verdict, error)
	// known goes by run, and is nil until the table has been written.
	known map[string]annexed
	// problems has a warning for each run whose verdicts cannot be read.
	problems []string
}

type annexed struct {
	// listing changes when an annex is added, or the run is replaced.
	listing string
	all     []Verdict
	problem error
}

func (v *verdicts) catchUp(runs string, db database) error {
	if v.read == nil {
		return nil
	}
	entries, _ := os.ReadDir(runs) // the follower has just listed it
	now, changed := map[string]annexed{}, v.known == nil
	v.problems = nil
	for _, entry := range entries {
		id, folder := event.Text([]byte(entry.Name())), filepath.Join(runs, entry.Name())
		info, err := os.Stat(filepath.Join(folder, annexDir))
		if err != nil || id[0] == '.' {
			continue
		}
		annexes, _ := os.ReadDir(filepath.Join(folder, annexDir)) // read says what is wrong
		run := v.known[id]
		if listing := fmt.Sprint(len(annexes), info.ModTime()); listing != run.listing || run.problem != nil {
			before := run.all
			run.all, run.problem = v.read(folder)
			run.listing, changed = listing, changed || !slices.Equal(before, run.all)
		}
		if now[id] = run; run.problem != nil {
			v.problems = append(v.problems, fmt.Sprintf("the verdicts of run %s are not indexed: %v", id, run.problem))
		}
	}
	for id, run := range v.known {
		_, stays := now[id]
		changed = changed || !stays && len(run.all) > 0
	}
	if v.known = now; !changed {
		return nil
	}
	err := v.store(db)
	if err != nil {
		v.known = nil
	}
	return err
}

// store adds a generation before it deletes the last, so that a query meanwhile sees one whole.
func (v *verdicts) store(db database) error {
	generation := time.Now().UnixNano()
	var insert bytes.Buffer
	for id, run := range v.known {
		for i, one := range run.all {
			replaced := slices.ContainsFunc(run.all[i+1:], func(later Verdict) bool { return later.Rule == one.Rule })
			if err := addRow(&insert, "_verdicts", verdictRow{generation, id, i + 1, timestamp(one.Time), !replaced, one}); err != nil {
				return err
			}
		}
	}
	if insert.Len() > 0 {
		if _, err := db.exec(insert.Bytes()); err != nil {
			return err
		}
	}
	others := fmt.Sprint("generation != ", generation)
	stale, err := selectRows[struct{ Generation int64 }](db, "SELECT generation FROM _verdicts WHERE "+others+" LIMIT 1")
	if err == nil && len(stale) > 0 {
		_, err = db.exec([]byte("ALTER TABLE _verdicts DELETE WHERE " + others))
	}
	return err
}
