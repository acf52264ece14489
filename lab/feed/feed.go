// Package feed follows the journals of every run in a home, whichever process
// writes them.
//
// It only reads files, so nothing that it does can hold up a run. A Feed gives
// each event once, and a new one that is given an old one's State goes on where
// that left off. Runs that another lab sealed, and runs that had ended before the
// first Feed began, are history and are left out.
package feed

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

const (
	// turn is the most events that a poll takes from one run, so that a flood in
	// one does not hold back the findings of another.
	turn = 5000
	// slack covers coarse file times, and small steps of the clock.
	slack = time.Minute
)

// State is how far a Feed has read. Its JSON is a stored format.
type State struct {
	// Since makes history of a sealed run that ended before it and has no Mark.
	Since time.Time       `json:"since"`
	Runs  map[string]Mark `json:"runs"`
}

// Mark is how far one journal has been read.
type Mark struct {
	Position journal.Position `json:"position"`
	// Run is as its last event that described it.
	Run   event.Run `json:"run"`
	Ended time.Time `json:"ended,omitzero"`
}

// Visit takes an event of a run. It must keep neither pointer.
type Visit func(run *event.Run, e *event.Event)

// Feed is not safe for concurrent use.
type Feed struct {
	home  home.Home
	state State
	// known holds the runs that have been listed, and open those of them that may say more.
	known, open map[string]bool
	// listed is the runs folder's time of modification, if the last listing is sure to have seen that change.
	listed time.Time
	// troubled holds the runs whose trouble has been reported.
	troubled map[string]bool
}

// New returns a Feed that goes on from a State, or starts now if that is zero.
func New(h home.Home, from State) *Feed {
	f := &Feed{home: h, state: State{Since: from.Since, Runs: map[string]Mark{}}, open: map[string]bool{}, troubled: map[string]bool{}}
	maps.Copy(f.state.Runs, from.Runs)
	if now := time.Now(); from.Since.IsZero() || from.Since.After(now) {
		f.state.Since = now
	}
	return f
}

// State covers every event that Poll has given.
func (f *Feed) State() State { return State{Since: f.state.Since, Runs: maps.Clone(f.state.Runs)} }

// Poll visits what is new, in each run's own order, and reports whether more is
// waiting. An error stops no other run, and a run's trouble is reported once.
func (f *Feed) Poll(visit Visit) (more bool, err error) {
	errs := []error{f.list()}
	for _, id := range slices.Sorted(maps.Keys(f.open)) {
		cut, err := f.follow(f.folder(id), visit)
		if more = more || cut; err != nil && !f.troubled[id] {
			f.troubled[id] = true
			errs = append(errs, fmt.Errorf("follow run %s: %w", id, err))
		}
	}
	maps.DeleteFunc(f.state.Runs, func(id string, m Mark) bool { return f.known != nil && !f.open[id] && m.Ended.Before(f.state.Since) })
	maps.DeleteFunc(f.troubled, func(id string, _ bool) bool { return !f.open[id] })
	return more, errors.Join(errs...)
}

func (f *Feed) folder(id string) evidence.Folder {
	return evidence.Folder(evidence.Folder(f.home.Runs()).Path(id))
}

// list takes up new runs, and forgets those that are gone.
func (f *Feed) list() error {
	began := time.Now()
	if info, err := os.Stat(f.home.Runs()); err != nil || !info.ModTime().Equal(f.listed) {
		all, err := evidence.List(f.home.Runs())
		if err != nil {
			return fmt.Errorf("list the runs: %w", err)
		}
		known := make(map[string]bool, len(all))
		for _, folder := range all {
			id := folder.ID()
			if _, marked := f.state.Runs[id]; !f.known[id] && (marked || !f.isHistory(folder)) {
				f.open[id] = true
			}
			known[id] = true
		}
		f.known, f.listed = known, time.Time{}
		maps.DeleteFunc(f.open, func(id string, _ bool) bool { return !known[id] })
		// A second change may bear the time of a recent one.
		if info != nil && began.Sub(info.ModTime()) > 2*time.Second {
			f.listed = info.ModTime()
		}
	}
	if since := began.Add(-slack); since.After(f.state.Since) {
		f.state.Since = since
	}
	return nil
}

func (f *Feed) isHistory(folder evidence.Folder) bool {
	info, err := os.Stat(folder.Path(evidence.ManifestFile))
	if err != nil {
		return false
	}
	if info.ModTime().Before(f.state.Since.Add(-slack)) {
		return true
	}
	own, _ := f.home.PublicKey() // a home with no key has signed nothing
	if manifest, err := folder.Manifest(); err == nil && manifest.Key != own {
		return true
	}
	result, err := folder.Result()
	return err == nil && result.Ended.Before(f.state.Since)
}

// follow gives a run its turn, and reports whether that cut it short.
func (f *Feed) follow(folder evidence.Folder, visit Visit) (cut bool, err error) {
	// The seal comes first: once it is seen, what is read next is final.
	id, sealed := folder.ID(), folder.Sealed()
	m := f.state.Runs[id]
	m.Run.ID = id
	defer func() { f.state.Runs[id] = m }()
	take := func(e *event.Event) {
		if e.Run != nil && (e.Kind == event.KindRunStart || e.Kind == event.KindRunEnd) {
			m.Run = *e.Run
			m.Run.ID = id
			if e.Kind == event.KindRunEnd {
				m.Ended = e.Time
			}
		}
		visit(&m.Run, e)
	}
	if m.Ended.IsZero() {
		cut, err = read(folder, &m.Position, take)
	}
	if cut || !sealed {
		return cut, err
	}
	delete(f.open, id)
	if !m.Ended.IsZero() {
		return false, err
	}
	// Recovery has cut the journal short of where it had been read to, or it is damaged.
	result, unreadable := folder.Result()
	if unreadable != nil || result.Ended.IsZero() {
		return false, errors.Join(err, unreadable)
	}
	end := result.End(result.Outcome, result.Reason, result.Score)
	end.Seq, end.Time = result.Events, result.Ended
	take(&end)
	return false, err
}

func read(folder evidence.Folder, at *journal.Position, take func(*event.Event)) (cut bool, err error) {
	path := folder.Path(evidence.JournalFile)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil // it has only just begun
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return false, fmt.Errorf("%s is not a regular file", path)
	case info.Size() <= at.Offset:
		return false, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	reader := journal.NewReader(file, *at)
	for range turn {
		e, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		*at = reader.Position()
		take(&e)
	}
	return true, nil
}
