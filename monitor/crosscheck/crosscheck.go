// Package crosscheck sets the capture's flows against the sends that the guest's
// sensor reports. A flow gets an event.KindOwner if its process is known, and an
// event.KindMismatch if the guest never reported it.
//
// It keeps no time: a flow is unreported only once the caller says that the
// guest has told all that it did before it. The sink is called under no lock.
package crosscheck

import (
	"strings"
	"sync"
	"sync/atomic"

	"amberlab/monitor/event"
)

// ends is what both witnesses know of a flow.
type ends struct {
	proto, src, dst  string
	srcPort, dstPort uint16
}

func endsOf(e *event.Event) ends { return ends{e.Proto, e.Src, e.Dst, e.SrcPort, e.DstPort} }

// sender is the process of a send. Its pid is 0 if there is none.
type sender struct {
	pid, ppid, process, parent, tree uint32
	uid                              *uint32
	comm, phase                      string
	step                             int
	// spent says that a flow has been put down to it. The capture tells more flows
	// apart than the sensor does, such as two runs of ping.
	spent bool
}

type flow struct {
	ends
	seq             uint64
	verdict, detail string
	number          Mark
	matched         bool
}

// Mark stands for the flows that had been seen at some moment.
type Mark uint64

// Matcher holds one run's flows and sends. It is safe for concurrent use.
type Matcher struct {
	// Resumed, set before any use, says that the guest may have connections that
	// are older than all it recalls. The sensor reports only their first packets.
	Resumed bool

	sink     event.Sink
	maxSends int
	flows    atomic.Uint64

	mu    sync.Mutex
	sends map[ends]*sender
	pairs map[[2]string]bool
	// pending is in the order of arrival, and waiting has those that are not matched.
	pending []*flow
	waiting map[ends][]*flow
	// gap says that a send may have been lost, so that none is missed any more.
	gap bool
}

// New returns a Matcher for a capture that reports at most maxFlows.
func New(maxFlows int, sink event.Sink) *Matcher {
	return &Matcher{sink: sink, maxSends: 2 * maxFlows, sends: map[ends]*sender{}, pairs: map[[2]string]bool{}, waiting: map[ends][]*flow{}}
}

// See takes any event that has been journalled.
func (m *Matcher) See(e *event.Event) {
	switch {
	case e.Kind == event.KindFlow:
		m.emit(func() []event.Event { return m.flow(e) })
	case e.Kind == event.KindSend:
		m.emit(func() []event.Event { return m.send(e, false) })
	case e.Kind == event.KindLoss && e.Source == event.SourceGuest:
		m.mu.Lock()
		defer m.mu.Unlock()
		m.gap = true
	}
}

// Recall takes any event from before the record began. The guest does not report
// a flow again just because the capture has started afresh.
func (m *Matcher) Recall(e *event.Event) {
	switch e.Kind {
	case event.KindSend:
		m.emit(func() []event.Event { return m.send(e, true) })
	case event.KindLoss:
		m.See(e)
	}
}

// Mark never waits. Take it before a sync with the guest, to Settle afterwards.
func (m *Matcher) Mark() Mark { return Mark(m.flows.Load()) }

// Pending reports whether any flow is still waiting for its send.
func (m *Matcher) Pending() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.waiting) > 0
}

// Settle says that the sends of all flows up to mark have been seen.
func (m *Matcher) Settle(mark Mark) {
	m.emit(func() (events []event.Event) {
		for len(m.pending) > 0 && m.pending[0].number <= mark {
			f := m.pending[0]
			m.pending[0], m.pending = nil, m.pending[1:]
			if !f.matched && !m.reported(m.next(f.ends)) {
				events = append(events, f.event(event.KindMismatch))
			}
		}
		return events
	})
}

func (m *Matcher) emit(change func() []event.Event) {
	m.mu.Lock()
	events := change()
	m.mu.Unlock()
	for _, e := range events {
		m.sink(e)
	}
}

func (m *Matcher) flow(e *event.Event) []event.Event {
	f := &flow{ends: endsOf(e), seq: e.Seq, verdict: e.Verdict, detail: e.Detail}
	if s := m.sends[f.ends]; s != nil && !s.spent {
		return f.match(s)
	}
	if m.Resumed && e.Op == event.OpMidstream {
		return nil
	}
	f.number = Mark(m.flows.Add(1))
	m.pending, m.waiting[f.ends] = append(m.pending, f), append(m.waiting[f.ends], f)
	return nil
}

func (m *Matcher) send(e *event.Event, spent bool) []event.Event {
	key := endsOf(e)
	last := m.sends[key]
	if last == nil && len(m.sends) >= m.maxSends {
		if m.gap {
			return nil
		}
		m.gap = true
		return []event.Event{{Source: event.SourceLab, Kind: event.KindLoss, Detail: "flows are no longer set against the guest's reports: it has made too many"}}
	}
	s := &sender{e.PID, e.PPID, e.Process, e.Parent, e.Tree, e.UID, e.Comm, e.Phase, e.Step, spent}
	// The sensor repeats itself while a flow lasts.
	if last != nil && last.spent && last.process == s.process {
		s.spent = true
	}
	m.sends[key], m.pairs[[2]string{e.Src, e.Dst}] = s, true
	if f := m.next(key); f != nil {
		return f.match(s)
	}
	return nil
}

// next takes the oldest flow that waits for a send, if there is one.
func (m *Matcher) next(key ends) *flow {
	queue := m.waiting[key]
	if len(queue) == 0 {
		return nil
	}
	if m.waiting[key] = queue[1:]; len(queue) == 1 {
		delete(m.waiting, key)
	}
	return queue[0]
}

// reported allows for the sensor reading less of an odd frame than the capture does.
func (m *Matcher) reported(f *flow) bool {
	plain := (f.proto == "tcp" || f.proto == "udp") && f.detail == ""
	switch {
	case m.gap, m.sends[f.ends] != nil:
		return true
	case f.dst == "" && strings.Contains(f.detail, "malformed"):
		return true // the two need not agree on what it is
	case f.dst == "" || strings.Contains(f.detail, " tag"):
		// The sensor reads a tagged frame only if the kernel adds the tag last.
		return m.pairs[[2]string{}] || m.pairs[[2]string{f.src, f.dst}]
	}
	return !plain && m.pairs[[2]string{f.src, f.dst}]
}

func (f *flow) match(s *sender) []event.Event {
	f.matched, s.spent = true, true
	if s.pid == 0 {
		return nil
	}
	e := f.event(event.KindOwner)
	e.PID, e.PPID, e.Process, e.Parent, e.Tree = s.pid, s.ppid, s.process, s.parent, s.tree
	e.UID, e.Comm, e.Phase, e.Step = s.uid, s.comm, s.phase, s.step
	return []event.Event{e}
}

func (f *flow) event(kind event.Kind) event.Event {
	return event.Event{
		Source: event.SourceLab, Kind: kind, MatchSeq: f.seq, Verdict: f.verdict, Detail: f.detail,
		Proto: f.proto, Src: f.src, SrcPort: f.srcPort, Dst: f.dst, DstPort: f.dstPort,
	}
}
