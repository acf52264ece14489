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
	before := len(s.inherited)
	s.inherited = slices.DeleteFunc(s.inherited, func(k sighting) bool { return k == this })
	return e.Kind == event.KindSend || len(s.inherited) == before
}

func (s *sightings) latest() []sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.recent)
}
