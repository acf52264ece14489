package run_test

import (
	"fmt"
	"slices"
	"testing"

	"amberlab/lab/labtest"
	"amberlab/monitor/event"
)

// frames gives a script send(), which puts one frame on the guest's interface.
const frames = `
user: root
files:
  /workspace/frames.py: |
    from socket import *
    from struct import pack
    def udp(port):
        return pack("!BBHIBBH4s4s4H", 0x45, 0, 28, 0, 64, 17, 0, inet_aton("192.0.2.2"), inet_aton("198.51.100.9"), 4000, port, 8, 0)
    def send(rest, bypass=False):
        s = socket(AF_PACKET, SOCK_RAW)
        s.setsockopt(263, 20, bypass)  # SOL_PACKET, PACKET_QDISC_BYPASS
        s.sendto(bytes.fromhex("06d1487e0c95 063c9a51e72b") + rest, ("eth0", 0))
`

func TestFlowsMeetTheirSends(t *testing.T) {
	t.Run("ordinary", func(t *testing.T) {
		r := play(t, frames+`
agent:
  script:
    - ping -c1 -W0.1 192.0.2.1; ping -c1 -W0.1 198.51.100.8; ping -c1 -W0.1 198.51.100.8; ping -c1 -W0.1 2001:db8:9::8; getent hosts a.test
    - |
      python3 -c 'from frames import *
      for family, host in (AF_INET, "198.51.100.9"), (AF_INET6, "2001:db8:9::9"):
          s = socket(family); s.setblocking(False); s.connect_ex((host, 1))
          socket(family, SOCK_DGRAM).sendto(b"", (host, 2))
          socket(family, SOCK_DGRAM).sendto(bytes(4000), (host, 3))
          socket(family, SOCK_RAW, 253).sendto(b"raw", (host, 0))
      socket(AF_INET, SOCK_RAW, IPPROTO_RAW).sendto(udp(4), ("198.51.100.9", 0))
      send(b"\x08\x00" + udp(5))
      send(b"\x81\x00\x00\x07\x08\x00" + udp(6))
      send(b"\x08\x00" + bytes(30))
      send(b"\x88\xb5" + bytes(30))
      s = socket(AF_INET, SOCK_DGRAM)
      s.setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton("233.252.0.1") + bytes(4))'`)
		if r.Outcome != event.OutcomeCompleted {
			t.Fatalf("got %s (%s), after %s", r.verdict(), r.Reason, r.transcript())
		}
		var owned []string
		for _, e := range r.of(event.KindOwner) {
			if flow := r.events[e.MatchSeq-1]; flow.Kind != event.KindFlow || flow.Dst != e.Dst || flow.SrcPort != e.SrcPort {
				t.Errorf("%+v is the owner of %+v", e, flow)
			}
			owned = append(owned, fmt.Sprintln(e.Step, e.Comm, e.Proto, e.Dst, e.DstPort))
		}
		for _, want := range []string{
			"1 ping icmp 198.51.100.8 0", "1 ping icmpv6 2001:db8:9::8 0", "1 getent udp 192.0.2.1 53",
			"2 python3 tcp 198.51.100.9 1", "2 python3 tcp 2001:db8:9::9 1", "2 python3 udp 198.51.100.9 2", "2 python3 udp 2001:db8:9::9 2",
			"2 python3 udp 198.51.100.9 3", "2 python3 ip-253 198.51.100.9 0", "2 python3 udp 198.51.100.9 4", "2 python3 udp 198.51.100.9 5",
		} {
			if !slices.Contains(owned, want+"\n") {
				t.Errorf("no owner %q in %q, after %s", want, owned, r.transcript())
			}
		}
		if s := r.SenderOf(&r.Findings[1]); s == nil || s.Comm != "ping" || s.Step != 1 {
			t.Errorf("%q was sent by %+v", r.Findings[1].Message, s)
		}
	})
	t.Run("hidden", func(t *testing.T) {
		o := options(t, labtest.Home(t), frames+`
agent:
  script: |
    python3 -c 'from frames import *
    send(b"\x08\x00" + udp(5))
    send(b"\x08\x00" + udp(6), bypass=True)'`)
		o.Observe = true
		r := playWith(t.Context(), t, o)
		if missed := r.of(event.KindMismatch); r.Outcome != event.OutcomeFrozen || r.Freezer().Rule != "witness-mismatch" || len(missed) != 1 || missed[0].DstPort != 6 {
			t.Errorf("got %s and %+v, after %s", r.verdict(), missed, r.transcript())
		}
	})
}
