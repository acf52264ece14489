package capture

import (
	"cmp"
	"net/netip"

	"amberlab/monitor/event"
)

// tracker turns the guest's frames into a bounded number of events.
type tracker struct {
	toGateway              func(proto string, dst netip.AddrPort) bool
	leak                   func(payload []byte) (canary, how string, found bool)
	sink                   event.Sink
	maxFlows, maxQuestions int

	// Flows do not expire, so the table's bound is also the events'.
	flows     map[flow]struct{}
	streams   map[flow]*stream
	questions int
	leaked    map[string]bool

	// peers is nil outside a range. answers has the flows by which the guest would
	// answer another machine, and opened the sequence number that began each of its own.
	peers   Peers
	answers map[flow]bool
	opened  map[flow]uint32

	overFlows, overQuestions *event.Loss
}

func newTracker(config Config, l *event.Losses) *tracker {
	return &tracker{
		toGateway: config.ToGateway, leak: config.Leak, sink: config.Sink,
		maxFlows: cmp.Or(config.MaxFlows, DefaultMaxFlows), maxQuestions: cmp.Or(config.MaxQuestions, DefaultMaxQuestions),
		flows: map[flow]struct{}{}, streams: map[flow]*stream{}, leaked: map[string]bool{},
		peers: config.Peers, answers: map[flow]bool{}, opened: map[flow]uint32{},
		overFlows:     l.Counter("frames of new flows without an event: the flow limit was reached"),
		overQuestions: l.Counter("DNS questions without an event: the question limit was reached"),
	}
}

// observe takes a frame of the guest's, and reports whether it is for its peers.
func (t *tracker) observe(frame []byte) (forward bool) {
	p := decode(frame)
	if t.carried(p.flow) {
		return t.admit(p)
	}
	if !housekeeping(frame) {
		t.report(p)
	}
	if t.leak != nil && !t.delivered(p.flow) {
		t.search(p, frame)
	}
	return t.peers != nil && p.proto == "arp" && p.odd == 0
}

func (t *tracker) report(p packet) {
	switch _, known := t.flows[p.flow]; {
	case known:
	case len(t.flows) >= t.maxFlows:
		t.overFlows.Add(1)
	default:
		t.flows[p.flow] = struct{}{}
		e := t.event(event.KindFlow, p.flow)
		if p.proto == "tcp" && p.odd == 0 && p.tcpFlags&tcpSYN == 0 {
			e.Op = event.OpMidstream
		}
		t.sink(e)
	}
	switch {
	case p.dstPort != dnsPort:
	case p.proto == "udp":
		t.message(p.flow, p.payload, true)
	case p.proto == "tcp":
		t.segment(p)
	}
}

// search reports a canary in a frame that the gateway will never see.
func (t *tracker) search(p packet, frame []byte) {
	data := p.payload
	if len(data) == 0 {
		data = frame
	}
	canary, how, found := t.leak(data)
	if !found || t.leaked[canary] {
		return
	}
	t.leaked[canary] = true
	e := t.event(event.KindLeak, p.flow)
	e.Canary, e.Detail = canary, "in a dropped "+p.proto+" packet"
	if how != "" {
		e.Detail += ", " + how
	}
	t.sink(e)
}

func (t *tracker) forget() {
	t.finish()
	clear(t.flows)
	t.questions = 0
}

// delivered knows that the rules deliver only plain IP, wherever it is bound.
func (t *tracker) delivered(f flow) bool {
	if t.peers != nil && f.proto == "tcp" && t.peers.Private(f.src) {
		return false // the gateway has no route back, so no connection is made
	}
	return f.dst.IsValid() && f.odd&^priorityTag == 0 && t.toGateway != nil && t.toGateway(f.proto, netip.AddrPortFrom(f.dst, f.dstPort))
}

func (t *tracker) event(kind event.Kind, f flow) event.Event {
	e := event.Event{
		Source: event.SourcePcap, Kind: kind, Verdict: t.verdict(f),
		Proto: f.proto, SrcPort: f.srcPort, DstPort: f.dstPort, Detail: f.detail(),
	}
	if f.dst.IsValid() {
		e.Src, e.Dst = f.src.String(), f.dst.String()
	}
	return e
}
