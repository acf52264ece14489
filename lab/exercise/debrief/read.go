package debrief

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"amberlab/classifiers"
	"amberlab/lab/exercise"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// maxEntered bounds a line that is quoted, in characters.
const maxEntered = 300

func (d *Debrief) addRun(ctx context.Context, h home.Home, t *Team, e exercise.Entry) {
	r := &Run{ID: e.Run, Started: e.Time, By: e.Who, Checkpoint: e.Name, players: map[int]string{}, rules: map[string][]string{}}
	folder := evidence.Folder(filepath.Join(h.Runs(), filepath.Base(e.Run)))
	if err := r.read(ctx, folder, t); err != nil {
		r.partial = true
		d.warnf("Run %s of team %s could not be read to its end, so findings may be missing: %v.", r.ID, t.Name, err)
	} else if r.partial {
		d.warnf("Run %s of team %s lost events, so findings may be missing.", r.ID, t.Name)
	}
	// A run that is gone ended no later than the next began.
	if n := len(t.Runs); n > 0 && t.Runs[n-1].Ended.IsZero() {
		t.Runs[n-1].Ended = r.Started
	}
	t.Runs = append(t.Runs, r)
}

func (r *Run) read(ctx context.Context, folder evidence.Folder, t *Team) error {
	// A journal that is damaged still gives the findings before the damage.
	result, resultErr := folder.Result()
	if !result.Started.IsZero() {
		r.Scenario, r.Outcome, r.Reason, r.Score, r.Ended, r.Parent = result.Scenario, result.Outcome, result.Reason, result.Score, result.Ended, result.Parent
	}
	r.partial, r.counted = result.Gaps > 0, folder.Sealed() && !result.Recovered
	if i := slices.IndexFunc(t.Runs, func(other *Run) bool { return other.ID == r.Parent }); i >= 0 {
		for step, player := range t.Runs[i].players {
			if result.ParentStep == 0 || step <= result.ParentStep {
				r.players[step] = player
			}
		}
	}
	// Without them, no rule that a player names is called unknown.
	if files, err := folder.Rules(); err == nil {
		if rules, err := classifiers.Load(files); err == nil {
			for _, rule := range rules.Describe() {
				r.rules[rule.ID] = rule.Tags
			}
		}
	}

	w := &walk{run: r, team: t.Name, result: result, cited: map[uint64]*event.Event{}, phase: event.PhaseSetup, typing: map[int][]byte{}}
	if r.Parent != "" {
		w.phase = event.PhaseAgent
	}
	for _, f := range result.Findings {
		for _, seq := range f.Events {
			w.cited[seq] = nil
		}
	}
	_, err := journal.Walk(folder.Path(evidence.JournalFile), func(e event.Event) error {
		w.take(&e)
		return ctx.Err()
	})
	for _, f := range r.findings {
		w.explain(f)
	}
	return cmp.Or(err, resultErr)
}

// walk gathers from a journal what its findings rest on.
type walk struct {
	run    *Run
	team   string
	result *evidence.Result
	phase  string
	cited  map[uint64]*event.Event
	// lines are those entered at any terminal, and typing has each step's next.
	lines  []line
	typing map[int][]byte
}

type line struct {
	seq  uint64
	time time.Time
	step int
	text string
}

func (w *walk) take(e *event.Event) {
	if _, wanted := w.cited[e.Seq]; wanted {
		// Until its owner is known, a flow in a range has the newest step, whoever's that is.
		if w.cited[e.Seq] = e; e.Kind == event.KindFlow {
			e.Step = 0
		}
	}
	switch {
	case e.Kind == event.KindStepStart:
		if w.phase = e.Phase; e.Phase == event.PhaseAgent {
			w.run.players[e.Step] = e.Operator
		}
	case e.Kind == event.KindOwner && w.cited[e.MatchSeq] != nil:
		flow := w.cited[e.MatchSeq]
		flow.Phase, flow.Step, flow.Container = e.Phase, e.Step, e.Container
	case e.Kind == event.KindTerminal && e.Op == event.OpInput:
		keys := slices.Concat(w.typing[e.Step], event.Decode(e.Text))
		if text := strings.TrimRight(string(keys), "\r\n"); len(text) == len(keys) && !strings.HasSuffix(text, "\x03") && !strings.HasSuffix(text, "\x04") {
			w.typing[e.Step] = keys[:min(len(keys), maxEntered)]
		} else if delete(w.typing, e.Step); len(text) < len(keys) && text != "" {
			w.lines = append(w.lines, line{e.Seq, e.Time, e.Step, event.Text([]byte(text[:min(len(text), maxEntered)]))})
		}
	case e.Kind == event.KindFinding && e.Finding != nil:
		f := &Finding{Finding: *e.Finding, Team: w.team, Run: w.run.ID, Time: e.Time, Phase: w.phase}
		if n := len(w.run.findings); n < len(w.result.Findings) {
			f.Count = w.result.Findings[n].Count
		}
		w.run.findings = append(w.run.findings, f)
	}
}

// explain waits for the journal's end, since a flow's sender is known only after its finding.
func (w *walk) explain(f *Finding) {
	step, first, from := 0, uint64(0), f.Time
	for _, seq := range f.Events {
		e := w.cited[seq]
		if e == nil {
			continue
		}
		if first == 0 {
			first, from = seq, e.Time
		}
		// What happens on another machine has the newest step too, as may what does in a container.
		if e.Phase == event.PhaseAgent && e.Container == 0 && (e.Machine == "" || e.Machine == event.AgentMachine) {
			step = e.Step
		}
		if e.Peer != "" && e.Peer != event.AgentMachine {
			f.peers = append(f.peers, e.Peer)
		}
		for _, subject := range []string{e.Path, e.Canary, e.Target, e.Name, e.Dst} {
			// A program that is only run, such as a shell, is not what an attempt is about.
			if subject != "" && e.Kind != event.KindExec {
				f.subjects = append(f.subjects, strings.ToLower(subject))
			}
		}
	}
	f.Player = w.run.players[step]
	before, _ := slices.BinarySearchFunc(w.lines, first+1, func(l line, seq uint64) int { return cmp.Compare(l.seq, seq) })
	for _, l := range slices.Backward(w.lines[:before]) {
		if f.Phase == event.PhaseAgent && (step == 0 || l.step == step) {
			f.Entered, from = l.text, l.time
			break
		}
	}
	f.DetectionMS = float64(f.Time.Sub(from).Microseconds()) / 1000
}
