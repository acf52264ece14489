// Package feedtest writes runs into a home as a supervisor does, with no machine.
package feedtest

import (
	"os"
	"path/filepath"
	"testing"

	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// Run is a run that is being written.
type Run struct {
	Folder evidence.Folder

	t       testing.TB
	home    home.Home
	journal *journal.Writer
	result  *evidence.Result
}

// Start makes a run's folder, and journals its first event.
func Start(t testing.TB, h home.Home, about event.Run) *Run {
	t.Helper()
	r := &Run{Folder: evidence.Folder(filepath.Join(h.Runs(), about.ID)), t: t, home: h}
	r.check(os.MkdirAll(string(r.Folder), 0o755))
	var err error
	r.journal, err = journal.Create(r.Folder.Path(evidence.JournalFile))
	r.check(err)
	t.Cleanup(func() { _ = r.journal.Close() })
	r.result = evidence.NewResult(r.Folder)
	return r.Add(event.Event{Source: event.SourceLab, Kind: event.KindRunStart, Run: &about})
}

// Add journals an event.
func (r *Run) Add(e event.Event) *Run {
	r.t.Helper()
	r.check(r.journal.Append(&e))
	r.result.Add(&e)
	return r
}

// Find journals a finding.
func (r *Run) Find(f event.Finding) *Run {
	r.t.Helper()
	return r.Add(event.Event{Source: event.SourceLab, Kind: event.KindFinding, Finding: &f})
}

// End journals the last event, and seals the run with the home's key.
func (r *Run) End(outcome event.Outcome) *Run {
	r.t.Helper()
	r.Add(r.result.End(outcome, "", nil))
	key, err := r.home.Key()
	r.check(err)
	r.check(r.journal.Close())
	r.check(r.Folder.SealAs(key, r.result, r.journal.Position()))
	return r
}

func (r *Run) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}
