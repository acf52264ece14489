package crosscheck_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/crosscheck"
	"amberlab/monitor/event"
)

func flow(proto string, port uint16, detail string) event.Event {
	return event.Event{Kind: event.KindFlow, Proto: proto, Src: "192.0.2.2", Dst: "198.51.100.9", DstPort: port, Detail: detail}
}

func send(proto string, port uint16, pid uint32) event.Event {
	return event.Event{Kind: event.KindSend, Proto: proto, Src: "192.0.2.2", Dst: "198.51.100.9", DstPort: port, PID: pid, Process: pid}
}

// These stand for the start and the end of a sync, and for a probe of the preflight.
var (
	ask, answer = event.Event{Kind: "ask"}, event.Event{Kind: "answer"}
	probe       = event.Event{Kind: event.KindSend, Proto: "icmp", Src: "192.0.2.2", Dst: "192.0.2.1", PID: 2, Process: 2}
)

func TestMatcher(t *testing.T) {
	type trace = []event.Event
	udp, ping := flow("udp", 9, ""), flow("icmp", 0, "type 8")
	for name, c := range map[string]struct {
		trace trace
		want  string
	}{
		"send_after_flow":          {trace{udp, ask, send("udp", 9, 7), answer}, "owner 1 7"},
		"send_before_flow":         {trace{send("udp", 9, 7), udp, ask, answer}, "owner 2 7"},
		"sent_by_the_kernel":       {trace{udp, send("udp", 9, 0), ask, answer}, ""},
		"unreported":               {trace{udp, ask, answer, ask, answer}, "mismatch 1 0"},
		"sync_began_too_early":     {trace{ask, udp, answer, send("udp", 9, 7), ask, answer}, "owner 2 7"},
		"other_port":               {trace{udp, send("udp", 10, 7), send("udp", 0, 7), {Kind: event.KindSend}, ask, answer}, "mismatch 1 0"},
		"guest_lost_events":        {trace{udp, {Kind: event.KindLoss, Source: event.SourceGuest}, udp, ask, answer}, ""},
		"capture_lost_frames":      {trace{udp, {Kind: event.KindLoss, Source: event.SourcePcap}, ask, answer}, "mismatch 1 0"},
		"second_ping_has_no_owner": {trace{ping, send("icmp", 0, 7), send("icmp", 0, 7), ping, ask, answer}, "owner 1 7"},
		"later_ping_has_its_own":   {trace{ping, send("icmp", 0, 7), ping, send("icmp", 0, 8), send("icmp", 0, 9), ping}, "owner 1 7, owner 3 8, owner 6 9"},
		"flow_of_the_preflight":    {trace{{Kind: event.KindFlow, Proto: "icmp", Src: probe.Src, Dst: probe.Dst}, ask, answer}, ""},
		"extension_headers":        {trace{flow("udp", 9, "IPv6 extension headers"), send("ip-60", 0, 7), ask, answer}, ""},
		"unreported_odd_frame":     {trace{flow("udp", 0, "fragment"), {Kind: event.KindSend}, ask, answer}, "mismatch 1 0"},
		"tagged_and_not_ip":        {trace{flow("udp", 9, "VLAN tag"), {Kind: event.KindFlow, Proto: "llc"}, {Kind: event.KindSend}, ask, answer}, ""},
		"unreported_and_not_ip":    {trace{{Kind: event.KindFlow, Proto: "llc"}, ask, answer}, "mismatch 1 0"},
		"malformed_arp":            {trace{{Kind: event.KindFlow, Proto: "arp", Detail: "malformed"}, ask, answer}, ""},
		"too_many_sends": {
			trace{send("udp", 1, 7), send("udp", 2, 7), send("udp", 3, 7), send("udp", 4, 7), send("udp", 9, 7), udp, ask, answer}, "loss 0 0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			m := crosscheck.New(2, func(e event.Event) { got = append(got, fmt.Sprint(e.Kind, " ", e.MatchSeq, " ", e.PID)) })
			m.Recall(&probe)
			var mark crosscheck.Mark
			for i, e := range c.trace {
				switch e.Seq = uint64(i + 1); e.Kind {
				case ask.Kind:
					mark = m.Mark()
				case answer.Kind:
					m.Settle(mark)
				default:
					m.See(&e)
				}
			}
			if strings.Join(got, ", ") != c.want || m.Pending() {
				t.Errorf("got %q, want %q; pending: %v", got, c.want, m.Pending())
			}
		})
	}
}

func TestOnlyAResumedGuestHasOldConnections(t *testing.T) {
	for _, resumed := range []bool{false, true} {
		var missed []uint16
		m := crosscheck.New(2, func(e event.Event) { missed = append(missed, e.DstPort) })
		m.Resumed = resumed
		m.Recall(&probe)
		old, fresh := flow("tcp", 1, ""), flow("tcp", 2, "")
		old.Op = event.OpMidstream
		m.See(&old)
		m.See(&fresh)
		if m.Settle(m.Mark()); slices.Contains(missed, 1) == resumed || !slices.Contains(missed, 2) {
			t.Errorf("resumed %v: the mismatches are at the ports %v", resumed, missed)
		}
	}
}

func BenchmarkFlow(b *testing.B) {
	m := crosscheck.New(1<<16, func(event.Event) {})
	var port uint16
	for b.Loop() {
		port++
		f, s := flow("udp", port, ""), send("udp", port, 7)
		m.See(&f)
		m.See(&s)
		m.Settle(m.Mark())
	}
}
