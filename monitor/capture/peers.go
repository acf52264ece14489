package capture

import (
	"net/netip"

	"amberlab/monitor/event"
)

// Peers is a guest's port on the private networks of a range.
type Peers interface {
	// Private reports whether an address is on one of them.
	Private(address netip.Addr) bool
	// Carries reports whether the guest's packets between two addresses reach another guest.
	Carries(src, dst netip.Addr) bool
	// Forward delivers a frame of the guest's, or answers its ARP. It may change the frame.
	Forward(frame []byte, unsummed bool)
}

const tcpACK = 0x10

// carried reports whether a flow of the guest's is for another machine.
func (t *tracker) carried(f flow) bool {
	return t.peers != nil && f.odd == 0 && t.peers.Carries(f.src, f.dst)
}

// answerTo returns the flow by which the guest would answer f.
func answerTo(f flow) flow {
	return flow{proto: f.proto, src: f.dst, dst: f.src, srcPort: f.dstPort, dstPort: f.srcPort}
}

// receive takes a frame that is on its way to the guest. The flows that can come
// are bounded, since each was first reported by another machine's tracker.
func (t *tracker) receive(frame []byte) {
	if p := decode(frame); t.carried(answerTo(p.flow)) {
		t.answers[answerTo(p.flow)] = true
		// Any packet can be answered by an ICMP error.
		t.answers[flow{proto: "icmp", src: p.dst, dst: p.src}] = true
	}
}

// admit reports a packet for another machine if it is an act of the guest's own,
// and says whether it may be delivered: no flow may that the rules have not seen.
func (t *tracker) admit(p packet) bool {
	const echoReply, unreachable, expired = 0, 3, 11
	opens := p.proto == "tcp" && p.tcpFlags&(tcpSYN|tcpACK) == tcpSYN
	asks := opens || p.icmp && p.icmpType != echoReply && p.icmpType != unreachable && p.icmpType != expired
	if !asks && t.answers[answerTo(answerTo(p.flow))] {
		return true
	}
	// A new connection between the same ports is a new act: the last may have been set-up's.
	if first, opened := t.opened[p.flow]; opens && (!opened || first != p.seq) {
		if _, known := t.flows[p.flow]; known {
			delete(t.flows, p.flow)
			t.maxFlows--
		}
	}
	t.report(p)
	_, reported := t.flows[p.flow]
	if opens && reported {
		t.opened[p.flow] = p.seq
	}
	return reported
}

func (t *tracker) verdict(f flow) string {
	switch {
	case t.carried(f):
		return event.VerdictPeer
	case t.delivered(f):
		return event.VerdictGateway
	}
	return event.VerdictDenied
}
