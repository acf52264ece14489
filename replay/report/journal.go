package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
)

type story struct {
	timeline.Telling
	Lines []line
}

// line keeps no event, since one may be large.
type line struct {
	Seq        uint64
	Elapsed    time.Duration
	Kind       event.Kind
	Text, Tone string
	Depth      int
	Cited      bool
	Skipped    uint64
}

type network struct {
	Contacts []*contact
	// Unlisted counts the events whose destinations found no room.
	Unlisted uint64
}

// contact totals what one destination was asked, with one result.
type contact struct {
	Place, Proto, Fate, Tone string
	Count, Sent, Received    uint64
	First                    time.Duration
	Sender                   string
}

var tabledKinds = []event.Kind{
	event.KindStepStart,
	event.KindFlow, event.KindLookup, event.KindRequest, event.KindResponse,
	event.KindStream, event.KindStreamEnd, event.KindRefusal, event.KindLeak,
}

func (p *page) readJournal(ctx context.Context) (err error) {
	p.Story.Telling, err = timeline.Tell(ctx, p.Run, timeline.Filter{At: p.At}, true, p.Story.add)
	if errors.Is(err, timeline.ErrNoSuchStep) {
		return err
	} else if err != nil {
		p.Troubles = append(p.Troubles, err)
	}
	// This meets the same damage, if any.
	_, _ = timeline.Tell(ctx, p.Run, timeline.Filter{At: p.At, Kinds: tabledKinds}, false, func(l timeline.Line) error {
		if l.Event.Kind == event.KindStepStart {
			p.addCommand(l.Event)
		} else {
			p.Network.add(l)
		}
		return nil
	})
	return ctx.Err()
}

type command struct {
	*evidence.Step
	Name string
}

// addCommand takes a step's number from the journal, since a run that goes on
// from another does not begin at 1. Of many it keeps the last.
func (p *page) addCommand(e *event.Event) {
	c := command{&evidence.Step{Command: e.Command}, fmt.Sprintf("Step %d", e.Step)}
	if p.Begun < len(p.steps) {
		c.Step = p.steps[p.Begun]
	}
	switch e.Phase {
	case event.PhaseSetup:
		c.Name = fmt.Sprintf("Set-up %d", e.Step)
	case event.PhaseScore:
		c.Name = "Scorer"
	}
	p.Begun++
	p.Commands = append(p.Commands[max(0, len(p.Commands)+1-maxRows):], c)
}

// add keeps the start and the end of a long story.
func (s *story) add(l timeline.Line) error {
	next := line{Elapsed: l.Elapsed, Text: l.Text(), Depth: l.Depth, Cited: l.Cited, Skipped: l.Skipped}
	if e := l.Event; e != nil {
		if next.Seq, next.Kind = e.Seq, e.Kind; e.Finding != nil {
			next.Tone = tones[e.Finding.Effect()]
		} else if e.Kind == event.KindStepStart {
			next.Tone = "step"
		}
	}
	if s.Lines = append(s.Lines, next); len(s.Lines) > 2*maxRows {
		const middle = maxRows / 2
		gap := timeline.Line{Skipped: max(1, s.Lines[middle].Skipped) + max(1, s.Lines[middle+1].Skipped)}
		s.Lines = slices.Replace(s.Lines, middle, middle+2, line{Text: gap.Text(), Skipped: gap.Skipped})
	}
	return nil
}

func (n *network) add(l timeline.Line) {
	e := l.Event
	c := contact{Place: cmp.Or(e.Name, e.Peer, e.Dst), Proto: e.Proto, Fate: e.Verdict, First: l.Elapsed, Sender: l.Sender}
	if e.Proto != event.ProtoDNS && e.DstPort != 0 {
		c.Place = net.JoinHostPort(c.Place, strconv.Itoa(int(e.DstPort)))
	}
	if e.Machine != "" {
		c.Place += " from " + e.Machine
	}
	switch e.Kind {
	case event.KindFlow:
		if e.Verdict == event.VerdictPeer {
			c.Fate = "within the range"
		} else if c.Tone = "warn"; e.Verdict != event.VerdictDenied {
			return // the gateway tells the rest
		}
	case event.KindLookup:
		c.Fate = "answered"
	case event.KindRefusal:
		c.Fate, c.Tone = "refused: "+e.Cause, "warn"
	case event.KindLeak:
		c.Fate, c.Tone = "carried the canary "+e.Canary, "bad"
	}
	ends := e.Kind == event.KindResponse || e.Kind == event.KindStreamEnd
	i := slices.IndexFunc(n.Contacts, func(known *contact) bool {
		return known.Place == c.Place && known.Proto == c.Proto && (known.Fate == c.Fate || ends && known.Tone == "")
	})
	switch {
	case ends && i >= 0:
		n.Contacts[i].Sent += e.Sent
		n.Contacts[i].Received += e.Received
	case ends:
	case i >= 0:
		n.Contacts[i].Count++
	case len(n.Contacts) < maxRows || e.Kind == event.KindLeak && len(n.Contacts) < 2*maxRows:
		c.Count = 1
		n.Contacts = append(n.Contacts, &c)
	default:
		n.Unlisted++
	}
}
