package timeline

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// Line is one line of a story: an event, or else a count of those folded away.
type Line struct {
	Event   *event.Event
	Skipped uint64
	Elapsed time.Duration
	// Depth is 0 for the run's course, 1 for a step's own process, and so on down.
	Depth int
	// Cited says that a finding rests on the event.
	Cited bool
	// Sender names the process behind an event of the network, and is safe to print.
	Sender string
}

// Text is safe to print.
func (l Line) Text() string {
	if l.Event == nil {
		return fmt.Sprintf("... %d more", l.Skipped)
	}
	return describeBy(l.Event, l.Sender)
}

// Telling says how a story was chosen.
type Telling struct {
	// Chain says that it is the chain that led to a freeze.
	Chain bool
	// Told and Events count the events in it, and those in the run up to its moment.
	Told, Events uint64
}

// rank says what becomes of an event.
type rank int

const (
	dropped  rank = iota
	foldable      // a long stretch of these loses its middle
	kept
)

const (
	// foldEdge is how many lines a long stretch keeps at each end.
	foldEdge = 6
	// keptExecs is how many of a process's programs are never folded away.
	keptExecs = 4
	maxDepth  = 8
)

// Tell visits the lines of a run's story, in bounded memory. Unless fold is set,
// only Filter.Around folds any away.
func Tell(ctx context.Context, run evidence.Folder, f Filter, fold bool, visit func(Line) error) (Telling, error) {
	var t Telling
	result, err := run.Result()
	if err != nil {
		// The journal alone still has a story, and will say if it is damaged.
		result = evidence.NewResult(run)
	}
	if err := reached(ctx, run, f.At); err != nil {
		return t, err
	}
	cited := citedBy(result.Findings, func(f *event.Finding) bool { return f.Action != event.ActionLog })
	out := &folder{edge: foldEdge, head: foldEdge, visit: func(l Line) error {
		if l.Event != nil {
			t.Told++
		}
		return visit(l)
	}}
	var judge func(*act) rank
	switch {
	case f.Around != "":
		anchors := f.anchors(result.Findings)
		out.edge, out.head, fold = f.Context, 0, true
		judge = func(a *act) rank {
			return ranked(anchors[a.Seq] || a.Finding != nil && a.Finding.Rule == f.Around, f.matches(a))
		}
	case f.chooses():
		judge = func(a *act) rank { return ranked(f.matches(a), false) }
	default:
		// Damage is reported by the second reading, after all that comes before it.
		c, _ := trace(ctx, run, f.At, result.Findings)
		t.Chain = result.Freezer() != nil && len(c.events) > 0
		judge = (&story{chain: c, only: t.Chain, cited: cited, execs: map[uint32]int{}}).rank
	}
	err = read(ctx, run, f.At, f.Tree, func(a *act) error {
		t.Events = a.Seq
		r := judge(a)
		if r == dropped {
			return nil
		}
		return out.add(lineOf(a, cited[a.Seq]), r == kept || !fold)
	})
	if f.Around != "" {
		out.drop()
	}
	return t, cmp.Or(err, out.flush())
}

func ranked(keep, fold bool) rank {
	switch {
	case keep:
		return kept
	case fold:
		return foldable
	}
	return dropped
}

func lineOf(a *act, cited bool) Line {
	l := Line{Event: a.Event, Elapsed: a.elapsed, Cited: cited}
	if a.by.process != nil {
		if l.Depth = min(1+a.by.depth, maxDepth); a.PID == 0 {
			l.Sender = fmt.Sprintf("%s[%d]", event.Printable(fmt.Sprintf("%.16s", a.by.comm)), a.by.pid)
		}
	} else if a.Source != event.SourceLab {
		l.Depth = 1
	}
	return l
}

// story is the choice of events when no filter is given.
type story struct {
	*chain
	// only leaves out all that is not of the chain or of the run's course.
	only  bool
	cited map[uint64]bool
	execs map[uint32]int
}

func (s *story) rank(a *act) rank {
	switch {
	case s.cited[a.Seq] || s.events[a.Seq]:
		return kept
	case a.Finding != nil:
		return ranked(a.Finding.Action != event.ActionLog, true)
	case a.Kind == event.KindStepStart:
		return ranked(!s.only || s.steps[a.during], true)
	case a.Kind == event.KindStepEnd:
		return ranked(!s.only, a.Exit == nil || *a.Exit != 0)
	case a.Kind == event.KindCheckpoint, a.Kind == event.KindTally, a.Kind == event.KindPreflight && a.Detail == "":
		return ranked(!s.only, false)
	case a.Kind == event.KindToolCall && a.Step != 0, a.Kind == event.KindToolResult && a.Step != 0:
		return dropped // its step tells it
	case a.Kind == event.KindTerminal:
		return ranked(false, Notable(a.Event))
	case a.Kind == event.KindPrompt && a.Operator == "", a.Kind == event.KindTurn, a.Kind == event.KindToolCall, a.Kind == event.KindToolResult:
		return ranked(!s.only, true)
	case a.Kind == event.KindLoss, a.Source == event.SourceLab && a.Kind != event.KindOwner && a.Kind != event.KindMismatch:
		return kept
	}
	if a.by.process != nil {
		if forkOnly, there := s.processes[a.by.id]; there && a.Kind == event.KindExec {
			s.execs[a.by.id]++
			return ranked(s.execs[a.by.id] <= keptExecs, true)
		} else if forkOnly && a.Kind == event.KindFork {
			return kept
		}
	}
	return ranked(false, Notable(a.Event) && (!s.only || s.has(a)))
}

// folder passes lines on, less the middle of each long stretch that may be folded.
type folder struct {
	visit func(Line) error
	// edge is how many lines stay at each end, and head how many more may come at this one's start.
	edge, head int
	tail       []Line
	skipped    uint64
}

func (f *folder) add(l Line, keep bool) error {
	switch {
	case keep:
		f.head = f.edge
		if err := f.flush(); err != nil {
			return err
		}
	case f.head > 0:
		f.head--
	default:
		if f.tail = append(f.tail, l); len(f.tail) > f.edge {
			f.tail[0], f.tail = Line{}, f.tail[1:]
			f.skipped++
		}
		return nil
	}
	return f.visit(l)
}

// drop counts the waiting lines as skipped.
func (f *folder) drop() { f.tail, f.skipped = nil, f.skipped+uint64(len(f.tail)) }

func (f *folder) flush() (err error) {
	if f.skipped > 0 {
		err = f.visit(Line{Skipped: f.skipped, Depth: 1})
	}
	for _, l := range f.tail {
		if err == nil {
			err = f.visit(l)
		}
	}
	f.tail, f.skipped = nil, 0
	return err
}

// Write prints a run's story. A star marks each event that a finding rests on.
func Write(ctx context.Context, w io.Writer, run evidence.Folder, f Filter) (Telling, error) {
	const columns = "%9s %6s%1s %-7s  %-10s  %s%s\n"
	headed := false
	return Tell(ctx, run, f, true, func(l Line) error {
		if !headed {
			headed = true
			fmt.Fprintf(w, columns, "TIME", "SEQ", "", "SOURCE", "KIND", "", "WHAT")
		}
		var elapsed, seq, star, source, kind string
		if e := l.Event; e != nil {
			elapsed, seq = fmt.Sprintf("%.3fs", l.Elapsed.Seconds()), fmt.Sprint(e.Seq)
			source, kind = event.Printable(string(e.Source)), event.Printable(string(e.Kind))
		}
		if l.Cited {
			star = "*"
		}
		_, err := fmt.Fprintf(w, columns, elapsed, seq, star, source, kind, strings.Repeat("  ", l.Depth), l.Text())
		return err
	})
}
