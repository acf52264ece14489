package run

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"amberlab/classifiers"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/vmm/room"
)

// maxJournal bounds what a flood of events can cost the host's disk. Tests lower it.
var maxJournal int64 = 4 << 30

// journalAhead is held past the journal's end, for the events that are on their
// way when the disk is found to be full.
const journalAhead = 1 << 20

// errFreeze ends a run that a rule or an operator has frozen.
var errFreeze = errors.New("the run was frozen")

// cutShort ends a run as incomplete, where any other error is the lab's own.
type cutShort struct{ error }

func (c cutShort) Unwrap() error { return c.error }

// recorder puts events in one order, and journals and judges each in turn.
type recorder struct {
	journal *journal.Writer
	engine  *classifiers.Engine
	watch   func(event.Event)
	// halt is called at once, and perhaps again, when the guest may not go on.
	halt func(why error)
	// spare frees that much of the disk, if it can.
	spare func(size int64) bool

	mu     sync.Mutex
	result *evidence.Result
	// waiting is nil unless the run is a spare.
	waiting *waiting
	// traps are those that have held a call.
	traps []trap
	// broken is the first fault that kept an event from being stored or judged.
	broken error
	// unstored counts the events that the journal did not take.
	unstored int
	// spared is how much spare has been asked for.
	spared int64
}

// record is the sink of every sensor.
func (r *recorder) record(e event.Event) { r.stamp(&e) }

// stamp is record, and leaves e as it is in the journal.
func (r *recorder) stamp(e *event.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting != nil {
		r.hold(e)
	} else {
		r.judge(e)
	}
}

func (r *recorder) judge(e *event.Event) {
	if e.Held {
		if t := (trap{e.Machine, e.Canary, e.Rule}); !slices.Contains(r.traps, t) {
			r.traps = append(r.traps, t)
		}
	}
	r.append(e)
	findings, err := r.engine.Judge(e)
	if err != nil {
		r.fail(fmt.Errorf("judge event %d: %w", e.Seq, err))
	}
	for _, finding := range findings {
		if finding.Action == event.ActionFreeze {
			r.halt(errFreeze)
		}
		r.append(&event.Event{Source: event.SourceLab, Kind: event.KindFinding, Finding: &finding})
	}
}

// note records an event of the supervisor's own.
func (r *recorder) note(e event.Event) {
	e.Source = event.SourceLab
	r.record(e)
}

func (r *recorder) append(e *event.Event) {
	err := r.journal.Append(e)
	if room.IsFull(err) {
		r.fail(fmt.Errorf("write the journal: %w", err))
	}
	// A guest's backlog may not take the room of its snapshot, but the run's own account must go in.
	for room.IsFull(err) && (r.spared < journalShare || e.Source == event.SourceLab) && r.spare(journalPart) {
		r.spared += journalPart
		// This holds three quarters of it at once. The file system needs some for its own records.
		_ = r.journal.KeepAhead(journalPart * 3 / 8)
		err = r.journal.Append(e)
	}
	if err != nil {
		r.unstored++
	} else if r.broken == nil {
		err = r.journal.KeepAhead(journalAhead)
	}
	if err != nil {
		r.fail(fmt.Errorf("write the journal: %w", err))
	} else if r.journal.Position().Offset > maxJournal {
		r.fail(fmt.Errorf("the journal reached its limit of %d GiB", maxJournal>>30))
	}
	r.result.Add(e)
	if r.watch != nil {
		r.watch(*e)
	}
}

// noteUnstored is for the end of the run, when all else is still.
func (r *recorder) noteUnstored() {
	if r.unstored > 0 {
		r.note(event.Event{Kind: event.KindLoss, Detail: fmt.Sprintf("%d events were judged but not stored: %v", r.unstored, r.broken)})
	}
}

func (r *recorder) fail(err error) {
	if r.broken == nil {
		r.broken = err
	}
	r.halt(cutShort{err})
}

// with gives f the result so far.
func (r *recorder) with(f func(*evidence.Result)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r.result)
}

func (r *recorder) freezer() (finding *event.Finding) {
	r.with(func(result *evidence.Result) { finding = result.Freezer() })
	return finding
}
