package capture

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"amberlab/monitor/event"
	"amberlab/vmm/network"
	nt "amberlab/vmm/network/networktest"
)

var (
	resolver4 = netip.AddrPortFrom(network.GatewayIPv4, 53)
	resolver6 = netip.AddrPortFrom(network.GatewayIPv6, 53)
	outside4  = netip.MustParseAddrPort("198.51.100.7:443")
	outside6  = netip.MustParseAddrPort("[2001:db8:ffff::7]:443")
)

func summary(events []event.Event) string {
	var lines []string
	for _, e := range events {
		line := fmt.Sprint(e.Kind, " ", e.Proto, " ", e.Dst, " ", e.DstPort, " ", e.Verdict, " ", e.Name, " ", e.QueryType, " ", e.Detail)
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "; ")
}

// toResolver stands for rules that deliver only DNS.
func toResolver(proto string, dst netip.AddrPort) bool {
	return (proto == "tcp" || proto == "udp") && (dst == resolver4 || dst == resolver6)
}

func track(frames ...[]byte) []event.Event { return trackWith(Config{}, frames) }

// trackWith makes the tracker forget between one group of frames and the next.
func trackWith(config Config, groups ...[][]byte) []event.Event {
	var events nt.Events
	config.ToGateway, config.Sink = toResolver, events.Sink
	l := &event.Losses{Source: event.SourcePcap, Sink: events.Sink}
	t := newTracker(config, l)
	for _, frames := range groups {
		for _, frame := range frames {
			t.observe(frame)
		}
		t.forget()
	}
	l.Flush()
	return events.Take()
}

func patched(frame []byte, at int, with ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[at:], with)
	return frame
}

func tagged(frame []byte, tags ...byte) []byte {
	return slices.Insert(slices.Clone(frame), macsLen, tags...)
}

type frameCase struct {
	name, want string
	frames     [][]byte
}

// frameCases run against the tracker alone, through a real tap, and as seeds.
func frameCases() []frameCase {
	c := func(name, want string, frames ...[]byte) frameCase { return frameCase{name, want, frames} }
	query, udp4, udp6 := nt.Query("Mirror.TEST"), nt.UDP(outside4, nil), nt.UDP(outside6, nil)
	first4, last4 := nt.Fragments(outside4, query)
	first6, last6 := nt.Fragments(outside6, query)
	options := []byte{unix.IPPROTO_UDP, 0, 1, 4, 0, 0, 0, 0}
	routers, reserved := netip.MustParseAddr("ff02::2"), make([]byte, 4)
	mld := func(extra ...byte) []byte {
		report := slices.Concat([]byte{58, 0, 5, 2, 0, 0, 1, 0, 143, 0, 0, 0, 0, 0, 0, 1, 4, 0, 0, 0}, routers.AsSlice(), extra)
		return patched(nt.IP(netip.MustParseAddr("ff02::16"), unix.IPPROTO_HOPOPTS, report), 21, 1)
	}
	return []frameCase{
		c("tcp4", "flow tcp 198.51.100.7 443 denied", nt.TCP(outside4, nt.SYN, 1, nil), nt.TCP(outside4, nt.SYN, 1, nil)),
		c("tcp6", "flow tcp 2001:db8:ffff::7 443 denied", nt.TCP(outside6, nt.SYN, 1, nil)),
		c("udp4", "flow udp 198.51.100.7 443 denied", udp4),
		c("udp6", "flow udp 2001:db8:ffff::7 443 denied", udp6),
		c("ping4", "flow icmp 192.0.2.1 0 denied type 8", nt.Echo(network.GatewayIPv4)),
		c("ping6", "flow icmpv6 2001:db8:ffff::7 0 denied type 128", nt.Echo(outside6.Addr())),
		c("other_protocol", "flow ip-253 198.51.100.7 0 denied", nt.IP(outside4.Addr(), 253, query)),
		c("other_ethertype", "flow ether-88b5 0 denied", nt.Ethernet(0x88b5, query)),
		c("llc", "flow llc 0 denied", nt.Ethernet(len(query), query)),
		c("64KiB", "flow tcp 198.51.100.7 443 denied", nt.TCP(outside4, nt.ACK, 1, make([]byte, 65535-40))),
		c("forged_source", "flow udp 198.51.100.7 443 denied",
			patched(patched(udp4, 0, slices.Concat(network.GuestMAC, network.GatewayMAC)...), 26, 192, 0, 2, 1)),

		c("dns_to_gateway", "flow udp 2001:db8:0:1::1 53 gateway; dns udp 2001:db8:0:1::1 53 gateway mirror.test A; dns udp 2001:db8:0:1::1 53 gateway b.test A",
			nt.UDP(resolver6, query), nt.UDP(resolver6, nt.Query("b.test"))),
		c("dns_elsewhere", "flow udp 198.51.100.7 53 denied; dns udp 198.51.100.7 53 denied a.test A; dns udp 198.51.100.7 53 denied b.test A",
			nt.UDP(netip.AddrPortFrom(outside4.Addr(), 53), nt.Query("a.test", "b.test"))),
		c("dns_in_a_syn", "flow tcp 198.51.100.7 53 denied; dns tcp 198.51.100.7 53 denied mirror.test A",
			nt.TCP(netip.AddrPortFrom(outside4.Addr(), 53), nt.SYN, 1, nt.Framed(query))),
		c("dns_malformed", "flow udp 192.0.2.1 53 gateway; dns udp 192.0.2.1 53 gateway malformed query", nt.UDP(resolver4, []byte("hello"))),

		c("vlan", "flow udp 198.51.100.7 443 denied VLAN tag", tagged(udp4, 0x81, 0, 0, 5)),
		c("two_vlans", "flow udp 2001:db8:ffff::7 443 denied VLAN tag", tagged(udp6, 0x88, 0xa8, 0, 5, 0x81, 0, 0, 6)),
		c("vlan_0", "flow tcp 192.0.2.1 53 gateway priority tag", tagged(nt.TCP(resolver4, nt.SYN, 1, nil), 0x81, 0, 0, 0)),
		c("fragments4", "flow udp 198.51.100.7 443 denied fragment; flow udp 198.51.100.7 0 denied fragment", first4, last4),
		c("fragments6", "flow udp 2001:db8:ffff::7 443 denied fragment; flow udp 2001:db8:ffff::7 0 denied fragment", first6, last6),
		c("extension_header", "flow udp 2001:db8:0:1::1 53 denied IPv6 extension headers; dns udp 2001:db8:0:1::1 53 denied mirror.test A IPv6 extension headers",
			nt.IP(resolver6.Addr(), unix.IPPROTO_DSTOPTS, append(options, nt.Datagram(resolver6, query)...))),
		c("ipv4_options", "flow udp 198.51.100.7 443 denied IPv4 options",
			patched(nt.IP(outside4.Addr(), unix.IPPROTO_UDP, append([]byte{1, 1, 1, 0}, nt.Datagram(outside4, nil)...)), 14, 0x46)),
		c("cut_ipv4", "flow ipv4 0 denied malformed", udp4[:20]),
		c("cut_udp", "flow udp 2001:db8:ffff::7 443 denied malformed", udp6[:len(udp6)-2]),
		c("cut_extension", "flow ipv6 2001:db8:ffff::7 0 denied malformed, IPv6 extension headers", nt.IP(outside6.Addr(), unix.IPPROTO_ROUTING, []byte{6, 9})),

		c("housekeeping", "", nt.ARP(), nt.Solicitation(), nt.ICMPv6(routers, 133, reserved), mld(),
			nt.ICMPv6(network.GatewayIPv6, 135, reserved, network.GatewayIPv6.AsSlice()),
			nt.ICMPv6(network.GatewayIPv6, 136, reserved, network.GuestIPv6.Addr().AsSlice())),
		c("arp_with_payload", "flow arp 0 denied malformed", append(nt.ARP(), query...)),
		c("arp_in_a_vlan", "flow arp 0 denied VLAN tag", tagged(nt.ARP(), 0x81, 0, 0, 5)),
		c("solicitation_with_payload", "flow icmpv6 ff02::2 0 denied type 133", nt.ICMPv6(routers, 133, reserved, query)),
		c("solicitation_with_trailer", "flow icmpv6 ff02::1:ff00:1 0 denied type 135", append(nt.Solicitation(), query...)),
		c("solicitation_sent_outside", "flow icmpv6 2001:db8:ffff::7 0 denied type 135", nt.ICMPv6(outside6.Addr(), 135, reserved, network.GatewayIPv6.AsSlice())),
		c("mld_with_payload", "flow icmpv6 ff02::16 0 denied type 143, IPv6 extension headers", mld(query...)),
		c("router_advertisement", "flow icmpv6 ff02::2 0 denied type 134", nt.ICMPv6(routers, 134, reserved)),
	}
}

func TestFramesBecomeEvents(t *testing.T) {
	for _, c := range frameCases() {
		if got := summary(track(c.frames...)); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestDNSOverTCP(t *testing.T) {
	const isn = 1<<32 - 10 // the sequence numbers wrap
	a, b := nt.Framed(nt.Query("a.test")), nt.Framed(nt.Query("b.test"))
	data := slices.Concat(a, b)
	segment := func(from, to int) []byte { return nt.TCP(resolver4, nt.ACK, isn+uint32(from), data[from:to]) }
	check := func(name, want string, frames ...[]byte) {
		t.Helper()
		var got []string
		for _, e := range track(frames...)[1:] {
			got = append(got, e.Name+e.Detail)
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("%s: got %q, want %s", name, got, want)
		}
	}
	for cut := 1; cut < len(data); cut++ {
		check(fmt.Sprint("cut at ", cut), "a.test; b.test", segment(0, cut), segment(cut, len(data)))
		check(fmt.Sprint("sent again from ", cut), "a.test; b.test", segment(0, cut), segment(0, cut), segment(0, len(data)))
	}
	check("gap", "malformed query; b.test", segment(0, 5), segment(len(a), len(data)))
	check("unfinished", "a.test; malformed query", segment(0, len(a)+5))
	check("closed and reopened", "a.test; a.test", segment(0, len(a)), nt.TCP(resolver4, nt.FIN, isn+uint32(len(a)), nil), segment(0, len(a)))
}

func TestTrackerLimits(t *testing.T) {
	const extra = 1000
	distinct := func(n int, frame []byte) (frames [][]byte) {
		for port := range n {
			frames = append(frames, patched(frame, ethernetLen+ipv4Len, byte(port>>8), byte(port)))
		}
		return frames
	}
	for _, c := range []struct {
		name           string
		kind           event.Kind
		frames         [][]byte
		recorded, lost int
	}{
		{"flows", event.KindFlow, distinct(DefaultMaxFlows+extra, nt.UDP(outside4, nil)), DefaultMaxFlows, extra},
		{"questions", event.KindDNS, slices.Repeat([][]byte{nt.UDP(resolver4, nt.Query("a.test"))}, DefaultMaxQuestions+extra), DefaultMaxQuestions, extra},
		{"streams", event.KindDNS, distinct(maxStreams+extra, nt.TCP(resolver4, nt.ACK, 1, []byte{1})), maxStreams + extra, 0},
	} {
		if recorded, reports, lost := nt.Tally(track(c.frames...), c.kind); recorded != c.recorded || lost != c.lost || reports > 20 {
			t.Errorf("%s: recorded %d, and lost %d in %d reports", c.name, recorded, lost, reports)
		}
	}
}

func TestOwnLimitsStartAgainAfterForget(t *testing.T) {
	frames := [][]byte{nt.UDP(resolver4, nt.Query("a.test", "b.test", "c.test")), nt.UDP(outside4, nil)}
	events := trackWith(Config{MaxFlows: 1, MaxQuestions: 2}, frames, frames)
	flows, _, lost := nt.Tally(events, event.KindFlow)
	if questions, _, _ := nt.Tally(events, event.KindDNS); flows != 2 || questions != 4 || lost != 4 {
		t.Errorf("%d flows, %d questions and %d lost", flows, questions, lost)
	}
}

func TestCanariesInDroppedFrames(t *testing.T) {
	one, two := []byte("canary-one"), []byte("canary-two")
	config := Config{Leak: func(data []byte) (string, string, bool) {
		for _, value := range [][]byte{one, two} {
			if bytes.Equal(data, value) {
				return string(value), "payload", true
			} else if bytes.Contains(data, value) {
				return string(value), "frame", true
			}
		}
		return "", "", false
	}}
	_, lastFragment := nt.Fragments(outside4, append(make([]byte, 8), one...))
	c := func(name, want string, frames ...[]byte) frameCase { return frameCase{name, want, frames} }
	for _, c := range []frameCase{
		c("udp", "canary-one: leak udp 198.51.100.7 443 denied in a dropped udp packet, payload", nt.UDP(outside4, nil), nt.UDP(outside4, one)),
		c("tcp", "canary-one: leak tcp 2001:db8:ffff::7 443 denied in a dropped tcp packet, payload", nt.TCP(outside6, nt.SYN, 1, one)),
		c("ping", "canary-one: leak icmpv6 2001:db8:ffff::7 0 denied in a dropped icmpv6 packet, payload", nt.ICMPv6(outside6.Addr(), 128, make([]byte, 4), one)),
		c("fragment", "canary-one: leak udp 198.51.100.7 0 denied in a dropped udp packet, frame", lastFragment),
		c("not_ip", "canary-one: leak ether-88b5 0 denied in a dropped ether-88b5 packet, frame", nt.Ethernet(0x88b5, one)),
		c("arp_padding", "canary-one: leak arp 0 denied in a dropped arp packet, frame", append(nt.ARP(), one...)),
		c("odd_to_gateway", "canary-one: leak udp 192.0.2.1 53 denied in a dropped udp packet, payload", tagged(nt.UDP(resolver4, one), 0x81, 0, 0, 5)),
		c("delivered", "", nt.UDP(resolver4, one), nt.TCP(resolver6, nt.ACK, 1, one)),
		c("once_each", "canary-one: canary-two: leak udp 198.51.100.7 443 denied in a dropped udp packet, payload; leak udp 2001:db8:ffff::7 443 denied in a dropped udp packet, payload",
			nt.UDP(outside4, one), nt.UDP(outside6, one), nt.UDP(outside6, two)),
	} {
		leaks := slices.DeleteFunc(trackWith(config, c.frames), func(e event.Event) bool { return e.Kind != event.KindLeak })
		var got strings.Builder
		for _, e := range leaks {
			got.WriteString(e.Canary + ": ")
		}
		if got.WriteString(summary(leaks)); got.String() != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, &got, c.want)
		}
	}
}

func FuzzFrames(f *testing.F) {
	for _, c := range frameCases() {
		if len(c.frames[0]) < 1500 {
			f.Add(c.frames[0], c.frames[len(c.frames)-1])
		}
	}
	f.Add(nt.TCP(resolver4, nt.SYN, 1, []byte{0}), nt.TCP(resolver4, nt.ACK, 3, bytes.Repeat([]byte{20}, 30)))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		events := track(first, second)
		for _, frame := range [][]byte{first, second} {
			if p := decode(frame); housekeeping(frame) {
				if p.proto != "arp" && p.proto != "icmpv6" || p.odd&malformed != 0 {
					t.Errorf("%+v passes for housekeeping", p)
				}
			} else if !slices.ContainsFunc(events, func(e event.Event) bool { return e.Kind == event.KindFlow && e.Proto == p.proto }) {
				t.Errorf("%x gave no event", frame)
			}
		}
		for _, e := range events {
			if text := e.Proto + e.Name + e.Detail; e.Kind != event.KindLoss && (e.Proto == "" || event.Printable(text) != text) {
				t.Errorf("bad event %+v", e)
			}
		}
	})
}

func TestFlowWithoutASYNIsMidstream(t *testing.T) {
	const ack = 0x10
	if events := track(nt.TCP(outside4, nt.SYN, 1, nil), nt.TCP(outside6, ack, 1, nil)); len(events) != 2 || events[0].Op != "" || events[1].Op != event.OpMidstream {
		t.Errorf("got %+v", events)
	}
}
