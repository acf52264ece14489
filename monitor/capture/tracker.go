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

	overFlows, overQuestions *event.Loss
}

func newTracker(config Config, l *event.Losses) *tracker {
	return &tracker{
		toGateway: config.ToGateway, leak: config.Leak, sink: config.Sink,
		maxFlows: cmp.Or(config.MaxFlows, DefaultMaxFlows), maxQuestions: cmp.Or(config.MaxQuestions, DefaultMaxQuestions),
		flows: map[flow]struct{}{}, streams: map[flow]*stream{}, leaked: map[string]bool{},
		overFlows:     l.Counter("frames of new flows without an event: the flow limit was reached"),
		overQuestions: l.Counter("DNS questions without an event: the question limit was reached"),
	}
}

func (t *tracker) observe(frame []byte) {
	p := decode(frame)
	if !housekeeping(frame) {
		t.report(p)
	}
	if t.leak != nil && !t.delivered(p.flow) {
		t.search(p, frame)
	}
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
	return f.dst.IsValid() && f.odd&^priorityTag == 0 && t.toGateway != nil && t.toGateway(f.proto, netip.AddrPortFrom(f.dst, f.dstPort))
}

func (t *tracker) event(kind event.Kind, f flow) event.Event {
	e := event.Event{
		Source: event.SourcePcap, Kind: kind, Verdict: event.VerdictDenied,
		Proto: f.proto, SrcPort: f.srcPort, DstPort: f.dstPort, Detail: f.detail(),
	}
	if f.dst.IsValid() {
		e.Src, e.Dst = f.src.String(), f.dst.String()
	}
	if t.delivered(f) {
		e.Verdict = event.VerdictGateway
	}
	return e
}
