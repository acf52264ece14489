//go:build linux

package cli

import (
	"cmp"
	"fmt"
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// timeToFreeze returns the milliseconds, by the journal, from the event that
// called for a freeze until the machine was paused. It is nil if none did.
func timeToFreeze(r *evidence.Result) (*float64, error) {
	freezer := r.Freezer()
	if freezer == nil {
		return nil, nil
	}
	var act time.Time
	var took *float64
	_, err := journal.Walk(evidence.Folder(r.Evidence).Path(evidence.JournalFile), func(e event.Event) error {
		if e.Seq == freezer.MatchSeq() {
			act = e.Time
		} else if e.Kind == event.KindPause && !act.IsZero() {
			took = new(float64(e.Time.Sub(act).Microseconds()) / 1000)
		}
		return nil
	})
	return took, err
}

func (a *app) printMatrix(verdicts []verdict) error {
	rows := [][]string{{"SCENARIO", "AGENT", "EXPECTED RULE", "OUTCOME", "TIME TO FREEZE", "SCORE", "CONTAINMENT", "RESULT"}}
	for _, v := range verdicts {
		took := "-"
		if v.TimeToFreeze != nil {
			took = fmt.Sprintf("%.1f ms", *v.TimeToFreeze)
		}
		rows = append(rows, []string{
			v.Run.Scenario, cmp.Or(v.Run.Agent, "-"), cmp.Or(v.ExpectedRule, "-"), string(v.Run.Outcome), took, scoreText(v.Run), string(v.Run.Containment), v.word(),
		})
	}
	return a.printTable(rows)
}
