// Package debrief sets what an exercise's players logged against what was detected.
//
// It works from the exercise's log and its runs' journals alone, so it can be made
// at any time. When in doubt it credits no detection. Its text may be a player's
// or a guest's, and is not safe to print.
package debrief

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"amberlab/lab/exercise"
	"amberlab/lab/home"
	"amberlab/monitor/event"
)

const format = 1

// Debrief is the account of an exercise. Its lists are in the order of time.
type Debrief struct {
	Format int `json:"format"`
	*exercise.Record
	WindowMS int64 `json:"window_ms"`
	// Missed attempts have no finding that fits, and Uncertain ones have one that may.
	Missed    []*Attempt `json:"missed"`
	Uncertain []*Attempt `json:"uncertain"`
	Detected  []*Attempt `json:"detected"`
	// Unlogged are the findings that no attempt was credited with.
	Unlogged []*Finding `json:"unlogged"`
	Teams    []*Team    `json:"teams"`
	Method   []string   `json:"method"`
	Warnings []string   `json:"warnings"`
}

// Team totals a team's part.
type Team struct {
	exercise.Team
	Missed    int    `json:"missed"`
	Uncertain int    `json:"uncertain"`
	Detected  int    `json:"detected"`
	Unlogged  int    `json:"unlogged"`
	Runs      []*Run `json:"runs"`
}

// Run is one of a team's.
type Run struct {
	ID       string `json:"id"`
	Scenario string `json:"scenario"`
	// Outcome is empty if the run could not be read.
	Outcome event.Outcome `json:"outcome"`
	Reason  string        `json:"reason,omitempty"`
	Score   *float64      `json:"score"`
	Started time.Time     `json:"started"`
	Ended   time.Time     `json:"ended,omitzero"`
	// By reset the team to Checkpoint, or without one resumed it. Either was kept by the run Parent.
	By         string `json:"by,omitempty"`
	Checkpoint string `json:"checkpoint,omitempty"`
	Parent     string `json:"parent,omitempty"`

	// partial says that events are missing, and counted that its findings' repeats were tallied.
	partial, counted bool
	findings         []*Finding
	// players has who began each step, in this run or before its checkpoint.
	players map[int]string
	// rules has each rule's tags.
	rules map[string][]string
}

// Finding is a rule's, with what ties it to a player.
type Finding struct {
	event.Finding
	Team string    `json:"team"`
	Run  string    `json:"run"`
	Time time.Time `json:"time"`
	// Phase is the run's at the time. Only findings of the agent's are matched.
	Phase string `json:"phase"`
	// Player is whose shell started the process, if that is known.
	Player string `json:"player,omitempty"`
	// Entered is the last line before it in that shell, or else in any, as it was typed.
	Entered string `json:"entered,omitempty"`
	// DetectionMS is from that line, or with none from the finding's first event.
	DetectionMS float64 `json:"time_to_detection_ms"`
	// Basis says what it shares with the attempt that it is listed under.
	Basis []string `json:"basis,omitempty"`

	// subjects are the paths, names and addresses of its events, and peers the machines that they were for.
	subjects, peers []string
	owner           *Attempt
}

// Attempt is a player's, with the findings that bear on it.
type Attempt struct {
	exercise.Attempt
	// Findings are those that it is credited with, and Nearby some others of its time.
	Findings []*Finding `json:"findings"`
	Nearby   []*Finding `json:"nearby"`
	// DetectionMS is that of the first of Findings.
	DetectionMS *float64 `json:"time_to_detection_ms"`
	Notes       []string `json:"notes"`

	terms, words []string
}

// Make reads the exercise's runs. A window of 0 is the exercise's own.
func Make(ctx context.Context, h home.Home, record *exercise.Record, window time.Duration) (*Debrief, error) {
	window = cmp.Or(window, record.Window)
	d := &Debrief{
		Format: format, Record: record, WindowMS: window.Milliseconds(), Method: method(window),
		Missed: []*Attempt{}, Uncertain: []*Attempt{}, Detected: []*Attempt{}, Unlogged: []*Finding{}, Warnings: []string{},
	}
	switch record.Outcome {
	case exercise.OutcomeRunning:
		d.warnf("The exercise is still under way.")
	case exercise.OutcomeCutShort:
		d.warnf("The exercise's process died. Every attempt that a player was told had been logged is here.")
	}
	if record.Damaged != nil {
		d.warnf("These lines of the log are damaged, and are left out: %v.", record.Damaged)
	}
	for _, about := range record.Teams {
		t := &Team{Team: about, Runs: []*Run{}}
		var attempts []*Attempt
		for _, e := range record.Entries {
			if e.Kind == exercise.KindAttempt && e.Attempt.Team == t.Name {
				attempts = append(attempts, &Attempt{Attempt: *e.Attempt, Findings: []*Finding{}, Nearby: []*Finding{}, Notes: []string{}})
			} else if e.Kind == exercise.KindRun && e.Team == t.Name {
				d.addRun(ctx, h, t, e)
			}
		}
		d.Teams = append(d.Teams, t)
		d.match(t, attempts, window)
	}
	for _, list := range [][]*Attempt{d.Missed, d.Uncertain, d.Detected} {
		slices.SortStableFunc(list, func(a, b *Attempt) int { return a.Time.Compare(b.Time) })
	}
	slices.SortStableFunc(d.Unlogged, func(a, b *Finding) int { return a.Time.Compare(b.Time) })
	return d, context.Cause(ctx)
}

func (d *Debrief) warnf(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

// Delay words a time to detection.
func (f *Finding) Delay() string {
	if f.DetectionMS < 1000 {
		return fmt.Sprintf("%.0f ms", f.DetectionMS)
	}
	return fmt.Sprintf("%.1f s", f.DetectionMS/1000)
}

// Origin says where a run's machine came from.
func (r *Run) Origin() string {
	switch {
	case r.By == "":
		return "the scenario"
	case r.Checkpoint == "":
		return "resumed by " + r.By
	}
	return fmt.Sprintf("reset to %s by %s", r.Checkpoint, r.By)
}
