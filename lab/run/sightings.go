package run

import (
	"slices"
	"sync"

	"amberlab/monitor/crosscheck"
	"amberlab/monitor/event"
)

// maxSightings is how many a run hands over.
const maxSightings = 1024

// sighting is one witness's report of a flow.
type sighting struct {
	Kind    event.Kind `json:"kind"`
	Proto   string     `json:"proto"`
	Src     string     `json:"src"`
	SrcPort uint16     `json:"src_port"`
	Dst     string     `json:"dst"`
	DstPort uint16     `json:"dst_port"`
}

// sightings tell a child run's new flows from those that its parent recorded. Each
// witness reports a flow once, so its later packets are no new act in a child either.
type sightings struct {
	mu                sync.Mutex
	recent, inherited []sighting
}

func (s *sightings) inherit(known []sighting, matcher *crosscheck.Matcher) {
	s.recent, s.inherited = slices.Clone(known), slices.Clone(known)
	for _, k := range known {
		matcher.Recall(&event.Event{Kind: k.Kind, Proto: k.Proto, Src: k.Src, SrcPort: k.SrcPort, Dst: k.Dst, DstPort: k.DstPort})
	}
}

// isNew reports whether an event is anything but the return of a parent's flow.
func (s *sightings) isNew(e *event.Event) bool {
	if e.Kind != event.KindFlow && e.Kind != event.KindSend {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	this := sighting{e.Kind, e.Proto, e.Src, e.SrcPort, e.Dst, e.DstPort}
	if s.recent = append(s.recent, this); len(s.recent) > maxSightings {
		s.recent = s.recent[len(s.recent)-maxSightings:]
	}
	// A connection that is opened to another machine is a new act, whatever its ports.
	before, opens := len(s.inherited), e.Verdict == event.VerdictPeer && e.Proto == "tcp" && e.Op == ""
	s.inherited = slices.DeleteFunc(s.inherited, func(k sighting) bool { return k == this })
	return e.Kind == event.KindSend || opens || len(s.inherited) == before
}

// answersOldFlow reports whether a flow is the other side of one that a parent
// recorded between two machines. Both ends are restored, so it may go on.
func (m *machine) answersOldFlow(e *event.Event) bool {
	if m.past == nil || e.Kind != event.KindFlow || e.Verdict != event.VerdictPeer || e.Proto == "tcp" && e.Op != event.OpMidstream {
		return false
	}
	return slices.Contains(m.of.named(e.Peer).past.Flows, sighting{e.Kind, e.Proto, e.Dst, e.DstPort, e.Src, e.SrcPort})
}

func (s *sightings) latest() []sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.recent)
}
